"""Holds a written folder against its limits, and its binary against the NumPy reference."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.backends.base import Assessment
from pipeline.backends.c.chain.cost import with_measured_chain
from pipeline.backends.c.device.assess import assess_on_core
from pipeline.backends.c.folder import read_footprint
from pipeline.backends.c.lower import lower
from pipeline.backends.c.native.runner import Binary
from pipeline.backends.c.ports import float_bytes, reference_outputs
from pipeline.backends.c.program import FloatRecurrent, Program, Recurrent
from pipeline.backends.c.settings import CSettings
from pipeline.backends.c.vectors import INITIAL_STATE
from pipeline.qgraph.plan import Plan
from pipeline.runtime.base import Runner, Tensors

_REFERENCE_MACS = 10**10
_STEP_MACS = 5 * 10**4
_MOST_SAMPLES = 2000
_LEAST_SAMPLES = 8
_SPLIT_HINT = ". The input is held twice, for accuracy; [quantization] SplitInput=0 holds it once"
_UNVERIFIED = (
    "the C export is unverified, because no C compiler for this machine was found: install one, or name it in CC"
)


def assess_folder(
    section: CSettings, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]
) -> Assessment:
    sizes = read_footprint(folder)
    on_core = assess_on_core(section, folder, sizes)
    on_core = replace(on_core, facts=with_measured_chain(section, folder, on_core.facts))
    failures, checked = [*missed_limits(section, plan, on_core.facts), *on_core.failures], 0
    if runner is not None:
        program = runner.program if isinstance(runner, Binary) else lower(plan, section.rescaling)
        checked, mismatch = _compare(program, runner, samples, sizes["macs"])
        failures += [mismatch] if mismatch else []
    facts = {
        **on_core.facts,
        "max_ram": section.ram_limit,
        "max_flash": section.flash_limit,
        "rescaling": section.rescaling.value,
        "verified": checked > 0,
        "bit_exact_samples": checked,
        "kernels": runner.greeting() if isinstance(runner, Binary) else None,
    }
    return Assessment(facts, tuple(failures), (_UNVERIFIED,) * (runner is None) + on_core.notices)


def replay_vectors(
    section: CSettings, plan: Plan, runner: Runner | None, files: Mapping[str, Path]
) -> tuple[bool, str]:
    """Whether the network gives the expected outputs in another folder's `files`, and a clause that says so."""
    program, state, actual = lower(plan, section.rescaling), Tensors(), []
    with runner or nullcontext():
        if not files.keys() >= {"test/input.f32", "test/expected.f32"}:
            return False, "whether they compute the same is not known, as the run's test vectors are lost or changed"
        rows = np.fromfile(
            files["test/input.f32"], [(name, "<f4", each.shape) for name, each in program.inputs.items()]
        )
        if INITIAL_STATE in files:
            first = np.fromfile(files[INITIAL_STATE], [(s.input, "<f4", s.before.shape) for s in program.state])[0]
            state = {each.input: np.array(first[each.input]) for each in program.state}
        for row in rows:
            sample = {name: np.array(row[name]) for name in program.inputs} | state
            results = runner.run([sample])[0] if runner else reference_outputs(program, sample)
            actual += [results[name] for name in program.outputs]
            state = {each.input: results[each.output] for each in program.state}
    same = float_bytes(actual) == files["test/expected.f32"].read_bytes()
    subject = "the rebuilt network" if runner else "with no C compiler here, the network's NumPy reference"
    outcome = "the same outputs, bit for bit," if same else "OTHER outputs"
    return same, f"{subject} gives {outcome} on the run's {len(rows)} test vectors, which do not cover a front end"


def _compare(program: Program, runner: Runner, samples: Sequence[Tensors], macs: int) -> tuple[int, str]:
    """Every sample, or for a large model or set, as many as NumPy runs in some seconds, spread evenly."""
    count = min(len(samples), _MOST_SAMPLES, max(_REFERENCE_MACS // _work(program, macs), _LEAST_SAMPLES))
    for index in (step * len(samples) // count for step in range(count)):
        sample = samples[index]
        actual = runner.run([sample])[0]
        for name, expected in reference_outputs(program, sample).items():
            if not np.array_equal(actual[name], expected, equal_nan=True):
                difference = f"{name} is off by up to {np.abs(actual[name] - expected).max():.3g} on sample {index}"
                return 0, f"the C binary is not bit-exact with the NumPy reference of the plan: {difference}"
    return count, ""


def _work(program: Program, macs: int) -> int:
    """The reference's time for one sample, in multiply-accumulates."""
    steps = (op.output.shape[0] if isinstance(op, Recurrent | FloatRecurrent) else 1 for op in program.ops)
    return max(macs + _STEP_MACS * sum(steps), 1)


def missed_limits(section: CSettings, plan: Plan, sizes: Mapping[str, Any]) -> list[str]:
    failures = []
    if section.ram_limit is not None and sizes["ram_bytes"] > section.ram_limit:
        tensors = [(block["name"], block["bytes"]) for block in sizes["arena"] if block["kind"] != "scratch"]
        missed = _missed("MaxRam", section.ram_limit, sizes["ram"], "tensors", tensors)
        missed += _input_hint(sizes, plan, section)
        failures.append(missed + (_SPLIT_HINT if plan.splits_an_input else ""))
    if section.flash_limit is not None and sizes["flash_bytes"] > section.flash_limit:
        layers = [(step["name"], step["flash_bytes"]) for step in sizes["steps"]]
        failures.append(_missed("MaxFlash", section.flash_limit, sizes["flash"], "layers", layers))
    return failures


def _input_hint(sizes: Mapping[str, Any], plan: Plan, section: CSettings) -> str:
    """Nothing unless the input buffer alone explains the miss."""
    ram, over = sizes["ram"], sizes["ram_bytes"] - (section.ram_limit or 0)
    narrower = 0 if plan.integer_io else ram.get("input", 0) * 3 // 4
    together = sizes.get("arena_with_inputs_bytes")  # A chain of networks has none.
    shared = ram["arena"] + ram["scratch"] + ram["input"] - together if together else 0
    quantized = ". With [quantization] Profile=IntegerIO, the input would arrive quantized and take"
    hints = {
        f"{quantized} {narrower:,} bytes less": narrower,
        f". Firmware that calls {section.stem}_infer_in_arena needs {shared:,} bytes less": shared,
    }
    return "".join(hint for hint, saving in hints.items() if saving >= over)


def _missed(key: str, limit: int, parts: Mapping[str, int], what: str, items: list[tuple[str, int]]) -> str:
    def listed(pairs: Sequence[tuple[str, int]], most: int) -> str:
        largest = sorted(dict.fromkeys(pairs), key=lambda pair: -pair[1])[:most]
        return ", ".join(f"{name} {size:,}" for name, size in largest if size)

    shares = listed([(part.replace("_", " "), size) for part, size in parts.items()], len(parts))
    return (
        f"{key} is {limit:,} bytes, and the C export needs {sum(parts.values()):,}: {shares}. "
        f"The largest {what} are {listed(items, 3)}"
    )
