"""Every microcontroller against the NumPy reference, bit for bit, on the model that holds every case."""

import json
from functools import cache

import numpy as np
import pytest

from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.lower import lower
from pipeline.backends.c.ports import float_bytes, reference_outputs
from pipeline.backends.c.settings import Cpu
from tests.backends.c.building import SANITIZERS, STRICT, export, make, needs_core
from tests.backends.c.plans import Graph
from tests.backends.c.zoo import graph_of, whole_zoo

BENCH = """
#define main model_run_main
#include "model_run.c"
#undef main

/* Each test vector runs in an arena of another alignment, which has a fence on both sides. */
static uint8_t room[RUN_ARENA_SIZE + 64] Q_ALIGNED;

int main(void)
{
    FILE *input = fopen("test/input.f32", "rb"), *expected = fopen("test/expected.f32", "rb");
    int start, i, broken = 0;
    puts("kernels " Q_TARGET);
    for (start = 16; read_inputs(input) == 1; ++start) {
        memset(room, 0x5A, sizeof room);
        INFER(room + start);
        printf("differences %ld\\n", count_differences(expected));
        for (i = 0; i < 16; ++i) broken += room[start - 1 - i] != 0x5A || room[start + RUN_ARENA_SIZE + i] != 0x5A;
    }
    printf("broken %d\\n", broken);
    return 0;
}
"""
KERNELS = {
    Cpu.CORTEX_M0PLUS: "portable-tiles",
    Cpu.CORTEX_M4: "arm-dsp-tiles",
    Cpu.CORTEX_M55: "helium",
    Cpu.RISCV32: "portable-tiles",
}


@pytest.fixture(scope="module")
def zoo_for(tmp_path_factory):
    """Cores that share a packing share a folder."""
    folder = cache(lambda cpu: export(tmp_path_factory.mktemp("zoo"), whole_zoo(), cpu=cpu))
    return lambda cpu: folder(next(each for each in KERNELS if CORES[each].packing is CORES[cpu].packing))


def kernels_if_exact(folder, cpu, work, flags):
    emulator = Emulator(CORES[cpu], work, ["-std=c99", *STRICT.split(), *flags.split()])
    (work / "bench.c").write_text(BENCH)
    # The network is only tables and calls, which take long to optimize.
    objects = [*emulator.compile(folder.glob("q_*.c")), *emulator.compile([folder / "model_network.c"], "-O0")]
    printed = emulator.run([work / "bench.c", *objects], folder, *flags.split(), "-O0")
    assert printed["differences"] == ["0"] * 4 and printed["broken"] == ["0"]
    return printed["kernels"][0]


@pytest.mark.parametrize("cpu", KERNELS)
def test_each_core_is_exact_in_an_arena_of_any_alignment(zoo_for, cpu, tmp_path, program):
    needs_core(program, cpu)

    assert kernels_if_exact(zoo_for(cpu), cpu, tmp_path, "-O2") == KERNELS[cpu]


def test_plain_tiles_are_clean_under_the_sanitizers(zoo_for, program):
    program("make")

    assert "passed: 4 samples on portable-tiles" in make(zoo_for(Cpu.RISCV32), f"-O0 -DQ_PORTABLE {SANITIZERS}", "test")


@pytest.mark.parametrize(
    ("packed_for", "cpu", "flags", "keys", "kernels"),
    [
        (Cpu.CORTEX_M55, Cpu.CORTEX_M55, "-O0", {"max_ram": "1kB"}, "helium"),
        (Cpu.CORTEX_M55, Cpu.CORTEX_M55, "-Os -mcpu=cortex-m55+nomve.fp", {"rescaling": "Floating-point"}, "helium"),
        (Cpu.CORTEX_M4, Cpu.CORTEX_M4, "-O0", {"rescaling": "Floating-point"}, "arm-dsp-tiles"),
        (Cpu.ANY, Cpu.CORTEX_M55, "-Os -ffreestanding -fno-omit-frame-pointer", {"max_ram": "1kB"}, "arm-dsp-tiles"),
        (Cpu.CORTEX_M55, Cpu.CORTEX_M4, "-Os", {}, "arm-dsp"),
    ],
    ids=["helium debug", "helium without floats", "dsp debug", "dsp in a small build", "another core's folder"],
)
def test_firmware_builds_are_exact(tmp_path, program, packed_for, cpu, flags, keys, kernels):
    needs_core(program, cpu)
    cases = "few_filters_with_many_taps", "small_depthwise_windows", "four_bit_weights", "mixed_widths", "residual_sums"
    cases += ("recurrent",)
    folder = export(tmp_path / "c", graph_of(*cases).plan(), cpu=packed_for, **keys)

    assert kernels_if_exact(folder, cpu, tmp_path, flags) == kernels


@pytest.mark.parametrize("cpu", KERNELS)
def test_a_debug_build_calls_no_code_that_a_plain_model_leaves_out(tmp_path, program, cpu):
    needs_core(program, cpu)
    g = Graph()
    features = g.add("Conv", g.add("Conv", g.input(1, 6, 9), g.random(8, 6, 3)), g.random(8, 1, 3), group=8)
    g.result(g.add("Gemm", g.add("Flatten", features), g.random(3, 40), transB=1, real=True))
    folder = export(tmp_path / "c", g.plan(), cpu=cpu)

    assert kernels_if_exact(folder, cpu, tmp_path, "-O0 -Wl,--no-gc-sections") == KERNELS[cpu]


@pytest.mark.parametrize("cpu", [Cpu.CORTEX_M0PLUS, Cpu.CORTEX_M4, Cpu.CORTEX_M55])
def test_inputs_at_ties_and_extremes_round_as_a_division_does(tmp_path, program, cpu):
    """None of these cores divides as the reference does."""
    needs_core(program, cpu)
    g = Graph()
    for g.dtype in ("uint8", "uint8", "uint16", "uint16"):
        g.result(g.input(1, 2803))
    plan = g.plan()
    folder, lowered = export(tmp_path / "c", plan, cpu=cpu), lower(plan)
    samples = [{name: near_ties(plan.activations[name], g.rng) for name in g.inputs} for _ in range(4)]
    (folder / "test/input.f32").write_bytes(float_bytes(each for sample in samples for each in sample.values()))
    results = [reference_outputs(lowered, sample) for sample in samples]
    (folder / "test/expected.f32").write_bytes(float_bytes(each for result in results for each in result.values()))

    assert kernels_if_exact(folder, cpu, tmp_path, "-O2") == KERNELS[cpu]


def near_ties(encoding, rng):
    steps = rng.integers(-9, 2**encoding.bits + 9, 399) - encoding.zero_point + 0.5
    neighbours = (steps * encoding.scale).astype(np.float32).view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)
    extremes = np.array([np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-44, -0.0, 1e7, -1e7], np.float32)
    return np.concatenate([extremes, neighbours.view(np.float32).ravel()])[None]


def test_four_bit_weights_take_half_the_flash(tmp_path):
    def weight_bytes(largest):
        g = Graph(largest_weight=largest)
        g.result(g.conv(g.input(1, 64, 9), 32, 64, 9))
        return json.loads((export(tmp_path / str(largest), g.plan()) / "footprint.json").read_text())["flash"][
            "weights"
        ]

    assert weight_bytes(7) <= 0.51 * weight_bytes(127)
