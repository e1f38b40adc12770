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
        ("1.5, -2, up\n3, 0.4, down\n", "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))

    stimuli = built(tmp_path, CSV + "[sp]\nShape=2")

    assert stimuli.labels == ("up", "down")
    np.testing.assert_allclose(loaded(stimuli), [[1.5, -2], [3, 0.4]])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("x,y,label\n1,2,a\n", "t.csv:1: 'x' is not a finite number"),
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


@pytest.mark.parametrize(("keys", "ids", "warned"), [("", [0, 1], True), ("LabelOrder=Natural", [0, 2], False)])
def test_numbered_labels_go_by_appearance_with_a_warning_unless_natural(tmp_path, caplog, keys, ids, warned):
    (tmp_path / "t.csv").write_text("2,7\n0,8\n")

    stimuli = built(tmp_path, CSV + f"LabelColumn=0\n{keys}")

    assert [item.label for item in stimuli.items(Split.TEST)] == ids
    assert ("LabelOrder=Natural" in caplog.text) is warned


@pytest.mark.parametrize(
    ("text", "warning"),
    [("1,2.5,\n3,4.5,\n", "look like measurements"), ("1,up\n2,Up\n", "'up' and 'Up' are two labels")],
)
def test_labels_that_are_probably_a_slip_are_warned_of(tmp_path, caplog, text, warning):
    (tmp_path / "t.csv").write_text(text)

    built(tmp_path, CSV)

    assert warning in caplog.text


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


@pytest.mark.parametrize(("first", "warned"), [("0,1,2,label", True), ("0,1,2,3", True), ("0,1,3,a", False)])
def test_pandas_numbered_header_is_warned_of(tmp_path, caplog, first, warned):
    (tmp_path / "t.csv").write_text(f"{first}\n0.5,1.5,2.5,a\n")

    built(tmp_path, "[database]\nType=CSV_Database\nDataPath=t.csv\n")

    assert ("NbHeaderLines=1" in caplog.text) == warned
