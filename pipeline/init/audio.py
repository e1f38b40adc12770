"""Guesses the steps from recordings to a model's input: a waveform, or features."""

from collections import Counter

from pipeline.init.front_end import Candidate, Evidence, provider
from pipeline.init.text import block, guess, step

_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
_FEATURE_COUNTS = (10, 12, 13, 20, 24, 26, 32, 40, 48, 64, 80, 128, 129, 161, 201, 257, 513, 1025)
_HOP_SECONDS = (0.008, 0.01, 0.0125, 0.016, 0.02, 0.032)
_MOST_CEPSTRA = 26


def audio_candidates(evidence: Evidence) -> list[Candidate]:
    sizes, channels = evidence.sizes, evidence.typical.shape[2]
    if len(sizes) == 1 or (len(sizes) == 2 and channels != 1 and channels in sizes):
        return _waveform(evidence)
    if len(sizes) == 2 and any(sizes):
        return [_features(evidence)]
    raise evidence.no_guess("recordings")


def streaming_candidate(evidence: Evidence) -> Candidate:
    return Candidate("whole recordings", (block("sp"), *_resample(evidence, common_rate(evidence))))


def common_rate(evidence: Evidence) -> int:
    rates: Counter[float] = Counter()
    for spec, count in evidence.files.items():
        rates[spec.sample_rate or 0] += count
    return round(rates.most_common(1)[0][0])


def _typical_seconds(evidence: Evidence) -> float:
    """The commonest length where clips are cut to one, else the median."""
    durations = sorted((spec.shape[1] or 0) / (spec.sample_rate or 1) for spec in evidence.files.elements())
    commonest, count = Counter(durations).most_common(1)[0]
    return commonest if count > len(durations) / 4 else durations[len(durations) // 2]


def _resample(evidence: Evidence, rate: int) -> list[str]:
    rates = sorted({round(spec.sample_rate or 0) for spec in evidence.files})
    note = guess(f"the model was trained at {rate} Hz. The files are at {', '.join(map(str, rates))} Hz.")
    return [step("Resample", note, SampleRate=rate)] if rates != [rate] else []


def _samples(evidence: Evidence) -> str:
    return "as 16-bit PCM" if evidence.takes_integers else "with samples in -1..1"


def _fix_length(evidence: Evidence, length: int, rate: int) -> str:
    note = guess(f"clips are padded with silence, or cut, to {length / rate:g} s at {rate} Hz, {_samples(evidence)}.")
    return step("FixLength", note, Length=length)


def _waveform(evidence: Evidence) -> list[Candidate]:
    sizes, rate = evidence.sizes, common_rate(evidence)
    length = None if None in sizes else max(size or 0 for size in sizes)
    sp = provider(evidence.wanted, channels_last=evidence.wanted[-1] != length)
    if length is None:
        note = guess(f"the model takes waveforms of any length, at {rate} Hz, {_samples(evidence)}.")
        return [Candidate("as recorded", (f"{note}\n{provider(evidence.wanted)}", *_resample(evidence, rate)))]
    as_recorded = Candidate(f"{rate} Hz", (sp, *_resample(evidence, rate), _fix_length(evidence, length, rate)))
    implied = next((each for each in _RATES if abs(each * _typical_seconds(evidence) / length - 1) < 0.03), rate)
    if implied == rate:
        return [as_recorded]
    resampled = (sp, *_resample(evidence, implied), _fix_length(evidence, length, implied))
    note = guess("the model was trained on clips stretched to its size with no anti-aliasing, as N2D2 does it.")
    rescaled = (sp, *_resample(evidence, rate), step("Rescale", note, Width=length, Height=1))
    return [Candidate(f"resampled to {implied} Hz", resampled), Candidate("Rescale", rescaled), as_recorded]


def _features(evidence: Evidence) -> Candidate:
    first, second = evidence.sizes
    time_first = first is None or (second is not None and _is_time(first, second))
    frames, count = (first, second or 0) if time_first else (second, first or 0)
    channels_last = len(evidence.wanted) == 3 and evidence.wanted[2] == 1
    convention = _convention(evidence.producer, channels_last)
    rate = common_rate(evidence)
    samples = round(_typical_seconds(evidence) * rate)
    hop = _hop(samples / frames, rate) if frames else rate // 100
    window = hop * 3 // 2 if hop >= rate // 50 else hop * 5 // 2
    is_spectrum = count > 128 and count % 2 == 1
    fft = 2 * (count - 1) if is_spectrum else 1 << (window - 1).bit_length()
    keys = {"Convention": convention, "FftLength": fft, "FrameLength": min(window, fft), "Hop": hop}
    keys["TimeAxis"] = "Rows" if time_first else "Columns"
    sections = [provider(evidence.wanted, channels_last=channels_last), *_resample(evidence, rate)]
    if frames:
        shortest = (frames - 1) * hop + (min(window, fft) if convention == "TensorFlow" else 0)
        sections.append(_fix_length(evidence, samples if shortest <= samples < shortest + hop else shortest, rate))
    return Candidate("features", (*sections, *_feature_steps(count, is_spectrum, keys)))


def _feature_steps(count: int, is_spectrum: bool, keys: dict[str, object]) -> list[str]:
    note = guess("all of this step. The sizes fit, but only the training code knows the features: copy its settings.")
    if is_spectrum:
        return [step("Spectrogram", note, suffix="Features", **keys)]
    if count <= _MOST_CEPSTRA:
        return [step("MFCC", note, suffix="Features", **keys, Bands=40, Coefficients=count)]
    log = step("Log", guess("the model takes the bands' logarithm."), Convention=keys["Convention"])
    return [step("MelSpectrogram", note, suffix="Features", **keys, Bands=count), log]


def _is_time(size: int, other: int) -> bool:
    usual, other_usual = size in _FEATURE_COUNTS, other in _FEATURE_COUNTS
    return size > other if usual == other_usual else other_usual


def _hop(estimate: float, rate: int) -> int:
    usual = [*(round(seconds * rate) for seconds in _HOP_SECONDS), 256, 512]
    nearest = min(usual, key=lambda hop: abs(hop - estimate))
    return nearest if abs(nearest - estimate) <= 0.06 * estimate else max(2, round(estimate))


def _convention(producer: str, channels_last: bool) -> str:
    if channels_last or "tf" in producer or "keras" in producer:
        return "TensorFlow"
    return "torchaudio" if "torch" in producer else "librosa"
