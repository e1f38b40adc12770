"""A denoiser's C export from WAV to WAV: what it loses against float, and what it costs on a Cortex-M4 and an M55.

    quantini run configs/corpus/gtcrn.ini --set CORPUS=FOLDER --out RUN
    python benchmarks/denoisers.py FOLDER/noisy_speech RUN

The loss is measured on the second half of the recordings, which did not calibrate: one by one, and joined and repeated
to one stream of a minute. The costs are those of the run's plan, written again for each core and counted under QEMU.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from pipeline.backends.c.chain.cost import with_measured_chain
from pipeline.backends.c.folder import read_footprint
from pipeline.backends.c.settings import Cpu
from pipeline.backends.stages import staged
from pipeline.engine.outputs.record import EXPORTS_FILE, settings_archive
from pipeline.engine.task import Product
from pipeline.engine.tasks.planning import PLAN_FILE, Planned
from pipeline.model.chain.links import Chain, Stage
from pipeline.model.chain.running import SideBySide, stage_model
from pipeline.recipe.catalog import load_catalog
from pipeline.runtime.session import Session

RATE, MINUTE = 16000, 60 * 16000


def si_sdr(clean: np.ndarray, heard: np.ndarray) -> float:
    clean, heard = (np.asarray(each, float) - np.mean(each) for each in (clean, heard))
    target = clean * (heard @ clean) / (clean @ clean)
    return 10 * np.log10((target @ target) / np.sum((heard - target) ** 2))


def of_any_length(chain: Chain) -> Chain:
    """A recipe's chain has the one length that all its files have."""

    def opened(stage: Stage) -> Stage:
        return replace(stage, inlets=tuple(replace(x, spec=stage.stream.data_inputs[x.tensor]) for x in stage.inlets))

    sources = tuple(replace(each, spec=replace(each.spec, shape=(1, None, 1))) for each in chain.sources)
    return replace(chain, sources=sources, links=tuple(opened(x) if isinstance(x, Stage) else x for x in chain.links))


class Run:
    def __init__(self, folder: Path, work: Path) -> None:
        settings = settings_archive().unpack((folder / EXPORTS_FILE).read_bytes(), folder / EXPORTS_FILE, work)
        self.section, self.context, self.work = settings.exports["c"], settings.context, work
        self.plan = Planned(Product(files={PLAN_FILE: (folder / PLAN_FILE).read_bytes()}), "c").plan

    def export(self, cpu: Cpu) -> Path:
        (folder := self.work / cpu.value).mkdir()
        staged(replace(self.section, cpu=cpu), self.context).write(self.plan, self.context, folder)
        return folder

    def in_float(self, noisy: np.ndarray) -> np.ndarray:
        chain = of_any_length(self.context.chain)
        model = SideBySide(chain.stages, [Session(stage_model(self.plan.source, stage)) for stage in chain.stages])
        return chain.runner(model).run([{"sp": noisy[None, None, None].astype(np.float32)}])[0][chain.ends[0]].ravel()

    def in_c(self, folder: Path, noisy: np.ndarray) -> np.ndarray:
        soundfile.write(self.work / "in.wav", noisy, RATE, "PCM_16")
        subprocess.run([folder / "model_run", "--wav", self.work / "in.wav", self.work / "out.wav"], check=True)
        return soundfile.read(self.work / "out.wav")[0]


def print_losses(run: Run, speech: Path) -> None:
    names = sorted(path.name for path in (speech / "noisy").glob("*.wav"))
    clips = [
        [soundfile.read(speech / kind / name)[0] for kind in ("noisy", "clean")] for name in names[len(names) // 2 :]
    ]
    minute = [np.resize(np.concatenate(each), MINUTE) for each in zip(*clips, strict=True)]
    subprocess.run(["make", "-s", "-C", folder := run.export(Cpu.ANY)], check=True)
    for title, pairs in (("clips", clips), ("a minute", [minute])):
        scores = [
            (si_sdr(clean, run.in_float(noisy)), si_sdr(clean, run.in_c(folder, noisy))) for noisy, clean in pairs
        ]
        in_float, in_c = np.mean(scores, axis=0)
        print(
            f"{title:10} SI-SDR {in_float:.2f} dB in float, {in_c:.2f} in C, a loss of {in_float - in_c:.2f}",
            flush=True,
        )


def print_cost(run: Run, cpu: Cpu) -> None:
    folder = run.export(cpu)
    sizes = with_measured_chain(replace(run.section, cpu=cpu), folder, read_footprint(folder))
    memory = f"RAM {sizes['ram_bytes']:,}, flash {sizes['flash_bytes']:,}, delay {sizes['chain']['delay']}"
    print(f"{cpu:10} {memory}, {sizes['instructions_a_second']:,} instructions a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path, help="the folder that holds noisy/ and clean/")
    parser.add_argument("run", type=Path, help="a run with an [export.c]")
    parser.add_argument("--only", choices=("loss", "cost"))
    options = parser.parse_args()
    load_catalog()
    with tempfile.TemporaryDirectory() as work:
        run = Run(options.run, Path(work))
        if options.only != "cost":
            print_losses(run, options.speech)
        for cpu in (Cpu.CORTEX_M4, Cpu.CORTEX_M55) if options.only != "loss" else ():
            print_cost(run, cpu)


if __name__ == "__main__":
    main()
