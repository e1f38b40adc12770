"""Quantizes the layers in order, fitting each to turn its already quantized input into the float model's output.

Two copies of the live activations, float and integers, advance one layer at a time, so the work is a few passes
whatever the depth.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import name_of, node_key, required
from pipeline.ir.extract import extract, free_inputs
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.qgraph.encoding import Encoding, Layer, Mode
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.scheme import Scheme
from pipeline.quant.weights.blocks import Blocks
from pipeline.quant.weights.gptq import Problem, fit_layer
from pipeline.quant.weights.moments import Piece, sum_moments
from pipeline.quant.weights.nearest import integer_layer, layer_scales, pairs_of, within_pairs
from pipeline.quant.weights.recurrent import rounded_by_use, vectors_in, watched
from pipeline.quant.weights.spool import TensorSpool
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

_GATHERED_VALUES = 6_000_000


@dataclass(frozen=True)
class _Stage:
    """A layer and the nodes up to the next one."""

    first: ir.Node | None
    nodes: Sequence[ir.Node]
    inputs: list[str]
    outputs: list[ir.Value]
    live: set[str]
    """What later stages still need."""


class _Stream:
    """The live tensors of one copy of the model, for every chunk."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._spools: dict[str, TensorSpool] = {}
        cleanup.callback(self.keep_only, set())

    def read(self, names: Sequence[str], chunk: int) -> Tensors:
        return {name: self._spools[name].get(chunk) for name in names}

    def write(self, tensors: Tensors, chunk: int) -> None:
        for name, values in tensors.items():
            self._spools.setdefault(name, TensorSpool()).put(chunk, values)

    def keep_only(self, names: set[str]) -> None:
        for name in set(self._spools) - names:
            self._spools.pop(name).close()


def refit_layers(
    model: ir.Model,
    activations: Mapping[str, Encoding],
    layers: Mapping[str, Layer],
    schemes: Mapping[str, Scheme],
    chunks: Chunks,
    *,
    compensate: bool = True,
) -> dict[str, Layer]:
    """Better integers, in the same formats, for the layers that `schemes` names.

    Without `compensate`, each is rounded for its float input, and makes up for no earlier error.
    """
    stages = _stages(model, schemes)
    with ExitStack() as cleanup:
        exact = _Stream(cleanup)
        refit = _Refit(
            model, activations, dict(layers), schemes, chunks, exact, _Stream(cleanup) if compensate else exact
        )
        for index, feeds in enumerate(chunks.map(chunks.feeds)):
            refit.exact.write(feeds, index)
            refit.rounded.write(feeds, index)
        for stage in chunks.progress(stages, "Fitting layers", len(stages)):
            refit.advance(stage)
    return refit.layers


