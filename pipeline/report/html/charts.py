"""The drawings of a run's report."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.quant.request import TensorReport
from pipeline.recipe.spec import Array
from pipeline.report.html.page import INFINITE_DB, decibels, shorten, significant, size
from pipeline.report.html.svg import Axis, Drawing, Plot, linear_axis, series

WIDE = 1110


def intervals(rows: Sequence[tuple[float | None, Sequence[float] | None]], unit: str) -> Drawing | None:
    """A dot and a whisker for the float model and then each export, over one axis."""
    known = {
        index: (value, ends)
        for index, (value, ends) in enumerate(rows)
        if value is not None and abs(value) != INFINITE_DB and ends and None not in ends
    }
    if not known:
        return None
    base = 6 + 10 * len(known)
    drawing = Drawing("Values with their 95% intervals", 260, base + 16)
    axis = linear_axis([each for value, ends in known.values() for each in (value, *ends)])

    def across(value: float) -> float:
        return 20 + 212 * axis.share(value)

    drawing.line([(across(axis.low), base), (across(axis.high), base)], "grid")
    ticks = [f"{tick:z.6g}" for tick in axis.ticks]
    stride = 1 if max(map(len, ticks)) * len(ticks) <= 30 else 2
    for index, (tick, text) in enumerate(zip(axis.ticks, ticks, strict=True)):
        drawing.line([(across(tick), 2), (across(tick), base + 3)], "grid")
        if index % stride == 0:
            drawing.text(across(tick), base + 13, text + "%" * (unit == "%"), "small middle")
    for place, (index, (value, ends)) in enumerate(known.items()):
        drawing.line([(across(end), 8 + 10 * place) for end in ends], f"stroke {series(index)}")
        drawing.dot(across(value), 8 + 10 * place, f"fill {series(index)}")
    return drawing


def confusion(counts: Array, classes: Sequence[str], title: str, colour: str) -> Drawing:
    margin = 12 + 6.4 * min(14, max(map(len, classes)))
    cell = min(34.0, 400 / len(classes))
    side = cell * len(classes)
    drawing = Drawing(f"Confusion matrix of {title}", margin + side + 24, margin * 0.75 + side + 12)
    drawing.box(margin, 0, side, side, "panel", radius=3)
    for index, name in enumerate(classes):
        middle, label = (index + 0.5) * cell, shorten(name, 14)
        drawing.text(margin - 6, middle + 4, label, "tick end", name)
        turned = f"translate({margin + middle + 4:.1f} {side + 12:.1f}) rotate(-45)"
        drawing.add("text", "tick end", label, name, transform=turned)
    for true, predicted in np.argwhere(counts).tolist():
        count, x, y = counts[true, predicted], margin + predicted * cell, true * cell
        strength = 0.15 + 0.85 * math.sqrt(count / counts[true].sum())
        tip = f"{count} of {classes[true]} taken for {classes[predicted]}"
        style = f"fill {colour if true == predicted else 'bad'}"
        drawing.add("rect", style, tip=tip, x=x + 1, y=y + 1, width=cell - 2, height=cell - 2, rx=3, opacity=strength)
        if cell >= 7 * len(str(count)):
            drawing.text(x + cell / 2, y + cell / 2 + 4, str(count), "middle" + " inverse" * int(strength > 0.6), tip)
    return drawing


def curves(lines: Mapping[str, Sequence[tuple[float, float]]], x_title: str, y_title: str) -> Plot:
    points = [point for line in lines.values() for point in line]
    x_axis, y_axis = linear_axis([x for x, _ in points], x_title), linear_axis([y for _, y in points], y_title)
    plot = Plot(f"{y_title} against {x_title}", x_axis, y_axis)
    for index, (name, line) in enumerate(lines.items()):
        plot.line([plot.at(*point) for point in line], f"stroke {series(index)}")
        plot.legend[name] = series(index)
    return plot


def error_by_layer(tensors: Sequence[Mapping[str, Any]], marked: Collection[str]) -> Plot | None:
    """A bar for each tensor's SQNR, in running order."""
    measured = [(each["name"], each["operator"], each["sqnr_db"]) for each in tensors if each["sqnr_db"] is not None]
    if not measured:
        return None
    y_axis = linear_axis([0, 10, *(sqnr for *_, sqnr in measured if abs(sqnr) < INFINITE_DB)], "SQNR, dB")
    named = len(measured) <= 70
    x_axis = Axis(0, len(measured), title="" if named else "tensors in running order")
    plot = Plot("SQNR at each tensor", x_axis, y_axis, WIDE, 290, foot=84 if named else 30)
    half = min(0.36, len(measured) / 50)
    for index, (name, operator, sqnr) in enumerate(measured):
        (left, top), (right, base) = plot.at(index + 0.5 - half, sqnr), plot.at(index + 0.5 + half, 0)
        style, tip = "fill s3" if name in marked else "fill s1", f"{name} ({operator}): {decibels(sqnr)}"
        plot.box(left, min(top, base), max(right - left, 0.5), max(abs(base - top), 1), style, tip, 2)
        if named:
            turned = f"translate({(left + right) / 2 + 3:.1f} {plot.bottom + 12:.1f}) rotate(-45)"
            plot.add("text", "small end", shorten(name.removesuffix("_output_0"), 16), tip, transform=turned)
    return plot


