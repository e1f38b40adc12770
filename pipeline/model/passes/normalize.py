"""Brings any valid model to a recent opset, with plain initializers and unique names."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from pipeline.ir.editing import Editor, all_values, editable, name_of, node_key
from pipeline.ir.reading import forget_sizes
from pipeline.model.passes.opsets import MINIMUM_OPSET, downgraded, quantizable_opset, upgraded
from pipeline.runtime.session import Session

_LARGE_CONSTANT = 1024


def normalized(original: onnx.ModelProto) -> ir.Model:
    model = editable(original)
    model.ir_version = max(model.ir_version, 7)
    _clear_stale_declarations(model.graph)
    if model.functions:
        common.InlinePass()(model)
    _drop_exporter_notes(model)
    model.graph.sort()
    if model.opset_imports.get("", MINIMUM_OPSET) < MINIMUM_OPSET:
        model = upgraded(ir.serde.serialize_model(model))
    elif (newest := quantizable_opset(model.opset_imports.get("", MINIMUM_OPSET))) < model.opset_imports.get("", 0):
        model = downgraded(ir.serde.serialize_model(model), newest)
    model.opset_imports.setdefault("", MINIMUM_OPSET)
    for domain in set(model.opset_imports) - {""} - {node.domain for node in model.graph.all_nodes()}:
        del model.opset_imports[domain]
    _make_names_unique(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    return model


def infer_shapes(model: ir.Model) -> None:
    """Fill in the types and shapes that ONNX can infer. Large weights are left out of the copy that it is shown."""
    large = [v for v in model.graph.initializers.values() if v.const_value and v.const_value.size > _LARGE_CONSTANT]
    tensors = [value.const_value for value in large]
    for value in large:
        del model.graph.initializers[name_of(value)]
    light = ir.serde.serialize_model(model)
    forget_sizes(light.graph)  # A pass may have outdated one, and inference would go by it.
    for value, tensor in zip(large, tensors, strict=True):
        assert tensor is not None
        model.graph.register_initializer(value)
        light.graph.input.append(onnx.helper.make_tensor_value_info(name_of(value), tensor.dtype, tensor.shape.numpy()))
    inferred = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(light, data_prop=True))
    found = {value.name: value for value in all_values(inferred)}
    for value in (value for node in model.graph.all_nodes() for value in node.outputs if value.name):
        match = found[value.name]
        value.type = match.type or value.type
        value.shape = value.shape if match.shape is None else match.shape


def infer_types_and_shapes(editor: Editor) -> None:
    """ONNX cannot infer past an operator that it does not define, but the runtime that implements it can."""
    model = editor.model
    infer_shapes(model)
    unknown = {name_of(v): v for node in model.graph for v in node.outputs if v.name and v.type is None}
    if not unknown:
        return
    known = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
    for name, text in Session(ir.serde.serialize_model(model), unknown, optimize=False).output_types().items():
        if name in unknown and text in known:
            unknown[name].dtype = known[text]


def _clear_stale_declarations(graph: ir.Graph) -> None:
    """Drop weights listed as inputs, computed shapes, which an edit may have outdated, and sizes written as -1."""
    for value in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(value)
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.shape = ir.Shape(value.const_value.shape.numpy())
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        if value.graph is graph or not value.is_graph_output():
            value.shape = None
    for value in graph.inputs:
        if value.shape is not None:
            # "?" is no name: two such sizes need not be equal.
            value.shape = ir.Shape([None if str(size) == "?" or str(size)[:1] == "-" else size for size in value.shape])


def _drop_exporter_notes(model: ir.Model) -> None:
    """PyTorch attaches a stack trace to each node. Together they can outweigh the int8 weights."""
    noted: list[ir.Node | ir.Value | ir.Graph] = [*model.graph.all_nodes(), *all_values(model), *model.graphs()]
    for each in noted:
        for key in [key for key in each.metadata_props if key.startswith("pkg.") or key == "namespace"]:
            del each.metadata_props[key]


def _make_names_unique(model: ir.Model) -> None:
    """Sibling subgraphs may reuse a tensor name, and ONNX Runtime refuses a repeated node name.

    An unnamed node is named after its result. tract would do so later, when that name may be another node's.
    """
    editor = Editor(model)
    owners: dict[str, ir.Value] = {}
    for value in list(all_values(model)):
        if value.name and owners.setdefault(value.name, value) is not value:
            value.name = editor.fresh(value.name)
    seen: set[str] = set()
    # The user's names have the first claim.
    for node in sorted(model.graph.all_nodes(), key=lambda node: not node.name):
        name = node.name or node_key(node)
        node.name = editor.fresh(name) if name in seen else name
        seen.add(node.name)
