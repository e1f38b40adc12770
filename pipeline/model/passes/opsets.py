"""Converts a model to a later opset, mending what ONNX's converter gets wrong."""

import copy
from contextlib import suppress
from functools import cache

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir

from pipeline.ir.editing import attribute, constant, is_op, operand, set_attributes
from pipeline.ir.reading import ML_DOMAIN, forget_sizes, graphs, opset
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

MINIMUM_OPSET = 14  # Per-channel DequantizeLinear came with 13, and HardSwish with 14.
_REPLACED = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_OLD_RESIZE = 10
_SETTLED_OPSET = 13  # From here to the minimum, no operator changes its meaning.
_PROVEN_OPSET = 21  # Every ONNX Runtime that we support quantizes at this one.
_TOLERATED_ERROR = 1e-3  # Of the output's power: far above what merging layers costs, even in float16.
_NEGLIGIBLE_POWER = 1e-9


def with_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """The outputs keep their declarations. The converter is not shown those: it fails on a size that is stale."""
    bare = copy.deepcopy(model)
    forget_sizes(bare.graph)
    try:
        converted = onnx.version_converter.convert_version(bare, version)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).strip().splitlines()[0]
        fix = _export_at(version, "later" if version > opset(model) else "earlier")
        raise ModelError(f"cannot convert the model to opset {version}: {reason}", fix=fix) from error
    for made, declared in zip(converted.graph.output, model.graph.output, strict=True):
        made.type.CopyFrom(declared.type)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    converted.ir_version = max(model.ir_version, needed)
    return converted


def upgraded(old: onnx.ModelProto) -> ir.Model:
    """At the minimum opset, under its old names: the converter renames the result of an operator that it replaces."""
    model = ir.serde.deserialize_model(with_opset(old, MINIMUM_OPSET))
    for before, after in _REPLACED.items():
        names = [node.output[0] for node in old.graph.node if node.op_type in (before, after)]
        results = [node.outputs[0] for node in model.graph if is_op(node, after)]
        for name, result in zip(names, results, strict=True) if len(names) == len(results) else ():
            result.name = name
    return model


@cache
def quantizable_opset(version: int) -> int:
    """The latest opset, up to `version`, whose QuantizeLinear and DequantizeLinear ONNX Runtime has. It lags ONNX."""
    body = "(float[1] x, float s) => (float[1] y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    for each in range(version, _PROVEN_OPSET, -1):
        with suppress(ModelError):
            Session(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {each}]> probe {body}'))
            return each
    return min(version, _PROVEN_OPSET)


def downgraded(new: onnx.ModelProto, version: int) -> ir.Model:
    """Operators that `version` lacks are spelt out by their definitions."""
    used = {node.op_type for each in graphs(new.graph) for node in each.node if not node.domain}
    if lacking := [("", name) for name in sorted(used) if not onnx.defs.has(name, version)]:
        typed = onnx.shape_inference.infer_shapes(new)
        new = onnx.inliner.inline_selected_functions(typed, lacking, inline_schema_functions=True)
    return ir.serde.deserialize_model(with_opset(new, version))


def round_up_old_shrinks(model: ir.Model, original: onnx.ModelProto) -> None:
    """Opset 10's nearest Resize rounds positions up where it shrinks. The converter has it round down."""
    if opset(original) != _OLD_RESIZE:
        return
    for node in model.graph.all_nodes():
        scales = constant(operand(node, 2)) if is_op(node, "Resize") else None
        if scales is not None and attribute(node, "mode", "nearest") == "nearest" and np.all(scales <= 1):
            set_attributes(node, nearest_mode="ceil")


def require_same_function(original: onnx.ModelProto, prepared: onnx.ModelProto, sample: Tensors) -> None:
    """Refuse a model whose conversion changed its results, which would otherwise pass for quantization error."""
    respelt = any(node.domain == ML_DOMAIN for node in original.graph.node)
    converted = not _SETTLED_OPSET <= opset(original) <= opset(prepared)
    if not (converted or respelt) or _draws_random_numbers(original):
        return
    try:
        expected, actual = (Session(model, optimize=False).run([sample])[0] for model in (original, prepared))
    except ModelError:
        return  # Calibration or scoring meets the same fault, and names the sample.
    for name, values in expected.items():
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and _differs(values, actual[name]):
            change = f"from opset {opset(original)} to {opset(prepared)}" if converted else f"out of {ML_DOMAIN}"
            fix = _export_at(opset(prepared), "later" if opset(original) < opset(prepared) else "earlier")
            fix = fix if converted else "export the model with standard operators"
            raise ModelError(f"converting the model {change} changes its output {name}", fix=fix)


def _draws_random_numbers(model: onnx.ModelProto) -> bool:
    return any(node.op_type.startswith(("Random", "Multinomial")) for each in graphs(model.graph) for node in each.node)


def _differs(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return True
    finite = np.isfinite(expected)  # Calibration reports the others, with their cause.
    signal = expected[finite].astype(np.float64)
    error = signal - actual[finite]
    return bool(error @ error > _TOLERATED_ERROR * (signal @ signal) + _NEGLIGIBLE_POWER)


def _export_at(version: int, side: str) -> str:
    return f"export the model again with opset {version} or {side}"