@dataclass(frozen=True)
class _Refit:
    model: ir.Model
    activations: Mapping[str, Encoding]
    layers: dict[str, Layer]
    schemes: Mapping[str, Scheme]
    chunks: Chunks
    exact: _Stream
    rounded: _Stream

    def advance(self, stage: _Stage) -> None:
        if stage.first and (layer := Linear.of(stage.first)):
            self._fit(stage, layer)
        elif stage.first:
            self._round_recurrent(stage, stage.first)
        elif stage.outputs:
            self._run(stage, self.exact, {}, {})
        if stage.outputs and self.rounded is not self.exact:
            self._run(stage, self.rounded, self.activations, self.layers)
        self.exact.keep_only(stage.live)
        self.rounded.keep_only(stage.live)

    def _run(
        self, stage: _Stage, stream: _Stream, activations: Mapping[str, Encoding], layers: Mapping[str, Layer]
    ) -> None:
        session = self.chunks.open(qdq_model(extract(self.model, stage.nodes, stage.outputs), activations, layers))
        for _ in self.chunks.map(lambda index: stream.write(session.call(stream.read(stage.inputs, index)), index)):
            pass

    def _float_step(self, stage: _Stage, exposed: ir.Value) -> Callable[[int], Tensors]:
        """A function that advances the float copy for one chunk, and gives the stage's tensors, with `exposed`."""
        outputs = dict.fromkeys([*stage.outputs, exposed])
        session = self.chunks.open(qdq_model(extract(self.model, stage.nodes, outputs), {}, {}))

        def step(index: int) -> Tensors:
            feeds = self.exact.read(stage.inputs, index)
            results = session.call(feeds)
            self.exact.write({name: values for name, values in results.items() if name in stage.live}, index)
            return feeds | results

        return step

    def _round_recurrent(self, stage: _Stage, node: ir.Node) -> None:
        key, step = node_key(node), self._float_step(stage, watched(node)[2])
        seen = self.chunks.map(lambda index: vectors_in(node, step(index)))
        self.layers[key] = rounded_by_use(node, self.layers[key], self.schemes[key], seen)

    def _fit(self, stage: _Stage, layer: Linear) -> None:
        """Advance the float copy, and on the way gather what the layer should make of the quantized one."""
        key, source = node_key(layer.node), name_of(layer.source)
        step = self._float_step(stage, layer.node.outputs[0])
        encoding = self.activations.get(source) if self.layers[key].mode is Mode.STATIC else None
        matrix, bias = layer.matrix(), layer.bias
        groups, _, width = matrix.shape
        blocks = Blocks.for_width(width)
        wanted = max(_GATHERED_VALUES // (groups * width), 3 * width // blocks.count, 2048) // len(self.chunks) + 1

        def gather(index: int) -> Piece | None:
            exact = step(index)[key]
            values = self.rounded.read([source], index)[source]
            if encoding and layer.source.producer() is None:
                values = encoding.dequantize(encoding.quantize(values))
            chosen = _spread(layer.positions(values.shape), wanted, index)
            if chosen.size == 0:
                return None
            vectors = layer.columns(values, chosen)
            errors = layer.results_at(exact, chosen) - matrix @ vectors - bias.reshape(groups, -1, 1)
            return Piece(self.chunks.is_held_back(index), *blocks.samples(vectors, errors))

        moments, held_back = sum_moments(filter(None, self.chunks.map(gather)), self.chunks.jobs)
        if moments is None:
            return
        bits, scheme = self.layers[key].weights[1].bits, self.schemes[key]
        problem = Problem(
            matrix,
            lambda target: layer_scales(layer, target, bias, encoding, scheme, bits),
            bits,
            has_bias=self.layers[key].bias is not None,
            free_scales=scheme.per_channel and not scheme.power_of_two and not (scheme.paired and encoding is None),
            bound=partial(within_pairs, scheme=scheme, pairs=pairs_of(layer, encoding)) if scheme.paired else None,
        )
        fit = blocks.joined(fit_layer(blocks.problem(problem), moments, held_back))
        shifted = bias + fit.shift.reshape(-1)
        fitted = integer_layer(layer, fit.integers, fit.scale, shifted, encoding, scheme, bits)
        self.layers[key] = replace(fitted, mode=self.layers[key].mode)


def _spread(count: int, wanted: int, seed: int) -> Array:
    """Up to `wanted` positions, one from each equal stretch."""
    if count <= wanted:
        return np.arange(count)
    jitter = np.random.RandomState(seed).random_sample(wanted)  # This generator's stream is frozen across releases.
    return ((np.arange(wanted) + jitter) * (count / wanted)).astype(np.int64)


def _stages(model: ir.Model, layers: Collection[str]) -> list[_Stage]:
    runs: list[tuple[ir.Node | None, list[ir.Node]]] = [(None, [])]
    for node in model.graph:
        is_recurrent = operator(node).state and required(node, 0).const_value is None
        if node_key(node) in layers and (Linear.of(node) or is_recurrent):
            runs.append((node, []))
        runs[-1][1].append(node)
    stages: list[_Stage] = []
    live: set[str] = set()
    for first, nodes in reversed(runs):
        outputs = [value for node in nodes for value in node.outputs if value.name in live]
        nodes = _needed(nodes, {*outputs, *(first.outputs if first else ())})
        inputs = [name_of(value) for value in free_inputs(nodes) if value.const_value is None]
        stages.insert(0, _Stage(first, nodes, inputs, outputs, live))
        live = (live - {value.name for value in outputs}) | set(inputs)
    return stages


def _needed(nodes: Sequence[ir.Node], results: set[ir.Value]) -> list[ir.Node]:
    needed: list[ir.Node] = []
    for node in reversed(nodes):
        if results.intersection(node.outputs):
            needed.insert(0, node)
            results.update(free_inputs([node]))
    return needed
