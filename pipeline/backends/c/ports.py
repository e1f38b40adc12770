"""Floats to and from the types that a program's inputs, outputs and state have."""

from collections.abc import Iterable, Mapping

import numpy as np

from pipeline.backends.c.program import Program, Tensor
from pipeline.backends.c.reference import run_program
from pipeline.backends.c.schedule.views import View
from pipeline.recipe.spec import Array, format_shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError


def to_stored(tensor: Tensor, values: Array) -> Array:
    real = np.nan_to_num(values.astype(np.float32), nan=-np.inf) if tensor.encoding else values.astype(np.float32)
    with np.errstate(over="ignore"):
        return (tensor.encoding.quantize(real) if tensor.encoding else real).reshape(tensor.shape)


def to_real(tensor: Tensor, stored: Array) -> Array:
    return tensor.encoding.dequantize(stored) if tensor.encoding else stored


def feed(sample: Tensors, name: str, tensor: Tensor) -> Array:
    if sample[name].size != tensor.size:
        sizes = f"{format_shape(sample[name].shape)}, and the C export takes {format_shape(tensor.shape)}"
        raise DataError(f"the input {name} is {sizes}")
    return sample[name]


def state_of(program: Program, sample: Tensors) -> dict[Tensor, Array]:
    """State that the sample does not hold is zero."""
    zeros = {state.input: np.zeros(state.before.shape) for state in program.state} | sample
    return {state.before: to_stored(state.before, feed(zeros, state.input, state.before)) for state in program.state}


def state_bytes(view: View, tensor: Tensor, stored: Array) -> bytes:
    """A state's buffer, as it lies in the arena."""
    memory = np.zeros(view.buffer.bytes // tensor.itemsize, tensor.dtype)
    memory[view.offsets] = stored
    return memory.tobytes()


def reference_outputs(program: Program, sample: Tensors) -> Tensors:
    """The NumPy reference as a function from floats to floats, new state included."""
    given = {tensor: to_stored(tensor, feed(sample, name, tensor)) for name, tensor in program.inputs.items()}
    values = run_program(program, given | state_of(program, sample))
    results: Mapping[str, Tensor] = {**program.outputs, **{state.output: state.after for state in program.state}}
    return {name: to_real(tensor, values[tensor]) for name, tensor in results.items()}


def float_bytes(arrays: Iterable[Array]) -> bytes:
    return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)
