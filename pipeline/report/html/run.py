"""What goes on a run's page."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pipeline.engine.outputs.result import ExportResult, GraphNode, RunResult
from pipeline.quant.request import Findings, TensorReport
from pipeline.report.html import charts
from pipeline.report.html.graph import draw_graph
from pipeline.report.html.media import present
from pipeline.report.html.page import decibels, duration, fill, size
from pipeline.report.html.targets import spell, target_views
from pipeline.targets.figures import figures

_MOST_HISTOGRAMS = 240


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str


def run_page(result: RunResult) -> str:
    own = {name: export.quantization for name, export in result.exports.items() if export.quantization}
    sharing = ", ".join(
        name for name, export in result.exports.items() if export.precision == "int8" and name not in own
    )
    targets = target_views(result)
    changes = [
        {"model": export, "target": view.section} | change
        for view in targets
        for export, each in view.results.items()
        for change in each.get("changed", ())
    ]
    return fill(
        "run.html",
        result=result,
        tiles={name: list(_tiles(result, export)) for name, export in result.exports.items()},
        graph=draw_graph(_with_exports(result)),
        targets=targets,
        changes=changes,
        change_count=sum(each.get("changed_count", 0) for view in targets for each in view.results.values()),
        plans={sharing if own else "": result.quantization} | own,
        error_chart=lambda found: charts.error_by_layer([vars(each) for each in found.tensors], found.worst_layers),
        most_telling=_most_telling,
        charts=charts,
        present=present,
    )


def _with_exports(result: RunResult) -> list[GraphNode]:
    """Each export hangs on the last cells, beside the Targets."""
    targets = {section for export in result.exports.values() for section in export.targets}
    flow = [node for node in result.graph if node.section not in targets]
    last = tuple(node.section for node in flow if not any(node.section in other.inputs for other in flow))
    exports = [GraphNode(f"export.{name}", f"{e.type}, {e.precision}", "", last) for name, e in result.exports.items()]
    return [*(replace(node, size="") if node.section in targets else node for node in result.graph), *exports]


def _tiles(result: RunResult, export: ExportResult) -> Iterator[Tile]:
    for target in list(export.targets.values())[:1]:
        for figure in [each for each in figures(dict(target)) if each.key != "sqnr_db"][:1]:
            note = "with float" if figure.float_value is None else f"float {spell(figure, figure.float_value)}"
            yield Tile(figure.label, spell(figure, figure.export_value), note)
    if sqnr := [each["sqnr_db"] for each in export.outputs.values() if each.get("sqnr_db") is not None]:
        yield Tile("SQNR", decibels(min(sqnr)), "at the worst output" if len(sqnr) > 1 else "against float")
    if "ram_bytes" in export.facts:
        yield Tile("RAM", size(export.facts["ram_bytes"]), f"flash {size(export.facts.get('flash_bytes'))}")
    elif export.bytes is not None:
        yield Tile("size", size(export.bytes), f"float {size(result.float.bytes)}")
    if export.latency and result.float.latency:
        yield Tile("latency", duration(export.latency.median_ms), f"float {duration(result.float.latency.median_ms)}")


def _most_telling(findings: Findings) -> list[TensorReport]:
    """The costliest tensors first, then the rest in running order."""
    rank = {name: index for index, name in enumerate(findings.worst_layers)}
    return sorted(findings.tensors, key=lambda each: rank.get(each.name, len(rank)))[:_MOST_HISTOGRAMS]
