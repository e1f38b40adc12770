"""How much memory TFLite Micro needs for a graph. It comes from the graph alone, so every machine writes the same."""

from pipeline.backends.tflite.graph import Graph, Operator

_ALIGNMENT = 16
# What the interpreter keeps for good, on a 64-bit host. With 32-bit pointers it is less.
_FIXED = 2048
_PER_TENSOR = 24
_PER_OPERATOR = 256
_PER_CHANNEL = 8
_PER_PORT = 160
_SOFTMAX_TABLES = 2 * 513 * 2
_PLANNING = 96
"""For each tensor, while the interpreter plans. That is over before any activation needs the room."""
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")


def arena_bytes(graph: Graph) -> int:
    tensors = graph.tensors
    kept = _FIXED + _PER_TENSOR * len(tensors) + _PER_PORT * (len(graph.inputs) + len(graph.outputs))
    kept += sum(map(_kept_by, graph.operators))
    zero_points = max((2 * 4 * each.scales.size for each in tensors if each.scales is not None), default=0)
    total = kept + max(_peak(_lifetimes(graph)), _PLANNING * len(tensors), zero_points + _FIXED)
    return -(-total // 256) * 256


def _kept_by(operator: Operator) -> int:
    extra = _PER_CHANNEL * operator.output.shape[-1] if operator.code in _CONVOLUTIONS else 0
    if operator.code == "SOFTMAX" and operator.output.dtype == "int16":
        extra = _SOFTMAX_TABLES
    if operator.code == "BATCH_MATMUL":
        extra = 2 * _PER_OPERATOR + sum(each.bytes for each in operator.inputs)
    return _PER_OPERATOR + extra


def _scratch(operator: Operator) -> int:
    """For a convolution, an allowance for the columns that CMSIS-NN gathers."""
    result = operator.output
    if operator.code == "TRANSPOSE_CONV" and result.encoding:
        return result.size * (8 if result.dtype == "int16" else 4)
    if operator.code in ("MEAN", "SUM", "REDUCE_MAX", "AVERAGE_POOL_2D"):
        return 4 * (result.shape[-1] if operator.code == "AVERAGE_POOL_2D" else result.size) + 64
    if operator.code in ("CONV_2D", "DEPTHWISE_CONV_2D") and result.encoding:
        weights = operator.inputs[1]
        return 4 * weights.size // weights.shape[0]
    return 0


def _lifetimes(graph: Graph) -> list[tuple[int, int, int]]:
    """Each buffer's size, and the first and last step that need it."""
    steps = list(enumerate(graph.operators, 1))
    first = dict.fromkeys(graph.inputs.values(), 0) | {each.output: step for step, each in steps}
    last = {tensor: step for step, each in steps for tensor in each.inputs}
    last |= dict.fromkeys(graph.outputs.values(), len(steps))
    buffers = [(tensor.bytes, step, last.get(tensor, step)) for tensor, step in first.items()]
    buffers += [(size, step, step) for step, each in steps if (size := _scratch(each))]
    return [(-(-size // _ALIGNMENT) * _ALIGNMENT, start, end) for size, start, end in buffers]


def _peak(buffers: list[tuple[int, int, int]]) -> int:
    """As TFLite Micro places them: the largest first, and of equals the latest, each in the lowest gap that fits."""
    placed: list[tuple[int, int, int, int]] = []
    for size, start, end in sorted(buffers, key=lambda each: each[0])[::-1]:
        offset = 0
        for low, high in sorted((low, high) for low, high, since, until in placed if since <= end and start <= until):
            if low - offset >= size:
                break
            offset = max(offset, high)
        placed.append((offset, offset + size, start, end))
    return max((high for _, high, _, _ in placed), default=0)
