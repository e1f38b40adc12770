"""Drawings as data. One template macro turns them into SVG, so their text is escaped like any other."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile

from pipeline.report.html.page import significant


@dataclass(frozen=True)
class Mark:
    tag: str
    attributes: dict[str, str | float]
    text: str = ""
    tip: str = ""


@dataclass
class Drawing:
    label: str
    """What a screen reader says."""
    width: float
    height: float
    marks: list[Mark] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    """Each series' name and CSS class."""

    def add(self, tag: str, style: str, text: str = "", tip: str = "", **attributes: str | float) -> None:
        rounded = {key: each if isinstance(each, str) else round(float(each), 1) for key, each in attributes.items()}
        self.marks.append(Mark(tag, {"class": style} | rounded, text, tip))

    def text(self, x: float, y: float, text: str, style: str = "", tip: str = "") -> None:
        self.add("text", style, text, tip, x=x, y=y)

    def box(self, x: float, y: float, width: float, height: float, style: str, tip: str = "", radius: int = 0) -> None:
        self.add("rect", style, tip=tip, x=x, y=y, width=max(width, 0), height=max(height, 0), rx=radius)

    def line(self, points: Iterable[tuple[float, float]], style: str) -> None:
        self.add("polyline", style, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))

    def dot(self, x: float, y: float, style: str, tip: str = "", radius: float = 3.5) -> None:
        self.add("circle", style, tip=tip, cx=x, cy=y, r=radius)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...] = ()
    title: str = ""
    logarithmic: bool = False
    spell: Callable[[float], str] = significant

    def share(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 1."""
        warp: Callable[[float], float] = math.log if self.logarithmic else float
        value = min(max(value, self.low), self.high)
        return (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low) or 1)


def linear_axis(values: Sequence[float], title: str = "", spell: Callable[[float], str] = significant) -> Axis:
    """From round number to round number, around `values`."""
    low, high = min(values), max(values)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    magnitude = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(each * magnitude for each in (1, 2, 5, 10, 20) if each * magnitude * 5 >= high - low)
    ticks = tuple(step * each for each in range(math.floor(low / step), math.ceil(high / step) + 1))
    return Axis(ticks[0], ticks[-1], ticks, title, spell=spell)


def positive_axis(values: Sequence[float], title: str, spell: Callable[[float], str], kilo: int = 1) -> Axis:
    """Logarithmic where `values` span more than a decade. Ticks are round in the power of `kilo` that fits."""
    unit = kilo ** int(math.log(max(min(values), 1), kilo)) if kilo > 1 else 1
    axis = _positive_axis([each / unit for each in values], title, spell)
    return replace(axis, low=axis.low * unit, high=axis.high * unit, ticks=tuple(each * unit for each in axis.ticks))


def _positive_axis(values: Sequence[float], title: str, spell: Callable[[float], str]) -> Axis:
    low, high = min(values), max(values)
    if low <= 0 or high < 10 * low:
        return linear_axis(values, title, spell)
    low, high = low / 1.3, high * 1.3
    multiples = (1,) if high > 300 * low else (1, 3)
    ladder = (each * 10.0**power for power in count(math.floor(math.log10(low))) for each in multiples)
    ticks = tuple(each for each in takewhile(lambda each: each <= high, ladder) if each >= low)
    return Axis(low, high, ticks, title, logarithmic=True, spell=spell)


class Plot(Drawing):
    """A drawing with two axes and a grid."""

    def __init__(self, label: str, x: Axis, y: Axis, width: float = 520, height: float = 280, foot: float = 42) -> None:
        super().__init__(label, width, height)
        self._x, self._y = x, y
        self.left, self.right, self.top, self.bottom = 64.0, width - 24, 26.0, height - foot
        for tick in y.ticks:
            self.line([self.at(x.low, tick), self.at(x.high, tick)], "grid")
            self.text(self.left - 8, self.at(x.low, tick)[1] + 4, y.spell(tick), "tick end")
        for tick in x.ticks:
            self.line([self.at(tick, y.low), self.at(tick, y.high)], "grid")
            self.text(self.at(tick, y.low)[0], self.bottom + 16, x.spell(tick), "tick middle")
        self.text((self.left + self.right) / 2, height - 6, x.title, "axis middle")
        self.text(4, 12, y.title, "axis")

    def at(self, x: float, y: float) -> tuple[float, float]:
        across, up = self._x.share(x), self._y.share(y)
        return self.left + across * (self.right - self.left), self.bottom - up * (self.bottom - self.top)


def series(index: int) -> str:
    """The CSS class of one of the palette's colours."""
    return f"s{index % 8}"
