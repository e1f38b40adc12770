"""A Target's result as rows, so that a report can show any type of Target without knowing it."""

from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.targets.base import Json
from pipeline.targets.metric import Metric


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: str
    decimals: int
    float_value: float | None
    """None for a figure that compares the export with float."""
    export_value: float | None
    float_interval: list[float] | None
    export_interval: list[float] | None

    def format(self, value: float | None) -> str:
        return "" if value is None else f"{value:.{self.decimals}f}"


def declared(result: Json) -> list[Metric]:
    """The metrics that a Target's result describes itself with. Those of the first release hold none."""
    return [Metric(**each) for each in result.get("metrics", ())]


def figures(result: Json) -> list[Figure]:
    """What was measured for one Target, most telling first."""
    before, after = result["float"], result["comparison"] | result["export"]
    rows = []
    for metric in declared(result):
        values = before.get(metric.key), after.get(metric.key)
        if values != (None, None):
            intervals = before.get(f"{metric.key}_ci"), after.get(f"{metric.key}_ci")
            rows.append(Figure(metric.key, metric.label, metric.unit, metric.decimals, *values, *intervals))
    return rows


def confusion_matrix(result: Json, side: str) -> Array:
    """Counts by (true, predicted) class for `side`, "float" or "export". Outputs that held NaN are left out."""
    matrix = np.zeros((len(result["classes"]),) * 2, dtype=np.int64)
    for true, predicted, count in result[side]["confusion"]:
        if predicted >= 0:
            matrix[true, predicted] = count
    return matrix


def without_media(result: Json) -> Json:
    """A Target's result less the clips and pictures, which only a page can show."""
    return {key: each for key, each in result.items() if key not in ("audio", "pictures")}
