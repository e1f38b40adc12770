"""No budget is lost to a repeat, a comment or a section that does not read it."""

import pytest

from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.sections.budgets import budget_home
from pipeline.recipe.sections.fields import keys_of
from pipeline.recipe.sections.registry import Role, section_types
from tests.recipes import desk_fixture  # noqa: F401

load_catalog()
HEADERS = {Role.QUANTIZATION: "quantization", Role.TARGET: "logits.Target", Role.EXPORT: "export.x"}
HEADERS |= {Role.VERIFY: "verify.x", Role.SWEEP: "sweep"}
BUDGETS = [
    (f"[{header}]\nType={name}" if name else f"[{header}]", key.name)
    for role, header in HEADERS.items()
    for name, kind in section_types(role).items()
    for key in keys_of(kind)
    if budget_home(key.name)
]


def test_the_budgets_are_found():
    assert {"MinSqnr", "MaxAccuracyDrop", "MaxRam", "MaxFlash", "MinAgreement", "MaxMissRate", "MaxSteps"} <= {
        key for _, key in BUDGETS
    }


@pytest.mark.parametrize(("section", "key"), BUDGETS)
def test_a_repeated_budget_is_an_error_in_any_letter_case(desk, section, key):
    desk.append(f"{section}\n{key}=1\n{key.upper()}=1")
    assert any(f"{key.upper()} is set twice" in problem.message for problem in desk.problems())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[quantization]\nMinSqnr=90\n[quantization]\nMinSqnr=1", "appears twice"),
        ("[quantization]\nMinSqnr=90\n[Quantization]\nMinSqnr=1", "did you mean [quantization]?"),
        ("[export.c]\nMaxRam=1MB\n[export.C]\nMaxRam=2MB", "only in letter case"),
        ("[quantization]\n$DB=90\nMinSqnr=$(${DB} + 1)\n$DB=1", "MinSqnr reads $DB (r.ini:25), which is set twice"),
        ("[limits]\nDb=90\nDb=1\n[quantization]\nMinSqnr=[limits]Db", "MinSqnr reads Db"),
        ("[base]\nMinSqnr=90\nMinSqnr=1\n[quantization] base", "MinSqnr is set twice"),
        ("[quantization@bare.tpl]", "MinSqnr is set twice"),
        ("[q@including.tpl]", "MinSqnr is set twice"),
        ("[q@variables.tpl]", "MinSqnr reads $DB"),
        ("[calibration@samples.tpl]\nN=2\nMinSqnr=90", "nothing reads MinSqnr here"),
        ("[limits]\nN=2\nMaxRam=1\n[calibration]\nSamples=[limits]N", "belongs in [export.NAME]"),
        ("[mcu]\nMaxFlash=1\nNote=1", "belongs in [export.NAME]"),
        ("[sp.Transformation-2]\nType=DistortionTransformation\nApplyTo=LearnOnly\nMinSqnr=9", "[quantization]"),
        ("[quantization]\nProfile=Symmetric\nProfile=PerTensor\nProfile=PerTensor", "Symmetric (r.ini:23) would be"),
        ("[quantization]\nProfile=Symmetric;PerTensor", "cut short at the ;"),
        ("[sweep]\nVary.onnx.File=a\nVary.onnx.File=b", "put all the items on one line"),
        ("[sp.Transformation-2]\nType=FlipTransformation\nType=FlipTransformation", "its own [section] header"),
        ("[head]\nLayers=logits\nPrecision=Float", "name it [quantization.NAME]"),
    ],
)
def test_what_would_be_lost_is_an_error(desk, text, cause):
    desk.write("MinSqnr=90\nMinSqnr=1", "bare.tpl")
    desk.write("[quantization]\nMinSqnr=90\n{% include one.tpl %}\nEffort=Fast", "including.tpl")
    desk.write("MinSqnr=1", "one.tpl")
    desk.write("$DB=90\n$DB=1\n[quantization]\nMinSqnr=${DB}", "variables.tpl")
    desk.write("Samples={{N}}", "samples.tpl")
    desk.append(text)
    assert cause in str(desk.problem())


@pytest.mark.parametrize("lines", ["IgnoreMasks=*/up\nIgnoreMasks=*/go", "LoadMore=a\nLoadMore=b"])
def test_no_data_is_dropped_or_let_in_by_a_repeat(desk, lines):
    desk.edit("Learn=0", f"Learn=0\n{lines}")
    assert "would be lost" in desk.problem().message


def test_any_other_repeat_warns_and_the_last_wins(desk, caplog):
    desk.edit("Size=8 1 1", "Size=9 1 1\nSize=8 1 1")
    desk.append("[calibration]\nSamples=1\nsamples=3\n[solver]\nMaxIterations=1\nMaxIterations=2")
    assert desk.check().calibration.samples == 3
    assert "r.ini:25: samples is set again; this replaces r.ini:24" in caplog.messages


def test_a_budget_may_replace_an_inherited_one_and_be_replaced_by_set(desk):
    desk.append("[base]\nMinSqnr=90\n[quantization] base\nMinSqnr=20")
    assert desk.check().quantization.min_sqnr == 20
    assert desk.check({"quantization.MinSqnr": "10"}).quantization.min_sqnr == 10


@pytest.mark.parametrize("second", ["quantization.MinSqnr=1", "quantization.minsqnr=1"])
def test_a_set_cannot_undo_another(desk, second):
    outcome = desk.quantini("check", "r.ini", "--set", "quantization.MinSqnr=90", "--set", second)
    assert outcome.status == 2
    assert "would be lost" in outcome.err


def test_a_budget_below_a_comment_that_ends_in_a_backslash_counts(desk):
    desk.append("[quantization]\n; see C:\\models\\\nMinSqnr=190")
    assert desk.check().quantization.min_sqnr == 190
