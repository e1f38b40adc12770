"""A figure that a Target measures. Budgets, sweeps, `compare` and the report need no more than this declaration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.targets import budget as margins
from pipeline.targets.budget import Verdict


@dataclass(frozen=True)
class Metric:
    key: str
    """Its name in a result's `float` and `export`, or in `comparison`. `KEY_ci` there is its 95% interval."""
    label: str
    unit: str = ""
    """`%`, `dB` and `/h` are understood; any other is only shown."""
    decimals: int = 2
    better: Literal["higher", "lower", ""] = ""
    """Without a direction, it is only shown."""
    budget: str = ""
    """The section's key that bounds the export's value."""
    drop_budget: str = ""
    """The section's key that bounds how much worse than float the export may be."""
    drop_key: str = ""
    """The name of that drop in `comparison`, if not `KEY_drop`. Add `_error` for the name of its standard error."""
    ideal: float | None = None
    """The highest that it can be, if that is not 100%."""
    compared: bool = True
    """Whether it gets a column in sweeps, and `compare` holds it to a limit."""

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", "") or ((self.budget or self.drop_budget) and not self.better):
            raise ValueError(f'the metric {self.key} needs better="higher" or better="lower"')

    @property
    def sign(self) -> int:
        return {"higher": 1, "lower": -1, "": 0}[self.better]

    @property
    def drop(self) -> str:
        return self.drop_key or f"{self.key}_drop"

    def drop_between(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float | None:
        was, now = before.get(self.key), after.get(self.key)
        return None if was is None or now is None else self.sign * (was - now)

    def verdict(self, subject: str, limit: float, result: Mapping[str, Any]) -> Verdict:
        value = (result["comparison"] | result["export"]).get(self.key)
        ideal = 100 if self.unit == "%" and self.ideal is None else self.ideal
        if self.unit == "dB" and self.better == "higher":
            return margins.at_least_db(self.budget, subject, limit, value)
        if self.better == "lower" and limit >= 0 and self.unit != "dB":
            return margins.at_most(self.budget, subject, limit, value, self._spoken)
        if self.better == "higher" and ideal is not None:
            return margins.near_ideal(self.budget, subject, limit, value, ideal, self._spoken)
        return margins.beyond(self.budget, subject, limit, value, self.sign, self._spoken)

    def drop_verdict(self, subject: str, limit: float, result: Mapping[str, Any]) -> Verdict:
        drop, error = (result["comparison"].get(key) for key in (self.drop, f"{self.drop}_error"))
        unit = f"{'points' if self.unit == '%' else self._spoken} {'less' if self.sign > 0 else 'more'} than float"
        if error is None:
            return margins.at_most(self.drop_budget, subject, limit, drop, unit.strip())
        return margins.noisy_drop(self.drop_budget, subject, limit, drop, error, unit.strip())

    @property
    def _spoken(self) -> str:
        return "an hour" if self.unit == "/h" else self.unit


AGREEMENT = Metric("agreement", "agreement", "%", 2, "higher", budget="MinAgreement", compared=False)
ACCURACY_DROP = Metric("accuracy_drop", "accuracy drop", "points")
SQNR = Metric("sqnr_db", "SQNR", "dB", 1)
