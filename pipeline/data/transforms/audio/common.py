"""What the audio steps share: conventions, and the checks on their input."""

from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import Field

from pipeline.data.transforms.frames import TO_FLOAT, Features, require_dtype
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SizeError

T = TypeVar("T")

Rate = Annotated[int, Field(gt=0, le=10_000_000)]


class Convention(StrEnum):
    LIBROSA = "librosa"
    TENSORFLOW = "TensorFlow"
    TORCHAUDIO = "torchaudio"


class TimeAxis(StrEnum):
    ROWS = "Rows"
    COLUMNS = "Columns"

    @property
    def axis(self) -> int:
        return 0 if self is TimeAxis.ROWS else 1


def chosen(given: T | None, default: T) -> T:
    return default if given is None else given


def require_waveform(spec: Spec) -> None:
    if isinstance(spec, Features):
        fix = "move it before the step that cuts frames; the mel and MFCC steps compute their own spectrogram"
        raise SizeError("", f"this step takes a waveform, but its input is already features of {spec}", fix=fix)
    if spec.shape[0] not in (1, None):
        fix = "apply it to audio files, or make the data one row with ReshapeTransformation and NbRows=1"
        raise SizeError("", f"this step takes a waveform, which is one row, but its input is {spec}", fix=fix)
    require_dtype(spec, "float32", "float64", fix=TO_FLOAT)


def require_frames(spec: Spec) -> Features:
    if not isinstance(spec, Features):
        fix = "put a Frame, STFT, spectrogram, mel or MFCC step before this one"
        raise SizeError("", f"this step works on frames, but its input of {spec} does not come in frames", fix=fix)
    return spec


def known_rate(spec: Spec, declared: int | None, key: str = "SampleRate") -> float:
    """The waveform's rate, which must agree with the one that the section's `key` declares."""
    if declared and spec.sample_rate and declared != spec.sample_rate:
        problem = f"{key} is {declared} Hz, but the input is {spec}"
        raise SizeError(key, problem, fix=f"add a ResampleTransformation with SampleRate={declared} before this step")
    if rate := spec.sample_rate or declared:
        return rate
    raise SizeError("", f"this step needs the sample rate, and its input of {spec} has none", fix=f"set {key}")


def time_axis_of(spec: Spec, given: TimeAxis | None) -> int:
    if given:
        return given.axis
    if isinstance(spec, Features):
        return spec.time_axis
    fix = "put a spectrogram, mel or MFCC step before this one, or set TimeAxis"
    raise SizeError("", f"this step runs along time, but its input of {spec} does not come in frames", fix=fix)


def convention_of(spec: Spec, given: Convention | None) -> Convention:
    """The given convention, else that of the step which made the features."""
    inherited = spec.convention if isinstance(spec, Features) else ""
    return given or Convention(inherited or Convention.LIBROSA)
