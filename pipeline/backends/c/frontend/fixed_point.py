"""The form of the steps for cores with no FPU.

Samples stay as they came while their gains add up in octaves. A spectrum is scaled frame by frame and band by band, and
goes to octaves at once. Only a logarithm or `settle` makes features, whose fractional bits follow from their bounds.
"""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from pipeline.backends.c.frontend import frame_steps
from pipeline.backends.c.frontend.feature_steps import FEATURE_STEPS, require_one_level, require_one_peak
from pipeline.backends.c.frontend.frame_steps import FRAME_STEPS, Rows
from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, call, literal, size_of
from pipeline.backends.c.frontend.wave_steps import WAVE_STEPS, affine_terms, level_of
from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.bands import Bank, ERBBands, FilterBank
from pipeline.data.transforms.audio.complex_steps import STFT, Magnitude
from pipeline.data.transforms.audio.logarithm import Log, Logarithm
from pipeline.data.transforms.audio.spectral import MFCC, MelKeys, MelSpectrogram, Spectrogram, StftKeys
from pipeline.data.transforms.audio.waveform import MixChannels, NormalizeLevel, PreEmphasis, Resample
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.data.transforms.levels import Normalize
from pipeline.qgraph.encoding import Encoding

_SAMPLE_BITS, _FEATURE_BITS, _WEIGHT_BITS, _TWIDDLE_BITS, _OCTAVE_BITS = 23, 29, 24, 15, 16
_LEAST_FEATURE_BITS = 14
_SAMPLE_ROOM = 64
"""How many times full scale a sample may grow to."""
_LONGEST_FFT, _LONGEST_RESCALE = 4096, 1 << 16
_LARGEST_LOGARITHM = 89
"""Of any float32, in size."""
_SIGNED_PEAK_ROOM = 16
_GAIN, _FRAME_GAIN = "work->gain[0]", "work->gain[1]"


class _Held(Enum):
    SAMPLES = "samples"
    MAGNITUDES = "magnitudes"
    OCTAVES = "octaves"
    FEATURES = "features"


@dataclass
class FixedProgram(Program):
    point: int = 0
    """The features' fractional bits. A first pass with none finds the bounds."""
    held: _Held = _Held.SAMPLES
    power: float | None = None
    """What magnitudes are yet to be raised to; None while they stand for a complex spectrum."""
    growth: float = 1
    """How many times full scale the samples may have become."""

    FIXED_POINT = True

    def start(self, sample_scale: float) -> None:
        self.defines |= {"POINT": f"({self.point})"}
        self.integers["gain"] = 2
        self.bound = sample_scale
        self.statement(f"{_GAIN} = {_octaves(sample_scale / 2**_SAMPLE_BITS)};")

    def real(self, value: float) -> str:
        self.largest = max(self.largest, abs(value))
        return str(round(value * 2.0**self.point))

    def weight(self, value: float) -> str:
        return str(_weights(value))

    def reals(self, name: str, values: ArrayLike) -> str:
        return self.table(name, np.array([int(self.real(value)) for value in np.ravel(values)]))

    def weights(self, name: str, values: ArrayLike) -> str:
        return self.table(name, _weights(values))

    def twiddles(self, name: str, values: ArrayLike) -> str:
        return self.table(name, np.rint(np.multiply(values, 2**_TWIDDLE_BITS)).astype(int))

    def require_float(self, what: str) -> None:
        raise NotExportableError(f"{what}, which has no fixed-point form")

    def settle(self, stage: Stage | None) -> None:
        if self.held in (_Held.MAGNITUDES, _Held.OCTAVES):
            self.require_float("needs a spectrum before its logarithm" if stage else "the features are a spectrum")
        if self.held is _Held.SAMPLES:
            self.held, self.largest = _Held.FEATURES, self.bound
            gain = f"{_GAIN} + POINT * OCTAVE"
            self.on_frame(
                "fixed/amplify", call(None, "amplify", self.frame_buffer, self.count, gain, self.real(self.bound))
            )

    def best_point(self) -> int:
        point = _FEATURE_BITS - math.ceil(math.log2(self.largest or 1))
        if self.bound * 2.0**point < 2**_LEAST_FEATURE_BITS:
            self.require_float("the steps shrink their values too far for 32 bits")
        return point

    def store_as(self, encoding: Encoding | None) -> None:
        if encoding is None:
            self.kernels.add("fixed/store_floats")
            self.defines["FEATURE_STEP"] = literal(2.0**-self.point)
            return
        super().store_as(encoding)
        low, high = (np.clip(each * 2.0**self.point, -(2**30), 2**30) for each in encoding.range)
        gain = 4096 / (encoding.scale * 2.0**self.point)  # The kernel rounds off 12 bits.
        shift = min(max(math.frexp(gain)[1], -31), 31)
        del self.defines["INPUT_SCALE"]
        self.defines |= {"INPUT_LOWEST": f"({math.ceil(low)})", "INPUT_HIGHEST": math.floor(high)}
        self.defines |= {"INPUT_SHIFT": f"({shift})", "INPUT_FACTOR": _weights(min(gain / 2.0**shift, 1))}

    def grow(self, factor: float) -> None:
        self.growth *= factor
        if self.growth > _SAMPLE_ROOM:
            self.require_float("can make the samples too large")


