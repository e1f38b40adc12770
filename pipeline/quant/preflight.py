"""What can be known about a quantization before any data is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import name_of, origins
from pipeline.model.network import Network
from pipeline.qgraph.plan import Plan
from pipeline.quant.precision.promotions import from_overrides, matches
from pipeline.quant.request import Capabilities, Request
from pipeline.quant.settings import Override, Precision, Profile, Quantization
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError, did_you_mean


def check_request(
    network: Network, quantization: Quantization, overrides: Sequence[Override], capabilities: Capabilities
) -> list[tuple[Quantization | Override, SectionError]]:
    """Settings that cannot be honoured, each with the section that holds it."""
    problems: list[tuple[Quantization | Override, SectionError]] = []
    if capabilities.needs_integers:
        problems += [(quantization, error) for error in _settings_errors(quantization, capabilities)]
    names = _names(network.model) if overrides else []
    for override in overrides:
        problems += [(override, error) for error in _override_errors(override, names, capabilities)]
    return problems


def _settings_errors(settings: Quantization, can: Capabilities) -> Iterator[SectionError]:
    profiles = set(settings.profile)
    if {Profile.PORTABLE, Profile.FULL_RANGE} <= profiles:
        yield SectionError("Profile", "Portable and FullRange contradict each other", fix="keep one of them")
    if Profile.INT16_ACTIVATIONS in profiles and not can.int16_activations:
        message = "an export in this recipe cannot hold 16-bit activations"
        yield SectionError("Profile", message, fix="remove Int16Activations, or that export")
    if settings.split_input and not can.split_input:
        message = "an export in this recipe cannot split its input"
        yield SectionError("SplitInput", message, fix="remove SplitInput, or that export")
    if settings.split_input and Profile.INTEGER_IO in profiles:
        message = "an input that arrives as 8-bit codes has no finer detail to split off"
        yield SectionError("SplitInput", message, fix="remove SplitInput, or IntegerIO from Profile")


def _override_errors(override: Override, names: Sequence[str], can: Capabilities) -> Iterator[SectionError]:
    if not override.layers:
        yield SectionError("Layers", "no layer is named", fix="list node or tensor names, or masks such as conv*")
    for mask in override.layers:
        if not matches(mask, names):
            fix = did_you_mean(mask, names) or f"use names of the original model, such as {', '.join(names[:4])}"
            yield SectionError("Layers", f"{mask} matches no node or tensor of the model", fix=fix)
    possible = {Precision.INT8: True, Precision.INT16: can.int16_activations, Precision.FLOAT: can.float_layers}
    if not possible[override.precision]:
        message = f"an export in this recipe cannot run {' '.join(override.layers)} in {override.precision}"
        allowed = " or ".join(precision for precision, ok in possible.items() if ok)
        yield SectionError("Precision", message, fix=f"use {allowed}, or remove that export")


def _names(model: onnx.ModelProto) -> list[str]:
    graph = ir.serde.deserialize_model(model).graph
    inputs = [name_of(value) for value in graph.inputs if not value.is_initializer()]
    return [name for node in graph.all_nodes() if node.op_type != "Constant" for name in origins(node)] + inputs


def outline(
    network: Network, quantization: Quantization, overrides: Sequence[Override], capabilities: Capabilities
) -> Plan:
    """The plan's structure, with the same range for every tensor, so that exporters can object early."""
    from pipeline.model.passes import prepare
    from pipeline.quant.assemble import assemble
    from pipeline.quant.calibration.calibrated import CalibratedModel, placed_model
    from pipeline.quant.calibration.histogram import Histogram
    from pipeline.quant.scheme import Scheme

    request = Request(network, _NoSamples(), quantization=quantization, capabilities=capabilities)
    source, scheme = prepare(network), Scheme.of(quantization)
    model, placement = placed_model(request, source)
    names = [group.name for group in placement.groups]
    histograms = dict.fromkeys(names, Histogram(np.array([-4.0, 4.0]), np.ones(2), -4.0, 4.0))
    encodings = dict.fromkeys(names, scheme.encoding(-4.0, 4.0, scheme.activation_bits))
    calibrated = CalibratedModel(request, source, model, placement, histograms, encodings, {})
    if quantization.split_input:
        calibrated = replace(calibrated, splits=frozenset(names))
    return assemble(calibrated, from_overrides(model, placement, overrides))


@dataclass(frozen=True)
class _NoSamples:
    def __len__(self) -> int:
        return 0

    def __getitem__(self, index: int) -> Tensors:
        raise IndexError(index)

    def name(self, index: int) -> str:
        raise IndexError(index)
