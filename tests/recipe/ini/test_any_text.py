"""No text makes the loader hang, or raise anything but a recipe error. Each limit's own test shows that it binds."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.checks.recipe import load_recipe
from pipeline.recipe.ini import limits
from pipeline.support.errors import RecipeError
from tests.recipes import RECIPE

_SYNTAX = [*'[]=;#"\\\n\n\n\r $(){}@.,*-09A\0é', "${A}", "$A=", "$B=", "${B}", "$(", "[sp]", "[sp]Size", "**", "1e999"]
_SYNTAX += ["[a@t.tpl]\n", "\nInput=", "\nType=", "ONNX", "Softmax", "\n[x.Target]\n", "\nLoadMore=", "~/", "\ufeff"]
_TAGS = ["{{", "}}", "{%", "%}", "{{A}}", "{{#}}", "{{.P}}", "{% else %}", "{% include t.tpl %}", "{% set A %}"]
_TAGS += ["{% block A %}", "{% if A == 2 %}", "{% for I in range(A) %}"]
_TAGS += [f"{{% end{tag} %}}" for tag in ("block", "if", "for", "set")]


def _soup(tokens, size=30):
    return st.lists(st.sampled_from(tokens), max_size=size).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("texts")


def _load_and_read(folder, content, template="", overrides=None):
    (folder / "r.ini").write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "t.tpl").write_text(template, encoding="utf-8")
    try:
        nodes = load_recipe(folder / "r.ini", overrides).graph.ordered()
    except RecipeError as error:
        assert error.problems and all(problem.message for problem in error.problems)
        return
    for node in nodes:
        with suppress(RecipeError):
            assert isinstance(node.config, node.kind)


@settings(max_examples=150)
@given(_soup(_SYNTAX) | st.text(max_size=60) | st.binary(max_size=60))
def test_any_file_loads_or_is_a_recipe_error(folder, content):
    _load_and_read(folder, content)


@settings(max_examples=150)
@given(st.integers(0, len(RECIPE)), st.integers(0, 5), _soup(_SYNTAX, 5))
def test_any_edit_of_a_sound_recipe_does(folder, start, length, inserted):
    _load_and_read(folder, RECIPE[:start] + inserted + RECIPE[start + length :])


@settings(max_examples=150)
@given(_soup([*_TAGS, *_TAGS, "\n", "[s]", "K=", "[b@t.tpl]\nA=2\n", "$A="], 12))
def test_any_template_does(folder, template):
    _load_and_read(folder, "[a@t.tpl]\nA=2\n", template)


@settings(max_examples=100)
@given(
    st.sampled_from(["A", "sp.Size", "database.DataPath", "onnx.Input", "onnx.Type"]) | _soup(_SYNTAX, 4),
    _soup(_SYNTAX, 6),
)
def test_any_override_does(folder, name, value):
    _load_and_read(folder, RECIPE, overrides={name: value})


@pytest.mark.parametrize("unit", ["[", "${", "$(", "(", '"', "\\\n", "[sp]", "{{", "{%", "1", "a,", " "])
def test_a_long_run_of_one_token_does(folder, unit):
    run = unit * ((limits.VALUE_CHARACTERS - 10) // len(unit))
    _load_and_read(folder, f"[sp]\nSize=$(1){run}\n[c]\nInput={run}\n[a@t.tpl]", f"[s]\nK={run}")
