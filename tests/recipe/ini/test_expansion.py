from pathlib import Path

import pytest

from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.ini.parser import parse_text
from tests.recipe.ini.reading import refusal, values


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$A=1\n[s]\nK=${A}${B}\n$B=${A}2", "112"),
        ("$A=global\n[s]\n$A=own\nK=${A}", "own"),
        ('$A=3\n[s]\nK="${A} $(${A} * 2)"', "3 6"),
        ("[sp]\nSizeX=24\n[s]\nK=$([sp]SizeX * 2) $(2*[sp]SizeX)", "48 48"),
        ("[s]\nK=[later]Kernel.Size\n[later]\nKernel.Size=3\nKernel=x", "3"),
        ("$N=1\n[a]\nX=${N}\n[s]\n$N=2\nK=[a]X", "2"),
        ("[s]\nK=[nowhere]X [0-9]+ [", "[nowhere]X [0-9]+ ["),
        ("[a]\n[s]\nK=${SECTION_NAME} ${PREV_SECTION_NAME}", "s a"),
        ("[a]\nX=5\n[s]\nK=[${PREV_SECTION_NAME}]X", "5"),
        ("[s]\nK=(a) $((1 + 2) * $(2 ** 2)) :)", "(a) 12 :)"),
        ("[s]\nK=$HOME ~ $", "$HOME ~ $"),
    ],
)
def test_a_value_expands(text, value):
    assert values(text)["s.K"] == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$BATCH_SIZE=1\n[s]\nK=${BATCHSIZE}", "did you mean BATCH_SIZE?"),
        ("$A=${B}\n$B=${A}\n[s]\nK=${A}", "${A} refers to itself: ${A} -> ${B} -> ${A}"),
        ("[s]\nK=[s]K", "refers to itself"),
        ("[s]\nK=[t]Sise\n[t]\nSize=1", "did you mean Size?"),
        ("[s]\nK=${A", "${ is never closed"),
        ("[s]\nK=$(1 + (2)", "$( is never closed"),
        ("".join(f"$V{n}=${{V{n + 1}}}\n" for n in range(99)) + "K=${V0}", "nested more than 32"),
        ("$V0=\n" + "".join(f"$V{n + 1}=" + f"${{V{n}}}" * 9 + "\n" for n in range(20)) + "K=${V20}", "substitutions"),
        ("$A=" + "x" * 40_000 + "\nK=${A}${A}", "longer than the limit"),
    ],
    ids=range(9),
)
def test_a_bad_value_names_its_cause(text, cause):
    assert cause in str(refusal(text))


def test_junk_that_nothing_reads_is_harmless():
    document = parse_text("[solver]\nRate=${UNDEFINED} $(open(x)\n[s]\nK=1", Path("r.ini"))
    assert expand(document, document.sections["s"], document.sections["s"].get("K")) == "1"


def test_only_paths_read_the_environment_and_the_recipe_wins(monkeypatch):
    monkeypatch.setenv("ROOT", "/data")
    assert values("$D=${ROOT}/a\nK=${D}/b", environment=True) == {".K": "/data/a/b"}
    assert values("$ROOT=/own\nK=${ROOT}", environment=True) == {".K": "/own"}
    assert "only paths read the environment" in str(refusal("K=${ROOT}"))


def test_an_empty_environment_variable_does_not_turn_a_path_into_another(monkeypatch):
    monkeypatch.setenv("ROOT", "")
    assert "but it is empty" in str(refusal("K=${ROOT}/x", environment=True))