def _weights(values: ArrayLike) -> "np.ndarray[tuple[int, ...], np.dtype[np.int64]]":
    if (largest := np.abs(values).max()) >= 127:
        raise NotExportableError(f"multiplies by {largest:g}, which has no fixed-point form")
    return np.asarray(np.rint(np.multiply(values, 2**_WEIGHT_BITS)), np.int64)


def _octaves(gain: float) -> str:
    return str(round(math.log2(gain) * 2**_OCTAVE_BITS)) if gain else "SILENT"


def _amplify(program: FixedProgram, stage: Stage, gain: float) -> None:
    if gain <= 0:
        program.require_float("inverts or mutes the waveform")
    program.bound *= gain
    program.statement(f"{_GAIN} += {_octaves(gain)}; /* {stage.comment} */")


def _affine(program: FixedProgram, stage: Stage, step: RangeAffine) -> None:
    terms = affine_terms(step)
    if terms is None or terms[0] or terms[2]:
        program.require_float("adds to the waveform or truncates it")
    _amplify(program, stage, terms[1] if terms else 1)


def _mix(program: FixedProgram, stage: Stage, step: MixChannels) -> None:
    _amplify(program, stage, step.weights[0] if step.weights else 1)


def _resample(program: FixedProgram, stage: Stage, step: Resample) -> None:
    """Audio at any other rate is refused."""
    if program.rate != step.sample_rate or program.stretch != 1:
        program.require_float("changes the sample rate")


def _emphasize(program: FixedProgram, stage: Stage, step: PreEmphasis) -> None:
    WAVE_STEPS[PreEmphasis](program, stage, step)
    program.grow(4 if step.extrapolates else 2)


def _pad_crop(program: FixedProgram, stage: Stage, step: PadCrop) -> None:
    if any(step.border_value):
        program.require_float("pads the waveform with a constant")
    WAVE_STEPS[PadCrop](program, stage, step)


def _rescale(program: FixedProgram, stage: Stage, step: Rescale) -> None:
    if step.width > _LONGEST_RESCALE:
        program.require_float(f"makes more than {_LONGEST_RESCALE} samples")
    WAVE_STEPS[Rescale](program, stage, step)


def _level(program: FixedProgram, stage: Stage, step: NormalizeLevel | Normalize) -> tuple[str, str, str]:
    kind, level, bottom = level_of(step)
    if level <= 0:
        program.require_float("inverts or mutes its input")
    crests = {"RMS": math.sqrt(size_of(stage.before) or 2**24), "SIGNED_PEAK": _SIGNED_PEAK_ROOM}
    crest = crests.get(kind.replace("STANDARD", "RMS"), 1)
    # What has no positive sample and touches 0 is not scaled.
    program.bound = max(level * crest + abs(bottom), program.bound if kind == "SIGNED_PEAK" else 0)
    return f"LEVEL_{kind}", _octaves(level), program.weight(bottom / level)


def _normalize_wave(program: FixedProgram, stage: Stage, step: NormalizeLevel | Normalize) -> None:
    program.link(stage, "level", "normalize", *_level(program, stage, step), f"&{_GAIN}")
    _, level, bottom = level_of(step)
    program.grow(2 + 2 * abs(bottom / level))
    program.whole_clip.append(stage.section)


def _normalize_features(program: FixedProgram, stage: Stage, step: NormalizeLevel | Normalize) -> None:
    require_one_level(stage, step)
    _, level, bottom = level_of(step)
    program.real(program.bound * (2 + 2 * abs(bottom / (level or 1))))  # Room for the values about their centre.
    arguments = _level(program, stage, step)
    statement = call(
        stage, "normalize_values", "{source}", size_of(stage.before), *arguments, program.real(program.bound)
    )
    program.on_matrix("matrix/level", statement)
    program.whole_window.append(stage.section)


def _magnitudes(program: FixedProgram, stage: Stage, step: StftKeys, bins: range) -> None:
    stft = step.stft()
    if stft.fft_length > _LONGEST_FFT:
        program.require_float(f"takes an FFT of more than {_LONGEST_FFT} points")
    peak = np.abs(stft.weights()).max() or 1
    transform, frame, spare = frame_steps.begin_spectrum(program, stage, step, stft.weights() / peak)
    bits = _FEATURE_BITS - (stft.fft_length - 1).bit_length()
    statement = call(stage, "magnitude_spectrum", transform, bits, bins.start, len(bins), frame, spare)
    program.on_frame("fixed/magnitudes", f"{_FRAME_GAIN} = {_GAIN} + {_octaves(peak)} + {statement}")
    program.held, program.power = _Held.MAGNITUDES, None if isinstance(step, STFT) else stft.power


