"""Builds, inspects and runs the exported ONNX file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from pipeline.backends.float16.convert import count_casts, to_half
from pipeline.backends.onnx.backend import Precision
from pipeline.ir.editing import for_shipping
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.qdq import to_qdq
from pipeline.runtime.base import NodeTime, Runner, Tensors
from pipeline.runtime.kernels import layer_kernels
from pipeline.support.errors import ModelError


def model_for(plan: Plan, precision: Precision) -> onnx.ModelProto:
    if precision is Precision.INT8:
        model = to_qdq(plan)
    else:
        floats = to_half(plan) if precision is Precision.FLOAT16 else plan.source
        model = for_shipping(ir.serde.deserialize_model(floats))
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        fix = "run onnx.checker on the original model; if that passes, please report this"
        raise ModelError(f"the export is not valid ONNX: {error}", fix=fix) from error
    return model


def facts_about(path: Path, plan: Plan, precision: Precision) -> dict[str, Any]:
    if precision is Precision.FLOAT16:
        return {"casts": count_casts(onnx.load(path)), "float32_nodes": list(plan.keep_float32)}
    if precision is not Precision.INT8:
        return {}
    kernels = layer_kernels(path)
    facts: dict[str, Any] = {"kernels": asdict(kernels) | {"dequantizing": list(kernels.dequantizing)}}
    if plan.integer_io:
        names = [*plan.inputs, *plan.outputs]
        facts["encodings"] = {name: asdict(plan.activations[name]) for name in names if name in plan.activations}
    return facts


class IntegerInterface(Runner):
    """Does for an export with integer inputs and outputs what its caller would: round, run, scale back."""

    def __init__(self, inner: Runner, plan: Plan) -> None:
        self.inner, self.plan, self.runtime = inner, plan, inner.runtime

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        known = self.plan.activations
        outputs = set(self.plan.outputs) & set(known)
        return [
            {name: known[name].dequantize(v) if name in outputs else v for name, v in result.items()}
            for result in self.inner.run([*map(self._rounded, samples)])
        ]

    def profile(self, sample: Tensors) -> list[NodeTime]:
        return self.inner.profile(self._rounded(sample))

    def _rounded(self, sample: Tensors) -> Tensors:
        known = self.plan.activations
        return {name: known[name].quantize(value) if name in known else value for name, value in sample.items()}
