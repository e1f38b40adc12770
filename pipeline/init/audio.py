"""The steps from a clip to a model's input: a waveform, or features. What the sizes do not show is left as a gap."""

from collections import Counter
from itertools import product

from pipeline.init.front_end import Candidate, Evidence, provider
from pipeline.init.text import guess, step, to_fill
from pipeline.recipe.sections.fields import GAP

BINS = (65, 81, 129, 161, 201, 241, 257, 321, 401, 481, 513, 1025, 2049)
"""Of the FFT lengths in common use."""
BANDS = (10, 12, 13, 20, 24, 26, 32, 40, 48, 64, 80, 96, 128)

_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
_HOP_SECONDS = (0.008, 0.01, 0.0125, 0.016, 0.02, 0.032)
_MOST_CEPSTRA = 26
_CONVENTIONS = ("TensorFlow", "torchaudio", "librosa")
_TENSORFLOW_BANDS = ((20, 4000), (125, 3800))
"""In Hz: the default of its `mfcc` operator, on which many keyword spotters were trained, and that of `tf.signal`."""


def audio_candidates(evidence: Evidence) -> list[Candidate]:
    sizes, channels = evidence.sizes, evidence.typical.shape[2]
    if len(sizes) == 1 or (len(sizes) == 2 and channels != 1 and channels in sizes):
        return _waveform(evidence)
    if len(sizes) == 2 and any(sizes):
        return _features(evidence)
    raise evidence.no_guess("recordings")


def common_rate(evidence: Evidence) -> int:
    rates: Counter[float] = Counter()
    for spec, count in evidence.files.items():
        rates[spec.sample_rate or 0] += count
    return round(rates.most_common(1)[0][0])


