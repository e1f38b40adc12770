"""The Target of a model whose output is a signal: a denoiser, a codec, an embedding."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.data.provider.loader import fit
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Shape, format_shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError, ModelError, SectionError, SizeError
from pipeline.targets.base import Accumulator, Item, Json, Site, Target
from pipeline.targets.measures.fidelity import Fidelity, inner
from pipeline.targets.measures.statistics import DB_LIMIT, Mean, decibels
from pipeline.targets.metric import Metric
from pipeline.targets.truth.paired import PairedFiles, window_seconds
from pipeline.targets.truth.references import (
    EXTENSIONS,
    is_array,
    read_recording,
    read_reference,
    recording_seconds,
    reference_shape,
)

_Number: TypeAlias = Annotated[float, Field(allow_inf_nan=False)]
_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_CLIPS, _CLIP_SECONDS = 3, 5
_SHORTEST_AUDIO_SECONDS = 0.1
_NO_WAVEFORM = (
    "this tensor is no waveform: add an InverseSTFTTransformation or an OverlapAddTransformation that reads it, "
    "and put the Target on that; if it is one, set SampleRate"
)


@section("TargetSignal")
class Signal(Target):
    """Score a tensor as a signal: SNR, SI-SDR, cosine and largest error, against float or against paired files."""

    reference: Path | None = None
    """A folder with the wanted output for each file, of the same stem: WAV, FLAC or NPY. Unset: the float output."""
    delay: NonNegativeInt = 0
    """Samples by which a model's own waveform lags its reference. Steps make up for their own delay."""
    sample_rate: Annotated[PositiveInt, Field(le=768_000)] | None = None
    """Marks the tensor as a waveform of this rate, which the report can play. Unset: the input's rate, if each
    frame gives Hop samples or, without frames, if the tensor is one row of at least 0.1 s."""
    min_snr: _Number | None = None
    """A budget: the export's least SNR, in dB."""
    min_si_sdr: _Number | None = None
    """A budget: the export's least mean SI-SDR, in dB."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """A budget: the export's least cosine similarity."""
    max_error: _Amount | None = None
    """A budget: the export's largest error in any one value."""
    max_snr_drop: _Amount | None = None
    """A budget, with Reference: the most SNR that may be lost against the float model, in dB."""
    max_si_sdr_drop: _Amount | None = None
    """A budget, with Reference: the most SI-SDR that may be lost against the float model, in dB."""

    def check(self, site: Site) -> list[SectionError]:
        if errors := site.mixed_kinds():
            return errors
        if self.reference:
            files = PairedFiles("Reference", self.reference, EXTENSIONS)
            return files.check(site) or self._misfits(site, files)
        needy = [key for key in self.budgets() if key.endswith("Drop")] + ["Delay"] * bool(self.delay)
        fix = "set Reference to the folder of wanted outputs, or remove this key"
        return [SectionError(key, f"{key} needs references to compare with", fix=fix) for key in needy]

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("snr_db", "SNR", "dB", 1, "higher", "MinSnr", "MaxSnrDrop", "snr_drop", compared=False),
            Metric("si_sdr_db", "SI-SDR", "dB", 1, "higher", "MinSiSdr", "MaxSiSdrDrop", "si_sdr_drop"),
            Metric("si_sdr_gain_db", "SI-SDR gain", "dB", 1, "higher", compared=False),
            Metric("cosine", "cosine", "", 5, "higher", "MinCosine", ideal=1, compared=False),
            Metric("max_error", "largest error", "", 5, "lower", "MaxError", compared=False),
        )

    def accumulator(self, site: Site) -> Accumulator:
        return _SignalAccumulator(self, site)

    def rate(self, site: Site, shape: Shape) -> int | None:
        """Of the waveform that a tensor of `shape` is, or is a frame of; None if it is none."""
        if rate := self.sample_rate or site.spec.sample_rate:
            return round(rate)
        if not (site.sample_rate and shape):
            return None
        if site.framing:
            audio = not site.framing.stacked and shape[-1] == site.framing.hop
        else:
            audio = set(shape[:-1]) <= {1} and (shape[-1] or math.inf) >= _SHORTEST_AUDIO_SECONDS * site.sample_rate
        return round(site.sample_rate) if audio else None

    def _misfits(self, site: Site, files: PairedFiles) -> list[SectionError]:
        """References whose headers already show that they cannot be this tensor's."""
        rate, problems = self.rate(site, site.spec.shape), []
        for item in site.items:
            try:
                path = files.find(item)
                stored = reference_shape(path, rate, window_seconds(item))
                wanted = _waveform_shape(site, item, rate) if rate else _array_shape(site)
            except DataError as error:
                return [SectionError("Reference", error.problems[0].message, fix=error.problems[0].fix)]
            if rate and not _fits_waveform((1, *stored)[-max(len(stored), 2) :], wanted, _slack(site, rate)):
                fix = "references must have the output's channels and length, at its rate"
            elif not rate and fit(stored, wanted) is None:
                fix = _NO_WAVEFORM if not is_array(path) else "references must have the output's size"
            else:
                continue
            problems.append((f"{path} holds {format_shape(stored)}, but {site.tensor} is {format_shape(wanted)}", fix))
        notes = [f"and {len(problems) - 1} more files have such a fault"] if problems[1:] else []
        return [SizeError("Reference", problem, notes=notes, fix=fix) for problem, fix in problems[:1]]


