"""How a Target's tensor lies in time, as the steps and cells before it show."""

from dataclasses import replace

from pipeline.data.stimuli import Stimuli
from pipeline.data.transformation import Combination, Transformation
from pipeline.data.transforms.audio.librosa_steps import TrimSilence
from pipeline.data.transforms.audio.waveform import Align, FixLength
from pipeline.data.transforms.frames import Features
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.model.cells.piece import Port
from pipeline.model.cells.wiring import Wiring
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError
from pipeline.targets.base import Site

_TRIAL_SECONDS = 17
"""A length that nobody crops or pads clips to."""


def timed(site: Site, port: Port, wiring: Wiring, stimuli: Stimuli | None) -> Site:
    signal: Spec | None
    if step := wiring.operations.get(port.cell):
        signal, framing = step.spec, Framing(stacked=True) if isinstance(step.spec, Features) else None
    else:
        signal, framing = wiring.fed(port.cell), wiring.head(port.cell).stream.framing
    frame_rate = signal.frame_rate if isinstance(signal, Features) else None
    return replace(
        site,
        framing=framing,
        sample_rate=signal.sample_rate if signal else None,
        frame_seconds=framing.hop / frame_rate if framing and frame_rate else None,
        overhang=_overhang(signal),
        seconds=_seconds(signal) if signal else None,
        follows_files=_follows_files(wiring, stimuli),
        shifted_by=next((name for name, step, spec in _steps(wiring, stimuli) if _shifts(step, spec)), ""),
    )


def _overhang(spec: Spec | None) -> tuple[float, float]:
    if not (isinstance(spec, Features) and spec.frame_rate and (origin := spec.origin)):
        return 0, 0
    rate = spec.frame_rate * origin.hop
    return origin.offset / rate, (origin.offset + origin.length - origin.hop) / rate


def _seconds(spec: Spec) -> float | None:
    samples = spec.shape[1] if spec.layout else None
    return samples / spec.sample_rate if samples and spec.sample_rate else None


def _steps(wiring: Wiring, stimuli: Stimuli | None) -> list[tuple[str, Transformation, Spec]]:
    """Each step's section, the step, and what it reads."""
    own = zip(stimuli.front_end.steps, stimuli.steps, strict=False) if stimuli and stimuli.front_end else ()
    steps = [(name, step, before.spec) for (name, step), before in own]
    return steps + [(each.name, each.step, wiring.signals[each.inputs[0]]) for each in wiring.operations.values()]


def _follows_files(wiring: Wiring, stimuli: Stimuli | None) -> bool:
    if not (stimuli and stimuli.front_end and stimuli.front_end.source.sample_rate):
        return False
    return all(_keeps_length(step, spec) for _, step, spec in _steps(wiring, stimuli))


def _shifts(step: Transformation, spec: Spec) -> bool:
    resizes = isinstance(step, PadCrop | Rescale) or (isinstance(step, FixLength) and step.align is not Align.START)
    if resizes and spec.sample_rate:
        return step.output_spec(spec).shape[1] != spec.shape[1]
    return isinstance(step, TrimSilence)


def _keeps_length(step: Transformation, spec: Spec) -> bool:
    if isinstance(step, Combination) or not spec.sample_rate:
        return True
    try:
        after = step.output_spec(replace(spec, shape=(1, round(_TRIAL_SECONDS * spec.sample_rate), spec.shape[2])))
    except SectionError:
        return False
    return isinstance(after, Features) or abs((_seconds(after) or 0) - _TRIAL_SECONDS) < 1e-3
