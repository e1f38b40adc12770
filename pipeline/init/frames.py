"""The steps around a model that takes a recording a frame at a time, as denoisers and detectors do."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.init.audio import BANDS, BINS, common_rate, feature_gaps, is_time, resample, typical_seconds
from pipeline.init.front_end import Candidate, Evidence
from pipeline.init.state import Roles
from pipeline.init.text import block, comment, guess, path_value, to_fill
from pipeline.model.signature import declared
from pipeline.recipe.sections.fields import GAP
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

if TYPE_CHECKING:
    import onnx

CELL = "onnx"

_STACKS = {640: 128, 320: 64, 200: 40}
"""Sizes that autoencoders take, and the bands of which five frames make them up."""
_SHORTEST_SHARE = 0.25
"""Of a typical file. An input that is shorter is a frame, and not a clip."""


@dataclass(frozen=True)
class FrameModel:
    model: onnx.ModelProto
    roles: Roles
    evidence: Evidence
    recordings: Sequence[Path]

    @property
    def takes_frames(self) -> bool:
        sizes, samples = self.evidence.sizes, typical_seconds(self.evidence) * common_rate(self.evidence)
        short = len(sizes) == 1 and bool(sizes[0]) and (sizes[0] or 0) < _SHORTEST_SHARE * samples
        return bool(self.roles.state or self._complex_bins or (short and sizes[0] in (*BINS, *BANDS, *_STACKS)))

    def draft(self) -> tuple[Candidate, list[str]]:
        """The steps, and the cell's further keys."""
        sizes = self.evidence.sizes
        single = sizes[0] if len(sizes) == 1 else None
        stacked = [] if self.roles.state else ["StackedFrames=1"]
        if bins := self._complex_bins or (single if single in BINS else None):
            return self._spectrum(bins), stacked
        if single and (single in BANDS or (single in _STACKS and not self.roles.state)):
            return self._features(_STACKS.get(single, single), single), stacked
        if len(sizes) == 2 and sizes[0] and sizes[1]:
            frames, count = sizes if is_time(sizes[0], sizes[1]) else sizes[::-1]
            note = to_fill(f"how many of the {frames} frames are new each time, and how many came before.")
            axis = self.evidence.wanted.index(frames) + 1
            return self._features(count or 0, count or 0), [
                f"FrameAxis={axis}",
                note,
                f"FrameLength={GAP}",
                f"Context={GAP}",
            ]
        if len(sizes) > 1:
            raise self.evidence.no_guess("recordings")
        note = to_fill(
            "the new samples in each frame, and the earlier ones put before them, if any. This takes the input for "
            "samples; if it is features, write the steps that make them."
        )
        axis = self.evidence.wanted.index(sizes[0]) + 1 if sizes and sizes[0] != self.evidence.wanted[-1] else 0
        keys = [note, f"FrameLength={GAP}", f"Context={GAP}", f"FrameAxis={axis}" if axis else ""]
        return Candidate("whole recordings", self._head), keys

    @property
    def _head(self) -> tuple[str, ...]:
        return (block("sp"), *resample(self.evidence, common_rate(self.evidence)))

    @property
    def _complex_bins(self) -> int | None:
        sizes = self.evidence.sizes
        if len(sizes) == 1:
            return next((bins for bins in BINS if 2 * bins == sizes[0]), None)
        return next((bins for bins in BINS if sizes in ([bins, 2], [2, bins])), None)

    def _spectrum(self, bins: int) -> Candidate:
        fft = 2 * (bins - 1)
        note = to_fill(
            f"the model takes the {bins} bins of an FFT, but its sizes do not show the rest. Hop is often "
            f"{fft // 2} or {fft // 4}, and Window is RootHann, Hann, Vorbis, Hamming or Rectangular."
        )
        keys: dict[str, object] = {"FftLength": fft, "Hop": GAP, "Window": GAP, "Causal": 1}
        notes = [guess(f"the model was trained at {common_rate(self.evidence)} Hz."), note]
        if self.evidence.sizes == [2 * bins]:
            notes.append(to_fill("Concatenated if all real parts come first, or Interleaved."))
            keys["ComplexLayout"] = GAP
        sections = [*self._head, _step("spectrum", "sp", "STFT", *notes, **keys)]
        if self._complex_bins:
            return Candidate("complex spectra", tuple(sections), source="spectrum", ending=self._synthesis(bins))
        power = to_fill("1 for magnitudes, or 2 for power. Add a LogTransformation if the model takes logarithms.")
        sections.append(_step("magnitude", "spectrum", "Magnitude", power, Power=GAP))
        return Candidate("magnitudes", tuple(sections), source="magnitude", ending=self._synthesis(bins))

    def _features(self, bands: int, width: int) -> Candidate:
        sections, source = list(self._head), "sp"
        for name, notes, keys in feature_gaps(bands):
            sections.append(_step(name.lower(), source, name, *notes, **keys))
            source = name.lower()
        if width == bands:
            return Candidate("features", tuple(sections), source=source)
        note = guess(f"the {width} values are {width // bands} frames of {bands} bands.")
        sections.append(_step("stack", source, "StackFrames", note, Frames=width // bands))
        silent, _ = self._responses()
        anomalies = to_fill("the label of anomalous recordings; remove the key if there are none.")
        target = block(f"{CELL}.Target", "Type=TargetReconstruction", anomalies, Positive=GAP)
        return Candidate("features", tuple(sections), source="stack", ending=(target,) * (silent.size == width))

    def _synthesis(self, bins: int) -> tuple[str, ...]:
        """The way back to a waveform, as the model's answers to silence and to noise show it."""
        silent, loud = self._responses()
        result = CELL if len(self.model.graph.output) == len(self.roles.state) + 1 else f"{CELL},{self.roles.result}"
        if silent.size == 2 * bins and self._complex_bins and not silent.any() and loud.any():
            note = comment("Silence in gives silence out, so the model gives the spectrum itself, and not a mask.")
            return _step("speech", result, "InverseSTFT", note), self._target()
        if silent.size == bins and silent.any() and all(((each >= 0) & (each <= 1)).all() for each in (silent, loud)):
            masking = [comment("The model gives a value in 0..1 for each bin, which is a mask.")]
        elif silent.size == 2 * bins:
            note = to_fill(f"1 if the model gives a complex mask. If it gives the spectrum, let [speech] read {CELL}.")
            masking = [note, f"Complex={GAP}"]
        else:
            return ()
        masked = _step("masked", f"spectrum,{result}", "ApplyMask", *masking)
        return masked, _step("speech", "masked", "InverseSTFT"), self._target()

    def _responses(self) -> tuple[Array, Array]:
        """The model's first answer to zeros and to noise; nothing if it cannot run on them."""
        specs = declared(self.model.graph.input)
        zeros = {name: np.zeros([size or 1 for size in spec.shape], spec.dtype) for name, spec in specs.items()}
        data = zeros[self.roles.data]
        noise = {self.roles.data: np.random.RandomState(0).uniform(0, 10, data.shape).astype(data.dtype)}
        try:
            silent, loud = Session(self.model, optimize=False).run([zeros, zeros | noise])
        except ModelError:
            return np.zeros(0), np.zeros(0)
        return silent[self.roles.result], loud[self.roles.result]

    def _target(self) -> str:
        folder = Path(os.path.commonpath([path.absolute().parent for path in self.recordings]))
        beside = (each for each in sorted(folder.parent.iterdir()) if each.is_dir() and "clean" in each.name.lower())
        wanted = {path.stem for path in self.recordings}
        for clean in (each for each in beside if each != folder):
            if wanted <= {path.stem for path in clean.rglob("*")}:
                keys = guess("these are the recordings without their noise."), f"Reference={path_value(clean)}"
                return block(
                    "speech.Target", "Type=TargetSignal", *keys, comment("For a budget, add MaxSiSdrDrop=0.5.")
                )
        note = comment("To score the speech itself, add Reference=FOLDER, with clean recordings of the same names.")
        return block("speech.Target", "Type=TargetSignal", note)


def _step(name: str, source: str, kind: str, *lines: str, **keys: object) -> str:
    return block(name, f"Input={source}", f"Type={kind}Transformation", *lines, **keys)