def _spectrogram(program: FixedProgram, stage: Stage, step: StftKeys) -> None:
    _magnitudes(program, stage, step, range(step.stft().bins))


def _magnitude(program: FixedProgram, stage: Stage, step: Magnitude) -> None:
    if program.held is not _Held.MAGNITUDES or program.power:
        program.require_float("does not follow the STFT at once")
    program.power = step.power


def _to_octaves(program: FixedProgram, stage: Stage) -> bool:
    """Whether the values are a spectrum, which is then in octaves."""
    if program.held is _Held.MAGNITUDES and program.power:
        program.on_values("fixed/bins", stage, "bins_in_octaves", _FRAME_GAIN, program.weight(program.power))
        program.held = _Held.OCTAVES
    return program.held is _Held.OCTAVES


def _scale(program: FixedProgram, stage: Stage, step: RangeAffine) -> None:
    before, factor, after = affine_terms(step) or (0, 0, 0)
    if factor > 0 and not (before or after) and _to_octaves(program, stage):
        program.on_values("frame/affine", stage, "scale_values", _octaves(factor), program.weight(1), 0)
    else:
        _on_features(FEATURE_STEPS[RangeAffine])(program, stage, step)


def _bank(program: FixedProgram, stage: Stage, step: Bank) -> None:
    if program.held is _Held.MAGNITUDES:
        _add_bands(program, stage, Rows.of(step.matrix(stage.before)))
    else:
        _on_features(FEATURE_STEPS[type(step)])(program, stage, step)


def _add_bands(program: FixedProgram, stage: Stage, rows: Rows) -> None:
    power = program.power or 0
    if power not in (1, 2) or min(row.min() for row in rows.weights) < 0:
        program.require_float("adds up something other than magnitudes or power")
    sums = [row.sum() or 1 for row in rows.weights]
    weights = program.weights(
        "band", np.concatenate([row / total for row, total in zip(rows.weights, sums, strict=True)])
    )
    tables = (
        program.table("band_spans", rows.spans),
        weights,
        program.table("band_gains", [int(_octaves(s)) for s in sums]),
    )
    target = program.spare_frame(len(sums))
    statement = call(
        stage, "bands_in_octaves", program.frame_buffer, _FRAME_GAIN, int(power), *tables, len(sums), target
    )
    program.on_frame("fixed/bands", statement)
    program.frame_buffer, program.width, program.held = target, len(sums), _Held.OCTAVES


def _mel(program: FixedProgram, stage: Stage, step: MelKeys) -> None:
    rows = Rows.of_mel(stage, step)
    _magnitudes(program, stage, step, rows.inputs)
    _add_bands(program, stage, rows)


def _take_logarithm(program: FixedProgram, stage: Stage, log: Logarithm, count: int) -> None:
    if not _to_octaves(program, stage):
        program.require_float("takes the logarithm of something other than a spectrum")
    program.held, program.bound = _Held.FEATURES, log.factor * _LARGEST_LOGARITHM + abs(log.shift)
    factor = program.weight(log.factor * math.log(2) * 2.0 ** (program.point - _OCTAVE_BITS))
    arguments = (factor, _octaves(log.floor), _octaves(log.offset), program.real(log.shift))
    program.on_values("frame/logarithm", stage, "take_logarithm", *arguments)
    frame_steps.refer_to_peak(program, stage, log, count)


def _mfcc(program: FixedProgram, stage: Stage, step: MFCC) -> None:
    _mel(program, stage, step)
    _take_logarithm(program, stage, step.logarithm(), program.frames * program.width)
    frame_steps.take_cepstra(program, stage, step)


def _log(program: FixedProgram, stage: Stage, step: Log) -> None:
    _take_logarithm(program, stage, require_one_peak(stage, step), size_of(stage.before))


def _on_features(handler: Handler) -> Handler:
    def settled(program: FixedProgram, stage: Stage, step: object) -> None:
        program.settle(stage)
        handler(program, stage, step)

    return settled


FIXED_WAVE_STEPS: dict[type, Handler] = WAVE_STEPS | {
    RangeAffine: _affine,
    MixChannels: _mix,
    Resample: _resample,
    PreEmphasis: _emphasize,
    PadCrop: _pad_crop,
    Rescale: _rescale,
    Normalize: _normalize_wave,
    NormalizeLevel: _normalize_wave,
}
FIXED_FRAME_STEPS: dict[type, Handler] = FRAME_STEPS | {
    STFT: _spectrogram,
    Spectrogram: _spectrogram,
    MelSpectrogram: _mel,
    MFCC: _mfcc,
}
_LEVELS: dict[type, Handler] = {Normalize: _normalize_features, NormalizeLevel: _normalize_features}
FIXED_FEATURE_STEPS: dict[type, Handler] = {
    **{kind: _on_features(handler) for kind, handler in (FEATURE_STEPS | _LEVELS).items()},
    Log: _log,
    Magnitude: _magnitude,
    FilterBank: _bank,
    ERBBands: _bank,
    RangeAffine: _scale,
}
