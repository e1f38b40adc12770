"""Writes the exported folder."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.backends.base import Context
from pipeline.backends.c import footprint, syntax
from pipeline.backends.c.arena import Arena, SecondEntry, plan_arena, plan_second_entry
from pipeline.backends.c.chain import Network, as_front_end, export_chain
from pipeline.backends.c.device.cores import CORES, Packing
from pipeline.backends.c.frontend import ExportedFrontEnd, export_front_end
from pipeline.backends.c.lower import lower
from pipeline.backends.c.ports import state_bytes, to_stored
from pipeline.backends.c.program import Conv, Program, State
from pipeline.backends.c.schedule import schedule_program
from pipeline.backends.c.schedule.calls import Schedule
from pipeline.backends.c.schedule.views import Kind, View
from pipeline.backends.c.settings import Cpu, CSettings, Rescaling
from pipeline.backends.c.source import port_names, write_steps
from pipeline.backends.c.vectors import INITIAL_STATE, initial_state_bytes, make_vectors
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError

FOOTPRINT = "footprint.json"
FOOTPRINT_VERSION = 1
COMPILER_FLAGS = ("-std=c99", "-ffp-contract=off", "-DQ_MODEL_RUN")
_BAND_BYTES = (None, 2048, 1024, 512, 0)
"""From the fastest to the smallest."""
_MICROCONTROLLER_BYTES = 2**21


@dataclass(frozen=True)
class Design:
    program: Program
    schedule: Schedule
    arena: Arena
    front_end: ExportedFrontEnd
    sizes: Mapping[str, Any]

    @cached_property
    def second_entry(self) -> SecondEntry:
        return plan_second_entry(self.schedule)


def design(section: CSettings, plan: Plan, context: Context) -> Design:
    """The fastest design within MaxRam; where none is, the smallest."""
    program = lower(plan, section.rescaling)
    designs = []
    for band_bytes in _BAND_BYTES:
        schedule = schedule_program(program, band_bytes, _packing(section.cpu, program))
        arena = plan_arena(schedule.calls, [view.buffer for view in schedule.state])
        front_end = _front_end(program, context, section, arena)
        sizes = footprint.measure(schedule, arena, front_end, section, arena.state_bytes * bool(context.initial_state))
        designs.append(Design(program, schedule, arena, front_end, sizes))
        if section.ram_limit is None or sizes["ram_bytes"] <= section.ram_limit:
            break
    return min(designs, key=lambda each: each.sizes["ram_bytes"])


def _packing(cpu: Cpu, program: Program) -> Packing | None:
    """A second packing doubles the source, which is not worth it for a model that no microcontroller can hold."""
    weights = sum(op.weights.size for op in program.ops if isinstance(op, Conv))
    return None if cpu is Cpu.ANY and weights > _MICROCONTROLLER_BYTES else CORES[cpu].packing


def _front_end(program: Program, context: Context, section: CSettings, arena: Arena) -> ExportedFrontEnd:
    if chain := context.chain:
        if not (steps := as_front_end(context.front_end, chain)):
            network = Network(chain.stages[0], program, section.stem, f"{section.stem}.h", arena.bytes)
            return export_chain(context.front_end, chain, [network], section.stem)
        context = replace(context, front_end=steps)
    if len(program.inputs) != 1:
        return ExportedFrontEnd(())
    [tensor] = program.inputs.values()
    model_input = Spec(tensor.shape)
    if program.state and context.front_end is None:
        cut = "cut from the stored tensors as the ONNX cell's FrameLength, Hop, Context or StackedFrames say"
        return ExportedFrontEnd((f"The caller supplies one frame of a recording at a time, {model_input}, {cut}.",))
    exported = export_front_end(
        context.front_end, model_input, section.stem, encoding=tensor.encoding, fixed_point=section.wants_fixed_point
    )
    sounds = next(iter(program.outputs.values())).size == exported.samples_a_step
    return exported if sounds else replace(exported, samples_a_step=0)


def write_folder(section: CSettings, plan: Plan, context: Context, folder: Path) -> Design:
    chosen = design(section, plan, context)
    texts = _copied_files(chosen) | dict(chosen.front_end.files)
    texts |= _rendered_files(section, chosen, context, texts)
    sizes = {**chosen.sizes, "arena_with_inputs_bytes": chosen.second_entry.arena.bytes}
    write_texts(folder, texts | {FOOTPRINT: footprint_text(sizes)})
    (folder / "test").mkdir()
    for name, content in zip(
        ("input.f32", "expected.f32"), make_vectors(chosen.program, context.initial_state), strict=True
    ):
        (folder / "test" / name).write_bytes(content)
    if context.initial_state:
        (folder / INITIAL_STATE).write_bytes(initial_state_bytes(chosen.program, context.initial_state))
    return chosen


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())


def footprint_text(sizes: Mapping[str, Any]) -> str:
    return json.dumps({"version": FOOTPRINT_VERSION, **sizes}, indent=1) + "\n"


def read_footprint(folder: Path) -> dict[str, Any]:
    sizes: dict[str, Any] = json.loads((folder / FOOTPRINT).read_text("utf-8"))
    if (version := sizes.pop("version", None)) != FOOTPRINT_VERSION:
        raise ModelError(f"{folder / FOOTPRINT} has the unknown version {version}", fix="export the run again")
    return sizes


def _copied_files(chosen: Design) -> dict[str, str]:
    package, used = files(__package__), footprint.kernel_files(chosen.schedule.every_form)
    every = (path for part in ("kernels", "kernels/ops", "kernels/tiles") for path in (package / part).iterdir())
    kernels = [path for path in every if path.name in used or path.name.endswith(".h")]
    return {path.name: path.read_text("utf-8") for path in (*kernels, *(package / "host").iterdir())}


def render(names: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, str]:
    """`names` gives each template's file."""
    environment = syntax.templates(__package__)
    return {name: environment.get_template(f"{template}.j2").render(values) for template, name in names.items()}


