"""What ONNX Runtime's CPU provider has for a model in QDQ form."""

from dataclasses import replace
from enum import StrEnum

from pipeline.ops import pointwise, recurrent
from pipeline.ops.base import Kind
from pipeline.qgraph.backend import ANY_PRECISION, Backend, Compute, Form, Kernels


class Precision(StrEnum):
    INT8 = "Int8"
    FLOAT16 = "Float16"
    FLOAT32 = "Float32"


# It has no 16-bit kernels: those layers run in float, between conversions.
_LAYER = Kernels(
    {Compute.INT8: 0.5, Compute.INT16: 1.3, Compute.WEIGHT_ONLY: 1.1, Compute.FLOAT: 1.0}, (Form.HOST_SUMS,)
)
_PRODUCT = replace(_LAYER, forms=(Form.HOST_SUMS, Form.FLOAT_RESULT))
_THROUGH_FLOAT = Kernels({Compute.INT8: 2.0, Compute.INT16: 2.0, Compute.FLOAT: 1.0})
_TABLES = ("LeakyRelu", "Sigmoid")

INT8 = Backend(
    {
        **dict.fromkeys(("Conv", "ConvTranspose"), _LAYER),
        **dict.fromkeys(("Gemm", "MatMul"), _PRODUCT),
        **dict.fromkeys(recurrent.ENTRIES, Kernels({Compute.WEIGHT_ONLY: 1.5, Compute.FLOAT: 1.0})),
        **{
            n: _THROUGH_FLOAT
            for n, each in pointwise.ENTRIES.items()
            if each.kind is Kind.POINTWISE and n not in _TABLES
        },
    },
    ANY_PRECISION,
)
FLOAT16 = Backend(others=Kernels({Compute.FLOAT16: 1.0, Compute.FLOAT: 1.0}))
FLOAT32 = Backend(others=Kernels({Compute.FLOAT: 1.0}))
