"""A recipe's graph in Graphviz's DOT language, with sizes on its edges."""

import zlib
from typing import Any

from pipeline.checks.checked import Checked
from pipeline.engine.build import TaskGraph
from pipeline.engine.options import Timing
from pipeline.engine.task import Task
from pipeline.recipe.sections.registry import Role
from pipeline.report.terminal_text import printable

_SEAL = b"// Quantini replaces this file only while it has the checksum "
_SHAPES = {Role.DATABASE: "cylinder", Role.CELL: "box3d", Role.TARGET: "ellipse", Role.EXPORT: "folder"}
_READ_TENSORS = (Role.TRANSFORMATION, Role.STATISTICS, Role.PROVIDER, Role.CELL, Role.STEP, Role.TARGET)


def render_dot(checked: Checked) -> str:
    nodes = [node for node in checked.graph.ordered() if node.role is not Role.SWEEP]
    ids = {node.name: f"n{index}" for index, node in enumerate(nodes)}
    results = {step.section: step.spec for step in checked.steps}
    lines = [
        f"digraph {_quoted(checked.recipe.name)} {{",
        '  node [fontname="sans-serif"]; edge [fontname="sans-serif"];',
    ]
    for node in nodes:
        label = _quoted(f"[{node.name}]", *filter(None, [node.kind.TYPE]))
        shape = _SHAPES.get(node.role, "box") if node.role else "box"
        lines.append(f"  {ids[node.name]} [label={label}, shape={shape}];")
    for node in nodes:
        for source in node.inputs:
            spec = results.get(node.name if node.role is Role.TARGET else source)
            label = f" [label={_quoted(str(spec))}]" if spec and node.role in _READ_TENSORS else ""
            lines.append(f"  {ids[source]} -> {ids[node.name]}{label};")
    return _sealed("\n".join([*lines, "}", ""]).encode()).decode()


def render_tasks(checked: Checked) -> str:
    """What a run would do. The tasks in boxes are kept in the cache."""
    graph, ids = TaskGraph(checked), dict[Task[Any], str]()
    lines = [f"digraph {_quoted(checked.recipe.name)} {{", '  node [fontname="sans-serif"];']

    def drawn(task: Task[Any]) -> str:
        if task not in ids:
            ids[task] = own = f"t{len(ids)}"
            lines.append(f"  {own} [label={_quoted(task.name)}, shape={'box' if task.stored else 'plain'}];")
            lines.extend([f"  {need} -> {own};" for need in dict.fromkeys(map(drawn, task.needs()))])
        return ids[task]

    drawn(graph.manifest)
    drawn(graph.result(Timing.CACHED))
    return _sealed("\n".join([*lines, "}", ""]).encode()).decode()


def is_untouched(content: bytes) -> bool:
    """Whether this is what `render_dot` gave, so that nothing is lost if it is replaced."""
    content = content.replace(b"\r\n", b"\n")
    return _sealed(content.rpartition(_SEAL)[0]) == content


def _sealed(graph: bytes) -> bytes:
    return graph + _SEAL + b"%08x\n" % zlib.crc32(graph)


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
