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


_FLOATS = {Compute.WEIGHT_ONLY: 1.0, Compute.FLOAT: 1.0}
_FOLDS = (Form.FOLDED_WEIGHTS,)
# It has no 16-bit kernels: those layers run in float, between conversions.
_LAYER = Kernels({Compute.INT8: 0.5, Compute.INT16: 1.3, **_FLOATS}, (*_FOLDS, Form.HOST_SUMS))
_PRODUCT = Kernels({**_LAYER.costs, Compute.DYNAMIC: 0.5}, (*_LAYER.forms, Form.FLOAT_RESULT, Form.BIAS_APART))
_THROUGH_FLOAT = Kernels({Compute.INT8: 2.0, Compute.INT16: 2.0, Compute.FLOAT: 1.0})
_TABLES = ("LeakyRelu", "Sigmoid")

INT8 = Backend(
    {
        "Conv": _LAYER,
        "ConvTranspose": replace(_LAYER, costs={**_LAYER.costs, Compute.INT8: 1.3}),  # Nor an integer one of this.
        **dict.fromkeys(("Gemm", "MatMul"), _PRODUCT),
        **dict.fromkeys(recurrent.ENTRIES, Kernels(_FLOATS, _FOLDS)),
        "LSTM": Kernels({Compute.DYNAMIC: 0.6, **_FLOATS}, _FOLDS),
        "Gather": replace(ANY_PRECISION, forms=_FOLDS),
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