def _array_shape(site: Site) -> Shape:
    return (None, *site.spec.shape) if site.framing else site.spec.shape


def _waveform_shape(site: Site, item: Item, rate: int) -> Shape:
    """Channels and samples, as far as they are known before the item is read."""
    sizes = [size for size in site.spec.shape if size != 1] if not site.framing else site.spec.shape
    channels, samples = math.prod(size or 0 for size in sizes[:-1]) or None, sizes[-1] if sizes else 1
    if not site.framing and (samples or not site.spec.sample_rate):  # Only a step is known to keep an open length.
        return channels, samples
    seconds = site.seconds
    if seconds is None and site.follows_files and item.path and not item.window:
        seconds = recording_seconds(item.path)
    if site.framing:  # The model may give more or fewer samples than it takes.
        return channels, round((seconds or 0) * (site.sample_rate or 0) / site.framing.hop * (samples or 0)) or None
    return channels, round(seconds * rate) if seconds else None


def _fits_waveform(stored: tuple[int, ...], wanted: Shape, slack: float) -> bool:
    return len(stored) == 2 and wanted[0] in (None, stored[0]) and abs(stored[1] - (wanted[1] or stored[1])) <= slack


def _slack(site: Site, rate: int) -> float:
    """The last frame is padded, and resampling may round a length either way."""
    return (site.framing.length * rate / (site.sample_rate or rate) if site.framing else 0) + 2


class _Quality:
    def __init__(self) -> None:
        self._fidelity, self._si_sdr, self._gain = Fidelity(), Mean(), Mean()

    def add(self, wanted: Array, got: Array, unprocessed: float | None = None) -> None:
        """`unprocessed` is the SI-SDR of the model's input."""
        self._fidelity.add(wanted, got)
        value = si_sdr(wanted, got) if wanted.size == got.size else None
        if value is not None:
            self._si_sdr.add(value)
        if value is not None and unprocessed is not None and unprocessed < DB_LIMIT:
            self._gain.add(value - unprocessed)

    def result(self) -> Json:
        pooled = self._fidelity.result()
        return {
            "snr_db": pooled["sqnr_db"],
            "snr_db_ci": pooled["sqnr_db_ci"],
            "si_sdr_db": self._si_sdr.value(),
            "si_sdr_db_ci": self._si_sdr.interval(),
            "si_sdr_gain_db": self._gain.value(),
            "si_sdr_gain_db_ci": self._gain.interval(),
            "cosine": pooled["cosine"],
            "max_error": pooled["max_error"],
        }


def si_sdr(wanted: Array, got: Array) -> float | None:
    """Scale-invariant signal-to-distortion ratio, after removing each mean. None for a constant `wanted`."""
    with np.errstate(invalid="ignore"):
        wanted, got = (each.astype(np.float64).ravel() for each in (wanted, got))
        if not wanted.size or not 0 < np.ptp(wanted) < math.inf:
            return None
        wanted, got = wanted - wanted.mean(), got - got.mean()
        part = wanted * (inner(wanted, got) / inner(wanted, wanted))
        signal = inner(part, part)
        return decibels(signal, inner(got - part, got - part) if signal else math.inf)


