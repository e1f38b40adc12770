"""TFLite's integer kernels and their rules, as far as both LiteRT and TFLite Micro have them."""

from dataclasses import replace

from pipeline.ops.base import Kind
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.backend import Backend, Compute, Form, Kernels

_FLOAT = Kernels({Compute.FLOAT: 1.0})
_NARROW = Kernels({Compute.INT8: 0.25, Compute.FLOAT: 1.0})
_INTEGER = Kernels({**_NARROW.costs, Compute.INT16: 0.5})
_RESCALING = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "GlobalAveragePool", "ReduceMean"),
    *("Relu", "Clip", "LeakyRelu", "HardSigmoid", "HardSwish"),
)

BACKEND = Backend(
    {
        **{name: _FLOAT for name, each in OPERATORS.items() if each.state is None},
        **{name: _INTEGER for name, each in OPERATORS.items() if each.kind in (Kind.KEEPING, Kind.MEASURING)},
        **dict.fromkeys(_RESCALING, _INTEGER),
        "PRelu": _NARROW,
        "Gather": Kernels({**_INTEGER.costs, Compute.WEIGHT_ONLY: 1.0}),
        **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul"), replace(_INTEGER, forms=(Form.INTEGER_RESULT,))),
        **dict.fromkeys(("AveragePool", "Concat", "Pad", "Resize"), replace(_INTEGER, forms=(Form.SAME_ENCODING,))),
        "Softmax": replace(_INTEGER, forms=(Form.INTEGER_ROWS,), fixed_range=(0.0, 1.0)),
        "Sigmoid": replace(_INTEGER, fixed_range=(0.0, 1.0)),
        "Tanh": replace(_INTEGER, fixed_range=(-1.0, 1.0)),
    },
    tables=False,
    symmetric_16_bits=True,
)
