"""A Target's result as rows, so that a report can show any type of Target without knowing it."""

from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.targets.base import Json

_FIGURES = {  # key: label, unit, decimals
    "top1": ("top-1", "%", 1),
    "top_n": ("top-{n}", "%", 1),
    "macro_f1": ("macro F1", "%", 1),
    "accuracy": ("frame accuracy", "%", 2),
    "auc": ("AUC", "", 4),
    "active": ("active frames", "%", 1),
    "miss_rate": ("misses", "%", 1),
    "false_accepts_per_hour": ("false accepts", "/h", 2),
    "snr_db": ("SNR", "dB", 1),
    "si_sdr_db": ("SI-SDR", "dB", 1),
    "cosine": ("cosine", "", 5),
    "max_error": ("largest error", "", 5),
    "accuracy_drop": ("accuracy drop", "points", 2),
    "agreement": ("agreement", "%", 2),
    "sqnr_db": ("SQNR", "dB", 1),
}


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


def figures(result: Json) -> list[Figure]:
    """What was measured for one Target, most telling first."""
    before, after = result["float"], result["comparison"] | result["export"]
    rows = []
    for key, (label, unit, decimals) in _FIGURES.items():
        values = before.get(key), after.get(key)
        if values != (None, None) and not (key == "top_n" and result["n"] == 1):
            intervals = before.get(f"{key}_ci"), after.get(f"{key}_ci")
            rows.append(Figure(key, label.format(n=result.get("n")), unit, decimals, *values, *intervals))
    return rows


def confusion_matrix(result: Json, side: str) -> Array:
    """Counts by (true, predicted) class for `side`, "float" or "export". Outputs that held NaN are left out."""
    matrix = np.zeros((len(result["classes"]),) * 2, dtype=np.int64)
    for true, predicted, count in result[side]["confusion"]:
        if predicted >= 0:
            matrix[true, predicted] = count
    return matrix


def without_audio(scores: Json) -> Json:
    """A Scorer's result less the clips that only a page can play."""
    targets = {name: {k: v for k, v in result.items() if k != "audio"} for name, result in scores["targets"].items()}
    return scores | {"targets": targets}
