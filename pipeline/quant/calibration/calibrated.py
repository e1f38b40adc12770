"""The equalized float model and its statistics: all that is known before any precision is decided."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, is_op, name_of, node_key, remove_unused
from pipeline.ops.linear import Linear
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding, Mode
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.calibration.histogram import Histogram
from pipeline.quant.calibration.observe import Observer
from pipeline.quant.calibration.ranges import choose_encoding, with_headroom
from pipeline.quant.calibration.saturation import SURE_LOGIT, is_score_map, limits
from pipeline.quant.calibration.statistics import channel_summaries, group_histograms
from pipeline.quant.equalization.groups import EqualizationGroup, find_groups
from pipeline.quant.equalization.scales import apply_scales, channel_axes, choose_scales
from pipeline.quant.equalization.smoothing import smooth
from pipeline.quant.equalization.units import standardize, uneven_concats
from pipeline.quant.placement import Group, Placement, separate_entries
from pipeline.quant.request import Request
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Effort, Method
from pipeline.quant.strategy import NODE_TIME, VALUE_TIME, Strategy, rules_for, weight_count
from pipeline.quant.weights.nearest import shared_layers
from pipeline.recipe.spec import Array

# The share of plain rounding's weight error that each effort leaves.
_WEIGHT_NOISE = {Effort.FULL: 0.3, Effort.FAST: 1.0}
_PRODUCT_NOISE = {Effort.FULL: 0.1, Effort.FAST: 1.0}  # A wide product has more weights to absorb each one's error.


@dataclass(frozen=True)
class CalibratedModel:
    request: Request
    source: onnx.ModelProto
    strategy: Strategy
    model: ir.Model
    placement: Placement
    histograms: Mapping[str, Histogram]
    """By group, as are the encodings."""
    encodings: Mapping[str, Encoding]
    input_means: Mapping[str, Array]
    """For each layer, the mean of each input channel."""
    modes: Mapping[str, Mode] = field(default_factory=dict)
    """Of the dynamic layers."""
    shared: frozenset[str] = frozenset()
    """The layers that share their weights."""
    equalized: int = 0
    """How many sets of channels were rescaled."""
    mul_time: float = 0.0
    """Of the Mul nodes that this added."""
    centred: int = 0
    """How many inputs and results were centred and scaled."""
    tuned: int = 0
    """How many ranges were moved for the sake of the outputs."""
    splits: frozenset[str] = frozenset()
    """The groups that their layers read twice."""

    @property
    def scheme(self) -> Scheme:
        return Scheme.of(self.request.quantization).on(self.request.backend)

    def encoding(self, group: Group, bits: int) -> Encoding:
        """The range that the histogram alone suggests."""
        histogram, scheme = self.histograms[group.name], self.scheme
        if fixed := self.placement.fixed_range(group):
            return scheme.fixed_encoding(*fixed, bits)
        alone = len(self.placement.origins(group)) == 1
        full_gate = alone and is_op(group.members[0].producer(), "HardSigmoid") and histogram.high == 1
        if full_gate and not scheme.symmetric and not scheme.power_of_two:
            # With a half on the grid, every step of the gate's input maps onto one of these.
            return scheme.encoding(0, (2**bits - 1) / (2**bits - 2), bits)
        return self.able_to_fire(
            group, choose_encoding(histogram, self.request.calibration, scheme, bits, self.limits(group))
        )

    def able_to_fire(self, group: Group, encoding: Encoding) -> Encoding:
        """Calibration images may show no clear object. A range that ended with their logits would cap every score."""
        (low, high), most = encoding.range, min(SURE_LOGIT, self.limits(group)[1])
        rarely = self.request.calibration.method is Method.AUTO and low < -SURE_LOGIT and high < most
        return self.scheme.encoding(low, most, encoding.bits) if rarely and is_score_map(group.members[0]) else encoding

    def limits(self, group: Group) -> tuple[float, float]:
        ends = [limits(value, visible=self.placement.is_visible(value)) for value in self.placement.origins(group)]
        return min(low for low, _ in ends), max(high for _, high in ends)

    @cached_property
    def weight_count(self) -> int:
        return sum(map(weight_count, self.model.graph.all_nodes()))

    @cached_property
    def rounded_results(self) -> dict[str, str]:
        """For each layer whose result is rounded, that group."""
        results = ((layer.node, self.placement.unit_result(layer.node)) for layer in self.placement.layers())
        return {node_key(node): group.name for node, value in results if (group := self.placement.group_of.get(value))}

    def can_read(self, group: Group, precision: Compute) -> bool:
        """Whether the backend can run every reader of the group at this precision."""
        backend, integer = self.strategy.backend, self.placement.integer_nodes
        readers = (node for value in group.members for node in self.placement.readers(value) if node in integer)
        return backend.has_layers(precision) and all(backend.has(node.op_type, precision) for node in readers)

    def activations(self) -> dict[str, Encoding]:
        return {name_of(value): self.encodings[group.name] for value, group in self.placement.group_of.items()}


def placed_model(request: Request, source: onnx.ModelProto, strategy: Strategy) -> tuple[ir.Model, Placement]:
    model, rules = ir.serde.deserialize_model(source), rules_for(request, strategy)
    separate_entries(Editor(model), Placement(model, rules))
    return model, Placement(model, rules)


def with_encodings(calibrated: CalibratedModel) -> CalibratedModel:
    """The ranges that the histograms suggest."""

    request, scheme = calibrated.request, calibrated.scheme

    def encoding(group: Group) -> Encoding:
        is_wide = any(value.name in calibrated.strategy.wide for value in group.members)
        bits = 16 if is_wide and calibrated.can_read(group, Compute.INT16) else scheme.activation_bits
        found, recordings = calibrated.encoding(group, bits), request.recordings or len(request.samples)
        if bits > 8 or request.calibration.method is not Method.AUTO or not recordings:
            return found
        return with_headroom(found, calibrated.histograms[group.name], scheme, calibrated.limits(group), recordings)

    return replace(calibrated, encodings={group.name: encoding(group) for group in calibrated.placement.groups})


def with_ranges_from(calibrated: CalibratedModel, chunks: Chunks) -> CalibratedModel:
    """As if calibration had seen only these samples. Ranges that were tuned at the output stay."""
    plain = with_encodings(calibrated).encodings
    tuned = {name: encoding for name, encoding in calibrated.encodings.items() if encoding != plain[name]}
    histograms = group_histograms(Observer(calibrated.model, chunks, calibrated.request.cache), calibrated.placement)
    fresh = with_encodings(replace(calibrated, histograms=histograms))
    return replace(fresh, encodings={**fresh.encodings, **tuned})


def calibrate(
    request: Request,
    source: onnx.ModelProto,
    strategy: Strategy,
    pilot: Chunks,
    chunks: Chunks,
    *,
    equalize: bool,
    time_for_muls: float = math.inf,
) -> CalibratedModel:
    """Channels are measured on the `pilot` samples, and histograms on all of `chunks`.

    The histograms thus also show what the equalization does to samples that it was not fitted to. The Mul nodes that
    it adds take up to `time_for_muls`.
    """
    model, placement = placed_model(request, source, strategy)
    shared, observer, centred = shared_layers(model), Observer(model, pilot, request.cache), 0
    editor, effort = Editor(model, request.network.probes), request.quantization.effort
    if request.quantization.equalize and not Scheme.of(request.quantization).integer_io:
        if uneven := uneven_concats(observer, placement) - strategy.floats:
            strategy = replace(strategy, floats=strategy.floats | uneven)
            return calibrate(request, source, strategy, pilot, chunks, equalize=equalize, time_for_muls=time_for_muls)
        centred = standardize(editor, observer, placement, shared)
    dynamic = [node for node in model.graph if node_key(node) in strategy.dynamic]
    fixed = shared if request.quantization.equalize else frozenset(map(node_key, model.graph))
    modes, rules = smooth(editor, observer, dynamic, fixed, _PRODUCT_NOISE[effort]), rules_for(request, strategy)
    placement = Placement(model, rules)
    # Only within a table is a Mul free of rounding.
    allow_mul = strategy.backend.tables and strategy.backend.has("Mul", Compute.INT8)
    groups = find_groups(placement, allow_mul=allow_mul) if equalize else []
    groups = [g for g in groups if shared.isdisjoint(node_key(layer.node) for layer in (*g.writers, *g.readers))]
    means, equalized, spent = _balance(request, editor, observer, placement, groups, time_for_muls)
    placement = Placement(model, rules)
    histograms = group_histograms(Observer(model, chunks, request.cache), placement)
    return with_encodings(
        CalibratedModel(
            request, source, strategy, model, placement, histograms, {}, means, modes, shared, equalized, spent, centred
        )
    )


def _balance(
    request: Request,
    editor: Editor,
    observer: Observer,
    placement: Placement,
    groups: list[EqualizationGroup],
    time: float,
) -> tuple[dict[str, Array], int, float]:
    """Equalize the model in place. Returns the layers' input means, how many groups changed, and their Muls' time."""
    axes = channel_axes(groups, placement)
    summaries = channel_summaries(observer, axes) if axes else {}
    # Two layers may read one tensor along different axes, and it is measured along one.
    measured = (each for each in placement.layers() if each.source in axes and _reads_along(each, axes[each.source]))
    means = {node_key(each.node): summaries[name_of(each.source)].mean for each in measured}
    scheme, noise = Scheme.of(request.quantization).on(request.backend), _WEIGHT_NOISE[request.quantization.effort]
    chosen = [
        (group, *found) for group in groups if (found := choose_scales(group, summaries, placement, scheme, noise))
    ]
    prices = [_mul_time([*group.mul_before, *group.mul_after], observer.chunks.sizes) for group, _, _ in chosen]
    for index in sorted(range(len(chosen)), key=lambda index: prices[index] / chosen[index][2]):
        time -= prices[index]
        prices[index] = math.inf if prices[index] and time < 0 else prices[index]
    applied = [each for each, price in zip(chosen, prices, strict=True) if price < math.inf]
    for group, scales, _ in applied:
        apply_scales(editor, group, scales)
        means |= {node_key(layer.node): means[node_key(layer.node)] * scales for layer in group.readers}
    remove_unused(editor.model, request.network.probes)
    return means, len(applied), sum(price for price in prices if price < math.inf)


def _reads_along(layer: Linear, axis: int) -> bool:
    return layer.channel_axis == axis or bool(layer.rank and (layer.channel_axis - axis) % layer.rank == 0)


def _mul_time(values: Iterable[ir.Value], sizes: Mapping[str, float]) -> float:
    """Of a Mul on each of these tensors."""
    return sum(NODE_TIME + VALUE_TIME * sizes.get(name_of(value), 0) for value in values)
