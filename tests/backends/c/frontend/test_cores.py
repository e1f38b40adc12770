"""The front end on emulated microcontrollers, which must give this computer's bits."""

import subprocess

import numpy as np
import pytest

from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.settings import Cpu
from pipeline.qgraph.encoding import Encoding
from tests.backends.c.building import needs_core
from tests.backends.c.frontend.cases import CASES, CLIP
from tests.backends.c.frontend.harness import STRICT, export, write
from tests.data.transforms.helpers import sound

MAIN = """#include <stdio.h>
#include "t_frontend.h"
static const int16_t pcm[] = {%s};
int main(void) {
    static t_frontend_work work;
    static union { %s values[T_FRONTEND_OUTPUTS]; unsigned char bytes[4 * T_FRONTEND_OUTPUTS]; } features;
    const int status = %s(&work, pcm, sizeof pcm / sizeof *pcm, 16000, features.values);
    printf("features ");
    for (size_t i = 0; i < sizeof features.values; i++) printf("%%02x", features.bytes[i]);
    puts("");
    return status;
}
"""
INT16 = Encoding("int16", 2**-8, 0)


def on_both(program, folder, cpu, name, level="-O2", **options):
    needs_core(program, cpu)
    exported = export(CASES[name][0], **CASES[name][1], **options)
    entry = ("int16_t", "t_frontend_run_quantized") if exported.quantizes else ("float", "t_frontend_run")
    (folder / "main.c").write_text(MAIN % (", ".join(map(str, (sound(CLIP - 5) * 32768).astype(int))), *entry))
    sources, emulator = [folder / "main.c", write(exported, folder)], Emulator(CORES[cpu], folder, (level, *STRICT))
    subprocess.run([program("gcc"), *STRICT, "-ffp-contract=off", *sources, "-lm", "-o", folder / "main"], check=True)
    here = subprocess.check_output([folder / "main"], text=True).split()[1]
    there = emulator.run(emulator.compile(sources), folder)["features"][0]
    return emulator, *(
        np.frombuffer(bytes.fromhex(each), entry[0].removesuffix("_t").replace("float", "f4")) for each in (here, there)
    )


@pytest.mark.parametrize(
    ("cpu", "name"),
    [
        (Cpu.CORTEX_M4, "kws"),
        (Cpu.CORTEX_M55, "kws"),
        (Cpu.CORTEX_M55, "torchaudio_log_mel"),
        (Cpu.CORTEX_M55, "librosa_mfcc_and_deltas"),
    ],
)
def test_float_features_are_the_same_with_and_without_helium(program, tmp_path, cpu, name):
    _, here, there = on_both(program, tmp_path, cpu, name)
    assert here.std() > 0.5
    np.testing.assert_array_equal(there, here)
    code = subprocess.check_output([program("arm-none-eabi-objdump"), "-d", tmp_path / "t_frontend.o"], text=True)
    assert ("vmul.f32\tq" in code) == (cpu is Cpu.CORTEX_M55)


@pytest.mark.parametrize("cpu", [Cpu.CORTEX_M4, Cpu.CORTEX_M55])
def test_a_build_for_size_gives_the_same_features(program, tmp_path, cpu):
    _, here, there = on_both(program, tmp_path, cpu, "kws", "-Os")
    np.testing.assert_array_equal(there, here)


@pytest.mark.parametrize("cpu", [Cpu.CORTEX_M0PLUS, Cpu.CORTEX_M3, Cpu.RISCV32])
def test_fixed_point_gives_the_same_integers_and_links_no_float_routine(program, tmp_path, cpu):
    emulator, here, there = on_both(program, tmp_path, cpu, "kws", encoding=INT16, fixed_point=True)
    assert here.std() > 100
    np.testing.assert_array_equal(there, here)
    emulator.flash_bytes([tmp_path / "t_frontend.o"], ["t_frontend_run_quantized", "t_frontend_read_quantized"])
    symbols = subprocess.check_output([program("nm"), tmp_path / "bare.elf"], text=True).split()
    assert "t_frontend_run_quantized" in symbols
    assert not [name for name in symbols if name.endswith(("sf3", "df3", "sfsi", "sisf"))]
