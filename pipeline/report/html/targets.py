"""One Target's results for every export, arranged for the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.engine.outputs.result import FLOAT, Exhibit, Json, RunResult
from pipeline.report.html import charts
from pipeline.report.html.page import decibels, number
from pipeline.report.html.pictures import Picture, pictures
from pipeline.report.html.svg import Drawing, series
from pipeline.targets.figures import Figure, confusion_matrix, figures

_MOST_DRAWN_CLASSES = 36
_MOST_LISTED_CONFUSIONS = 12
_CURVES = {  # key: the columns for x and y, and their titles
    "curve": (1, 2, "false accepts an hour", "misses, %"),
    "roc": (0, 1, "false positives, %", "true positives, %"),
}


@dataclass(frozen=True)
class FigureRow:
    label: str
    cells: list[tuple[str, str]]
    """A value and its interval, for the float model and then each export."""
    drawing: Drawing | None


@dataclass(frozen=True)
class TargetView:
    section: str
    results: Mapping[str, Json]
    """By export."""
    rows: list[FigureRow]
    drawings: list[tuple[str, Drawing]]
    confusions: list[tuple[str, str, str, int]]
    """Where the classes are too many to draw: the model, true class, prediction and count of the commonest errors."""
    pictures: Mapping[str, list[Picture]]
    """By export."""

    @property
    def classifies(self) -> bool:
        return any("changed" in each for each in self.results.values())


def target_views(result: RunResult) -> list[TargetView]:
    by_section: dict[str, dict[str, Json]] = {}
    for export, scores in result.exports.items():
        for section, target in scores.targets.items():
            by_section.setdefault(section, {})[export] = target
    return [_view(section, results, result.exhibits) for section, results in by_section.items()]


def spell(figure: Figure, value: float | None) -> str:
    if figure.unit == "dB" or value is None:
        return decibels(value)
    return f"{figure.format(value)}{'' if figure.unit == '%' else ' '}{figure.unit}".strip()


def _view(section: str, results: Mapping[str, Json], exhibits: Sequence[Exhibit]) -> TargetView:
    first = dict(next(iter(results.values())))
    sides = [(FLOAT, first, "float"), *((name, dict(each), "export") for name, each in results.items())]
    drawings, confusions = _curves(sides), []
    for index, (name, each, side) in enumerate(sides):
        classes = each.get("classes") if each[side].get("confusion") else None
        if classes and len(classes) <= _MOST_DRAWN_CLASSES:
            drawing = charts.confusion(confusion_matrix(each, side), classes, name, series(index))
            drawings.append((f"{name}: true class down, prediction across", drawing))
        elif classes:
            errors = sorted((cell for cell in each[side]["confusion"] if 0 <= cell[1] != cell[0]), key=lambda c: -c[2])
            confusions += [(name, classes[true], classes[got], n) for true, got, n in errors[:_MOST_LISTED_CONFUSIONS]]
    drawn = {name: found for name, each in results.items() if (found := list(pictures(each, name, exhibits)))}
    return TargetView(section, results, _rows(results), drawings, confusions, drawn)


def _rows(results: Mapping[str, Json]) -> list[FigureRow]:
    measured = [{figure.key: figure for figure in figures(dict(each))} for each in results.values()]
    rows = []
    for key, figure in {key: figure for each in measured for key, figure in each.items()}.items():
        values = [(figure.float_value, figure.float_interval)]
        values += [
            (each[key].export_value, each[key].export_interval) if key in each else (None, None) for each in measured
        ]
        cells = [(spell(figure, value), _interval(figure, ends)) for value, ends in values]
        rows.append(FigureRow(figure.label, cells, charts.intervals(values, figure.unit)))
    return rows


def _interval(figure: Figure, ends: Sequence[float] | None) -> str:
    return " to ".join(number(end, figure.decimals) for end in ends) if ends and ends[0] != ends[1] else ""


def _curves(sides: Sequence[tuple[str, dict[str, Any], str]]) -> list[tuple[str, Drawing]]:
    drawings: list[tuple[str, Drawing]] = []
    for key, (x, y, x_title, y_title) in _CURVES.items():
        lines = {
            name: [(point[x], point[y]) for point in each[side].get(key) or () if None not in point]
            for name, each, side in sides
        }
        if any(lines.values()):
            drawings.append(("As the threshold moves", charts.curves(lines, x_title, y_title)))
    return drawings
