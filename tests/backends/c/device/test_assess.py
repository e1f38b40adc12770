"""What a run finds on the core that `Cpu=` names."""

import json
import shutil

import pytest

from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.sections import CExport
from pipeline.backends.c.settings import Cpu
from pipeline.support.errors import SectionError
from tests.backends.c.building import export, needs_core
from tests.backends.c.zoo import graph_of

KNOWN_WORK = """
#include <stdio.h>
#include "board.h"
static void deep(void) { volatile char room[1000]; room[0] = 0; }
int main(void)
{
    board_time start, end;
    board_calibrate();
    board_now(&start);
    __asm__ volatile(".rept 500\\n nop\\n .endr");
    board_now(&end);
    printf("instructions %.0f\\n", board_instructions(&start, &end));
    printf("stack %lu\\n", (unsigned long)board_stack_bytes(deep));
    start.ticks = 5, start.seconds = 0, end.ticks = 5, end.seconds = WRAP_SECONDS;
    printf("wrapped %.0f\\n", board_instructions(&start, &end));
    return 0;
}
"""


@pytest.fixture(scope="module")
def plan():
    return graph_of("automatic_padding").plan()


def assessed(folder, plan, **keys):
    return CExport(**keys).assess(plan, folder, None, [])


@pytest.mark.parametrize(
    ("cpu", "seconds", "wrap"), [(Cpu.CORTEX_M4, 171, 2**32 / 3.2), (Cpu.RISCV32, 4, 2**32)], ids=["arm", "riscv"]
)
def test_known_work_is_counted_exactly_even_past_the_timers_range(tmp_path, program, cpu, seconds, wrap):
    needs_core(program, cpu)
    (tmp_path / "known.c").write_text(KNOWN_WORK)

    printed = Emulator(CORES[cpu], tmp_path).run([tmp_path / "known.c"], tmp_path, f"-DWRAP_SECONDS={seconds}")

    assert abs(int(printed["instructions"][0]) - 500) <= 2
    assert 1000 <= int(printed["stack"][0]) <= 1024
    assert int(printed["wrapped"][0]) == pytest.approx(wrap, abs=20)


def test_measured_costs_replace_the_estimates_and_a_missed_limit_names_the_layers(tmp_path, plan, program):
    needs_core(program, Cpu.CORTEX_M7)
    folder = export(tmp_path, plan, cpu="cortex-m7")
    estimates = json.loads((folder / "footprint.json").read_text())

    found = assessed(folder, plan, cpu="cortex-m7", max_instructions=1000)

    facts, steps = found.facts, [step["instructions"] for step in found.facts["steps"]]
    assert facts["core"]["bit_exact_vectors"] == 4
    assert facts["macs"] / 2 < facts["instructions"] <= sum(steps) <= facts["instructions"] + 40 * len(steps)
    assert facts["flash_bytes"] == facts["core"]["linked_flash_bytes"] < estimates["flash_bytes"]
    assert facts["ram"]["stack"] == facts["core"]["stack_bytes"] < estimates["ram"]["stack"]
    (failure,) = found.failures
    assert f"MaxInstructions is 1,000, and an inference takes {facts['instructions']:,} on cortex-m7" in failure
    assert f"{max(steps):,}" in failure


def test_outputs_that_differ_on_the_core_fail_the_run(tmp_path, plan, program):
    needs_core(program, Cpu.CORTEX_M33)
    expected = export(tmp_path, plan, cpu="cortex-m33") / "test/expected.f32"
    expected.write_bytes(expected.read_bytes()[:-4] + b"\x01\x02\x03\x44")

    found = assessed(tmp_path, plan, cpu="cortex-m33", max_instructions=10**6)

    assert found.failures == ("on cortex-m33, 1 outputs differ from the C export's test vectors",)


def test_without_the_tools_it_says_so_and_a_limit_is_not_passed(tmp_path, plan, monkeypatch):
    folder = export(tmp_path, plan, cpu="riscv32")
    monkeypatch.setattr(shutil, "which", lambda name: None)

    unlimited, limited = (assessed(folder, plan, cpu="riscv32", max_instructions=most) for most in (None, 10**9))

    assert not unlimited.failures and "instructions" not in unlimited.facts
    assert "its sizes are estimates, because riscv64-unknown-elf-gcc and" in unlimited.notices[-1]
    assert "MaxInstructions cannot be checked" in limited.failures[0]


def test_a_limit_on_instructions_needs_a_core():
    with pytest.raises(SectionError, match="no core is named"):
        CExport(max_instructions=1000)