def histogram(tensor: TensorReport) -> Drawing:
    """Counts on a logarithmic scale, since clipping is about the tails, over the band of the chosen range."""
    drawing = Drawing(f"Histogram of {tensor.name}", 250, 84)
    axis = Axis(min(*tensor.range, *tensor.observed), max(*tensor.range, *tensor.observed))
    low, high = (2 + 246 * axis.share(end) for end in tensor.range)
    drawing.box(low, 0, high - low, 66, "band", f"range {' to '.join(map(significant, tensor.range))}")
    heights = np.log1p(np.array(tensor.histogram or [0], float))
    edges = [2 + 246 * axis.share(each) for each in np.linspace(*tensor.observed, len(heights) + 1)]
    tops = 66 - 60 * heights / (heights.max() or 1)
    steps = "".join(f"V{top:.0f}H{edge:.1f}" for top, edge in zip(tops, edges[1:], strict=True))
    drawing.add("path", "fill s1", d=f"M{edges[0]:.1f} 66{steps}V66z")
    for x in (low, high):
        drawing.line([(x, 0), (x, 66)], "limit")
    drawing.text(2, 80, significant(axis.low), "small")
    drawing.text(248, 80, significant(axis.high), "small end")
    return drawing


def arena(blocks: Sequence[Mapping[str, Any]]) -> Plot:
    """Where each buffer lies in RAM, and for how long."""
    steps, top = max(each["last"] for each in blocks) + 1, max(each["offset"] + each["bytes"] for each in blocks)
    unit, scale = ("KiB", 1024) if top > 4096 else ("bytes", 1)
    ticks = tuple(each for each in linear_axis([0, max(steps, 5)]).ticks if each <= steps)
    plot = Plot("The arena", Axis(0, steps, ticks, "step"), linear_axis([0, top / scale], f"offset, {unit}"), WIDE, 260)
    for block in blocks:
        style = plot.legend.setdefault(block["kind"], series(len(plot.legend) + 1))
        left, upper = plot.at(block["first"], (block["offset"] + block["bytes"]) / scale)
        right, lower = plot.at(block["last"] + 1, block["offset"] / scale)
        tip = f"{block['name']}: {size(block['bytes'])} at offset {block['offset']:,}"
        plot.box(left + 1, upper, right - left - 2, max(lower - upper - 1, 1), f"block {style}", tip, 3)
        if lower - upper > 17 and right - left > 44:
            plot.text(left + 6, upper + 13, shorten(block["name"], int((right - left - 10) / 6)), "small ink", tip)
    return plot


def waveform(samples: Array) -> Drawing:
    drawing = Drawing("Waveform", 250, 70)
    values = np.nan_to_num(samples.astype(float).ravel(), posinf=0, neginf=0)
    parts = np.array_split(values / (np.abs(values).max() or 1), min(125, values.size))
    strokes = (
        f"M{1 + 250 * index / len(parts):.0f} {34.5 - 33 * part.max():.1f}V{35.5 - 33 * part.min():.1f}"
        for index, part in enumerate(parts)
    )
    drawing.add("path", "stroke thin s1", d="".join(strokes))
    return drawing
