"""Evens out the channels that a dynamically quantized layer reads, and has its weights undo that.

It is SmoothQuant's idea (Xiao et al., 2023), with centring. How far to go, and whether each token needs a scale of its
own, is decided by a model of both rounding errors on calibration samples.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, is_op, name_of, node_key, operand, required
from pipeline.ops.linear import Linear
from pipeline.qgraph.encoding import Mode
from pipeline.quant.calibration.observe import Observer, require_finite
from pipeline.quant.equalization.scales import insert_arithmetic
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

_EXPONENTS = ((0, 0), (0.25, 0), (0.25, 0.25), (0.5, 0), (0.5, 0.25), (0.5, 0.5), (0.75, 0), (0.75, 0.25), (1, 0.25))
"""Of a channel's peak, which the factor divides by, and of the norm of its weights, which it multiplies by."""
_KEPT_ROWS = 256
_JUDGED_OUTPUTS = 128
_QUIETEST = 1 / 4  # Of the median channel. One that calibration barely woke may be louder in use.
_PRICE_OF_A_NODE = 1.25
_PRICE_PER_TOKEN = 3.0
"""What a choice must divide the error by, to be worth its time."""

Edit: TypeAlias = Callable[[Array, Array], None]
"""Applies a factor and an offset to a tensor, by changing constants."""


@dataclass(frozen=True)
class _Seen:
    """Some of the vectors that a layer reads, each with the extremes of its sample's channels."""

    rows: Array
    lows: Array
    highs: Array


@dataclass(frozen=True)
class _Choice:
    scale: Array
    centre: Array
    mode: Mode


def smooth(
    editor: Editor, observer: Observer, layers: Sequence[ir.Node], fixed: Collection[str], weight_noise: float
) -> dict[str, Mode]:
    """Rewrite the model, and return each layer's mode. The weights of a `fixed` layer must not change."""
    readers: dict[ir.Value, list[ir.Node]] = {}
    for node in layers:
        readers.setdefault(required(node, 0), []).append(node)
    seen, choices = _observe(observer, list(readers)), {}
    for source, nodes in readers.items():
        folds = _folding(editor, source, nodes, fixed)
        choices[source] = _choose(
            editor, seen[source], nodes, folds, all(node_key(node) not in fixed for node in nodes), weight_noise
        )
    for source, nodes in readers.items():
        _apply(editor, source, nodes, choices[source], _folding(editor, source, nodes, fixed))
    return {node_key(node): choices[source].mode for source, nodes in readers.items() for node in nodes}


