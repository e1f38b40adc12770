from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, ClassVar

import pytest
from pydantic import Field, PositiveInt

from pipeline.recipe.graph import Node
from pipeline.recipe.ini.parser import parse_text
from pipeline.recipe.sections.registry import Section, keys
from pipeline.support.errors import RecipeError, SectionError


class Mode(StrEnum):
    KL = "KL-Divergence"
    MSE = "MSE"


@keys
class Sample(Section):
    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("Solver.*",)

    width: PositiveInt
    flag: bool = False
    share: Annotated[float, Field(le=2)] = 0.0
    mode: Mode = Mode.MSE
    values: tuple[float, ...] = ()
    pair: tuple[int, int] = (0, 0)
    names: tuple[str, ...] = ()
    data_path: Path | None = None
    mat: Annotated[str, Field(alias="Kernel.Mat")] = ""
    vary: Mapping[str, int] = Field(default_factory=dict)

    def __post_init__(self):
        if self.flag and not self.share:
            raise SectionError("Flag", "Flag needs a Share")


def read(lines, recipe=Path("r.ini")):
    document = parse_text(f"[s]\n{lines}", recipe)
    return Node(document, document.sections["s"], Sample).config


def problems(lines, recipe=Path("r.ini")):
    with pytest.raises(RecipeError) as caught:
        read(lines, recipe)
    return caught.value.problems


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("WIDTH=16,000", "width", 16000),
        ("Share=1\nFlag=Yes", "flag", True),
        ("flag=FALSE", "flag", False),
        ("Share=\N{MINUS SIGN}.5e1", "share", -5.0),
        ("Mode=kl-divergence", "mode", Mode.KL),
        ('Values="1 -2.5\t1,000.5"', "values", (1, -2.5, 1000.5)),
        ('Names=a "b c" d=e', "names", ("a", "b c", "d=e")),
        ('Names=""b c""', "names", ("b c",)),
        ("DataPath=", "data_path", None),
        ("Kernel.Mat=1 2", "mat", "1 2"),
        ("Vary.sp.X=1\nVary.Y=2", "vary", {"sp.X": 1, "Y": 2}),
        ("Solver.Rate=${UNDEFINED}\n$Own=1", "width", 1),
    ],
)
def test_text_becomes_the_declared_type(line, field, value):
    assert getattr(read(f"Width=1\n{line}"), field) == value


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Width=$(224/2)", "write 112; inside $(...), divide with //"),
        ("Width=-3", "Width must be greater than 0, not -3"),
        ("Width=1_0", "must be a whole number"),
        ("Width=0,500", "must be a whole number"),
        ("Share=0,6", "write 0.6"),
        ("Share=0,500", "write 0.500"),
        ("Share=1,500", "write 1.500 for a decimal comma, or 1500 for thousands"),
        ("Share=nan", "must be a finite number"),
        ("Share=60%", "0.6 for 60%"),
        ("Share=3", "less than or equal to 2"),
        ("Values=1 0,5", "write 0.5"),
        ("Values=1, 2", "with spaces only"),
        ("Pair=1", "Pair takes 2 values, not 1"),
        ("Pair=1 2 3", "Pair takes 2 values, not 3"),
        ("Flag=2", "must be 0 or 1"),
        ("Flag=1", "Flag needs a Share"),
        ("Mode=MES", "did you mean MSE?"),
        ("Shar=1", "did you mean Share?"),
        ("Type=Other", "has no key Type"),
    ],
)
def test_a_bad_value_is_told_on_its_line(line, cause):
    (problem,) = problems(f"Width=1\n{line}")
    assert problem.place.line == 3
    assert cause in str(problem)


def test_all_bad_keys_come_at_once_and_none_twice():
    found = problems("Widht=1\nFlag=1\nShare=0,5\nPair=1\nMode=${M}")
    assert sorted(problem.place.line for problem in found) == [2, 4, 5, 6]


def test_a_missing_key_is_told_on_the_header():
    (problem,) = problems("Share=1")
    assert (problem.place.line, problem.message) == (1, "Width is required")


def test_a_path_starts_beside_the_recipe_and_then_in_the_working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for folder in ("both", "here", "recipes/both/é t"):
        (tmp_path / folder).mkdir(parents=True)
    recipe = Path("recipes/r.ini")

    assert read("Width=1\nDataPath=both", recipe).data_path == tmp_path / "recipes/both"
    assert read("Width=1\nDataPath=both\\é t", recipe).data_path == tmp_path / "recipes/both/é t"
    assert read("Width=1\nDataPath=../gone", recipe).data_path == tmp_path / "gone"
    assert not caplog.messages
    assert read("Width=1\nDataPath=here", recipe).data_path == tmp_path / "here"
    assert "working directory" in caplog.text


@pytest.mark.parametrize("name", ["take;2", "take #2"])
def test_a_path_cut_at_a_comment_sign_is_never_taken_for_another(tmp_path, name):
    for folder in ("take", name):
        (tmp_path / folder).mkdir()
    (problem,) = problems(f"Width=1\nDataPath={name}", tmp_path / "r.ini")
    assert f'DataPath="{name}"' in problem.fix
    assert read(f'Width=1\nDataPath="{name}"', tmp_path / "r.ini").data_path == tmp_path / name
    assert read("Width=1\nDataPath=take;a comment", tmp_path / "r.ini").data_path == tmp_path / "take"


@pytest.mark.parametrize(
    "line", ["Values=0.485;0.456;0.406", "Values=1; 2; -3e2;", "Values=1;0,5", "Values=1 2;3", "Names=wav;flac"]
)
def test_items_with_semicolons_between_are_refused(line):
    assert "cut short at the ;" in problems(f"Width=1\n{line}")[0].message


@pytest.mark.parametrize("line", ["Values=1 ;2;3", "Values=1;mean", "Values=1;2 was too much"])
def test_a_comment_that_cannot_be_a_list_item_is_a_comment(line):
    assert read(f"Width=1\n{line}").values == (1,)


def test_a_quoted_list_that_may_be_one_name_is_refused():
    assert '""*/old takes""' in problems('Width=1\nNames="*/old takes"')[0].fix