def _rendered_files(section: CSettings, chosen: Design, context: Context, others: Iterable[str]) -> dict[str, str]:
    prefix, values = section.stem, _template_values(section, chosen, context)
    names = {"network.h": f"{prefix}.h", "network.c": f"{prefix}_network.c"}
    names |= {name: name for name in ("q_config.h", "model_run_ports.h", "Makefile", "README.md")}
    names |= {"CMakeLists.txt": "CMakeLists.txt", "module.yml": "zephyr/module.yml"}
    names |= {"model_run_chain.h": "model_run_chain.h"} if chosen.front_end.chain else {}
    values["sources"] = sorted(n for n in (*others, *names.values()) if n.endswith(".c") and n != "model_run.c")
    return render(names, values)


def _initial(state: State, view: View, context: Context, name: str) -> str:
    """The definition of a state's first bytes; nothing for one that starts at zero."""
    if state.input not in context.initial_state:
        return ""
    stored = to_stored(state.before, context.initial_state[state.input])
    return syntax.array(name, np.frombuffer(state_bytes(view, state.before, stored), np.uint8))


def _template_values(section: CSettings, chosen: Design, context: Context) -> dict[str, Any]:
    program, schedule, calls = chosen.program, chosen.schedule, chosen.schedule.calls
    ports = [
        {"name": name, "title": title, "tensor": schedule.ports[buffer], "is_input": buffer.kind is Kind.INPUT}
        for (buffer, name), title in zip(port_names(schedule).items(), [*program.inputs, *program.outputs], strict=True)
    ]
    (steps, second_statements), offsets = write_steps(schedule, chosen.arena, chosen.second_entry), chosen.arena.offsets
    used = footprint.kernel_files(schedule.every_form)
    return {
        "prefix": section.stem,
        "PREFIX": section.stem.upper(),
        "ports": ports,
        "inputs": ports[: len(program.inputs)],
        "outputs": ports[len(program.inputs) :],
        "state": [
            (each.before, offsets[view.buffer], _initial(each, view, context, f"initial{index}"))
            for index, (each, view) in enumerate(zip(program.state, schedule.state, strict=True))
        ],
        "labels": context.labels,
        "arena": chosen.arena,
        "steps": steps,
        "second": chosen.second_entry,
        "second_statements": second_statements,
        "sizes": chosen.sizes,
        "front_end": chosen.front_end,
        "chain": chosen.front_end.chain,
        "placed": [f"{section.stem.upper()}_{what}_SECTION" for what in ("WEIGHTS", "ARENA")],
        "flags": " ".join(COMPILER_FLAGS),
        "functions": [function for name in used for function in footprint.KERNELS[name].functions],
        "float_rescaling": section.rescaling is Rescaling.FLOATING_POINT,
        "packing": schedule.packing,
        "cpu": section.cpu,
        **{feature: feature in footprint.features(schedule.every_form) for feature in footprint.Feature},
        "fused_pools": any(map(footprint.has_pool, calls)),
        "needs_infinity": any("INFINITY" in text or "NAN" in text for step in steps for text in step.definitions),
    }
