"""What `quantini check` prints: each step's size from the file to the Targets, the data's counts, and the outputs."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from pipeline.checks.checked import Checked
from pipeline.data.stimuli import Split, Stimuli
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.fields import as_json
from pipeline.recipe.sections.registry import Role
from pipeline.recipe.spec import Step, format_shape
from pipeline.report.terminal_text import printable

_MOST_LABELS = 40
_TARGET_KEYS = ("TopN",)


def render_check(checked: Checked) -> str:
    blocks = [_steps(checked.steps, checked.graph), _counts(checked.stimuli), _table(list(_plan(checked)))]
    return "\n\n".join([*blocks, f"{printable(str(checked.recipe.path))}: every size agrees."])


def render_data_check(graph: Graph, stimuli: Stimuli) -> str:
    """For a recipe that has no model yet."""
    verdict = f"{printable(str(graph.path))}: the data's sizes agree. There is no model, so only `stimuli` can use it."
    return "\n\n".join([_steps(stimuli.steps, graph), _counts(stimuli), verdict])


def _steps(steps: Sequence[Step], graph: Graph) -> str:
    rows = [("Section", "Step", "Output", "Axes", "Type", "Rate")]
    for section, group in groupby(steps, key=lambda step: step.section):
        node = graph.nodes.get(section)
        for index, step in enumerate(group):
            spec = step.spec
            batched = node is not None and node.role in (Role.CELL, Role.TARGET) and spec.shape[:1] == (1,)
            axes = spec.layout or ("batch first" if batched else "")
            rate = f"{spec.sample_rate:g} Hz" if spec.sample_rate else ""
            name = "" if index else f"[{section}]"
            rows.append((name, step.description + _details(node), format_shape(spec.shape), axes, spec.dtype, rate))
    legend = ["HWC is rows x columns x channels"] if any(step.spec.layout == "HWC" for step in steps) else []
    if any(None in step.spec.shape for step in steps):
        legend.append("? varies from file to file, and is checked as each is read")
    return _table(rows, right=(2,)) + (f"\n({'; '.join(legend)})" if legend else "")


def _counts(stimuli: Stimuli) -> str:
    counts = stimuli.label_counts()
    ids = sorted({*range(len(stimuli.labels)), *(label for split in Split for label in counts[split])})

    def row(name: str, number: str, labels: Sequence[int]) -> tuple[str, ...]:
        sizes = [sum(counts[split][label] for label in labels) for split in Split]
        return (number, name, *(f"{size:,}" for size in (*sizes, sum(sizes))))

    rows = [("Id", "Label", *map(str, Split), "All")]
    shown = ids if len(ids) <= _MOST_LABELS else ids[: _MOST_LABELS // 2]
    for label in shown:
        rows.append(
            row(stimuli.labels[label] or '""', str(label), [label]) if label >= 0 else row("(none)", "", [label])
        )
    if hidden := ids[len(shown) :]:
        totals = [sum(counts[split][label] for split in Split) for label in hidden]
        rows.append(row(f"{len(hidden):,} more, of {min(totals):,} to {max(totals):,} each", "", hidden))
    if len(ids) > 1:
        rows.append(row("all", "", ids))
    return _table(rows, right=(0, 2, 3, 4, 5))


def _details(node: Node[Any] | None) -> str:
    if node is None or node.role is not Role.TARGET:
        return ""
    return "".join(f", {key}={node.text(key)}" for key in _TARGET_KEYS if node.given(key))


def _plan(checked: Checked) -> Iterator[tuple[str, str]]:
    stimuli, calibration = checked.stimuli, checked.calibration
    counts = stimuli.counts()
    available = counts[stimuli.calibration_split]
    used = available if calibration.samples < 0 else min(calibration.samples, available)
    method = f"Method={calibration.method}, Effort={checked.quantization.effort}"
    yield "Calibrate", f"{used:,} of {available:,} {stimuli.calibration_split} stimuli; {method}"
    caveat = "" if stimuli.held_out else ", which also calibrate: not held out"
    yield "Score", f"{counts[stimuli.scoring_split]:,} {stimuli.scoring_split} stimuli{caveat}"
    quantization = checked.quantization
    budgets = {"MinSqnr": quantization.min_sqnr, "MaxAccuracyDrop": quantization.max_accuracy_drop}
    limits = [f"{key}={limit:g}" for key, limit in budgets.items() if limit is not None]
    for bound in checked.targets:
        limits += [f"[{bound.site.section}] {key}={limit:g}" for key, limit in bound.target.budgets().items()]
    if limits:
        yield "Require", ", ".join(limits)
    for name, node in checked.exports.items():
        yield "Export", f"{name}/: {_settings(node, always=('Type', 'Precision'))}"
    for name, verify in checked.verifies.items():
        yield "Verify", f"{name}: {_settings(verify, always=('Export', 'Runtimes'))}"


def _settings(node: Node[Any], always: Sequence[str]) -> str:
    shown = {key: value for key, value in as_json(node.config).items() if node.given(key) or (key in always and value)}
    written = {key: " ".join(map(str, value)) if isinstance(value, list) else value for key, value in shown.items()}
    return ", ".join(f"{key}={node.text(key) or value}" for key, value in written.items())


def _table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Plain columns, so that the text is the same in a terminal, a pipe and a log. Empty columns are left out."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    columns = [index for index in range(len(cells[0])) if any(row[index] for row in cells[1:] or cells)]
    widths = {index: max(len(row[index]) for row in cells) for index in columns}
    lines = (
        "  ".join((str.rjust if index in right else str.ljust)(row[index], widths[index]) for index in columns)
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)