def _observe(observer: Observer, sources: list[ir.Value]) -> Mapping[ir.Value, _Seen]:
    observer = replace(observer, chunks=replace(observer.chunks, spans=observer.chunks.spans[:_KEPT_ROWS]))
    spans = observer.chunks.spans

    def look(results: Tensors, index: int) -> list[list[Array]]:
        found = []
        for source in sources:
            values, count = results[name_of(source)], len(spans[index])
            require_finite(name_of(source), values)
            rows = values.reshape(-1, values.shape[-1])
            samples = rows.reshape(1 if len(rows) % count else count, -1, rows.shape[1])
            picked = np.random.RandomState(index).permutation(len(rows))[: -(-_KEPT_ROWS // len(spans))]
            owners = picked // max(samples.shape[1], 1)
            found.append(
                [
                    rows[picked],
                    samples.min(axis=1, initial=np.inf)[owners],
                    samples.max(axis=1, initial=-np.inf)[owners],
                ]
            )
        return found

    def collect() -> dict[str, Array]:
        chunks = list(observer.reduce(sources, look, "Measuring channels"))
        return {
            f"{i} {part}": np.concatenate([each[i][part] for each in chunks])
            for i in range(len(sources))
            for part in range(3)
        }

    stored = observer.cached(["rows", [value.name for value in sources]], sources, collect) if sources else {}
    return {source: _Seen(*(stored[f"{i} {part}"] for part in range(3))) for i, source in enumerate(sources)}


def _matrix(node: ir.Node) -> Array:
    """(outputs, inputs)."""
    layer = Linear.of(node)
    weights = layer.matrix() if layer else np.asarray(constant(node.inputs[1]))
    return weights.reshape(-1, weights.shape[-1])


def _choose(
    editor: Editor, seen: _Seen, nodes: list[ir.Node], folds: tuple[Edit, bool] | None, free: bool, weight_noise: float
) -> _Choice:
    matrix = np.concatenate([_matrix(node) for node in nodes])
    norms, some = np.square(matrix).sum(axis=0), matrix[:: -(-len(matrix) // _JUDGED_OUTPUTS)]
    mean = seen.rows.mean(axis=0)
    can_centre = free and all(_bias_of(editor, node) for node in nodes)
    modes = [Mode.DYNAMIC, Mode.PER_TOKEN] if all(map(Linear.of, nodes)) else [Mode.DYNAMIC]
    ranked = []
    for centre, (a, b) in itertools.product([0 * mean, mean][: 1 + can_centre], _EXPONENTS[: None if free else 1]):
        peaks = np.sqrt(np.mean(np.maximum(seen.highs - centre, centre - seen.lows) ** 2, axis=0))
        peaks, strength = (np.maximum(each, _QUIETEST * np.median(each) or each.max() or 1) for each in (peaks, norms))
        scale = (peaks / peaks.max()) ** -a * (strength / strength.max()) ** (b / 2)
        weight_step = np.mean(np.abs(some / scale).max(axis=1) ** 2) / 127**2
        weight_error = weight_noise * weight_step / 12 * (np.square(seen.rows - mean) @ scale**2)
        extra_nodes = (bool(a) and not folds) + (centre.any() and not (folds and folds[1]))
        for mode in modes:
            by_row = np.square(_input_error(seen, scale, centre, mode) @ some.T).mean(axis=1) + weight_error
            error = np.sqrt(by_row).mean() ** 2  # Gates and norms blunt the errors of the loudest rows.
            price = _PRICE_OF_A_NODE**extra_nodes * (_PRICE_PER_TOKEN if mode is Mode.PER_TOKEN else 1)
            ranked.append((np.nan_to_num(error * price, nan=np.inf), _Choice(scale / np.median(scale), centre, mode)))
    return min(ranked, key=lambda each: each[0])[1]


def _input_error(seen: _Seen, scale: Array, centre: Array, mode: Mode) -> Array:
    """By rounding them: faint channels all round to zero, and those errors add up."""
    rows, lows, highs = ((each - centre) * scale for each in (seen.rows, seen.lows, seen.highs))
    if mode is Mode.PER_TOKEN:
        peaks = np.abs(rows).max(axis=1, keepdims=True) + 1e-30
        span = peaks * np.ptp(np.append(rows / peaks, 0))
    else:
        span = highs.max(axis=1, keepdims=True, initial=0) - lows.min(axis=1, keepdims=True, initial=0)
    step = span / 255 + 1e-30
    error: Array = (np.rint(rows / step) * step - rows) / scale
    return error


def _apply(
    editor: Editor, source: ir.Value, nodes: list[ir.Node], choice: _Choice, folds: tuple[Edit, bool] | None
) -> None:
    scale, offset = choice.scale, -choice.centre * choice.scale
    if not offset.any() and np.all(scale == 1):
        return
    for node in nodes:
        if offset.any() and (bias := _bias_of(editor, node)):
            _rewrite(editor, *bias, np.ones(1), _matrix(node).astype(np.float64) @ choice.centre)
        if layer := Linear.of(node):
            layer.scale_inputs(editor, 1 / scale)
        else:
            _rewrite(editor, node, 1, 1 / scale, np.zeros(1))
    result = source
    if folds:
        folds[0](scale, offset * folds[1])
    elif np.any(scale != 1):
        result = insert_arithmetic(editor, nodes[0], "Mul", result, scale)
    if offset.any() and not (folds and folds[1]):
        result = insert_arithmetic(editor, nodes[0], "Add", result, offset)
    for node in nodes:
        node.replace_input_with(0, result)


def _rewrite(editor: Editor, node: ir.Node, index: int, scale: Array, offset: Array) -> None:
    values = constant(operand(node, index))
    editor.set_constant(node, index, (0 if values is None else values) * scale + offset)


def _constant_input(node: ir.Node) -> int | None:
    """Of a binary node, if it varies along the last axis at most."""
    found = (i for i in (0, 1) if (each := constant(node.inputs[i])) is not None and each.size in (1, *each.shape[-1:]))
    return next(found, None)


def _bias_of(editor: Editor, node: ir.Node) -> tuple[ir.Node, int] | None:
    """The node and the input that hold the layer's bias."""
    if is_op(node, "Gemm"):
        return node, 2
    follower = editor.sole_reader(node.outputs[0]) if is_op(node, "MatMul") else None
    index = _constant_input(follower) if follower and is_op(follower, "Add") else None
    return None if follower is None or index is None else (follower, index)


def _folding(
    editor: Editor, value: ir.Value, readers: Sequence[ir.Node], fixed: Collection[str]
) -> tuple[Edit, bool] | None:
    """How the nodes that make a tensor can take a factor, and whether an offset too."""
    node = value.producer()
    if node is None or editor.is_visible(value) or len(value.uses()) != len(readers):
        return None
    if is_op(node, "LayerNormalization", "RMSNormalization") and attribute(node, "axis", -1) == -1:
        return _through_norm(editor, node)
    if (layer := Linear.of(node)) and layer.channel_axis == -1 and node_key(node) not in fixed:
        return lambda scale, offset: layer.scale_outputs(editor, scale, offset), layer.takes_bias
    index = _constant_input(node) if is_op(node, "Add", "Mul") else None
    if is_op(node, "Mul") and index is not None:
        # A lone factor is part of a pattern, such as GELU's, that runtimes would no longer fuse.
        return (
            (partial(_rewrite, editor, node, index), False)
            if np.asarray(constant(node.inputs[index])).size > 1
            else None
        )
    source = required(node, 1 - index) if index is not None else required(node, 0) if is_op(node, "Relu") else None
    before = _folding(editor, source, [node], fixed) if source else None
    if before is None or index is None:
        return before and (before[0], False)

    def edit(scale: Array, offset: Array) -> None:
        before[0](scale, 0 * offset)
        _rewrite(editor, node, index, scale, offset)

    return edit, True


def _through_norm(editor: Editor, node: ir.Node) -> tuple[Edit, bool] | None:
    shifts = is_op(node, "LayerNormalization")

    def edit(scale: Array, offset: Array) -> None:
        _rewrite(editor, node, 1, scale, 0 * offset)
        if shifts:
            _rewrite(editor, node, 2, scale, offset)

    return (edit, shifts) if all(value is None or constant(value) is not None for value in node.inputs[1:]) else None
