"""Normalizations, and Softmax."""

from pipeline.ops.base import Operator

_SQUARING = Operator(inner_peak=lambda _, data, result: data.peak**2)

ENTRIES = {
    "Softmax": Operator(bounds=lambda _: (0.0, 1.0)),
    "BatchNormalization": Operator(magnifies=4),
    "LRN": _SQUARING,
    **{f"{kind}Normalization": _SQUARING for kind in ("Lp", "Layer", "RMS", "Instance", "Group", "MeanVariance")},
}
