"""Front ends that together use every kernel."""

from pipeline.data.transforms.arithmetic import Clamp, RangeAffine
from pipeline.data.transforms.audio.bands import ERBBands, NormalizeBands, StackFrames
from pipeline.data.transforms.audio.complex_steps import STFT, Magnitude
from pipeline.data.transforms.audio.deltas import Deltas
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MFCC, Frame, MelSpectrogram, Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, NormalizeLevel, PreEmphasis, Resample
from pipeline.data.transforms.geometry import PadCrop, Rescale, Reshape
from pipeline.data.transforms.levels import Normalize

KWS_MFCC = MFCC(
    convention="TensorFlow", frame_length=480, hop=320, bands=40, min_frequency=20, max_frequency=4000, coefficients=10
)
CLIP = 4000
FIX = FixLength(length=CLIP)

# name -> (steps, options)
HOP_BY_HOP = {
    "tensorflow_mfcc": ([FIX, PreEmphasis(convention="torchaudio"), KWS_MFCC], {"channels_last": True}),
    "librosa_mfcc_and_deltas": (
        [FIX, PreEmphasis(), MFCC(fft_length=512, frame_length=401, hop=160, bands=40, lifter=22), Deltas(order=2)],
        {},
    ),
    "torchaudio_log_mel": (
        [
            FIX,
            MelSpectrogram(convention="torchaudio", bands=32, hop=160),
            Log(),
            RangeAffine(first_operator="Plus", first_value=(4,), second_operator="Divides", second_value=(3,)),
            Deltas(order=2, stack="Features"),
            NormalizeLevel(method="Standard"),
        ],
        {},
    ),
    "resampled": (
        [Resample(sample_rate=8000), FixLength(seconds=0.25), PreEmphasis(), Spectrogram(convention="torchaudio")],
        {},
    ),
    "odd_fft_resized": (
        [
            FIX,
            Spectrogram(fft_length=105, hop=300, power=1.5, window="Hamming", border_type="ReflectBorder"),
            Log(relative_to_peak=True, top_db=40),
            Deltas(order=2, method="Regression", stack="None"),
            Deltas(),
            PadCrop(width=20, height=50, border_type="ConstantBorder", border_value=(1, 2)),
            RangeAffine(first_operator="Multiplies", first_value=(2, 3)),
            Rescale(width=16, height=64),
            Normalize(norm_min=-1),
        ],
        {"channels_last": True},
    ),
    "erb_bands_stacked": (
        [
            FIX,
            STFT(fft_length=480, hop=240, window="Vorbis", causal=True, complex_layout="Concatenated"),
            Magnitude(power=2),
            ERBBands(bands=12),
            RangeAffine(first_operator="Divides", first_value=(480,)),
            Log(top_db=0),
            NormalizeBands(mean=tuple(range(-40, -28)), deviation=tuple(range(9, 21))),
            Clamp(min=-1.5, max=2),
            StackFrames(frames=3, hop=2),
        ],
        {},
    ),
    "complex_planes": ([Clamp(max=0.1), FIX, STFT(fft_length=64, frame_length=50, hop=100)], {}),
    "frames": (
        [
            RangeAffine(first_operator="Divides", first_value=(8,), truncate=True),
            FIX,
            Frame(frame_length=100, hop=70, pad_end=True),
            Reshape(nb_rows=29, nb_channels=2),
        ],
        {"sample_scale": 32768.0},
    ),
}
WHOLE_CLIP = {
    "kws": ([FIX, NormalizeLevel(method="SignedPeak"), KWS_MFCC], {"channels_last": True}),
    "rescaled": ([Rescale(width=2000, height=1)], {"samples": CLIP}),
    "centred": ([PadCrop(width=CLIP, height=1), NormalizeLevel(method="RMS", level=0.1), Normalize(norm="L1")], {}),
    "wrapped": (
        [
            FixLength(length=CLIP, align="Center", border_type="WrapBorder"),
            PadCrop(width=5, height=0, additive=True, border_type="ReplicateBorder"),
            NormalizeLevel(),
            FixLength(length=CLIP + 100, align="End"),
            Normalize(norm="L2"),
        ],
        {},
    ),
}
CASES = HOP_BY_HOP | WHOLE_CLIP
