"""Turns scores into verdicts: budgets met or missed, and warnings where no budget stands guard."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.engine.result import Budget
from pipeline.quant.request import Capabilities
from pipeline.targets.base import Json
from pipeline.targets.budget import Verdict

_POOR_SQNR_DB = 15.0
_POOR_DROP_POINTS = 3.0
_NEAR_CHANCE = 0.1
"""The share of the way from chance to a perfect score."""
_ENOUGH_TO_TELL = 10
_WORST_LAYERS = 5


def budgets_of(export: str, data: str, verdicts: Sequence[Verdict]) -> list[Budget]:
    return [Budget(v.key, export, v.subject, data, v.limit, v.value, v.met, v.unit) for v in verdicts]


def misses(export: str, scoring_set: str, calibration: Sequence[Verdict], scored: Sequence[Verdict]) -> list[str]:
    """`calibration` is empty where the scored samples are the calibration samples."""
    held = {(each.key, each.subject) for each in calibration if each.met}
    failures = [f"{export}, on the calibration data: {each}" for each in calibration if not each.met]
    for each in scored:
        if not each.met:
            unlucky = (each.key, each.subject) in held
            advice = "; it held on the calibration data, so calibrate on more samples, or ones more like these"
            failures.append(f"{export}, on {scoring_set}: {each}{advice if unlucky else ''}")
    return failures


def out_of_reach(restrictions: Mapping[str, Capabilities], pinned: Sequence[str]) -> str:
    """Why a missed budget lifted nothing. `restrictions` are by section; `pinned` sections hold layers in int8."""
    reasons = [f"[{name}] rules out float layers" for name, can in restrictions.items() if not can.float_layers]
    reasons += [f"[{name}] rules out 16 bits" for name, can in restrictions.items() if not can.int16_activations]
    reasons += [f"[{name}] pins layers" for name in pinned]
    if not reasons:
        return "no lifting would meet the budgets, so nothing was lifted for them\n  fix: loosen the budget"
    return (
        f"no lifting that the recipe allows would meet the budgets, so nothing was lifted: {'; '.join(reasons)}"
        "\n  fix: loosen the budget, or move such a section to a recipe of its own"
    )


def poor_result(export: str, scores: Json, worst_layers: Sequence[str]) -> str:
    """A warning if the export is far from the float model; else nothing."""
    symptoms = list(_symptoms(scores))
    if not symptoms:
        return ""
    lines = [f"POOR ACCURACY in export {export}: {'; '.join(symptoms)}"]
    if worst_layers:
        lines.append(f"the layers that cost most: {', '.join(worst_layers[:_WORST_LAYERS])}")
    lines.append("fix: set MinSqnr or MaxAccuracyDrop in [quantization], and as few layers as needed are lifted")
    return "\n  ".join(lines)


def near_chance(targets: Mapping[str, Json]) -> Iterator[str]:
    """Warnings for Targets on which the float model itself does little better than guessing."""
    for section, result in targets.items():
        top1, classes = result["float"].get("top1"), len(result.get("classes", ()))
        if top1 is None or classes < 2 or result.get("labelled_samples", 0) < _ENOUGH_TO_TELL:
            continue
        chance = 100 / classes
        if top1 <= chance + _NEAR_CHANCE * (100 - chance):
            yield (
                f"[{section}] the float model scores {top1:.1f}% top-1, where chance is {chance:.1f}%: the labels' "
                "order or the pre-processing is probably not what it was trained on, which also misleads calibration"
                "\n  fix: compare the steps and labels that `quantini check` shows with the training code; "
                "LabelsMapping reorders labels"
            )


def _symptoms(scores: Json) -> Iterator[str]:
    for name, output in scores["outputs"].items():
        if output["broken_samples"]:
            yield f"output {name} is not finite, or has the wrong size, for {output['broken_samples']} samples"
        elif not output["integer"] and output["sqnr_db"] is not None and output["sqnr_db"] < _POOR_SQNR_DB:
            yield f"output {name} has an SQNR of {output['sqnr_db']:.1f} dB"
    for section, result in scores["targets"].items():
        drop, error = (result["comparison"].get(key) or 0 for key in ("accuracy_drop", "accuracy_drop_error"))
        if drop > max(_POOR_DROP_POINTS, 2 * error):
            yield f"[{section}] loses {drop:.1f} points"
