"""Every instruction set against the NumPy reference, bit for bit, on one model that holds every case."""

import pytest

from tests.export.c.building import SANITIZERS, cpu_has, export, make, on_cortex_m4
from tests.export.c.zoo import CASES, graph_of

FLOAT_CASES = ("automatic_padding", "factors_above_one", "mixed_widths")


@pytest.fixture(scope="module", params=["Fixed-point", "Floating-point"])
def folder(request, tmp_path_factory, program):
    program("make")
    fixed = request.param == "Fixed-point"
    graph = graph_of(*CASES, dtypes=("uint8", "int16")) if fixed else graph_of(*FLOAT_CASES, seed=1)
    return export(tmp_path_factory.mktemp("zoo"), graph.plan(), graph.samples()[1:], rescaling=request.param)


def test_plain_c_is_exact_and_clean_under_the_sanitizers(folder):
    assert "passed: 3 samples on portable" in make(folder, f"-O1 -DQ_PORTABLE {SANITIZERS}", "test")


def test_avx2_is_exact(folder, program):
    emulator = [] if cpu_has("avx2") else [f"RUN={program('qemu-x86_64')} -cpu max"]

    assert "passed: 3 samples on avx2" in make(folder, "-O2 -mavx2", *emulator, "test")


def test_the_hosts_best_kernels_are_exact_and_stay_inside_their_buffers(folder):
    """No emulator here has AVX-512, so that path runs only on a CPU that has it."""
    output = make(folder, f"-O1 -march=native {SANITIZERS}", "test")

    assert f"passed: 3 samples on {'avx512-vnni' if cpu_has('avx512_vnni', 'avx512bw') else ''}" in output


@pytest.mark.parametrize(("architecture", "kernels"), [("armv8.2-a+dotprod", "neon-dotprod"), ("armv8-a", "neon")])
def test_aarch64_is_exact(folder, program, architecture, kernels):
    tools = f"CC={program('aarch64-linux-gnu-gcc')}", "LDFLAGS=-static", f"RUN={program('qemu-aarch64')} -cpu max"

    assert f"passed: 3 samples on {kernels}," in make(folder, f"-O2 -march={architecture}", *tools, "test")


def test_cortex_m4_is_exact(folder, program):
    program("arm-none-eabi-gcc"), program("qemu-system-arm")

    assert "passed: 3 samples on arm-dsp" in on_cortex_m4(folder, "--check", "test/input.f32", "test/expected.f32")
