"""Turns scores into verdicts: budgets met or missed, and the floor where no budget stands guard."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.engine.outputs.result import Budget
from pipeline.qgraph.backend import Backend, Compute
from pipeline.targets.base import Json
from pipeline.targets.budget import Verdict
from pipeline.targets.measures.classification import misordered
from pipeline.targets.truth.mapping import listing

_NEAR_CHANCE = 0.1
"""The share of the way from chance to a perfect score."""
_ENOUGH_TO_TELL = 10
_WORST_LAYERS = 5


def budgets_of(export: str, data: str, verdicts: Sequence[Verdict]) -> list[Budget]:
    return [Budget(v.key, export, v.subject, data, v.limit, v.value, v.met, v.unit) for v in verdicts]


def misses(export: str, scoring_set: str, calibration: Sequence[Verdict], scored: Sequence[Verdict]) -> list[str]:
    """`calibration` is empty where the scored samples are the calibration samples."""
    missed = {each.key for each in calibration if not each.met}
    failures = [f"{export}, on the calibration data: {each}" for each in calibration if not each.met]
    for each in scored:
        if not each.met:
            unlucky = calibration and each.key not in missed
            advice = "; it held on the calibration data, so calibrate on more samples, or ones more like these"
            failures.append(f"{export}, on {scoring_set}: {each}{advice if unlucky else ''}")
    return failures


def out_of_reach(restrictions: Mapping[str, Backend], pinned: Sequence[str]) -> str:
    """Why a missed budget promoted nothing. `restrictions` are by section; `pinned` sections hold layers in int8."""
    words = {Compute.FLOAT: "float layers", Compute.INT16: "16 bits"}
    lacking = ((name, words[each]) for each in words for name, has in restrictions.items() if not has.has_layers(each))
    reasons = [*(f"[{name}] rules out {what}" for name, what in lacking), *(f"[{name}] pins layers" for name in pinned)]
    told = "the budgets are out of reach even with mixed precision, so no layer was promoted"
    return (
        f"{told}: {'; '.join(reasons)}\n  fix: loosen the budget, or that limit"
        if reasons
        else f"{told}\n  fix: loosen the budget"
    )


def under_the_floor(export: str, found: Sequence[str], worst_layers: Sequence[str]) -> list[str]:
    """A failure if the export is far from the float model."""
    if not found:
        return []
    lines = [f"POOR ACCURACY in export {export}: {'; '.join(found)}"]
    if worst_layers:
        lines.append(f"the layers that cost most: {', '.join(worst_layers[:_WORST_LAYERS])}")
    lines.append(
        "fix: set MinSqnr or MaxAccuracyDrop in [quantization], or a Target's budget, to what you need, and as few "
        "layers as that takes are promoted to 16 bits or float; a low budget accepts this result"
    )
    return ["\n  ".join(lines)]


def wrong_labels(section: str, result: Json) -> list[str]:
    """A failure if the float model shows that the labels are not in the order of its outputs."""
    moved = misordered(result)
    if not moved:
        return []
    lines = listing([f"`{label} {index}`" for label, index in moved.items()])
    return [
        f"[{section}] the labels are not in the order of the model's outputs: the float model is right on only "
        f"{result['float']['top1']:.1f}%, and gives each label's samples an output of their own"
        f"\n  fix: give the Target a LabelsMapping file; by the float model, it has the lines {lines}"
    ]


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