class _SignalAccumulator:
    def __init__(self, target: Signal, site: Site) -> None:
        self._target, self._site = target, site
        self._float, self._export = _Quality(), _Quality()
        self._audio: list[Json] = []

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        self._add(item, expected[self._site.tensor], actual[self._site.tensor])

    def _add(self, item: Item, expected: Array, actual: Array) -> None:
        if expected.size != actual.size:
            raise ModelError(f"for {item.name}, the export gives {actual.size} values and float {expected.size}")
        signals = {"float": expected, "export": actual.reshape(expected.shape)}
        if rate := self._target.rate(self._site, expected.shape[bool(self._site.framing) :]):
            signals = {name: self._waveform(each) for name, each in signals.items()}
        plays = rate and len(self._audio) < _CLIPS
        heard = self._input(item, rate) if rate and (plays or self._target.reference) else None
        unprocessed = None
        if self._target.reference:
            path = PairedFiles("Reference", self._target.reference, EXTENSIONS).find(item)
            signals = self._aligned(signals, read_reference(path, rate, window_seconds(item)), path, rate)
            wanted = signals["reference"]
            spare = _slack(self._site, rate or 1) + self._target.delay
            if heard is not None and _fits_waveform(heard.shape, wanted.shape, spare):
                unprocessed = si_sdr(wanted[:, : heard.shape[1]], heard[:, : wanted.shape[1]])
            self._float.add(wanted, signals["float"], unprocessed)
        self._export.add(signals.get("reference", signals["float"]), signals["export"], unprocessed)
        if rate and plays:
            played = signals if heard is None else {"input": heard, **signals}
            self._audio.append({"name": item.name, "sample_rate": rate, **_playable(played, rate)})

    def _input(self, item: Item, rate: int) -> Array | None:
        """The recording itself, where the output runs alongside it."""
        if not (item.path and self._site.follows_files):
            return None
        return read_recording(item.path, rate, item.window)

    def result(self) -> Json:
        before, after = self._float.result(), self._export.result()
        against = "reference" if self._target.reference else "float"
        return {"against": against, "float": before, "export": after, "audio": self._audio}

    def _waveform(self, tensor: Array) -> Array:
        """(channels, samples), with a streaming model's frames joined."""
        if not self._site.framing:
            return np.atleast_2d(tensor.squeeze()).reshape(-1, max(tensor.squeeze().shape[-1:], default=1))
        frames = tensor.reshape(len(tensor), -1, tensor.shape[-1] if tensor.ndim > 1 else 1)
        return frames.swapaxes(0, 1).reshape(frames.shape[1], -1)

    def _aligned(self, signals: dict[str, Array], wanted: Array, path: Path, rate: int | None) -> dict[str, Array]:
        output = signals["float"]
        if not rate:
            if wanted.squeeze().shape == output.squeeze().shape:
                return signals | {"reference": wanted.reshape(output.shape)}
        elif wanted.ndim <= 2:
            wanted = np.atleast_2d(wanted)
            length = min(wanted.shape[1], output.shape[1] - self._target.delay)
            if _fits_waveform(wanted.shape, output.shape, _slack(self._site, rate)) and length > 0:
                delayed = {name: each[:, self._target.delay :][:, :length] for name, each in signals.items()}
                return delayed | {"reference": wanted[:, :length]}
        sizes = f"{path} holds {format_shape(wanted.shape)}, but {self._site.tensor} is {format_shape(output.shape)}"
        raise DataError(sizes, fix="references must have the output's size, and be longer than Delay")


def _playable(signals: Mapping[str, Array], rate: int) -> dict[str, str]:
    """Base64 WAV files of the first channel. They share one gain, so that their levels can be compared."""
    import soundfile

    clips = {name: np.nan_to_num(each[0, : _CLIP_SECONDS * rate].astype(np.float64)) for name, each in signals.items()}
    peak = float(np.abs(clips["float"]).max(initial=1))
    files = {}
    for name, clip in clips.items():
        file = io.BytesIO()
        soundfile.write(file, np.clip(clip / peak, -1, 1), rate, "PCM_16", format="WAV")
        files[name] = base64.b64encode(file.getvalue()).decode()
    return files
