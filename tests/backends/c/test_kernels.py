"""Every instruction set against the NumPy reference, bit for bit, on one model that holds every case."""

import pytest

from tests.backends.c.building import SANITIZERS, export, make
from tests.backends.c.zoo import graph_of, whole_zoo
from tests.cpu import cpu_has


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return export(tmp_path_factory.mktemp("zoo"), whole_zoo())


@pytest.fixture(scope="module")
def floating(tmp_path_factory):
    """Floating-point rescaling replaces one function of each instruction set, which any layer reaches."""
    graph = graph_of("automatic_padding")
    return export(tmp_path_factory.mktemp("zoo"), graph.plan(), rescaling="Floating-point")


@pytest.fixture
def folder(request, program):
    program("make")
    return request.getfixturevalue(getattr(request, "param", "fixed"))


@pytest.mark.parametrize("folder", ["fixed", "floating"], indirect=True)
def test_plain_c_is_exact_and_clean_under_the_sanitizers(folder):
    assert "passed: 4 samples on portable" in make(folder, f"-O0 -DQ_PORTABLE {SANITIZERS}", "test")


@pytest.mark.parametrize(("folder", "flags"), [("fixed", "-O2"), ("floating", "-O0")], indirect=["folder"])
def test_avx2_is_exact(folder, flags, program):
    emulator = [] if cpu_has("avx2") else [f"RUN={program('qemu-x86_64')} -cpu max"]

    assert "passed: 4 samples on avx2" in make(folder, f"{flags} -mavx2", *emulator, "test")


@pytest.mark.parametrize(
    ("folder", "flags"), [("fixed", "-O2"), ("fixed", f"-O0 {SANITIZERS}"), ("floating", "-O0")], indirect=["folder"]
)
def test_avx512_vnni_is_exact_and_stays_inside_its_buffers(folder, flags, needs_cpu):
    """QEMU has no AVX-512, so that path runs only on a CPU that has it."""
    needs_cpu("avx512_vnni", "avx512bw")

    assert "passed: 4 samples on avx512-vnni" in make(folder, f"{flags} -march=native", "test")


def test_avx_vnni_is_exact(folder, needs_cpu):
    needs_cpu("avx_vnni")

    assert "passed: 4 samples on avx2" in make(folder, "-O0 -mavx2 -mavxvnni", "test")


def test_avx2_stays_inside_its_buffers(folder, needs_cpu):
    """The sanitizers do not work under QEMU."""
    needs_cpu("avx2")

    assert "passed: 4 samples on avx2" in make(folder, f"-O0 {SANITIZERS} -mavx2", "test")


@pytest.mark.parametrize(
    ("folder", "flags", "kernels"),
    [
        ("fixed", "-O2 -march=armv8.2-a+dotprod", "neon-dotprod"),
        ("fixed", "-O0 -march=armv8-a", "neon"),
        ("floating", "-O0 -march=armv8-a", "neon"),
    ],
    indirect=["folder"],
)
def test_aarch64_is_exact(folder, program, flags, kernels):
    tools = f"CC={program('aarch64-linux-gnu-gcc')}", "LDFLAGS=-static", f"RUN={program('qemu-aarch64')} -cpu max"

    assert f"passed: 4 samples on {kernels}," in make(folder, flags, *tools, "test")
