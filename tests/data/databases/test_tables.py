"""CSV_Database and Manifest_Database, on tables as people save them."""

import unicodedata

import numpy as np
import pytest

from pipeline.data.stimuli import Split
from tests.data.helpers import built, counts, loaded, names, refusal, sound

CSV = "[database]\nType=CSV_Database\nDataPath=t.csv\nRandomPartitioning=0\nLearn=0\nValidation=0\n"
MANIFEST = "[database]\nType=Manifest_Database\nDataPath=meta/m.csv\nRandomPartitioning=0\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("1.5,-2,up\n3,4e-1,down\n", "utf-8"),
        ("1.5,-2,up\r\n3,0.4,down", "utf-8-sig"),
        ("1.5\t-2\tup\r\n3\t\t0.4\tdown\r\n", "utf-16"),
        ("1,5;-2;up\n3;0,4;down\n;;\n", "cp1252"),
        ('"1,5","-2","up"\n\n"3","0,4","down"\n', "utf-8"),
        ("sep=;\n1.5;-2;up;\n3;.4;down;\n", "utf-8"),
        ("  1.5   -2 up\n3 0.4 down \n", "utf-8"),
        ("1,5 -2 up\n3,0 0,4 down\n", "utf-8"),
        (",x,y,label\n0,1.5,-2,up\n7,3,0.4,down\n", "utf-8"),
        ("\t0\t1\t2\n0\t1.5\t-2\tup\n1\t3\t0.4\tdown\n", "utf-16-le"),
        (",Unnamed: 0,x,y,z\n0,0,1.5,-2,up\n1,1,3,0.4,down\n", "utf-8"),
        ('"x" "y" "z"\n"1" 1.5 -2 "up"\n"2" 3 0.4 "down"\n', "utf-8"),
        ("Readings\nClass;x;y\nup;1,5;-2\ndown;3;0,4\n", "utf-8"),
        ("y,a,b\nup,1.5,-2\ndown,3,0.4\n", "utf-8"),
        (",label_id,a,b\n0,up,1.5,-2\n1,down,3,0.4\n", "utf-8"),
        ("0,1,label\n1.5,-2,up\n3,0.4,down\n", "utf-8"),
        ("1.5, -2, up\n3, 0.4, down\n", "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))

    stimuli = built(tmp_path, CSV + "[sp]\nShape=2")

    assert stimuli.labels == ("down", "up")
    np.testing.assert_allclose(sorted(map(list, loaded(stimuli))), [[1.5, -2], [3, 0.4]])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("x,y,label\n1,z,a\n", "t.csv:2: 'z' is not a finite number"),
        ("x,y,label\n1,2\n3,4,a\n", "t.csv:2 has 2 columns, but 3 are named"),
        ("label,x,y\na,1,\nb,3,4\n", "t.csv:2: '' is an empty cell"),
        ("1;2;0;\n3;1;\n", "t.csv:2 has 2 columns, but line 1 has 3"),
        ("y,x,z\n1,2,3\n", "write LabelColumn=y, or LabelColumn=-1"),
        ("a,Class name,b\n1,2,3\n", "write LabelColumn=Class name, or"),
        ("digit,p1,p2\n1,2,3\n", "write LabelColumn=digit, or"),
        ("1\t\t2\ta\n\t3\t4\tb\n", "t.csv:1: '' is an empty cell"),
        ('1,2,"a\n3,4,b\n', "t.csv:1 has a quote that never ends"),
        ("1,up\n2,Up\n", "'up' and 'Up' differ only in spelling"),
        ("0,1,2,3\n.5,.5,.5,1\n", "NbHeaderLines=1"),
        ("1,2,a\n1,5,2,b\n", "t.csv:2 has 4 columns, but line 1 has 3"),
        ("1,2,a\n,2,b\n", "t.csv:2: '' is an empty cell"),
        ("1,234;2;a\n", "decimal comma or a thousands separator"),
        ("1.234;2,5;a\n", "has a point, but other numbers"),
        ("1,nan,a\n", "'nan' is not a finite number"),
        ("\n\n", "holds no rows"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, text, fault):
    (tmp_path / "t.csv").write_text(text)

    assert fault in refusal(tmp_path, CSV)


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ("", [2, 0]),
        ("Convention=N2D2", [0, 1]),
        ("LabelOrder=Appearance", [0, 1]),
        ("Convention=N2D2\nLabelOrder=Natural", [2, 0]),
    ],
)
def test_numbered_labels_are_their_own_ids_unless_they_go_by_appearance(tmp_path, keys, ids):
    (tmp_path / "t.csv").write_text("2,7\n0,8\n")

    stimuli = built(tmp_path, CSV + f"LabelColumn=0\n{keys}")

    assert [item.label for item in sorted(stimuli.items(Split.TEST), key=lambda item: item.name)] == ids


