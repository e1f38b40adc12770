"""The estimates against a Cortex-M4 build."""

import json
import re
import shutil
from importlib.resources import files

import pytest

from pipeline.backends.c.footprint import KERNELS
from pipeline.backends.c.settings import Rescaling
from tests.backends.c.building import CORTEX_M4, STARTUP, call, export, run_on_board
from tests.backends.c.plans import Graph
from tests.backends.c.zoo import graph_of

FLAGS = ["-std=c99", "-O2", *CORTEX_M4.split()]
FIRMWARE = """
#include <stdio.h>
#include "model.h"
static uint32_t arena[MODEL_ARENA_BYTES / 4];
static float input[MODEL_INPUT_SIZE], output[MODEL_OUTPUT_SIZE];
void firmware(void) { model_reset(arena); model_infer(arena, input, output); }

/* Paints the stack below itself, and finds how much of the paint an inference removes. */
int main(void)
{
    volatile uint32_t *top, *at;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (at = top - 2048; at < top; ++at) *at = 0xDEADBEEF;
    firmware();
    for (at = top - 2048; *at == 0xDEADBEEF;) ++at;
    printf("%d\\n", (int)(4 * (top - at)));
    return 0;
}
"""


@pytest.fixture(scope="module")
def compiler(program):
    return program("arm-none-eabi-gcc")


def keyword_spotter():
    g = Graph()
    x = g.add("MaxPool", g.conv(g.input(1, 1, 800), 16, 1, 17, strides=[4]), kernel_shape=[4], strides=[4])
    y = g.conv(g.conv(x, 16, 1, 5, group=16, pads=[2, 2]), 16, 16, 1)
    pooled = g.add("Flatten", g.add("GlobalAveragePool", g.conv(g.add("Add", x, y), 64, 16, 5)))
    g.result(g.add("Softmax", g.add("Gemm", pooled, g.random(12, 64), g.random(12), transB=1, real=True), real=True))
    return g


def test_ram_and_flash_estimates_bound_the_build_and_stay_near_it(tmp_path, compiler, program):
    program("qemu-system-arm")
    folder = export(tmp_path, keyword_spotter().plan())
    (folder / "model_run.c").write_text(FIRMWARE)
    call(compiler, *FLAGS, "-ffunction-sections", "-c", *folder.glob("*.c"), STARTUP, cwd=folder)
    objects = [path.name for path in folder.glob("*.o")]
    call(compiler, *FLAGS, *objects, "-nostartfiles", "-Wl,--gc-sections,-e,firmware", "-o", "bare", cwd=folder)
    board = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"
    call(compiler, *FLAGS, *objects, *board, "-o", "model_run", cwd=folder)

    code, data, zeroed = map(int, call("arm-none-eabi-size", folder / "bare").stdout.splitlines()[1].split()[:3])
    stack = int(run_on_board(folder))

    sizes = json.loads((folder / "footprint.json").read_text())
    assert code + data <= sizes["flash_bytes"] <= 1.2 * (code + data)
    assert stack <= sizes["ram"]["stack"] <= 1.5 * stack
    assert data + zeroed + stack <= sizes["ram_bytes"] <= 1.05 * (data + zeroed + stack)


@pytest.mark.parametrize("rescaling", [Rescaling.FIXED_POINT, Rescaling.FLOATING_POINT])
def test_no_kernel_is_larger_or_deeper_than_its_entry(tmp_path, compiler, rescaling):
    cases = "factors_above_one", "fused_pools", "pools", "channel_gains", "mixed_widths", "recurrent"
    folder = export(tmp_path, graph_of(*cases).plan(), rescaling=rescaling)
    shutil.copytree(files("pipeline.backends.c") / "kernels/ops", folder, dirs_exist_ok=True)

    call(compiler, *FLAGS, "-fcallgraph-info=su", "-c", *KERNELS, cwd=folder)

    for name, kernel in KERNELS.items():
        code = int(call("arm-none-eabi-size", folder / f"{name[:-2]}.o").stdout.splitlines()[1].split()[0])
        assert 0.8 * kernel.code(rescaling) <= code <= kernel.code(rescaling), name
        assert deepest_stack((folder / f"{name[:-2]}.ci").read_text()) <= kernel.stack_bytes, name


def deepest_stack(call_graph):
    frames = {
        title: int(size) for title, size in re.findall(r'title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', call_graph)
    }
    edges = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', call_graph)

    def depth(function):
        return frames.get(function, 0) + max(
            (depth(callee) for caller, callee in edges if caller == function), default=0
        )

    return max(map(depth, frames))
