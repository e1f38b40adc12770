"""Chains that together use every step. Their cells compute in float, so C must give Python's results closely."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import soundfile

from pipeline.backends.stages import staged
from pipeline.checks.checked import Checked
from pipeline.checks.recipe import check_recipe
from pipeline.model.chain.running import SideBySide, stage_model
from pipeline.quant.preflight import outline
from pipeline.recipe.load import load_recipe
from pipeline.runtime.session import Session
from tests.data.transforms.helpers import sound

SAMPLES = 3001
CELL = """
<ir_version: 8, opset_import: ["": 17]>
cell (float{shape} x, float{shape} kept) => (float{out} y, float{shape} keep) {{
    leak = Constant <value = float {{0.4}}> ()
    faded = Mul(kept, leak)
    scaled = Mul(x, gains)
    keep = Add(scaled, faded)
    y = {last}
}}
"""


def step(name, reads, kind, keys=""):
    return f"[{name}]\nInput={reads}\nType={kind}Transformation\n" + "".join(f"{key}\n" for key in keys.split())


def provided(name, kind, keys=""):
    return step(f"sp.Transformation-{name}", "", kind, keys).replace("Input=\n", "")


@dataclass(frozen=True)
class Cell:
    """Gives each value a gain of its own, and adds an echo."""

    name: str
    reads: str
    shape: tuple
    keys: str = ""
    last: str = "Identity(keep)"
    out: tuple = ()

    def write(self, folder):
        model = onnx.parser.parse_model(
            CELL.format(shape=list(self.shape), out=list(self.out or self.shape), last=self.last)
        )
        gains = np.random.default_rng(0).uniform(0.2, 0.7, self.shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(gains, "gains"))
        onnx.save(model, folder / f"{self.name}.onnx")
        keys = "".join(f"{key}\n" for key in self.keys.split())
        return f"[{self.name}]\nInput={self.reads}\nType=ONNX\nFile={self.name}.onnx\nState=kept=keep\n{keys}"


TWO_STAGES = [
    step("spectrum", "sp", "STFT", "FftLength=64 Hop=16 Window=Rectangular Center=0 PadEnd=1"),
    step("level", "spectrum", "Magnitude"),
    Cell("mask", "level", (1, 1, 33)),
    step("masked", "spectrum,mask", "ApplyMask"),
    step("blocks", "masked", "InverseFFT"),
    Cell("wave", "blocks", (1, 1, 64)),
    step("speech", "wave", "OverlapAdd", "Window=Hann"),
]
COMPLEX_MASK = [
    step("spectrum", "sp", "STFT", "FftLength=96 Hop=48 Window=RootHann Causal=1"),
    Cell("mask", "spectrum", (1, 2, 1, 49), "FrameAxis=2"),
    step("masked", "spectrum,mask", "ApplyMask"),
    step("speech", "masked", "InverseSTFT"),
]
CHAINS = {
    "two_stages": TWO_STAGES,
    "complex_mask": COMPLEX_MASK,
    "odd_fft_with_context": [
        "[sp]\nSampleRange=Integer\n",
        provided("length", "FixLength", "Length=2000"),
        provided("emphasis", "PreEmphasis", "FirstSample=Keep"),
        step("spectrum", "sp", "STFT", "FftLength=75 FrameLength=60 Hop=20 Causal=1 ComplexLayout=Concatenated"),
        step("level", "spectrum", "Magnitude"),
        step("angle", "spectrum", "Phase"),
        Cell(
            "net",
            "level",
            (1, 38, 3),
            "FrameAxis=2 FrameLength=1 Context=2",
            "ReduceMean <axes = [2]> (keep)",
            (1, 38, 1),
        ),
        step("joined", "net,angle", "Polar"),
        step("summed", "joined", "InverseSTFT"),
        step("speech", "summed", "Clamp", "Min=-2000 Max=2000"),
    ],
    "denoiser_then_detector": [
        *COMPLEX_MASK,
        step("mel", "speech", "MelSpectrogram", "Convention=TensorFlow FrameLength=100 Hop=48 Bands=4"),
        step("doubled", "mel", "RangeAffine", "FirstOperator=Multiplies FirstValue=2"),
        step("both", "mel,doubled", "Concatenate"),
        step("runs", "both", "StackFrames", "Frames=3"),
        Cell("run", "runs", (1, 1, 24)),
    ],
    "on_samples": [
        Cell("first", "sp", (1, 50), "FrameLength=50"),
        step("speech", "first", "RangeAffine", "FirstOperator=Divides FirstValue=2"),
    ],
}


@dataclass(frozen=True)
class Project:
    checked: Checked
    wav: Path
    folder: Path

    def python(self):
        """The float chain's results for the WAV file."""
        checked = self.checked
        item = next(each for each in checked.stimuli.scoring_items() if each.path.name == self.wav.name)
        arrays = checked.stimuli.load(item, checked.stimuli.scoring_split)
        feeds = {feed.name: feed.tensor(arrays) for feed in checked.inputs}
        return checked.stream.runner(self._model()).run([feeds])[0]

    def _model(self):
        model, stages = self.checked.network.model, getattr(self.checked.stream, "stages", ())
        if len(stages) < 2:
            return Session(model)
        return SideBySide(stages, [Session(stage_model(model, stage)) for stage in stages])


def write_recipe(folder, parts, more="[export.c]\n"):
    (folder / "audio").mkdir()
    for seed in range(2):
        soundfile.write(folder / f"audio/{seed}.wav", sound(SAMPLES + 99 - 99 * seed, seed=seed), 16000, "PCM_16")
    data = "[database]\nType=DIR_Database\nDataPath=audio\nRandomPartitioning=0\nLearn=0\nValidation=0.5\n"
    texts = [part if isinstance(part, str) else part.write(folder) for part in parts]
    (folder / "chain.ini").write_text(data + "".join(texts) + more)
    return folder / "chain.ini"


def export(folder, parts, more="[export.c]\n"):
    """Without calibration."""
    checked = check_recipe(load_recipe(write_recipe(folder, parts, more)))
    exporter = staged(checked.exports["c"].config, checked.context)
    (folder / "c").mkdir()
    plan = outline(checked.network, checked.quantization, checked.overrides, exporter.backend())
    exporter.write(plan, checked.context, folder / "c")
    return Project(checked, folder / "audio/1.wav", folder / "c")
