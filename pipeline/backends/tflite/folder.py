"""Writes the exported folder, and loads it back."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.backends.base import Context
from pipeline.backends.c import syntax
from pipeline.backends.c.frontend import ExportedFrontEnd, export_front_end
from pipeline.backends.tflite.arena import arena_bytes
from pipeline.backends.tflite.graph import Graph
from pipeline.backends.tflite.lower import lower
from pipeline.backends.tflite.ports import Port, Ports, channels_first
from pipeline.backends.tflite.runner import TfliteRunner
from pipeline.backends.tflite.settings import INSTALL, MODEL_FILE, Interpreter, TfliteSettings
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError

_LARGEST_ARRAY = 8 << 20
_BYTES_A_LINE = 24


@dataclass(frozen=True)
class Design:
    graph: Graph
    ports: Ports


def design(section: TfliteSettings, plan: Plan, probes: Sequence[str] = ()) -> Design:
    moved = channels_first(plan) & {*plan.inputs, *plan.outputs} if section.layout == "ChannelsLast" else set()
    graph = lower(plan, moved, probes)
    return Design(graph, Ports.of(plan, graph, moved, arena_bytes(graph)))


def write_model(chosen: Design, release: str, folder: Path) -> bytes:
    if not Interpreter.LITERT.is_installed:
        raise ModelError("a .tflite file cannot be written without its schema", fix=INSTALL)
    from pipeline.backends.tflite.flatbuffer import serialize

    data = serialize(chosen.graph, f"quantini {release}")
    (folder / MODEL_FILE).write_bytes(data)
    chosen.ports.write(folder)
    return data


def write_folder(section: TfliteSettings, plan: Plan, context: Context, folder: Path) -> None:
    chosen = design(section, plan)
    data = write_model(chosen, context.release, folder)
    if len(data) <= _LARGEST_ARRAY:  # No microcontroller holds a larger one.
        for name, text in _sources(section, chosen, context, data).items():
            (folder / name).write_bytes(text.encode())


def load_folder(
    section: TfliteSettings, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str]
) -> TfliteRunner:
    """Inner tensors take a copy of the model that has them as outputs. Its kernels are the same."""
    if inner := [name for name in probes if name in plan.edges and name not in plan.outputs]:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        write_model(design(section, plan, inner), "", folder)
    return TfliteRunner(folder, section.interpreter)


def front_end_of(section: TfliteSettings, ports: Ports, context: Context) -> ExportedFrontEnd:
    port = _signal(ports)
    if port is None or context.chain or context.front_end is None:
        return ExportedFrontEnd(())
    encoding = None if port.channels_last else port.encoding  # Its integers would be in the ONNX model's order.
    return export_front_end(context.front_end, Spec(port.model_shape), section.stem, encoding=encoding)


def _signal(ports: Ports) -> Port | None:
    """The only input that is no state, if it holds real values."""
    fed = [port for port in ports.inputs if port.fed_by is None]
    return fed[0] if len(fed) == 1 and fed[0].model_dtype == "float32" else None


def _sources(section: TfliteSettings, chosen: Design, context: Context, data: bytes) -> dict[str, str]:
    from pipeline.backends.tflite.flatbuffer import ALIGNMENT, camel_case

    ports, front_end = chosen.ports, front_end_of(section, chosen.ports, context)
    outputs = [port.name for port in ports.outputs]
    starts = {
        index: port.stored(np.broadcast_to(context.initial_state[port.name], port.model_shape)).ravel().tolist()
        for index, port in enumerate(ports.inputs)
        if port.name in context.initial_state
    }
    values = {
        "prefix": f"{section.stem}_tflite",
        "PREFIX": f"{section.stem}_tflite".upper(),
        "ports": ports,
        "signal": _signal(ports),
        "state": [(i, port, outputs.index(port.fed_by)) for i, port in enumerate(ports.inputs) if port.fed_by],
        "starts": {index: syntax.wrapped(map(syntax.number, each)) for index, each in starts.items()},
        "labels": context.labels,
        "front_end": front_end,
        "operators": list(map(camel_case, chosen.graph.codes)),
        "alignment": ALIGNMENT,
        "size": len(data),
        "rows": (",".join(map(str, data[at : at + _BYTES_A_LINE])) for at in range(0, len(data), _BYTES_A_LINE)),
    }
    names = {"model.h": "tflite.h", "model.c": "tflite.c", "resolver.h": "tflite_resolver.h"}
    templates = syntax.templates(__package__)
    rendered = {
        f"{section.stem}_{name}": templates.get_template(f"{key}.j2").render(values) for key, name in names.items()
    }
    return rendered | dict(front_end.files)
