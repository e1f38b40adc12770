"""Pools and reductions."""

import math

from pipeline.ops.base import Attributes, Channels, Extent, Kind, Operator
from pipeline.ops.windows import sliding_window


def _sum_of_window(attributes: Attributes, data: Extent, result: Extent) -> float:
    return result.peak * int(math.prod(attributes.get("kernel_shape", ())))


def _sum_of_all(attributes: Attributes, data: Extent, result: Extent) -> float:
    return result.peak * data.size / max(result.size, 1)


ENTRIES = {
    "AveragePool": Operator(Kind.RESCALING, Channels.SPATIAL, window=sliding_window, inner_peak=_sum_of_window),
    "GlobalAveragePool": Operator(Kind.RESCALING, Channels.SPATIAL, inner_peak=_sum_of_all),
    "ReduceMean": Operator(Kind.RESCALING, inner_peak=_sum_of_all),
    "ReduceL2": Operator(inner_peak=lambda _, data, result: result.peak**2),
    "MaxPool": Operator(Kind.KEEPING, Channels.SPATIAL, window=sliding_window),
    "GlobalMaxPool": Operator(Kind.KEEPING, Channels.SPATIAL),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), Operator(Kind.KEEPING)),
}