def typical_seconds(evidence: Evidence) -> float:
    """The commonest length where clips are cut to one, else the median."""
    durations = sorted((spec.shape[1] or 0) / (spec.sample_rate or 1) for spec in evidence.files.elements())
    commonest, count = Counter(durations).most_common(1)[0]
    return commonest if count > len(durations) / 4 else durations[len(durations) // 2]


def resample(evidence: Evidence, rate: int) -> list[str]:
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
        return [Candidate("as recorded", (f"{note}\n{provider(evidence.wanted)}", *resample(evidence, rate)))]
    sections = (sp, *resample(evidence, rate), _fix_length(evidence, length, rate))
    as_recorded = Candidate(f"{rate} Hz", sections)
    implied = next((each for each in _RATES if abs(each * typical_seconds(evidence) / length - 1) < 0.03), None)
    if implied is None:
        note = to_fill(
            f"the rate at which the model takes its {length} samples, which the files' length does not show. "
            "If they are features and not samples, write the steps that make them."
        )
        gaps = (sp, step("Resample", note, SampleRate=GAP), step("FixLength", Length=length))
        return [Candidate(as_recorded.name, sections, gaps)]
    if implied == rate:
        return [as_recorded]
    resampled = (sp, *resample(evidence, implied), _fix_length(evidence, length, implied))
    note = guess("the model was trained on clips stretched to its size with no anti-aliasing, as N2D2 does it.")
    rescaled = (sp, *resample(evidence, rate), step("Rescale", note, Width=length, Height=1))
    return [Candidate(f"resampled to {implied} Hz", resampled), Candidate("Rescale", rescaled), as_recorded]


def _features(evidence: Evidence) -> list[Candidate]:
    first, second = evidence.sizes
    time_first = first is None or (second is not None and is_time(first, second))
    frames, count = (first, second or 0) if time_first else (second, first or 0)
    channels_last = len(evidence.wanted) == 3 and evidence.wanted[2] == 1
    rate, axis = common_rate(evidence), "Rows" if time_first else "Columns"
    samples = round(typical_seconds(evidence) * rate)
    hop = _hop(samples / frames, rate) if frames else rate // 100
    window = hop * 3 // 2 if hop >= rate // 50 else hop * 5 // 2
    fft = 2 * (count - 1) if is_spectrum(count) else 1 << (window - 1).bit_length()
    head = (provider(evidence.wanted, channels_last=channels_last), *resample(evidence, rate))
    length = to_fill(
        f"the samples that give {frames} frames. To run the model along whole recordings instead, remove this step "
        "and [sp]'s size, and give the cell FrameAxis and Hop."
    )
    cropping = [step("FixLength", length, Length=GAP)] if frames else []
    gaps = (
        *head,
        *cropping,
        *(step(name, *notes, suffix="", **keys) for name, notes, keys in feature_gaps(count, TimeAxis=axis)),
    )
    likeliest = _convention(evidence.producer, channels_last)
    candidates = []
    for level, convention in product(("", "SignedPeak"), sorted(_CONVENTIONS, key=lambda each: each != likeliest)):
        sections = [*head]
        if frames:
            shortest = (frames - 1) * hop + (min(window, fft) if convention == "TensorFlow" else 0)
            sections.append(_fix_length(evidence, samples if shortest <= samples < shortest + hop else shortest, rate))
        sections += [step("NormalizeLevel", guess("each clip is scaled to its peak."), Method=level)] if level else []
        keys = {
            "Convention": convention,
            "FftLength": fft,
            "FrameLength": min(window, fft),
            "Hop": hop,
            "TimeAxis": axis,
        }
        for edges in _TENSORFLOW_BANDS if convention == "TensorFlow" and not is_spectrum(count) else [()]:
            band = dict(zip(("MinFrequency", "MaxFrequency"), edges, strict=False))
            name = ", ".join(filter(None, (convention, " to ".join(f"{edge} Hz" for edge in edges), level)))
            candidates.append(Candidate(name, (*sections, *_feature_steps(count, keys | band)), gaps))
    return candidates


def is_spectrum(count: int) -> bool:
    return count in BINS or (count > max(BANDS) and count % 2 == 1)


def feature_gaps(count: int, **known: object) -> list[tuple[str, list[str], dict[str, object]]]:
    """Each step's type, comments and keys, for frames of `count` values."""
    note = to_fill(
        "sizes do not show how features were made: copy the training code's settings, in samples. Convention is "
        "librosa, TensorFlow or torchaudio, whose defaults fill the other keys."
    )
    keys: dict[str, object] = {"Convention": GAP, "FftLength": GAP, "FrameLength": GAP, "Hop": GAP, **known}
    if is_spectrum(count):
        power = to_fill("Power is 1 for magnitudes, or 2. Add a LogTransformation if the model takes logarithms.")
        return [("Spectrogram", [note, power], keys | {"FftLength": 2 * (count - 1), "Power": GAP})]
    if count <= _MOST_CEPSTRA:
        return [("MFCC", [note], keys | {"Bands": GAP, "Coefficients": count})]
    scale = to_fill("PowerDb, AmplitudeDb, Natural or Log10. Any scaling that follows needs a step of its own.")
    return [("MelSpectrogram", [note], keys | {"Bands": count}), ("Log", [scale], {"LogScale": GAP})]


def _feature_steps(count: int, keys: dict[str, object]) -> list[str]:
    note = guess("all of this step. It fits the data, but the training code's own settings may score higher.")
    if is_spectrum(count):
        return [step("Spectrogram", note, suffix="Features", **keys)]
    if count <= _MOST_CEPSTRA:
        return [step("MFCC", note, suffix="Features", **keys, Bands=40, Coefficients=count)]
    log = step("Log", guess("the model takes the bands' logarithm."), Convention=keys["Convention"])
    return [step("MelSpectrogram", note, suffix="Features", **keys, Bands=count), log]


def is_time(size: int, other: int) -> bool:
    usual, other_usual = size in (*BANDS, *BINS), other in (*BANDS, *BINS)
    return size > other if usual == other_usual else other_usual


def _hop(estimate: float, rate: int) -> int:
    usual = [*(round(seconds * rate) for seconds in _HOP_SECONDS), 256, 512]
    nearest = min(usual, key=lambda hop: abs(hop - estimate))
    return nearest if abs(nearest - estimate) <= 0.06 * estimate else max(2, round(estimate))


def _convention(producer: str, channels_last: bool) -> str:
    if channels_last or "tf" in producer or "keras" in producer:
        return "TensorFlow"
    return "torchaudio" if "torch" in producer else "librosa"
