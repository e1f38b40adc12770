"""Instructions for the MFCCs of one clip on a Cortex-M, beside CMSIS-DSP's `arm_mfcc_f32`, under QEMU.

    pip download --no-deps --no-binary cmsisdsp cmsisdsp && tar xf cmsisdsp-*.tar.gz
    python benchmarks/front_end.py cmsisdsp-*/

Both start from a second of 16-bit samples, and give the features of configs/corpus/kws_dscnn.ini. Ours is built at -O2
and also normalizes the clip; CMSIS-DSP gets that gain as a constant, and its count is the best of -O2 and -Ofast, with
and without loop unrolling. Instructions are not cycles.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.frontend import export_front_end
from pipeline.backends.c.frontend.frame_steps import Rows
from pipeline.backends.c.frontend.program import Stage
from pipeline.backends.c.settings import Cpu
from pipeline.data.transforms.audio.spectral import MFCC
from pipeline.data.transforms.audio.waveform import FixLength, NormalizeLevel
from pipeline.recipe.spec import Spec

RATE = 16000
CEPSTRA = MFCC(
    convention="TensorFlow", frame_length=480, hop=320, bands=40, min_frequency=20, max_frequency=4000, coefficients=10
)
STEPS = (FixLength(length=RATE), NormalizeLevel(method="SignedPeak"), CEPSTRA)
SOURCE = Spec((1, RATE, 1), "float32", RATE, "HWC")
RUNS = ((Cpu.CORTEX_M4, False), (Cpu.CORTEX_M55, False), (Cpu.CORTEX_M0PLUS, False), (Cpu.CORTEX_M0PLUS, True))
PEER_FILES = """
    mfcc_f32 mfcc_init_f32 rfft_fast_f32 rfft_fast_init_f32 cfft_f32 cfft_init_f32 cfft_radix8_f32 bitreversal2
    absmax_f32 scale_f32 mult_f32 dot_prod_f32 offset_f32 cmplx_mag_f32 vlog_f32 mat_vec_mult_f32 q15_to_float
    common_tables const_structs mve_tables
"""
MAIN = """
#include <stdio.h>
#include "board.h"
void prepare(void);
void compute(float *features);
int main(void) {
    static float features[490];
    board_time start, end;
    board_calibrate();
    prepare();
    board_now(&start);
    compute(features);
    board_now(&end);
    printf("instructions %.0f\\n", board_instructions(&start, &end));
    for (int i = 0; i < 490; i++) printf("feature %.9g\\n", features[i]);
    return 0;
}
"""
OURS = """
#include "model_frontend.h"
void prepare(void) {}
void compute(float *features) {
    static model_frontend_work work;
    model_frontend_run(&work, pcm, 16000, 16000, features);
}
"""
PEER = """
#include "arm_math.h"
static arm_mfcc_instance_f32 mfcc;
void prepare(void) { arm_mfcc_init_512_f32(&mfcc, 40, 10, dct, firsts, lengths, weights, window); }
void compute(float *features) {
    static float frame[512 + 4], spare[2 * 512];
    for (int t = 0; t < 49; t++) {
        arm_q15_to_float(pcm + 320 * t, frame, 480);
        memset(frame + 480, 0, 32 * sizeof *frame);
        arm_mfcc_f32(&mfcc, frame, features + 10 * t, spare);
    }
}
"""


def array(kind: str, name: str, values) -> str:
    return (
        f"#include <stdint.h>\nstatic const {kind} {name}[] = {{{', '.join(map(repr, np.ravel(values).tolist()))}}};\n"
    )


def clip() -> np.ndarray:
    """A buzz that swells and fades, in faint noise."""
    seconds = np.arange(RATE) / RATE
    buzz = sum(np.sin(2 * np.pi * 130 * n * seconds) / n for n in range(1, 25)) * np.sin(np.pi * seconds) ** 4
    return np.rint(4000 * buzz + np.random.RandomState(0).normal(0, 30, RATE)).astype(np.int16)


def expected(pcm: np.ndarray) -> np.ndarray:
    values, spec = (pcm / np.float32(32768))[None, :, None], SOURCE
    for step in STEPS:
        values, spec = step.apply(values, spec), step.output_spec(spec)
    return values.ravel()


def count(emulator: Emulator, sources: list[Path], wanted: np.ndarray) -> tuple[int, float]:
    """Instructions, and the features' SNR against the Python steps."""
    (emulator.work / "main.c").write_text(MAIN)
    printed = emulator.run([emulator.work / "main.c", *emulator.compile(sources)], emulator.work)
    error = np.array(printed["feature"], float) - wanted
    return int(printed["instructions"][0]), 10 * np.log10(np.sum(wanted**2) / np.sum(error**2))


