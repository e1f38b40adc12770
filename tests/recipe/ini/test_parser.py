from pathlib import Path

import pytest

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.parser import parse_text
from tests.recipe.ini.reading import refusal, values


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("  K  =  a b  ", "a b"),
        ("K=a=b", "a=b"),
        ("K=a;comment", "a"),
        ("K=a #comment", "a"),
        ('K="a;b # c" ; comment', "a;b # c"),
        ('K=a ; an odd " in a comment', "a"),
        ('K="a b" "c d"', '"a b" "c d"'),
        ("K=a \\\n  b\\\nc", "a   bc"),
        ('K="a ;\\\nb"', "a ;b"),
        ("K=", ""),
        ("K=1\nk=2", "2"),
    ],
)
def test_a_line_gives_its_value(line, value):
    assert list(values(f"[s]\n{line}").values()) == [value]


def test_every_value_keeps_its_line():
    document = parse_text("; top\n$V=1\n\n[a/b:0.c]\nK=1 \\\n 2\nL=3", Path("r.ini"))
    section = document.sections["a/b:0.c"]
    places = [document.sections[""].get("$V").place, section.place, section.get("K").place, section.get("L").place]
    assert list(map(str, places)) == ["r.ini:2", "r.ini:4", "r.ini:5", "r.ini:7"]


def test_a_quoted_header_may_hold_any_sign():
    assert values('[a]\nK=1\n["x;y[0]@#.Target"] a ; comment') == {"a.K": "1", "x;y[0]@#.Target.K": "1"}


def test_the_first_parent_wins_and_own_keys_win_over_all(caplog):
    found = values("[a]\nX=a\nY=a\n[b]\nX=b\nY=b\nZ=b\n[c] a b\nY=c")
    assert [found[f"c.{key}"] for key in "XYZ"] == ["a", "c", "b"]
    assert found["a.Y"] == "a"
    assert not caplog.messages


@pytest.mark.parametrize(
    "comment",
    ["; see C:\\data\\", "  # \\", "A=1 ; C:\\", 'A="a;b"#\\', "A=1 \\\n 2 ; C:\\", '; an odd " \\', "[t] ;\\"],
)
def test_a_comment_ends_with_its_line(comment):
    assert list(values(f"[s]\n{comment}\nK=2").values())[-1] == "2"


@pytest.mark.parametrize("line_break", ["\N{LINE SEPARATOR}", "\N{PARAGRAPH SEPARATOR}", "\v", "\x85"])
def test_a_comment_ends_at_whatever_an_editor_shows_as_a_line_break(line_break):
    assert values(f"[s]\n; note{line_break}K=2") == {"s.K": "2"}


@pytest.mark.parametrize("following", ["MinSqnr=30", "  Kernel.Mat = 1", "$V=1", "[quantization]", "[q] ; note"])
def test_a_folders_backslash_swallows_no_key_or_header(following):
    assert "r.ini:2: this line ends in a backslash, so it takes in line 3" in str(
        refusal(f"[s]\nP=C:\\a\\\n{following}")
    )


def test_a_continuation_may_borrow_or_compare():
    assert values("[a]\nX=1\n[s]\nK=\\\n[a]X\nL=$(2 if\\\n pi==3 else 4)") == {"a.X": "1", "s.K": "1", "s.L": "4"}


def test_all_syntax_errors_come_at_once():
    error = refusal('[a]\nSize: 3\n[a]\n[b\nK="open\n[c] ghost\n[]\n=3\nP=\N{LEFT DOUBLE QUOTATION MARK}x')
    causes = ["neither", "twice", "no closing ]", "no partner", "[ghost]", "lacks a name", "neither", "typographic"]
    assert [problem.place.line for problem in error.problems] == list(range(2, 10))
    assert all(cause in problem.message for cause, problem in zip(causes, error.problems, strict=True))
    assert error.problems[0].fix == "write Size=3"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"[s{n}]\n" for n in range(limits.SECTIONS + 1)), "1,000 sections"),
        ("[a]\n" + "".join(f"K{n}=1\n" for n in range(999)) + "[b]" + " a" * 200, "20,000 keys"),
        ("\n" * 60_000, "50,000 lines"),
        ("$A=" + "$(1)" * 999 + "\n" + "".join(f"K{n}=${{A}}\n" for n in range(99)), "50,000 substitutions"),
        ("junk\n" * 1000, "stopped after 30 errors"),
    ],
    ids=["sections", "inherited keys", "lines", "substitutions", "errors"],
)
def test_a_limit_is_named(text, cause):
    assert cause in str(refusal(text))


def test_quoted_lines_cannot_steer_the_terminal():
    assert "\x1b" not in str(refusal("\x1b[2Jjunk"))
