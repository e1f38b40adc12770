"""The equalized float model and its statistics: all that is known before any precision is decided."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, is_op, name_of, node_key, remove_unused
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.calibration.histogram import Histogram
from pipeline.quant.calibration.observe import Observer
from pipeline.quant.calibration.ranges import choose_encoding
from pipeline.quant.calibration.saturation import limits
from pipeline.quant.calibration.statistics import channel_summaries, group_histograms
from pipeline.quant.equalization.groups import find_groups
from pipeline.quant.equalization.scales import apply_scales, channel_axes, choose_scales
from pipeline.quant.placement import Group, Placement, Rules, separate_entries
from pipeline.quant.request import Request
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Effort
from pipeline.recipe.spec import Array

# The share of plain rounding's weight error that each effort leaves.
_WEIGHT_NOISE = {Effort.FULL: 0.3, Effort.FAST: 1.0}


@dataclass(frozen=True)
class CalibratedModel:
    request: Request
    source: onnx.ModelProto
    model: ir.Model
    placement: Placement
    histograms: Mapping[str, Histogram]
    """By group, as are the encodings."""
    encodings: Mapping[str, Encoding]
    input_means: Mapping[str, Array]
    """For each layer, the mean of each input channel."""
    equalized: int = 0
    """How many sets of channels were rescaled."""
    tuned: int = 0
    """How many ranges were moved for the sake of the outputs."""
    splits: frozenset[str] = frozenset()
    """The groups that their layers read twice."""

    @property
    def scheme(self) -> Scheme:
        return Scheme.of(self.request.quantization)

    def encoding(self, group: Group, bits: int) -> Encoding:
        """The range that the histogram alone suggests."""
        histogram, scheme = self.histograms[group.name], self.scheme
        full_gate = is_op(group.members[0].producer(), "HardSigmoid") and histogram.high == 1
        if full_gate and not scheme.symmetric and not scheme.power_of_two:
            # With a half on a code, every code of the gate's input maps onto one of these.
            return scheme.encoding(0, (2**bits - 1) / (2**bits - 2), bits)
        return choose_encoding(histogram, self.request.calibration, scheme, bits, self.limits(group))

    def limits(self, group: Group) -> tuple[float, float]:
        return limits(group.members[0], visible=self.placement.is_visible(group.members[0]))

    def activations(self) -> dict[str, Encoding]:
        return {name_of(value): self.encodings[group.name] for value, group in self.placement.group_of.items()}


def rules_for(request: Request) -> Rules:
    network = request.network
    return Rules(request.backend, network.state, network.probes, Scheme.of(request.quantization).integer_io)


def placed_model(request: Request, source: onnx.ModelProto) -> tuple[ir.Model, Placement]:
    model, rules = ir.serde.deserialize_model(source), rules_for(request)
    separate_entries(Editor(model), Placement(model, rules))
    return model, Placement(model, rules)


def calibrate(
    request: Request, source: onnx.ModelProto, pilot: Chunks, chunks: Chunks, *, equalize: bool
) -> CalibratedModel:
    """Channels are measured on the `pilot` samples, and histograms on all of `chunks`.

    The histograms thus also show what the equalization does to samples that it was not fitted to.
    """
    model, placement = placed_model(request, source)
    means, equalized = _balance(request, model, placement, pilot, equalize=equalize)
    placement = Placement(model, rules_for(request))
    histograms = group_histograms(Observer(model, chunks, request.cache), placement)
    encodings: dict[str, Encoding] = {}
    calibrated = CalibratedModel(request, source, model, placement, histograms, encodings, means, equalized)
    encodings.update(
        {group.name: calibrated.encoding(group, calibrated.scheme.activation_bits) for group in placement.groups}
    )
    return calibrated


def _balance(
    request: Request, model: ir.Model, placement: Placement, pilot: Chunks, *, equalize: bool
) -> tuple[dict[str, Array], int]:
    """Equalize the model in place. Returns the layers' input means, and how many groups changed."""
    groups = find_groups(placement, allow_mul=request.backend.has("Mul", Compute.INT8)) if equalize else []
    summaries = channel_summaries(Observer(model, pilot, request.cache), channel_axes(groups, placement))
    means = {node_key(layer.node): summaries[name_of(layer.source)].mean for layer in placement.layers()}
    scheme, noise = Scheme.of(request.quantization), _WEIGHT_NOISE[request.quantization.effort]
    gains = [(group, choose_scales(group, summaries, placement, scheme, noise)) for group in groups]
    editor, changed = Editor(model, request.network.probes), 0
    for group, gain in gains:
        if gain is not None:
            apply_scales(editor, group, gain)
            means |= {node_key(layer.node): means[node_key(layer.node)] * gain for layer in group.readers}
            changed += 1
    remove_unused(model, request.network.probes)
    return means, changed