def ours(cpu: Cpu, work: Path, pcm: np.ndarray, level: str, fixed_point: bool) -> tuple[int, float]:
    front_end = FrontEnd(SOURCE, tuple((step.TYPE, step) for step in STEPS), channels_last=True)
    exported = export_front_end(front_end, Spec((1, 49, 10, 1)), "model", fixed_point=fixed_point)
    for name, text in {**exported.files, "ours.c": array("int16_t", "pcm", pcm) + OURS}.items():
        (work / name).write_text(text)
    return count(Emulator(CORES[cpu], work, (level,)), [work / "ours.c", work / "model_frontend.c"], expected(pcm))


def peer(cpu: Cpu, work: Path, pcm: np.ndarray, library: Path) -> tuple[int, float]:
    rows = Rows.of_mel(Stage("", CEPSTRA, SOURCE, SOURCE), CEPSTRA)
    tables = [
        array("int16_t", "pcm", pcm),
        array("float", "dct", CEPSTRA.dct()),
        array("uint32_t", "firsts", rows.firsts),
        array("uint32_t", "lengths", rows.spans[:, 1]),
        array("float", "weights", np.concatenate(rows.weights)),
        array("float", "window", np.pad(CEPSTRA.stft().weights(), (0, 32)) * 32768 / pcm.max()),
    ]
    (work / "peer.c").write_text("".join(tables) + PEER)
    sources = [work / "peer.c", *(next(library.glob(f"Source/*/arm_{name}.c")) for name in PEER_FILES.split())]
    # The library's own switch for building without CMSIS-Core.
    common = ("-w", "-D__GNUC_PYTHON__", "-flax-vector-conversions", "-ffp-contract=fast")
    includes = (f"-I{library / 'Include'}", f"-I{library / 'PrivateInclude'}")
    options = [(level, *unroll) for level in ("-O2", "-Ofast") for unroll in ((), ("-DARM_MATH_LOOPUNROLL",))]
    return min(
        count(Emulator(CORES[cpu], work, (*each, *common, *includes)), sources, expected(pcm)) for each in options
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cmsis_dsp", type=Path, nargs="?", help="its source folder; without one, only ours is counted")
    library, pcm, peers = parser.parse_args().cmsis_dsp, clip(), {}
    print(f"{'core':14} {'arithmetic':12} {'ours':>11} {'SNR':>6} {'at -Os':>11} {'CMSIS-DSP':>11} {'SNR':>6}  speed")
    for cpu, fixed_point in RUNS:
        with tempfile.TemporaryDirectory() as name:
            (instructions, snr), (small, _) = (ours(cpu, Path(name), pcm, each, fixed_point) for each in ("-O2", "-Os"))
            line = f"{cpu:14} {'fixed point' if fixed_point else 'float':12} {instructions:11,} {snr:6.1f} {small:11,}"
            if library:
                theirs, their_snr = peers[cpu] = peers.get(cpu) or peer(cpu, Path(name), pcm, library.resolve())
                line += f" {theirs:11,} {their_snr:6.1f}  {theirs / instructions:.2f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
