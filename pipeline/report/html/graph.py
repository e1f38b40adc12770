"""The recipe's graph, left to right and wrapped like text, with each size on its edge."""

import textwrap
from collections.abc import Sequence
from graphlib import TopologicalSorter

from pipeline.engine.outputs.result import GraphNode
from pipeline.report.html.page import shorten
from pipeline.report.html.svg import Drawing

_COLUMNS = 5
_BOX_WIDTH, _BOX_HEIGHT = 146, 50
_PITCH_X, _PITCH_Y = 232, 58
_MARGIN, _LANE = 22, 18
_TITLE = 17


def draw_graph(nodes: Sequence[GraphNode]) -> Drawing:
    ranks = _ranks(nodes)
    corners: dict[str, tuple[float, float]] = {}
    lanes: dict[str, float] = {}
    top = 4.0
    for first in range(0, len(ranks), _COLUMNS):
        row = ranks[first : first + _COLUMNS]
        depth = max(map(len, row))
        for column, rank in enumerate(row):
            for index, name in enumerate(rank):
                corners[name] = _MARGIN + column * _PITCH_X, top + (index + (depth - len(rank)) / 2) * _PITCH_Y
                lanes[name] = top + depth * _PITCH_Y + _LANE / 4
        top += depth * _PITCH_Y + _LANE
    drawing = Drawing("The recipe's graph", _width(ranks), top - _LANE + 6)
    for node in nodes:
        for source in filter(corners.__contains__, node.inputs):
            _edge(drawing, corners[source], corners[node.section], lanes[source])
    for node in nodes:
        _node(drawing, node, *corners[node.section])
    return drawing


def _width(ranks: Sequence[Sequence[str]]) -> float:
    """The last column needs no room for edges, unless they wrap."""
    return _MARGIN + (_COLUMNS * _PITCH_X if len(ranks) > _COLUMNS else (_COLUMNS - 1) * _PITCH_X + _BOX_WIDTH + 2)


def _ranks(nodes: Sequence[GraphNode]) -> list[list[str]]:
    known = [node.section for node in nodes]
    sorter = TopologicalSorter({node.section: [each for each in node.inputs if each in known] for node in nodes})
    sorter.prepare()
    ranks = []
    while ready := sorter.get_ready():
        ranks.append(sorted(ready, key=known.index))
        sorter.done(*ready)
    return ranks


def _edge(drawing: Drawing, source: tuple[float, float], target: tuple[float, float], lane: float) -> None:
    x0, y0 = source[0] + _BOX_WIDTH, source[1] + _BOX_HEIGHT / 2
    x1, y1 = target[0], target[1] + _BOX_HEIGHT / 2
    turn, entry = source[0] + _PITCH_X - 14, x1 - 14
    detour = [] if turn == entry and y1 < lane else [(turn, lane), (entry, lane)]
    drawing.line([(x0, y0), (turn, y0), *detour, (entry, y1), (x1, y1)], "edge")
    drawing.line([(x1 - 6, y1 - 4), (x1 - 1, y1), (x1 - 6, y1 + 4)], "edge")


def _title(section: str) -> str:
    brief = section.replace("Transformation", "\N{HORIZONTAL ELLIPSIS}") if len(section) > _TITLE else section
    return shorten(brief, _TITLE)


def _node(drawing: Drawing, node: GraphNode, x: float, y: float) -> None:
    tip = f"[{node.section}] {node.description} {node.size}"
    description = textwrap.wrap(
        node.description.removesuffix("Transformation"), 23, max_lines=2, placeholder="\N{HORIZONTAL ELLIPSIS}"
    )
    drawing.box(x, y, _BOX_WIDTH, _BOX_HEIGHT, "node final" if node.section.startswith("export") else "node", tip, 7)
    top = y + 28 - 6 * len(description)
    drawing.text(x + 9, top, _title(node.section), "strong", tip)
    for index, line in enumerate(description):
        drawing.text(x + 9, top + 14 + 11 * index, line, "small", tip)
    shape, _, rest = node.size.partition(" ")
    drawing.text(x + _BOX_WIDTH + 6, y + _BOX_HEIGHT / 2 - 6, shorten(shape, 11), "shape", tip)
    for index, line in enumerate(rest.split(" at ")[:2]):
        drawing.text(x + _BOX_WIDTH + 6, y + _BOX_HEIGHT / 2 + 13 + 11 * index, shorten(line, 13), "small", tip)
