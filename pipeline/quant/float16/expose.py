"""Makes every float tensor of a model an output, carrying those of subgraphs out through their nodes."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, subgraphs
from pipeline.quant.float16.slots import is_float32
from pipeline.recipe.spec import Array

Watched = list[tuple[str, ir.Value]]
"""Each tensor's name, and a value of the graph at hand that holds its elements."""


def expose_float_tensors(model: ir.Model) -> list[tuple[str, str]]:
    """Each tensor's name and the output that now holds its elements: none where its branch is not taken."""
    watched = _Exposer(Editor(model)).watch(model.graph)
    present = set(model.graph.outputs)
    model.graph.outputs.extend(value for _, value in watched if value not in present)
    return [(name, str(value.name)) for name, value in watched]


class _Exposer:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._carriers: dict[str, Callable[[ir.Node], Watched]] = {
            "If": self._through_if,
            "Loop": self._through_loop,
            "Scan": self._through_scan,
        }

    def watch(self, graph: ir.Graph) -> Watched:
        values = [*graph.inputs, *(output for node in graph for output in node.outputs)]
        own = {value.name for value in values if value.name and is_float32(value)}
        carriers = [node for node in graph if not node.domain and node.op_type in self._carriers]
        inner = [each for node in carriers for each in self._carriers[node.op_type](node)]
        values = [*graph.inputs, *(output for node in graph for output in node.outputs)]  # Carriers were replaced.
        return [(str(value.name), value) for value in values if value.name in own] + inner

    def _through_if(self, node: ir.Node) -> Watched:
        branches = list(subgraphs(node))
        inner = [(branch, name, value) for branch in branches for name, value in self.watch(branch)]
        for home, _, value in inner:
            for branch in branches:
                elements = value if branch is home else self._constant(branch, np.zeros(0, np.float32))
                branch.outputs.append(self._flat(branch, elements))
        return self._add_outputs(node, [name for _, name, _ in inner], len(node.outputs))

    def _through_loop(self, node: ir.Node) -> Watched:
        """Sizes may change between iterations, so the elements pile up in loop-carried vectors."""
        (body,) = subgraphs(node)
        assert node.graph is not None
        inner = self.watch(body)
        carried = len(body.inputs) - 2
        node.resize_inputs(2 + carried + len(inner))
        for offset, (_, value) in enumerate(inner, carried):
            pile = self._vector()
            body.inputs.append(pile)
            body.outputs.insert(1 + offset, self._add(body, "Concat", [pile, self._flat(body, value)], axis=0))
            node.replace_input_with(2 + offset, self._constant(node.graph, np.zeros(0, np.float32)))
        return self._add_outputs(node, [name for name, _ in inner], carried)

    def _through_scan(self, node: ir.Node) -> Watched:
        (body,) = subgraphs(node)
        inner = self.watch(body)
        body.outputs.extend(self._flat(body, value) for _, value in inner)
        for key in {"scan_output_axes", "scan_output_directions"} & node.attributes.keys():
            node.attributes[key] = ir.AttrInt64s(key, [*node.attributes[key].as_ints(), *[0] * len(inner)])
        return self._add_outputs(node, [name for name, _ in inner], len(node.outputs))

    def _add_outputs(self, node: ir.Node, names: Sequence[str], position: int) -> Watched:
        """Replace `node` by a twin with more outputs, since a node's own cannot be reordered."""
        graph = node.graph
        assert graph is not None
        added = [ir.val(self._editor.fresh("watched"), ir.DataType.FLOAT) for _ in names]
        originals = list(node.outputs)
        twins = [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in originals]
        outputs = [*twins[:position], *added, *twins[position:]]
        graph.insert_before(node, ir.Node("", node.op_type, node.inputs, node.attributes.values(), outputs=outputs))
        node.attributes.clear()
        node.resize_inputs(0)
        graph.remove(node)
        for twin, original in zip(twins, originals, strict=True):
            original.replace_all_uses_with(twin, replace_graph_outputs=True)
        return list(zip(names, added, strict=True))

    def _flat(self, graph: ir.Graph, value: ir.Value) -> ir.Value:
        return self._add(graph, "Reshape", [value, self._constant(graph, np.array([-1], np.int64))])

    def _constant(self, graph: ir.Graph, array: Array) -> ir.Value:
        name = self._editor.fresh("constant")
        value = ir.val(name, ir.DataType.from_numpy(array.dtype), array.shape, const_value=ir.tensor(array, name=name))
        graph.register_initializer(value)
        return value

    def _vector(self) -> ir.Value:
        return ir.val(self._editor.fresh("elements"), ir.DataType.FLOAT, [None])

    def _add(self, graph: ir.Graph, operator: str, inputs: Sequence[ir.Value], **attributes: int) -> ir.Value:
        result = self._vector()
        graph.append(ir.node(operator, inputs, dict(attributes), outputs=[result], name=result.name))
        return result
