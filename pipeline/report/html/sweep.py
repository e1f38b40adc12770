"""What goes on a sweep's page."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pipeline.compare.scores import AN_HOUR, DECIBELS, POINTS, SCORES, scores_in, value_of
from pipeline.report.html.page import MISSING, Cell, decibels, duration, fill, number, percent, size
from pipeline.report.html.svg import Plot, linear_axis, positive_axis, series
from pipeline.sweep.rows import Measurement, Row, Status, SweepResult

_MOST_COLOURS = 7


@dataclass(frozen=True)
class _Column:
    title: str
    read: Callable[[Measurement], float | None]
    spell: Callable[[float | None], str]
    sign: int = 1


def spelling(unit: str, decimals: int) -> Callable[[float | None], str]:
    """For the values of a score whose changes are in `unit`."""

    def spell(value: float | None) -> str:
        return MISSING if value is None else f"{number(value, decimals)} {'/h' if unit == AN_HOUR else unit}".strip()

    return percent if unit == POINTS else decibels if unit == DECIBELS else spell


_QUALITIES = ("accuracy", "auc", "si_sdr_db", "sqnr_db")
_SIZE = _Column("size", lambda each: each.bytes, size)
_LATENCY = _Column("latency", lambda each: each.latency.median_ms if each.latency else None, duration)
_COSTS = (_SIZE, _Column("RAM", lambda each: each.ram_bytes, size), _LATENCY)


@dataclass(frozen=True)
class _Point:
    cost: float
    quality: float
    group: str
    tip: str


def sweep_page(result: SweepResult) -> str:
    headers, rows = sweep_table(result)
    scores = _scores(result)
    plotted = [*[key for key in scores if key not in SCORES][:1], *_QUALITIES]
    qualities = [scores[key] for key in plotted if _is_measured(scores[key], result, result.exports)]
    plots = [_trade_off(result, quality, cost) for quality in qualities for cost in (_SIZE, _LATENCY)]
    timings = {each.latency for row in result.rows for each in row.exports.values() if each.latency}
    return fill(
        "sweep.html",
        result=result,
        counts=Counter(row.status for row in result.rows),
        headers=headers,
        rows=rows,
        plots=list(filter(None, plots)),
        timed_on=sorted({f"{each.runtime} on {each.cpu}" for each in timings}),
    )


def sweep_table(result: SweepResult) -> tuple[list[str], list[list[Cell]]]:
    exports, known = result.exports, (*_scores(result).values(), *_COSTS)
    columns = [(name, column) for name in exports for column in known if _is_measured(column, result, [name])]
    titles = [f">{name} {column.title}" if len(exports) > 1 else f">{column.title}" for name, column in columns]
    reasons = ["reason"] if any(row.reason for row in result.rows) else []

    def cells(row: Row) -> Iterator[Cell]:
        yield from (Cell(row.values[name]) for name in result.names)
        style = "toned good" if row.status is Status.PASSED else "toned bad"
        yield Cell(row.status, style, link=f"{row.folder}/report.html" if row.folder else "")
        for name, column in columns:
            value = column.read(row.exports.get(name, Measurement()))
            yield Cell(column.spell(value), "n", value)
        yield from (Cell(row.reason, "reason") for _ in reasons)

    return [*result.names, "status", *titles, *reasons], [list(cells(row)) for row in result.rows]


def _scores(result: SweepResult) -> dict[str, _Column]:
    scores = scores_in(each for row in result.rows for each in row.exports.values())
    return {
        key: _Column(score.label, partial(value_of, key), spelling(score.unit, score.decimals), score.sign)
        for key, score in scores.items()
    }


def _is_measured(column: _Column, result: SweepResult, exports: Sequence[str]) -> bool:
    measured = (row.exports[name] for row in result.rows for name in exports if name in row.exports)
    return any(column.read(each) is not None for each in measured)


def _trade_off(result: SweepResult, quality: _Column, cost: _Column) -> Plot | None:
    points = list(_points(result, quality, cost))
    if not points:
        return None
    x_axis = positive_axis([each.cost for each in points], cost.title, cost.spell, 1024 if cost is _SIZE else 1)
    y_axis = linear_axis([each.quality for each in points], quality.title, quality.spell)
    plot = Plot(f"{quality.title} against {cost.title}", x_axis, y_axis)
    front: list[_Point] = []
    for point in sorted(points, key=lambda each: (each.cost, -quality.sign * each.quality)):
        if not front or quality.sign * (point.quality - front[-1].quality) > 0:
            front.append(point)
    plot.line([plot.at(each.cost, each.quality) for each in front], "limit")
    for point in points:
        style = plot.legend.setdefault(point.group, series(len(plot.legend) + 1))
        plot.dot(*plot.at(point.cost, point.quality), f"point {style}", point.tip, 4 if len(points) < 200 else 2.5)
    return plot


def _points(result: SweepResult, quality: _Column, cost: _Column) -> Iterator[_Point]:
    """Coloured by export, or with one export by the varied name that has the fewest values."""
    variety = {name: len({row.values[name] for row in result.rows}) for name in result.names}
    few = sorted((name for name in variety if 1 < variety[name] <= _MOST_COLOURS), key=variety.__getitem__)
    by_value = few[0] if few and len(result.exports) == 1 else None
    for row in result.rows:
        for name, measurement in row.exports.items():
            x, y = cost.read(measurement), quality.read(measurement)
            if x is not None and y is not None:
                values = [f"{key}={value}" for key, value in row.values.items()]
                tip = "\n".join([*values, f"{name}: {quality.spell(y)}, {cost.spell(x)}"])
                yield _Point(x, y, f"{by_value}={row.values[by_value]}" if by_value else name, tip)