@pytest.mark.parametrize("keys", ["LabelColumn=kind", "LabelColumn=1", "LabelColumn=-3\nNbHeaderLines=1"])
def test_the_label_column_is_named_or_counted_as_in_the_file(tmp_path, keys):
    (tmp_path / "t.csv").write_text(",kind,x,y\n0,up,1,2\n")

    stimuli = built(tmp_path, CSV + keys)

    assert (stimuli.labels, np.ravel(loaded(stimuli)).tolist()) == (("up",), [1, 2])


@pytest.mark.parametrize("header", ["", "a,b,label\n"])
@pytest.mark.parametrize("lines", ["5,6,1.0\n1,2,\n", "1,2,\n5,6,1.0\n"])
@pytest.mark.parametrize("mark", ",;\t")
def test_an_empty_last_cell_is_an_unlabelled_line(tmp_path, header, lines, mark):
    (tmp_path / "t.csv").write_text((header + lines).replace(",", mark))

    stimuli = built(tmp_path, CSV)

    found = {
        item.label: np.ravel(row).tolist() for item, row in zip(stimuli.items(Split.TEST), loaded(stimuli), strict=True)
    }
    assert found == {1: [5, 6], -1: [1, 2]}


def test_measurements_are_no_labels(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("1,2.5,\n3,4.5,\n")

    assert built(tmp_path, CSV).labels == ()
    assert "look like measurements" in caplog.text


def test_labels_from_savetxt_are_whole_numbers(tmp_path):
    np.savetxt(tmp_path / "t.csv", [[0.5, 1], [0.25, 0]])

    assert built(tmp_path, CSV + "LabelOrder=Natural").labels == ("0", "1")


@pytest.fixture
def manifest(tmp_path):
    for name in ("a.wav", "b.wav", "c d.wav", unicodedata.normalize("NFD", "é.wav")):
        sound(tmp_path / "audio" / name)
    (tmp_path / "meta").mkdir()
    return lambda text, encoding="utf-8": (tmp_path / "meta" / "m.csv").write_bytes(text.encode(encoding))


def test_esc50s_manifest_works_as_it_ships(tmp_path, manifest):
    manifest("filename,fold,target,category\na.wav,1,3,dog\nb.wav,4,0,rain\nc d.wav,5,3,dog\né.wav,5,1,cow\n")

    stimuli = built(tmp_path, MANIFEST + "SplitColumn=fold\nValidationValues=4\nTestValues=5")

    assert [names(stimuli, split) for split in Split] == [["a.wav"], ["b.wav"], ["c d.wav", "é.wav"]]
    assert [item.label for item in stimuli.items(Split.TEST)] == [3, 1]
    assert len(loaded(stimuli)) == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,label,split\na.wav,yes,val\né.wav,no,test\n", "utf-8"),
        ("a.wav,yes,val\né.wav,no,test\n", "utf-8-sig"),
        ("Recordings;;\r\n;;\r\nSplit;File Name;LABEL\r\nDev;a.wav;yes\r\nTEST;é.wav;no\r\n", "cp1252"),
        ('path\tclass\tset\n"a.wav"\t yes \tvalidation\né.wav\tno\ttesting\n', "utf-16"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, manifest, text, encoding):
    manifest(text, encoding)

    stimuli = built(tmp_path, MANIFEST)

    assert stimuli.labels == ("no", "yes")
    assert [names(stimuli, split) for split in Split] == [[], ["a.wav"], ["é.wav"]]


def test_a_speaker_follows_the_set_that_one_of_its_lines_names(tmp_path, manifest):
    manifest("file,speaker,split\na.wav,ann,val\nb.wav,ann,\nc d.wav,bob,\n")

    assert counts(built(tmp_path, MANIFEST + "LabelColumn=None")) == (0, 2, 1)


@pytest.mark.parametrize(
    ("text", "keys", "fault"),
    [
        ("yes,a.wav\n", "", "no line of column names"),
        ("file,label\na.wav,yes\n", "LabelColumn=lable", "did you mean label?"),
        ("file,label\na.wav,yes\nz.wav,no\n", "", "z.wav: No such file"),
        ("file,label\na.wav,yes\na.wav,no\n", "", "more than once: a.wav"),
        ("file,label\na.wav,dog, barking\n", "", "m.csv:2 has 3 columns"),
        ("file,fold\na.wav,4\n", "TestValues=4", "name the column that holds it with SplitColumn"),
        ("file,split\na.wav,4\nb.wav,5\n", "TestValues=4,5", "with spaces between: 4, 5"),
        ("file,split\na.wav,tset\n", "", "m.csv:2: 'tset' is not the name of a set"),
        ("file,split,speaker\na.wav,val,ann\nb.wav,test,ann\n", "", "group 'ann' is in two sets"),
        ("file,split,speaker\na.wav,val,ann\nb.wav,test,ann\n", "", "or set GroupColumn=None"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(tmp_path, manifest, text, keys, fault):
    manifest(text)

    assert fault in refusal(tmp_path, MANIFEST + keys)
