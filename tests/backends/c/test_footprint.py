"""The estimates against builds for each core."""

import json
import re
import shutil
from importlib.resources import files

import pytest

from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.cost import measure_folder
from pipeline.backends.c.footprint import KERNELS
from pipeline.backends.c.settings import Cpu, Rescaling
from tests.backends.c.building import call, export, needs_core
from tests.backends.c.plans import Graph

GENERAL = ("q_dense.c", "q_dense_wide.c", "q_depthwise.c", "q_depthwise_wide.c")


def keyword_spotter():
    g = Graph()
    x = g.add("MaxPool", g.conv(g.input(1, 1, 800), 16, 1, 17, strides=[4]), kernel_shape=[4], strides=[4])
    y = g.conv(g.conv(x, 16, 1, 5, group=16, pads=[2, 2]), 16, 16, 1)
    pooled = g.add("Flatten", g.add("GlobalAveragePool", g.conv(g.add("Add", x, y), 64, 16, 5)))
    g.result(g.add("Softmax", g.add("Gemm", pooled, g.random(12, 64), g.random(12), transB=1, real=True), real=True))
    return g


@pytest.mark.parametrize("cpu", [Cpu.ANY, Cpu.CORTEX_M0PLUS, Cpu.CORTEX_M3, Cpu.CORTEX_M55, Cpu.RISCV32])
def test_ram_and_flash_estimates_bound_the_build_and_stay_near_it(tmp_path, program, cpu):
    needs_core(program, cpu)
    folder = export(tmp_path / "c", keyword_spotter().plan(), cpu=cpu)

    cost = measure_folder(folder, cpu, tmp_path, steps=False)

    sizes = json.loads((folder / "footprint.json").read_text())
    ram = sizes["ram_bytes"] - sizes["ram"]["stack"] + cost.stack_bytes
    assert not cost.differences
    assert cost.flash_bytes <= sizes["flash_bytes"] <= 1.2 * cost.flash_bytes
    assert cost.stack_bytes <= sizes["ram"]["stack"] <= 1.5 * cost.stack_bytes
    assert sizes["ram_bytes"] <= 1.05 * ram


@pytest.mark.parametrize(("rescaling", "wide"), [(Rescaling.FIXED_POINT, True), (Rescaling.FLOATING_POINT, False)])
def test_no_kernel_is_larger_or_deeper_than_its_entry(tmp_path, program, rescaling, wide):
    compiler = program("arm-none-eabi-gcc"), "-std=c99", "-O2", *CORES[Cpu.CORTEX_M4].flags.split()
    for part in ("kernels", "kernels/ops", "kernels/tiles"):
        shutil.copytree(files("pipeline.backends.c") / part, tmp_path, dirs_exist_ok=True)
    (tmp_path / "q_config.h").touch()
    features = "-DQ_LEFT_SHIFTS", "-DQ_FUSED_POOLS", "-DQ_FOUR_BITS", f"-DQ_WIDE_CONVS={wide:d}"
    flags = *features, f"-DQ_FLOAT_RESCALING={rescaling is Rescaling.FLOATING_POINT:d}", "-fcallgraph-info=su", "-c"

    call(*compiler, *flags, "-DQ_PACKED_FOR=Q_DSP_TILES", *KERNELS, cwd=tmp_path)
    call(*compiler, *flags, "-DQ_PACKED_FOR=0", *GENERAL, cwd=tmp_path)

    for name, kernel in KERNELS.items():
        code = int(call("arm-none-eabi-size", tmp_path / f"{name[:-2]}.o").stdout.splitlines()[1].split()[0])
        assert 0.8 * kernel.code(rescaling, wide=wide) <= code <= kernel.code(rescaling, wide=wide), name
        assert deepest_stack((tmp_path / f"{name[:-2]}.ci").read_text()) <= kernel.stack_bytes, name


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
