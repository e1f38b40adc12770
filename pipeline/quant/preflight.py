"""What can be known about a quantization before any data is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import name_of, origins
from pipeline.model.network import Network
from pipeline.ops import recurrent
from pipeline.qgraph.backend import Backend, Compute
from pipeline.qgraph.plan import SPLIT_INPUT, Plan
from pipeline.quant.precision.promotions import from_overrides, matches
from pipeline.quant.request import Request
from pipeline.quant.settings import Activations, Override, Precision, Profile, Quantization
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError, did_you_mean


def check_request(
    network: Network, quantization: Quantization, overrides: Sequence[Override], backends: Sequence[Backend]
) -> list[tuple[Quantization | Override, SectionError]]:
    """Settings that cannot be honoured, each with the section that holds it."""
    integer = [each for each in backends if each.precision is Compute.INT8]
    problems: list[tuple[Quantization | Override, SectionError]] = []
    if integer:
        problems += [(quantization, error) for error in _settings_errors(quantization, integer)]
    names = _names(network.model) if overrides else []
    for override in overrides:
        problems += [(override, error) for error in _override_errors(override, names, integer)]
    return problems


def _settings_errors(settings: Quantization, backends: Sequence[Backend]) -> Iterator[SectionError]:
    profiles = set(settings.profile)
    if {Profile.PORTABLE, Profile.FULL_RANGE} <= profiles:
        yield SectionError("Profile", "Portable and FullRange contradict each other", fix="keep one of them")
    if Profile.INT16_ACTIVATIONS in profiles and not all(each.has_layers(Compute.INT16) for each in backends):
        message = "an export in this recipe cannot hold 16-bit activations"
        yield SectionError("Profile", message, fix="remove Int16Activations, or that export")
    if settings.split_input and not all(each.has(SPLIT_INPUT, Compute.INT8) for each in backends):
        message = "an export in this recipe cannot split its input"
        yield SectionError("SplitInput", message, fix="remove SplitInput, or that export")
    for_hardware = profiles - {Profile.PORTABLE, Profile.FULL_RANGE}
    if settings.activations is Activations.DYNAMIC and for_hardware:
        message = f"Profile={' '.join(sorted(for_hardware))} needs calibrated ranges"
        yield SectionError("Activations", message, fix="remove Activations, or that profile")
    elif settings.activations is Activations.DYNAMIC and not any(b.has("MatMul", Compute.DYNAMIC) for b in backends):
        message = "no export in this recipe can quantize activations at run time"
        yield SectionError("Activations", message, fix="remove Activations, or add an export of Type=ONNX")
    if settings.split_input and Profile.INTEGER_IO in profiles:
        message = "an input that arrives in 8 bits has no finer detail to split off"
        yield SectionError("SplitInput", message, fix="remove SplitInput, or IntegerIO from Profile")


def _override_errors(override: Override, names: Sequence[str], backends: Sequence[Backend]) -> Iterator[SectionError]:
    if not override.layers:
        yield SectionError("Layers", "no layer is named", fix="list node or tensor names, or masks such as conv*")
    for mask in override.layers:
        if not matches(mask, names):
            fix = did_you_mean(mask, names) or f"use names of the original model, such as {', '.join(names[:4])}"
            yield SectionError("Layers", f"{mask} matches no node or tensor of the model", fix=fix)
    needs = {Precision.INT8: Compute.INT8, Precision.INT16: Compute.INT16, Precision.FLOAT: Compute.FLOAT}
    possible = {precision: all(each.has_layers(need) for each in backends) for precision, need in needs.items()}
    if not possible[override.precision]:
        message = f"an export in this recipe cannot run {' '.join(override.layers)} in {override.precision}"
        allowed = " or ".join(precision for precision, ok in possible.items() if ok)
        yield SectionError("Precision", message, fix=f"use {allowed}, or remove that export")


def _names(model: onnx.ModelProto) -> list[str]:
    graph = ir.serde.deserialize_model(model).graph
    inputs = [name_of(value) for value in graph.inputs if not value.is_initializer()]
    return [name for node in graph.all_nodes() if node.op_type != "Constant" for name in origins(node)] + inputs


def prepared_for(network: Network, backend: Backend) -> onnx.ModelProto:
    from pipeline.model.passes import prepare
    from pipeline.model.passes.branches import Branches
    from pipeline.model.passes.recurrent import unrolled

    ifs = Branches.HOIST if backend.precision is Compute.INT8 else Branches.KEEP
    source = prepare(network, ifs if backend.kernels("If").costs else Branches.INLINE)
    lacking = [name for name in recurrent.ENTRIES if not backend.kernels(name).costs]
    stepwise = unrolled(replace(network, model=source), lacking)
    return prepare(stepwise) if stepwise else source


def outline(network: Network, quantization: Quantization, overrides: Sequence[Override], backend: Backend) -> Plan:
    """The plan's structure, with the same range for every tensor, so that exporters can object early."""
    from pipeline.quant.assemble import assemble, plan_of
    from pipeline.quant.calibration.calibrated import CalibratedModel, placed_model, with_encodings
    from pipeline.quant.calibration.histogram import Histogram
    from pipeline.quant.strategy import choose_strategy

    request = Request(network, _NoSamples(), backend, quantization=quantization, overrides=tuple(overrides))
    source = prepared_for(network, backend)
    strategy = choose_strategy(ir.serde.deserialize_model(source), request, {})
    model, placement = placed_model(request, source, strategy)
    names = [group.name for group in placement.groups]
    histograms = dict.fromkeys(names, Histogram(np.array([-4.0, 4.0]), np.ones(2), -4.0, 4.0))
    calibrated = with_encodings(CalibratedModel(request, source, strategy, model, placement, histograms, {}, {}))
    if quantization.split_input:
        calibrated = replace(calibrated, splits=frozenset(names))
    return plan_of(request, source, assemble(calibrated, from_overrides(model, placement, overrides)))


@dataclass(frozen=True)
class _NoSamples:
    def __len__(self) -> int:
        return 0

    def __getitem__(self, index: int) -> Tensors:
        raise IndexError(index)

    def name(self, index: int) -> str:
        raise IndexError(index)

    group = name
