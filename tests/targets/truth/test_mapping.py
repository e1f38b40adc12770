import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.support.errors import SectionError
from pipeline.targets.score import Score
from pipeline.targets.truth.mapping import read_mapping
from tests.targets.helpers import Item, score, site

LABELS = ("/no", "/turn left", "/yes")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "map.txt").write_bytes(text.encode(encoding))
        return tmp_path / "map.txt"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '/yes 0\n/no 2\n"/turn left" 1\n',
        "# words\r\n\r\n/yes    0  # first\r\n/no\t\t2\r\n/turn left 1",
        "Label map\nlabel,index\nyes,0,checked\nno,2\nturn left,1\n,\n",
        'sep=;\n"label";"index"\n"/yes";0,0\n"/no";2.0;\n"/turn left"; 1\n',
        "yes=0\nno = 2\nturn left: 1\n",
        ",label,index\n0,no,2\n1,turn left,1\n2,yes,0\n",
        "count\tnote\tOutput\tName\n9\t\t0\tyes\n8\tx\t2\tno\n7\t\t1\tturn left\n",
        "index label\n0 yes\n1 turn left\n2 no\n",
        "0 yes\n1 turn left\n2 no\n",
        "/y?s 0\n/turn* 1\ndefault 2\n* -1\n",
        "\\yes\u00a00\n\u200b/no/ 2\n\u201c/turn left\u201d 1\n",
    ],
)
def test_a_mapping_means_the_same_however_it_was_saved(saved, text, encoding):
    outputs = read_mapping(saved(text, encoding), LABELS).outputs
    assert [outputs[label] for label in range(3)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("/yes 0\n/y* 1\ndefault 2", r"/yes is mapped twice: to 0 at .*map.txt:1 and to 1 at .*map.txt:2"),
        ("default 1\ndefault 2", "default is mapped twice"),
        ("/yess 0\n/no 1\n/turn* 2", r"(?s)no output index for /yes.*did you mean /yes\?"),
        ("/yes 0\n* 1", "a lone . stands for unlabelled samples"),
        ("/yes zero\ndefault 1", "map.txt:1: `/yes zero` is not a label and an output index"),
        ("yes O\nno 1\ndefault 1", "map.txt:1: `yes O` is not a label and an output index"),
        ("yes,,1\ndefault,0", "map.txt:1"),
        ("0,yes,2\n1,no,0", "may count the rows"),
        ("/yes 1.5", "map.txt:1"),
        ("/yes -2", "-2 is no output index"),
        ("/yes 3\ndefault 0", "/yes is mapped to 3, but tensor y .1x3. has 3 outputs"),
        ("yes\nno\n", "`yes` is not a label and an output index"),
        ("# empty", "maps no label"),
    ],
)
def test_a_faulty_mapping_is_refused_with_its_line(saved, text, message):
    (error,) = Score(labels_mapping=saved(text)).check(site((1, 3), labels=LABELS))
    assert error.key == "LabelsMapping"
    with pytest.raises(SectionError, match=message):
        raise error


def test_mapped_labels_are_scored_and_named_and_ignored_ones_are_not(saved, caplog):
    target = Score(labels_mapping=saved("/yes 0\n/no 2\n/turn* -1\n/maybe 1"))
    samples = [(Item(label=label), [[1, 0, 0]], [[1, 0, 0]]) for label in (0, 1, 2, -1)]
    result, _ = score(target, site((1, 3), labels=LABELS), samples)
    assert (result["labelled_samples"], result["float"]["top1"], result["classes"]) == (2, 50, ["yes", "maybe", "no"])
    assert "/maybe matches no label" in caplog.text


@given(st.text(' \t\n",;|#*?[]\\/=:-.019yesno\u00b2', max_size=60))
def test_any_text_gives_a_mapping_or_a_section_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any-mapping.txt"
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(SectionError):
        assert set(read_mapping(path, LABELS).outputs) >= {0, 1, 2}


def test_gaps_among_numbered_labels_need_no_line(saved):
    assert read_mapping(saved("0 0\n2 1"), ("/0", "/1", "/2"), {0, 2}).outputs == {0: 0, 2: 1}


def test_names_are_looked_up_and_not_tried_on_every_label(saved, monkeypatch):
    monkeypatch.delattr("pipeline.targets.truth.mapping.fnmatchcase")
    mapping = read_mapping(saved("".join(f"w{i} {i}\n" for i in range(3000))), [f"/w{i}" for i in range(3000)])
    assert mapping.outputs == {i: i for i in range(3000)}
