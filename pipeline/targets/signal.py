"""The Target of a model whose output is a signal: a denoiser, a codec, an embedding."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, format_shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError, ModelError, SectionError
from pipeline.targets.base import Accumulator, Item, Json, Site, Target
from pipeline.targets.measures.fidelity import Fidelity, inner
from pipeline.targets.measures.statistics import Mean, decibels
from pipeline.targets.metric import Metric
from pipeline.targets.truth.paired import PairedFiles, window_seconds

_Number: TypeAlias = Annotated[float, Field(allow_inf_nan=False)]
_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_EXTENSIONS = (".wav", ".flac", ".npy")
_CLIPS, _CLIP_SECONDS = 3, 5
_SHORTEST_AUDIO_SECONDS = 0.1


@section("TargetSignal")
class Signal(Target):
    """Score a tensor as a signal: SNR, SI-SDR, cosine and largest error, against float or against paired files."""

    reference: Path | None = None
    """A folder with the wanted output for each file, of the same stem: WAV, FLAC or NPY. Unset: the float output."""
    delay: NonNegativeInt = 0
    """Samples by which a waveform output lags its reference."""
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
            return PairedFiles("Reference", self.reference, _EXTENSIONS).check(site)
        needy = [key for key in self.budgets() if key.endswith("Drop")] + ["Delay"] * bool(self.delay)
        fix = "set Reference to the folder of wanted outputs, or remove this key"
        return [SectionError(key, f"{key} needs references to compare with", fix=fix) for key in needy]

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("snr_db", "SNR", "dB", 1, "higher", "MinSnr", "MaxSnrDrop", "snr_drop", compared=False),
            Metric("si_sdr_db", "SI-SDR", "dB", 1, "higher", "MinSiSdr", "MaxSiSdrDrop", "si_sdr_drop"),
            Metric("cosine", "cosine", "", 5, "higher", "MinCosine", ideal=1, compared=False),
            Metric("max_error", "largest error", "", 5, "lower", "MaxError", compared=False),
        )

    def accumulator(self, site: Site) -> Accumulator:
        return _SignalAccumulator(self, site)


class _Quality:
    def __init__(self) -> None:
        self._fidelity, self._si_sdr = Fidelity(), Mean()

    def add(self, wanted: Array, got: Array) -> None:
        self._fidelity.add(wanted, got)
        value = si_sdr(wanted, got) if wanted.size == got.size else None
        if value is not None:
            self._si_sdr.add(value)

    def result(self) -> Json:
        pooled = self._fidelity.result()
        return {
            "snr_db": pooled["sqnr_db"],
            "snr_db_ci": pooled["sqnr_db_ci"],
            "si_sdr_db": self._si_sdr.value(),
            "si_sdr_db_ci": self._si_sdr.interval(),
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
        if rate := self._rate(expected):
            signals = {name: self._waveform(each) for name, each in signals.items()}
        if self._target.reference:
            path = PairedFiles("Reference", self._target.reference, _EXTENSIONS).find(item)
            signals = self._aligned(signals, _read_reference(path, rate, window_seconds(item)), path, rate)
            self._float.add(signals["reference"], signals["float"])
        self._export.add(signals.get("reference", signals["float"]), signals["export"])
        if rate and len(self._audio) < _CLIPS:
            self._audio.append({"name": item.name, "sample_rate": rate, **_playable(signals, rate)})

    def result(self) -> Json:
        before, after = self._float.result(), self._export.result()
        against = "reference" if self._target.reference else "float"
        return {"against": against, "float": before, "export": after, "audio": self._audio}

    def _rate(self, tensor: Array) -> int | None:
        site = self._site
        if site.spec.sample_rate and not self._target.sample_rate:
            return round(site.spec.sample_rate)
        if self._target.sample_rate or not site.sample_rate or not tensor.ndim:
            return self._target.sample_rate
        if site.framing:
            audio = not site.framing.stacked and tensor.ndim > 1 and tensor.shape[-1] == site.framing.hop
        else:
            audio = tensor.size == tensor.shape[-1] >= _SHORTEST_AUDIO_SECONDS * site.sample_rate
        return round(site.sample_rate) if audio else None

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
            wanted, framing = np.atleast_2d(wanted), self._site.framing
            # The last frame is padded, and resampling may round a length either way.
            slack = (framing.length * rate / (self._site.sample_rate or rate) if framing else 0) + 2
            length = min(wanted.shape[1], output.shape[1] - self._target.delay)
            if len(wanted) == len(output) and abs(wanted.shape[1] - output.shape[1]) <= slack and length > 0:
                delayed = {name: each[:, self._target.delay :][:, :length] for name, each in signals.items()}
                return delayed | {"reference": wanted[:, :length]}
        sizes = f"{path} holds {format_shape(wanted.shape)}, but {self._site.tensor} is {format_shape(output.shape)}"
        raise DataError(sizes, fix="references must have the output's size, and be longer than Delay")


def _read_reference(path: Path, rate: int | None, window: tuple[float, float] | None) -> Array:
    """An array as stored, or audio as (channels, samples) at `rate`."""
    import soundfile
    import soxr

    try:
        if path.suffix.lower() == ".npy":
            values = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False), np.float64)
        else:
            stored = soundfile.info(path).samplerate
            start, length = (round(seconds * stored) for seconds in window) if window else (0, -1)
            samples, _ = soundfile.read(path, length, start, always_2d=True, fill_value=0 if window else None)
            values = (soxr.resample(samples, stored, rate) if rate and rate != stored else samples).T
    except (OSError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise DataError(f"cannot read the reference {path}: {error}", fix="replace the file") from error
    if not np.isfinite(values).all():
        raise DataError(f"the reference {path} holds NaN or infinity", fix="replace the file")
    return values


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
