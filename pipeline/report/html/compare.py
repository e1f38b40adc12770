"""What goes on a comparison's page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.compare.comparison import Change, Comparison, Group, Thresholds
from pipeline.report.html.charts import WIDE
from pipeline.report.html.page import MISSING, Cell, duration, fill, number, shorten
from pipeline.report.html.svg import Axis, Plot, linear_axis
from pipeline.report.html.sweep import spelling

_MOST_BARS = 40


@dataclass(frozen=True)
class _Figure:
    title: str
    read: Callable[[Group], Change | None]
    spell: Callable[[float | None], str]
    sign: int = 1


def _scores(groups: Sequence[Group]) -> list[_Figure]:
    changes = {key: change for group in groups for key, change in group.scores.items()}
    return [_score(key, change) for key, change in changes.items()]


def _score(key: str, like: Change) -> _Figure:
    return _Figure(like.label, lambda group: group.scores.get(key), spelling(like.unit, like.decimals), like.sign)


_TIME = _Figure("latency", lambda group: group.latency, duration)


def compare_page(comparison: Comparison) -> str:
    models = comparison.models
    scores = _scores(comparison.groups)
    classes = {name: [each for each in models if each.size_class == name] for name in ("small", "medium", "large", "")}
    return fill(
        "compare.html",
        comparison=comparison,
        rule=rule(comparison.thresholds),
        lists=lists_of(comparison),
        groups=comparison_table(comparison.groups, each_model=False),
        models=comparison_table(models, each_model=True),
        overview=list(filter(None, [*(_bars(comparison.groups, each) for each in scores), _ratios(comparison.groups)])),
        scores=list(filter(None, (_bars(models, each, WIDE) for each in scores))),
        latencies={name: plot for name, members in classes.items() if (plot := _bars(members, _TIME, WIDE))},
    )


def rule(limits: Thresholds) -> str:
    return (
        f"Allowed, beyond noise: scores worse by {limits.accuracy_drop:g} in points, {limits.sqnr_drop:g} dB or "
        f"{limits.false_accept_rise:g} false accepts an hour; {limits.slowdown:g}% more latency overall or in a size "
        f"class, and {limits.model_slowdown:g}% for one model of many."
    )


def lists_of(comparison: Comparison) -> dict[str, Sequence[str]]:
    lists = {
        "Fell to a zero score": comparison.to_zero,
        "Rose from a zero score": comparison.from_zero,
        "No longer run": comparison.broken,
        "Now run": comparison.mended,
        "Only in A": comparison.only_before,
        "Only in B": comparison.only_after,
    }
    return {title: lines for title, lines in lists.items() if lines}


def comparison_table(groups: Sequence[Group], *, each_model: bool) -> tuple[list[str], list[list[Cell]]]:
    figures = [figure for figure in (*_scores(groups), _TIME) if any(map(figure.read, groups))]
    headers = ["model", "class"] if each_model else ["", ">models"]
    for figure in figures:
        headers += [f">{figure.title} A", ">B", ">B / A (95% interval)" if figure is _TIME else ">change"]

    def cells(group: Group) -> Iterator[Cell]:
        yield Cell(group.name)
        yield Cell(group.size_class) if each_model else Cell(f"{group.models:,}", "n", group.models)
        for figure in figures:
            yield from _cells(figure, change) if (change := figure.read(group)) else [Cell(MISSING, "n")] * 3

    return headers, [list(cells(group)) for group in groups]


def _cells(figure: _Figure, change: Change) -> list[Cell]:
    value, low, high = change.estimate.value, change.estimate.low, change.estimate.high
    if figure is _TIME:
        text, better, worse = f"{value:.2f} ({low:.2f} to {high:.2f})", high < 1, low > 1
    else:
        gains = figure.sign * low, figure.sign * high
        text, better, worse = number(value, max(change.decimals, 2), "+"), min(gains) > 0, max(gains) < 0
    sides = [Cell(figure.spell(each), "n", each) for each in (change.before, change.after)]
    return [*sides, Cell(text, "n toned good" if better else "n toned bad" if worse else "n", value)]


def _bars(groups: Sequence[Group], figure: _Figure, width: int = 520) -> Plot | None:
    """A and B side by side. Of too many models, a sample spread evenly from small to large."""
    known = [(group.name, change) for group in groups if (change := figure.read(group))]
    if not known:
        return None
    shown = known[:: -(-len(known) // _MOST_BARS)]
    title = figure.title + (f", for {len(shown)} of {len(known):,} models" if len(shown) < len(known) else "")
    y_axis = linear_axis(
        [0, *(each for _, change in shown for each in (change.before, change.after))], title, figure.spell
    )
    plot, turned = _frame([name for name, _ in shown], y_axis, width)
    for index, (name, change) in enumerate(shown):
        for start, value, side, style in ((0.14, change.before, "A", "s0"), (0.51, change.after, "B", "s1")):
            (left, top), (right, base) = plot.at(index + start, value), plot.at(index + start + 0.35, 0)
            tip = f"{name}, {side}: {figure.spell(value)}"
            plot.box(left, min(top, base), right - left, abs(base - top), f"fill {style}", tip, 2)
            plot.legend[side] = style
            if not turned:
                plot.text(
                    (left + right) / 2, min(top, base) - 4, figure.spell(value).removesuffix(" dB"), "small middle"
                )
    return plot


def _ratios(groups: Sequence[Group]) -> Plot | None:
    known = [(group.name, group.latency.estimate) for group in groups if group.latency]
    if not known:
        return None
    y_axis = linear_axis([0, 1, *(each.high for _, each in known)], "latency of B against A", "{:.3g}x".format)
    plot, _ = _frame([name for name, _ in known], y_axis, 520)
    for index, (name, ratio) in enumerate(known):
        for start, value, side, style in ((0.14, 1.0, "A", "s0"), (0.51, ratio.value, "B", "s1")):
            (left, top), (right, base) = plot.at(index + start, value), plot.at(index + start + 0.35, 0)
            plot.box(left, top, right - left, base - top, f"fill {style}", f"{name}, {side}: {value:.2f}x", 2)
            plot.legend[side] = style
        x, y = plot.at(index + 0.685, ratio.high)
        plot.line([(x, y), plot.at(index + 0.685, ratio.low)], "whisker")
        plot.text(x, y - 4, f"{ratio.value:.2f}x", "small middle")
    return plot


def _frame(names: Sequence[str], y_axis: Axis, width: int) -> tuple[Plot, bool]:
    """A plot with a slot for each name, and whether the slots are so narrow that the names are turned."""
    slots = max(len(names), width // 130)
    turned = width / slots < 100
    plot = Plot(y_axis.title, Axis(0, slots), y_axis, width, 290 if turned else 230, foot=90 if turned else 26)
    for index, name in enumerate(names):
        x, label = plot.at(index + 0.5, 0)[0], shorten(name.rpartition("/")[2].replace(".onnx", ""), 18)
        if turned:
            plot.add("text", "small end", label, name, transform=f"translate({x:.1f} {plot.bottom + 12}) rotate(-45)")
        else:
            plot.text(x, plot.bottom + 16, label, "tick middle", name)
    return plot, turned
