"""A run's summary for the terminal: one table with a column for each model, then the verdicts.

Every string goes in as rich Text, so that no label or file name is read as markup.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pipeline.engine.outputs.result import FLOAT, Budget, ExportResult, RunResult, Scores
from pipeline.report.terminal_text import format_bytes, printable
from pipeline.targets.figures import figures
from pipeline.targets.floor import worst_part

_MOST_LISTED = 8
_MOST_NAMED = 4
_FACTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "ram_bytes": ("RAM", format_bytes),
    "flash_bytes": ("flash", format_bytes),
    "macs": ("MACs", "{:,}".format),
    "instructions": ("instructions", "{:,}".format),
    "instructions_a_second": ("instructions a second", "{:,}".format),
    "casts": ("casts", str),
}


@dataclass(frozen=True)
class _Row:
    group: str
    label: str
    cells: Sequence[str]
    """The float model's, then each export's."""


def summary(result: RunResult) -> RenderableType:
    below = *_worst_parts(result), *_method(result), *_verdicts(result), *_files(result)
    return Group(_heading(result), Text(), _table(result), Text(), *below)


def _heading(result: RunResult) -> Text:
    data = result.data
    calibrated = f"calibrated on {data.calibration_samples:,} {data.calibration_set} samples"
    text = _text(result.recipe, "bold") + _text(f": {calibrated}, scored on {data.scored_samples:,} {data.scoring_set}")
    return text if data.held_out else text + _text("\nNot held out: the scored samples also calibrated.", "yellow")


def _table(result: RunResult) -> Table:
    every_row = *_target_rows(result), *_float_only_rows(result), *_output_rows(result), *_cost_rows(result)
    rows = [row for row in every_row if any(row.cells)]
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    table.add_column(style="cyan", overflow="fold")
    table.add_column(_text("" if result.data.held_out else "not held out", "yellow"), no_wrap=True)
    for heading in (FLOAT, *(f"{name} ({each.precision})" for name, each in result.exports.items())):
        # On a narrow terminal the names fold, and the figures stay whole.
        table.add_column(_text(f" {heading}"), justify="right", no_wrap=True)
    for previous, row in zip([None, *rows], rows, strict=False):
        group = "" if previous and previous.group == row.group else row.group
        table.add_row(_text(group), _text(row.label), *map(_text, row.cells))
    return table


def _target_rows(result: RunResult) -> Iterator[_Row]:
    exports = result.exports.values()
    for section in dict.fromkeys(name for each in exports for name in each.targets):
        columns = [
            {figure.key: figure for figure in figures(dict(each.targets[section]))} if section in each.targets else {}
            for each in exports
        ]
        for key, figure in {key: figure for column in columns for key, figure in column.items()}.items():
            if key != "accuracy_drop":  # The columns show it.
                values = [figure.float_value, *(each[key].export_value if key in each else None for each in columns)]
                cells = ["" if value is None else f"{figure.format(value)} {figure.unit}" for value in values]
                yield _Row(section, figure.label, cells)
            if figure.unit == "/h":  # Rare events: none in a minute says little about an hour.
                ends = [
                    figure.float_interval,
                    *(each[key].export_interval if key in each else None for each in columns),
                ]
                yield _Row(section, "  95% interval", [f"{e[0]:,.1f} to {e[1]:,.1f} /h" if e else "" for e in ends])


def _float_only_rows(result: RunResult) -> Iterator[_Row]:
    """For the Targets on which no export could be scored."""
    for section, own in result.float.targets.items():
        if not any(section in each.targets for each in result.exports.values()):
            for figure in figures({"float": own, "export": {}, "comparison": {}, "metrics": own["metrics"]}):
                cell = f"{figure.format(figure.float_value)} {figure.unit}"
                yield _Row(section, figure.label, [cell, *("" for _ in result.exports)])


def _output_rows(result: RunResult) -> Iterator[_Row]:
    """For the outputs that no Target has covered."""
    exports = result.exports.values()
    targets = [target for each in exports for target in each.targets.values()]
    covered = {name for target in targets for name in (target.get("tensor"), *target.get("other_tensors", ()))}
    for name in dict.fromkeys(name for each in exports for name in each.outputs if name not in covered):
        for key, label, layout in (("agreement", "agreement", "{:.2f} %"), ("sqnr_db", "SQNR", "{:.1f} dB")):
            values = [each.outputs.get(name, {}).get(key) for each in exports]
            yield _Row(name, label, ["", *("" if value is None else layout.format(value) for value in values)])


def _cost_rows(result: RunResult) -> Iterator[_Row]:
    exports = list(result.exports.values())
    models: list[Scores] = [result.float, *exports]
    yield _Row("cost", "file size", ["" if each.bytes is None else format_bytes(each.bytes) for each in models])
    yield _Row("cost", "latency", [_milliseconds(each.latency.median_ms) if each.latency else "" for each in models])
    for key, (label, show) in _FACTS.items():
        yield _Row("cost", label, ["", *(_fact(each, key, show) for each in exports)])


def _fact(export: ExportResult, key: str, show: Callable[[float], str]) -> str:
    value = export.facts.get(key)
    return show(value) if isinstance(value, int | float) else ""


def _milliseconds(value: float) -> str:
    return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"


def _worst_parts(result: RunResult) -> Iterator[Text]:
    for name, export in result.exports.items():
        measured = [(each["worst_sqnr_db"], output) for output, each in export.outputs.items() if each["worst_part"]]
        for sqnr, output in sorted(measured)[:1]:
            yield _text(f"The worst part of {name}: {worst_part(output, dict(export.outputs[output]))}, {sqnr:.1f} dB")


def _method(result: RunResult) -> Iterator[Text]:
    findings = result.quantization
    if not result.exports or any(each.precision == "int8" for each in result.exports.values()):
        methods = f": {'; '.join(findings.methods)}" if findings.methods and findings.layers else ""
        yield _text(findings.census) + _text(methods, "dim")
    own = {f" in {name}": each.quantization for name, each in result.exports.items() if each.quantization}
    for name, export in result.exports.items():
        if export.quantization and export.quantization.census != findings.census:
            yield _text(f"In {name}: {export.quantization.census}")
    for where, promotions in ((where, each.lifts) for where, each in ({"": findings} | own).items()):
        for each in promotions[:_MOST_LISTED]:
            yield _text(f"Promoted {each.name} to {each.precision}{where}") + _text(f": {each.reason}", "dim")
        if len(promotions) > _MOST_LISTED:
            yield _text(f"Promoted {len(promotions) - _MOST_LISTED} more{where}, listed in metrics.json")
    if findings.float_operators:
        yield _text(f"In float: {_briefly(findings.float_operators)}", "dim")
    for name, export in result.exports.items():
        if not export.scored:
            yield _text(f"{name} is unverified: nothing here can run it", "yellow")


def _briefly(nodes: Sequence[str]) -> str:
    """Nodes come as `name (operator)`, the layers first. Many are counted by operator; metrics.json has their names."""
    if len(nodes) <= _MOST_NAMED:
        return ", ".join(nodes)
    counts = list(Counter(node.rpartition("(")[2].rstrip(")") for node in nodes).items())
    others = sum(count for _, count in counts[_MOST_NAMED:])
    return ", ".join(f"{count} {name}" for name, count in counts[:_MOST_NAMED]) + f" and {others} more" * bool(others)


def _verdicts(result: RunResult) -> Iterator[Text]:
    by_budget: dict[tuple[str, float], list[Budget]] = {}
    for budget in result.budgets:
        by_budget.setdefault((budget.key, budget.wanted), []).append(budget)
    for (key, wanted), measured in by_budget.items():
        if all(each.met for each in measured):
            closest = min(measured, key=lambda each: abs((each.got or 0) - wanted))
            yield _text("met: ", "green") + _text(f"{key}={wanted:g}, with {closest.got:.4g} {closest.unit} at worst")
    for name, facts in result.verify.items():
        if facts.get("passed"):
            yield _text("verified: ", "green") + _text(f"[verify.{name}] found no divergence")
    if result.reproduced:
        yield _text("reproduced: ", "green") + _text("the model, the data and every output match the locked manifest")
    for failure in result.failures:
        yield _text("FAILED: ", "bold red") + _text(failure)


def _files(result: RunResult) -> Iterator[Text]:
    if not result.folder:
        yield _text("Wrote nothing, to leave the locked run as it is; --out names another folder", "dim")
    else:
        names = [*(each.path for each in result.exports.values()), "metrics.json", "report.html"]
        present = [name for name in names if (result.folder / name).exists()]
        yield _text("Wrote ") + _text(str(result.folder), "bold") + _text(f": {', '.join(present)}")


def _text(content: str, style: str = "") -> Text:
    return Text.assemble((printable(content), style))
