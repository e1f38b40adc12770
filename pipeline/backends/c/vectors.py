"""Test vectors for the exported folder. It ships in products, so they are noise and hold nothing of the user's data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.ports import float_bytes, reference_outputs
from pipeline.backends.c.program import Op, Program, Tensor, needed_ops
from pipeline.backends.c.reference import run_program
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

_Range = tuple[float, float]

INITIAL_STATE = "test/initial_state.f32"
"""Only where some state does not start at zero."""
_SHARES = ((1, False), (1 / 4, False), (1 / 4, True), (1 / 16, True))
"""For each vector, its share of the range, and whether that lies about zero and not the middle. Noise over the whole
range reaches every clamp, and quieter noise leaves the later layers unsaturated."""
_KEEPS_VALUES = (ops.Reshape, ops.Expand, ops.Transpose, ops.Slice, ops.Assemble, ops.Quantize, ops.Split)
_TRIED_RANGES = [(low * 4.0**power, 4.0**power) for power in range(-6, 9) for low in (-1, 0)]


def initial_state_bytes(program: Program, initial: Mapping[str, Array]) -> bytes:
    return float_bytes(initial.get(each.input, np.zeros(each.before.shape)) for each in program.state)


def make_vectors(program: Program, initial: Mapping[str, Array] | None = None) -> tuple[bytes, bytes]:
    """Inputs, and what the NumPy reference makes of them in a row, with the state carried."""
    ranges = {name: _range_of(program, tensor) for name, tensor in program.inputs.items()}
    random = np.random.RandomState(0)  # Unlike a Generator's, its stream is the same in every NumPy.
    inputs, expected, state = list[Array](), list[Array](), Tensors(initial or {})
    for share in _SHARES:
        sample = {name: _noise(random, each, _narrowed(ranges[name], *share)) for name, each in program.inputs.items()}
        results = reference_outputs(program, sample | state)
        inputs += sample.values()
        expected += [results[name] for name in program.outputs]
        state = {each.input: results[each.output] for each in program.state}
    return float_bytes(inputs), float_bytes(expected)


def _noise(random: np.random.RandomState, tensor: Tensor, span: _Range) -> Array:
    low, high = span
    return (low + (high - low) * random.random_sample(tensor.shape)).astype(np.float32)


def _narrowed(span: _Range, share: float, about_zero: bool) -> _Range:
    low, high = span
    centre = 0 if about_zero else (low + high) / 2
    return centre + share * (low - centre), centre + share * (high - centre)


def _range_of(program: Program, tensor: Tensor) -> _Range:
    """The calibrated range. Behind float steps there is none, so it is the one that best spreads the first integers."""
    if tensor.encoding:
        return tensor.encoding.range
    path = _path_to_quantized(program, tensor)
    if not path or not (encoding := path[-1].output.encoding):
        return -1, 1
    if all(isinstance(op, _KEEPS_VALUES) for op in path):
        return encoding.range
    head = replace(program, ops=needed_ops(program.ops, [path[-1].output]))
    others = {each: np.zeros(each.shape) for each in (*program.inputs.values(), *(s.before for s in program.state))}

    def crowding(span: _Range) -> int:
        random = np.random.RandomState(0)
        draws = range(-(-256 // path[-1].output.size))
        quantized = [run_program(head, others | {tensor: _noise(random, tensor, span)})[path[-1].output] for _ in draws]
        return int(np.square(np.unique(quantized, return_counts=True)[1]).sum())

    return min([encoding.range, *_TRIED_RANGES], key=crowding)


def _path_to_quantized(program: Program, tensor: Tensor) -> list[Op]:
    """The operations from a float input to the first integer tensor that depends on it."""
    paths: dict[Tensor, list[Op]] = {tensor: []}
    for op in program.ops:
        if reached := [paths[each] for each in op.inputs if each in paths]:
            paths[op.output] = [*reached[0], op]
            if op.output.encoding:
                return paths[op.output]
    return []
