"""The scores that are compared: which way is better, which limit holds, and how far each moves by chance."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pipeline.compare.noise import Paired, rate_margin, reading_margin, share_margin
from pipeline.sweep.rows import Measurement, Reading

POINTS, DECIBELS, AN_HOUR = "points", "dB", "an hour"


@dataclass(frozen=True)
class Score:
    label: str
    unit: str
    """Of a change. It also picks the limit."""
    margin: Callable[[Paired, tuple[float, float]], float]
    """Half the 95% interval of a change between the two values."""
    sign: int = 1
    """1 where more is better, and -1 where less is."""
    decimals: int = 2


def _of_sqnr(pair: Paired, _: tuple[float, float]) -> float:
    return math.hypot(pair.before.sqnr_margin, pair.after.sqnr_margin)


def _of_si_sdr(pair: Paired, _: tuple[float, float]) -> float:
    return math.hypot(pair.before.si_sdr_margin, pair.after.si_sdr_margin)


SCORES = {
    "accuracy": Score("accuracy", POINTS, share_margin),
    "f1": Score("F1", POINTS, share_margin),
    "auc": Score("AUC", POINTS, lambda _pair, _values: 0),
    "miss_rate": Score("miss rate", POINTS, share_margin, sign=-1),
    "false_accepts_per_hour": Score("false accepts", AN_HOUR, rate_margin, sign=-1),
    "si_sdr_db": Score("SI-SDR", DECIBELS, _of_si_sdr),
    "sqnr_db": Score("SQNR", DECIBELS, _of_sqnr),
}
"""By their field in a Measurement."""


def scores_in(measurements: Iterable[Measurement]) -> dict[str, Score]:
    """The metrics that these bring along, and then SCORES."""
    readings = {key: reading for each in measurements for key, reading in each.others.items()}
    return {key: _score(key, reading) for key, reading in readings.items()} | SCORES


def value_of(key: str, measurement: Measurement) -> float | None:
    if key in measurement.others:
        return measurement.others[key].value
    return getattr(measurement, key) if key in SCORES else None


def _score(key: str, reading: Reading) -> Score:
    unit = {"%": POINTS, "/h": AN_HOUR}.get(reading.unit, reading.unit)
    return Score(reading.label, unit, partial(_of_a_reading, key), reading.sign, reading.decimals)


def _of_a_reading(key: str, pair: Paired, _: tuple[float, float]) -> float:
    return reading_margin(pair.before.others[key], pair.after.others[key], paired=pair.same_basis)
