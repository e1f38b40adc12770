"""Measures how every float tensor, in subgraphs too, would fare in half floats."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.quant.float16.expose import expose_float_tensors
from pipeline.quant.float16.slots import typed
from pipeline.quant.request import Samples
from pipeline.recipe.spec import Array
from pipeline.runtime.session import ExecutionProvider, Session
from pipeline.support.progress import Progress
from pipeline.support.threads import ordered_map

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
# Below this root mean square, the fixed step of subnormal numbers leaves a tensor less than 50 dB; others get 70.
_FAINT = 2.0**-24 / 12**0.5 * 10 ** (50 / 20)


@dataclass(frozen=True)
class Range:
    """A tensor's finite values. Infinities and NaN survive conversion, so they do not count."""

    peak: float = 0.0
    least: float = np.inf
    """The least magnitude that is not zero."""
    signed: bool = False
    loudest: float = 0.0
    """The greatest root mean square of a sample's non-zero values."""
    quietest: float = np.inf
    size: int = 0
    """The most elements in a sample."""

    @classmethod
    def of(cls, values: Array) -> "Range":
        flat = values.ravel()
        magnitudes = np.abs(flat)
        if not np.isfinite(magnitudes.max(initial=0)):
            magnitudes = np.where(np.isfinite(magnitudes), magnitudes, 0)
        peak = float(magnitudes.max(initial=0))
        if not peak:
            return cls(size=flat.size)
        # Positive floats sort like their bits, and subtracting 1 sends zero to the far end: faster than a mask.
        least = ((magnitudes.view(np.uint32) - np.uint32(1)).min(keepdims=True) + np.uint32(1)).view(np.float32)
        level = peak * float(np.sqrt(np.square(magnitudes / np.float32(peak)).sum() / np.count_nonzero(magnitudes)))
        return cls(peak, float(least[0]), bool((flat < 0).any()), level, level, flat.size)

    def join(self, other: "Range") -> "Range":
        return Range(
            max(self.peak, other.peak),
            min(self.least, other.least),
            self.signed or other.signed,
            max(self.loudest, other.loudest),
            min(self.quietest, other.quietest),
            max(self.size, other.size),
        )

    @property
    def always_faint(self) -> bool:
        return 0 < self.loudest < _FAINT

    @property
    def sometimes_faint(self) -> bool:
        return self.quietest < _FAINT

    @property
    def has_subnormals(self) -> bool:
        return self.least < SMALLEST_NORMAL


@dataclass(frozen=True)
class Ranges:
    tensors: Mapping[str, Range]
    unreached: frozenset[str]
    """Tensors of subgraphs that no sample entered."""


def measure(source: onnx.ModelProto, samples: Samples, progress: Progress, jobs: int, on: ExecutionProvider) -> Ranges:
    model = typed(source)
    inner = {out.name for graph in model.graph.subgraphs() for node in graph for out in node.outputs}
    watched = expose_float_tensors(model)
    session = Session(ir.to_proto(model), optimize=False, on=on)

    def ranges_of(index: int) -> list[Range]:
        values = session.call(session.fill_batch([samples[index]]))
        return [Range.of(values[output]) for _, output in watched]

    each = progress(ordered_map(ranges_of, range(len(samples)), jobs), "Measuring for Float16", len(samples))
    joined = reduce(lambda a, b: list(map(Range.join, a, b)), each, [Range()] * len(watched))
    tensors: dict[str, Range] = {}
    for (name, _), found in zip(watched, joined, strict=True):
        tensors[name] = tensors.get(name, Range()).join(found)  # Sibling branches may reuse a name.
    return Ranges(tensors, frozenset(name for name, found in tensors.items() if name in inner and not found.size))
