"""What an export must reach where the recipe sets no budget."""

import math
from collections.abc import Iterator

from pipeline.targets.base import Json

FLOOR_DB = 15.0
_MOST_POINTS_LOST = 3.0
LEAST_AGREEMENT = 80.0
_SURELY_UNDER = 90.0
"""The agreement's whole interval must lie under this, so that a flip or two among few samples is no collapse."""


def symptoms(scores: Json) -> Iterator[str]:
    """Each way in which a Scorer's result is under the floor."""
    for name, output in scores["outputs"].items():
        if output["broken_samples"]:
            yield f"output {name} is not finite, or has the wrong size, for {output['broken_samples']} samples"
        elif output["never_fires"]:
            continue
        elif not output["integer"] and _is_poor(output["worst_sqnr_db"]):
            yield f"{worst_part(name, output)} has an SQNR of {output['worst_sqnr_db']:.1f} dB"
        elif collapsed(output["clear_agreement"], output["clear_agreement_ci"]):
            yield f"output {name} gives float's answer for only {output['agreement']:.1f}% of its decisions"
    for section, result in scores["targets"].items():
        comparison = result["comparison"]
        drop, error = (comparison.get(key) or 0 for key in ("accuracy_drop", "accuracy_drop_error"))
        if drop > max(_MOST_POINTS_LOST, 2 * error):
            yield f"[{section}] loses {drop:.1f} points"
        elif collapsed(comparison.get("agreement"), comparison.get("agreement_ci")):
            yield f"[{section}] agrees with float on only {comparison['agreement']:.1f}%"


def in_decibels(agreement: float, drop: float | None, error: float | None) -> float:
    """The SQNR that is as far from the floor as these are. Losses go with the noise's size, so half is 6 dB more."""
    share = max((100 - agreement) / (100 - LEAST_AGREEMENT), ((drop or 0) - (error or 0)) / _MOST_POINTS_LOST)
    return FLOOR_DB - 20 * math.log10(max(share, 0.01))


def points_lost(label: str, drop: float | None, error: float | None) -> list[str]:
    return [f"loses {drop:.1f} points of {label}"] if drop and drop > max(_MOST_POINTS_LOST, 2 * (error or 0)) else []


def worst_part(name: str, output: Json) -> str:
    return f"output {name} ({output['worst_part']})" if output["worst_part"] else f"output {name}"


def _is_poor(sqnr: float | None) -> bool:
    return sqnr is not None and sqnr < FLOOR_DB


def collapsed(agreement: float | None, interval: list[float] | None) -> bool:
    return agreement is not None and agreement < LEAST_AGREEMENT and bool(interval and interval[1] < _SURELY_UNDER)
