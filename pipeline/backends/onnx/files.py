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
from pipeline.runtime.base import Runner, Tensors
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
    if precision is Precision.INT8 and plan.integer_io:
        names = [*plan.inputs, *plan.outputs]
        return {"encodings": {name: asdict(plan.activations[name]) for name in names if name in plan.activations}}
    return {}


class IntegerInterface(Runner):
    """Does for an export with integer inputs and outputs what its caller would: round, run, scale back."""

    def __init__(self, inner: Runner, plan: Plan) -> None:
        self.inner, self.plan, self.runtime = inner, plan, inner.runtime

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        known = self.plan.activations
        outputs = set(self.plan.outputs) & set(known)
        fed = [{name: known[name].quantize(v) if name in known else v for name, v in s.items()} for s in samples]
        return [
            {name: known[name].dequantize(v) if name in outputs else v for name, v in result.items()}
            for result in self.inner.run(fed)
        ]
