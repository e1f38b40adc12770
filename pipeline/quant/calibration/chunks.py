"""Calibration samples in fixed groups, so that no sum depends on the recipe's batch size or on threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import name_of
from pipeline.ir.extract import extract
from pipeline.ops.linear import Linear
from pipeline.quant.request import Request, Samples
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import InferenceError, Session
from pipeline.support.errors import DataError, ModelError
from pipeline.support.progress import Progress
from pipeline.support.threads import ordered_map

R = TypeVar("R")

_VALUES_IN_A_CHUNK = 4_000_000
_LARGEST_CHUNK = 64
_FEWEST_CHUNKS = 8
_HELD_BACK_EVERY = 4
_COST_OF_A_VALUE = 16  # In multiply-adds: moving an activation through memory costs about this much.


@dataclass(frozen=True)
class Chunks:
    samples: Samples
    spans: Sequence[tuple[int, ...]]
    join: Callable[[Sequence[Tensors]], Tensors]
    cost: float
    """Of one sample's inference, in multiply-adds."""
    jobs: int
    progress: Progress
    open: Callable[..., Session]
    """Session, on the request's execution provider."""
    sizes: Mapping[str, float]
    """How many values each tensor has for one sample."""
    unseen: frozenset[Hashable]
    """The groups of samples that are kept from a fit, to judge it."""

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def sample_count(self) -> int:
        return sum(map(len, self.spans))

    def feeds(self, index: int) -> Tensors:
        return self.join([self.samples[each] for each in self.spans[index]])

    def map(self, work: Callable[[int], R], label: str = "") -> Iterator[R]:
        """`work` on each chunk's index, in parallel and in order."""
        results = ordered_map(work, range(len(self)), self.jobs)
        return iter(self.progress(results, label, len(self))) if label else results

    def first(self, samples: int) -> Chunks:
        """The leading chunks that hold at least this many samples."""
        counts = np.cumsum([len(span) for span in self.spans])
        return replace(self, spans=self.spans[: int(np.searchsorted(counts, samples)) + 1])

    def within(self, work: float, fewest: int, most: int) -> Chunks:
        """As many leading samples as one pass of `work` multiply-adds affords."""
        return self.first(int(np.clip(work / self.cost, fewest, most)))

    def is_held_back(self, index: int) -> bool:
        return self.samples.group(self.spans[index][0]) in self.unseen

    def seen(self) -> Chunks:
        return replace(self, spans=[span for index, span in enumerate(self.spans) if not self.is_held_back(index)])

    def held_back(self) -> Chunks:
        """All the chunks, where there are too few to hold any back."""
        spans = [span for index, span in enumerate(self.spans) if self.is_held_back(index)]
        return replace(self, spans=spans or self.spans)


@contextmanager
def running_on(samples: Samples, index: int) -> Iterator[None]:
    """Name the sample in the error of a float model that cannot take it."""
    try:
        yield
    except InferenceError as error:
        fix = "remove that sample, or have the recipe give it a size and values that the model takes"
        raise DataError(f"the float model fails on {samples.name(index)}: {error}", fix=fix) from error


def plan_chunks(model: ir.Model, request: Request) -> Chunks:
    samples = request.samples
    declared = Session(_interface(model))
    with running_on(samples, 0):
        values, cost, sizes = _measure(model, declared.fill_batch([samples[0]]))
    size, join = declared.fixed_batch(samples[0]), declared.fill_batch
    cost, sizes = cost / size, {name: count / size for name, count in sizes.items()}
    if size == 1:
        size = max(1, min(_VALUES_IN_A_CHUNK // values, _LARGEST_CHUNK, len(samples) // _FEWEST_CHUNKS))
        same_sizes = all(None not in spec.shape for spec in request.network.inputs.values())
        if size > 1 and same_sizes and _takes_batches(model, [samples[0], samples[1]]):
            join = _concatenate
        else:
            size = 1
    spans, unseen = _divided([samples.group(index) for index in range(len(samples))], size)
    on = partial(Session, on=request.execution_provider)
    return Chunks(samples, spans, join, cost, request.jobs, request.progress, on, sizes, unseen)


def _divided(groups: Sequence[Hashable], size: int) -> tuple[list[tuple[int, ...]], frozenset[Hashable]]:
    """Chunks, of which every fourth is held back, and the groups in those. No group lies on both sides."""

    def cut(indices: Sequence[int]) -> list[tuple[int, ...]]:
        return [tuple(indices[start : start + size]) for start in range(0, len(indices), size)]

    distinct = list(dict.fromkeys(groups))
    if len(distinct) == len(groups):
        spans = cut(range(len(groups)))
        return spans, frozenset(groups[i] for span in spans[_HELD_BACK_EVERY - 1 :: _HELD_BACK_EVERY] for i in span)
    unseen = frozenset(distinct[1::_HELD_BACK_EVERY])
    seen, held = (cut([i for i, group in enumerate(groups) if (group in unseen) is side]) for side in (False, True))
    turns = itertools.zip_longest(*[iter(seen)] * (_HELD_BACK_EVERY - 1), held)
    return [span for turn in turns for span in turn if span], unseen


def _interface(model: ir.Model) -> onnx.ModelProto:
    """A model with the same declared inputs and no work to do."""
    shell = extract(model, [], [])
    shell.graph.input.extend(ir.serde.serialize_value(value) for value in model.graph.inputs)
    shell.graph.output.extend(shell.graph.input)
    return shell


def _concatenate(samples: Sequence[Tensors]) -> Tensors:
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}


def _measure(model: ir.Model, feeds: Tensors) -> tuple[int, float, dict[str, float]]:
    """How many values the layers of one inference write, its cost, and each tensor's size."""
    layers = [layer for node in model.graph if (layer := Linear.of(node))]
    exposed = dict.fromkeys([*model.graph.outputs, *(v for node in model.graph for v in node.outputs if v.name)])
    results = Session(extract(model, list(model.graph), exposed), optimize=False).call(feeds)
    sizes = [np.size(results[name_of(layer.node.outputs[0])]) for layer in layers]
    products = sum(size * layer.weight.size / layer.outputs for size, layer in zip(sizes, layers, strict=True))
    values = sum(sizes) + sum(math.prod(array.shape) for array in feeds.values()) + 1
    every = {name: float(array.size) for name, array in (feeds | results).items() if isinstance(array, np.ndarray)}
    return values, products + values * _COST_OF_A_VALUE, every


def _takes_batches(model: ir.Model, pair: Sequence[Tensors]) -> bool:
    """Whether two samples joined give what they give apart. Declared shapes do not tell: many a model that says 1
    takes any batch, and one that says N may average over it."""
    session = Session(extract(model, list(model.graph), model.graph.outputs), optimize=False)
    try:
        apart = _concatenate([session.call(sample) for sample in pair])
        together = session.call(_concatenate(pair))
    except (ModelError, ValueError):
        return False
    branches = any(node.graph is not model.graph for node in model.graph.all_nodes())
    return not branches and all(_agree(together[name], values) for name, values in apart.items() if values.size)


def _agree(actual: Array, expected: Array) -> bool:
    peak = np.abs(expected).max()
    return (
        actual.shape == expected.shape and bool(np.isfinite(peak)) and np.allclose(actual, expected, 1e-4, 1e-5 * peak)
    )
