"""Which model two runtimes are compared on, and with which inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.backends.base import Exporter
from pipeline.ir.editing import for_shipping
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.qdq import to_qdq
from pipeline.recipe.spec import format_shape
from pipeline.runtime.base import Tensors
from pipeline.runtime.runtimes import Form, Runtime
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from pipeline.verify.bench import Bench
from pipeline.verify.graph import Graph
from pipeline.verify.sections import Verify
from pipeline.verify.sizes import data_inputs, fit

_SURVEYED = 256


@dataclass(frozen=True)
class Choice:
    form: Form
    origin: str
    """`export` for the shipped file, `float` for the float model behind it, `qdq` for the plan as ONNX."""


@dataclass
class Benches:
    section: Verify
    plan: Plan
    exporter: Exporter
    folder: Path
    """The export's."""
    samples: Sequence[Tensors]
    scratch: Path
    _made: dict[Choice, list[Bench]] = field(default_factory=dict)

    def choose(self, *runtimes: Runtime) -> Choice:
        """The shipped file where all take it. Both sides always get the same model, so a difference is a runtime's."""
        own = {Compute.INT8: Form.INT8, Compute.FLOAT16: Form.FLOAT16}.get(
            self.exporter.backend().precision, Form.FLOAT32
        )
        form = next(form for form in (own, Form.FLOAT32, Form.INT8) if all(form in each.forms for each in runtimes))
        # A C or TFLite export is driven with floats even where it takes codes.
        needs_floats = self.plan.integer_io and any(each.export_type for each in runtimes)
        if form is own and self.exporter.TYPE == "ONNX" and not needs_floats:
            return Choice(form, "export")
        return Choice(form, "float" if form is Form.FLOAT32 else "qdq")

    def of(self, choice: Choice) -> list[Bench]:
        """One for each input size, the recipe's own first."""
        if choice not in self._made:
            file = self._file(choice)
            user_names = {name for node in self.plan.source.graph.node for name in node.output} | set(self.plan.inputs)
            graph = Graph(onnx.load(file), user_names)
            self._made[choice] = [self._bench(graph, choice, file, *group) for group in self._by_size.items()]
        return self._made[choice]

    def _file(self, choice: Choice) -> Path:
        if choice.origin == "export" and (shipped := self.exporter.artifact(self.folder)):
            return shipped
        if choice.origin == "qdq":
            model = to_qdq(replace(self.plan, integer_io=False))
        else:
            model = for_shipping(ir.from_proto(self.plan.source))
        onnx.save(model, self.scratch / f"{choice.origin}.onnx")
        return self.scratch / f"{choice.origin}.onnx"

    @property
    def _data_inputs(self) -> list[str]:
        return data_inputs(self.plan.inputs, self.plan.state, self.plan.constants)

    @cached_property
    def _float_model(self) -> Session:
        return Session(self.plan.source)

    @cached_property
    def _by_size(self) -> dict[str, tuple[list[Tensors], list[Tensors]]]:
        """The samples and the float model's outputs."""
        names = self._data_inputs
        groups: dict[str, list[Tensors]] = defaultdict(list)
        own = [dict(self.plan.constants) | self.samples[index] for index in self._indices()]
        for samples in (own, *([fit(sample, names, size) for sample in own] for size in self.section.sizes)):
            batches = [self._float_model.fill_batch([sample]) for sample in samples]
            sizes = [",".join(format_shape(batch[name].shape) for name in names) for batch in batches]
            known = set(groups)
            for size, batch in zip(sizes, batches, strict=True):
                if size not in known:
                    groups[size].append(batch)
        return {size: (batches, list(self._float_outputs(size, batches))) for size, batches in groups.items()}

    def _indices(self) -> list[int]:
        """The loudest and the quietest of many samples, where half floats break first, and then ordinary ones."""
        total = len(self.samples)
        spread = _spread(total, _SURVEYED)
        names = self._data_inputs
        peaks = {index: _peak(self.samples[index], names) for index in spread}
        by_peak = sorted(spread, key=peaks.__getitem__)
        # Any prefix is spread over the labels, but a streaming model's first frames all come from one recording.
        ordinary = _spread(total, self.section.samples) if self.plan.state else range(min(total, self.section.samples))
        return list(dict.fromkeys([by_peak[-1], by_peak[0], *ordinary]))[: self.section.samples]

    def _float_outputs(self, size: str, batches: list[Tensors]) -> Iterator[Tensors]:
        try:
            yield from map(self._float_model.call, batches)
        except ModelError as error:
            message = f"the float model itself does not run on inputs of {size}: {error}"
            raise ModelError(message, fix="remove that size from Sizes") from error

    def _bench(
        self, graph: Graph, choice: Choice, file: Path, size: str, runs: tuple[list[Tensors], list[Tensors]]
    ) -> Bench:
        feeds = [{name: batch[name] for name in graph.inputs} for batch in runs[0]]
        outputs = runs[1]
        if self.plan.integer_io and choice == Choice(Form.INT8, "export"):
            feeds, outputs = ([self._as_codes(tensors) for tensors in side] for side in (feeds, outputs))
        return Bench(graph, choice.form, file, feeds, outputs, size, self.scratch)

    def _as_codes(self, tensors: Tensors) -> Tensors:
        encodings = self.plan.activations
        return {
            name: encodings[name].quantize(array) if name in encodings else array for name, array in tensors.items()
        }


def _spread(total: int, most: int) -> list[int]:
    count = min(total, most)
    return [index * total // count for index in range(count)]


def _peak(sample: Tensors, names: list[str]) -> float:
    return max((float(np.abs(sample[name]).max(initial=0)) for name in names), default=0.0)
