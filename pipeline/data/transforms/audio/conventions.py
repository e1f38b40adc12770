"""Each library's defaults for spectrograms, mel bands and MFCCs."""

from dataclasses import dataclass

from pipeline.data.transforms.audio.common import Convention, TimeAxis
from pipeline.data.transforms.audio.mel import DctNorm, MelNorm, MelScale, Triangles
from pipeline.data.transforms.borders import Border


@dataclass(frozen=True, kw_only=True)
class Defaults:
    fft_length: int | None
    """None where the library asks for the frame and the hop, and pads to a power of two."""
    hops_per_frame: int | None
    mel_hop: int | None
    center: bool
    border: Border
    centered_window: bool
    power: float
    mel_power: float
    time_axis: TimeAxis
    bands: int
    low: float
    high: float | None
    """None is half the sample rate."""
    mel_scale: MelScale
    mel_norm: MelNorm
    triangles: Triangles
    coefficients: int
    dct_norm: DctNorm
    mfcc_top_db: float


DEFAULTS = {
    Convention.LIBROSA: Defaults(
        fft_length=2048, hops_per_frame=4, mel_hop=512, center=True, border=Border.CONSTANT, centered_window=True,
        power=1, mel_power=2, time_axis=TimeAxis.COLUMNS,
        bands=128, low=0, high=None, mel_scale="Slaney", mel_norm="Slaney", triangles="Hertz",
        coefficients=20, dct_norm="Orthonormal", mfcc_top_db=80,
    ),
    Convention.TENSORFLOW: Defaults(
        fft_length=None, hops_per_frame=None, mel_hop=None, center=False, border=Border.CONSTANT, centered_window=False,
        power=1, mel_power=1, time_axis=TimeAxis.ROWS,
        bands=20, low=125, high=3800, mel_scale="HTK", mel_norm="None", triangles="Mels",
        coefficients=13, dct_norm="HTK", mfcc_top_db=0,
    ),
    Convention.TORCHAUDIO: Defaults(
        fft_length=400, hops_per_frame=2, mel_hop=None, center=True, border=Border.MINUS_ONE_REFLECT,
        centered_window=True, power=2, mel_power=2, time_axis=TimeAxis.COLUMNS,
        bands=128, low=0, high=None, mel_scale="HTK", mel_norm="None", triangles="Hertz",
        coefficients=40, dct_norm="Orthonormal", mfcc_top_db=80,
    ),
}  # fmt: skip
