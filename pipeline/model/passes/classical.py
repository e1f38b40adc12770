"""Spells scikit-learn's linear operators, of the ai.onnx.ml domain, in standard ones, which have integer kernels."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, node_key, rank, required
from pipeline.ir.reading import ML_DOMAIN
from pipeline.recipe.spec import Array

_TRANSFORMS = {"NONE": "Identity", "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}
_KEEP_SIZES = ("Imputer", "Scaler", "Normalizer")
_NORMS = {"L1": 1, "L2": 2}


class _Writer:
    """Adds nodes in front of the one that they replace."""

    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node = editor, node

    def op(self, op_type: str, *inputs: ir.Value | Array, **attributes: int) -> ir.Value:
        name = f"{node_key(self.node)}/{op_type}"
        values = [v if isinstance(v, ir.Value) else self.editor.initializer(self.node, f"{name}/c", v) for v in inputs]
        result = self.editor.insert(self.node, op_type, values, name, attributes)
        result.type = result.shape = None
        return result

    def floats(self, name: str, default: tuple[float, ...] = ()) -> Array:
        return np.array(attribute(self.node, name, default), np.float32)

    def features(self) -> ir.Value:
        """These operators take integers and doubles too, and always give float32."""
        return self.op("Cast", required(self.node, 0), to=int(ir.DataType.FLOAT))

    def product(self, outputs: int) -> ir.Value:
        weights, bias = self.floats("coefficients").reshape(outputs, -1), self.floats("intercepts", (0.0,) * outputs)
        rows = self.features()
        if rank(required(self.node, 0)) != 2:  # A lone vector counts as one row.
            rows = self.op("Reshape", rows, np.array([-1, weights.shape[1]], np.int64))
        return self.op("Gemm", rows, weights, bias, transB=1)


def to_standard_operators(editor: Editor) -> None:
    """Trees, kernel machines and rarer forms stay as they are, in float."""
    for node in editor.nodes():
        spell = _SPELLINGS.get(node.op_type) if node.domain == ML_DOMAIN else None
        if spell and node.graph is not None and (results := spell(_Writer(editor, node), node)):
            if node.op_type in _KEEP_SIZES:  # ONNX does not infer it, and the next node may need it.
                node.outputs[0].shape = required(node, 0).shape
            for old, new in zip(node.outputs, results, strict=True):
                if new is not None:
                    old.replace_all_uses_with(new, replace_graph_outputs=True)
                    new.name, new.type, new.shape = old.name, old.type, old.shape
            node.graph.remove(node, safe=True)


def _imputer(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    source, missing = required(node, 0), np.float32(attribute(node, "replaced_value_float", 0.0))
    if source.dtype != ir.DataType.FLOAT:
        return []
    absent = writer.op("IsNaN", source) if np.isnan(missing) else writer.op("Equal", source, np.array(missing))
    return [writer.op("Where", absent, writer.floats("imputed_value_floats"), source)]


def _scaler(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    source = required(node, 0)
    if source.dtype != ir.DataType.DOUBLE:
        return [writer.op("Mul", writer.op("Sub", writer.features(), writer.floats("offset")), writer.floats("scale"))]
    # A large offset must come off before the digits are cut.
    centred = writer.op("Sub", source, writer.floats("offset").astype(np.float64))
    return [writer.op("Mul", writer.op("Cast", centred, to=int(ir.DataType.FLOAT)), writer.floats("scale"))]


def _regressor(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    plain = attribute(node, "post_transform", "NONE") == "NONE"
    return [writer.product(attribute(node, "targets", 1))] if plain else []


def _classifier(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    labels, transform = attribute(node, "classlabels_ints"), _TRANSFORMS.get(attribute(node, "post_transform", "NONE"))
    classes, labelled = (
        len(attribute(node, "intercepts", ())),
        node.outputs[0].uses() or node.outputs[0].is_graph_output(),
    )
    # With one row of weights for two classes, runtimes differ in the scores that they make up.
    if transform is None or classes < 2 or (labelled and not labels):
        return []
    scores, label = writer.product(classes), None
    if labelled:
        label = writer.op("Gather", np.array(labels, np.int64), writer.op("ArgMax", scores, axis=1, keepdims=0))
    return [label, writer.op(transform, scores)]


def _normalizer(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    source, power = required(node, 0), _NORMS.get(attribute(node, "norm", "MAX"))
    maker = source.producer()
    if power is None:
        return []
    if power == 1 and maker and maker.op_type == "Softmax" and attribute(maker, "axis", -1) == -1:
        return [writer.op("Identity", source)]
    return [writer.op("LpNormalization", writer.features(), p=power, axis=-1)]


def _extractor(writer: _Writer, node: ir.Node) -> list[ir.Value | None]:
    source = required(node, 0)
    if not rank(source):
        return []
    picked = writer.op("Gather", source, writer.op("Reshape", required(node, 1), np.array([-1], np.int64)), axis=-1)
    return [writer.op("Unsqueeze", picked, np.array([0], np.int64)) if rank(source) == 1 else picked]


_SPELLINGS: dict[str, Callable[[_Writer, ir.Node], list[ir.Value | None]]] = {
    "Imputer": _imputer,
    "Scaler": _scaler,
    "LinearRegressor": _regressor,
    "LinearClassifier": _classifier,
    "Normalizer": _normalizer,
    "ArrayFeatureExtractor": _extractor,
}
