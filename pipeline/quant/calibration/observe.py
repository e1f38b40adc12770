"""Runs the float model over the calibration samples and reduces each chunk's tensors as they appear."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import name_of, reads
from pipeline.ir.extract import extract
from pipeline.quant.calibration.chunks import Chunks, running_on
from pipeline.quant.request import Cache
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import InferenceError, Session
from pipeline.support.errors import NOT_FINITE_FIX, DataError

R = TypeVar("R")


@dataclass(frozen=True)
class Observer:
    """Inner tensors of a float model, chunk by chunk."""

    model: ir.Model
    chunks: Chunks
    cache: Cache

    def cached(
        self, what: object, tensors: Sequence[ir.Value], compute: Callable[[], Mapping[str, Array]]
    ) -> Mapping[str, Array]:
        """`what` names the statistic and its settings."""
        digest = hashlib.sha256(self._exposing(tensors).SerializeToString(deterministic=True))
        digest.update(json.dumps([what, self.chunks.spans]).encode())
        return self.cache(digest.hexdigest(), compute)

    def reduce(self, tensors: Sequence[ir.Value], work: Callable[[Tensors, int], R], label: str) -> Iterator[R]:
        """`work` on each chunk's tensors. It raises NotFiniteError to have the cause found and reported."""
        session = self.chunks.open(self._exposing(tensors))

        def one(index: int) -> R:
            feeds = self.chunks.feeds(index)
            try:
                results = feeds | session.call(feeds)
            except InferenceError:
                self._try_each_sample(session, index)
                raise
            try:
                for output in self.model.graph.outputs:
                    require_finite(name_of(output), results[name_of(output)])
                return work(results, index)
            except NotFiniteError as error:
                self._report(error.tensor, index)

        return self.chunks.map(one, label)

    def _exposing(self, tensors: Sequence[ir.Value]) -> onnx.ModelProto:
        inner = [value for value in (*self.model.graph.outputs, *tensors) if value.producer()]
        return extract(self.model, list(self.model.graph), dict.fromkeys(inner))

    def _try_each_sample(self, session: Session, chunk: int) -> None:
        for index in self.chunks.spans[chunk]:
            with running_on(self.chunks.samples, index):
                session.call(self.chunks.join([self.chunks.samples[index]]))

    def _report(self, tensor: str, chunk: int) -> NoReturn:
        """Find the sample, then walk back to the first tensor that went wrong."""
        values = {name_of(value): value for node in self.model.graph for value in node.outputs if value.name}
        session = self.chunks.open(self._exposing(list(values.values())), optimize=False)
        for index in self.chunks.spans[chunk]:
            feeds = self.chunks.join([self.chunks.samples[index]])
            bad = {name for name, array in (feeds | session.call(feeds)).items() if not _is_finite(array)}
            if tensor in bad:
                break
        producer = None
        while tensor in values and (producer := values[tensor].producer()):
            earlier = [name_of(value) for value in reads(producer) if value.name in bad]
            if not earlier:
                break
            tensor = earlier[0]
        made_by = f"the output of a {producer.op_type}" if tensor in values and producer else "a model input"
        raise DataError(
            f"tensor {tensor} ({made_by}) holds NaN or infinity for {self.chunks.samples.name(index)}",
            fix=NOT_FINITE_FIX,
        )


class NotFiniteError(Exception):
    def __init__(self, tensor: str) -> None:
        self.tensor = tensor


def require_finite(name: str, values: Array) -> None:
    if not _is_finite(values):
        raise NotFiniteError(name)


def _is_finite(values: object) -> bool:
    return not isinstance(values, np.ndarray) or values.dtype.kind != "f" or bool(np.isfinite(values).all())
