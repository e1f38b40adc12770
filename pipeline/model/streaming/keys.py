"""The keys that make an ONNX cell a streaming one, and their check against the model."""

import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.model.streaming.stream import Framing, Stream
from pipeline.recipe.sections.registry import Section, keys
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import SectionError, SizeError, did_you_mean


@keys
class StreamKeys(Section):
    state: tuple[str, ...] = ()
    """`INPUT=OUTPUT` pairs: at each frame, the input takes what the output gave at the frame before. It starts each
    recording at zero, or at its InitialState."""
    state_shapes: tuple[str, ...] = ()
    """`INPUT=2x1x128` pairs, for state whose sizes the model leaves open. Otherwise an open size is 1."""
    initial_state: tuple[str, ...] = ()
    """`INPUT=VALUE` pairs, for state that does not start at zero. Commas separate a tensor's values."""
    initial_state_file: Path | None = None
    """The same from an `.npz` file, with an array for each such input under its name."""
    constants: tuple[str, ...] = ()
    """`INPUT=VALUE` pairs for inputs that never change, such as `sr=16000`. Commas separate a tensor's values."""
    frame_length: Annotated[PositiveInt, Field(le=2**24)] | None = None
    """Steps of the recording in each frame, without the context. Unset: the input's size less the context."""
    hop: PositiveInt | None = None
    """Steps from the start of one frame to the start of the next. Unset: FrameLength."""
    context: Annotated[NonNegativeInt, Field(le=2**24)] = 0
    """Earlier steps that are put before each frame; zeros at the start of a recording."""
    frame_axis: int = -1
    """The axis of the model's inputs along which time runs, counting the batch as 0; -1 is the last."""
    stacked_frames: bool = False
    """Whether each row of a stimulus is one frame, for a model whose input has no time axis."""
    calibration_frames: Annotated[int, Field(ge=-1)] = 4096
    """The most frames to calibrate on, spread over the recordings; -1 is all. The state runs through every frame."""

    @property
    def streaming(self) -> bool:
        return bool(self.state or self.frame_length or self.hop or self.context or self.stacked_frames)

    def stream(self, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> tuple[Stream, list[SectionError]]:
        """How to feed a model that declares these tensors, and every fault. With faults, the Stream is partial."""
        errors: list[SectionError] = []
        specs = dict(inputs)
        state: dict[str, str] = {}
        constants: dict[str, Array] = {}
        initial: dict[str, Array] = {}

        def set_shape(name: str, text: str) -> None:
            specs[name] = _shaped(name, text, specs[name])

        def add_state(name: str, source: str) -> None:
            state[name] = source
            specs[name] = _state_spec(name, specs[name], source, outputs)

        def add_constant(name: str, text: str) -> None:
            if name in state:
                raise SectionError("Constants", f"{name} is also a State input", fix="keep it in one of the two")
            constants[name] = _tensor("Constants", name, text, specs[name])
            specs[name] = replace(specs[name], shape=constants[name].shape)

        def start_at(name: str, text: str) -> None:
            _require_state("InitialState", name, state)
            initial[name] = _tensor("InitialState", name, text, specs[name])

        errors += _each_pair("StateShapes", self.state_shapes, inputs, set_shape)
        errors += _each_pair("State", self.state, inputs, add_state, outputs)
        errors += _each_pair("Constants", self.constants, inputs, add_constant)
        if not errors:
            errors += _each_pair("InitialState", self.initial_state, inputs, start_at)
        try:
            if self.initial_state_file and not errors:
                initial |= _stored_state(self.initial_state_file, {name: specs[name] for name in state}, initial)
        except SectionError as error:
            errors.append(error)
        data = {name: spec for name, spec in specs.items() if name not in state and name not in constants}
        framing = None
        if not data and (state or constants):
            errors.append(SectionError("State" if state else "Constants", "no input is left for the data"))
        elif self.streaming and not errors:
            try:
                framing = self._framing(data)
                specs |= {name: _frame_spec(name, spec, framing) for name, spec in data.items()}
            except SectionError as error:
                errors.append(error)
        return Stream(specs, framing, state, constants, self.calibration_frames, initial), errors

    def _framing(self, data: Mapping[str, Spec]) -> Framing:
        if self.calibration_frames == 0:
            raise SectionError("CalibrationFrames", "0 frames cannot calibrate anything", fix="write -1 for all")
        if self.stacked_frames:
            if self.frame_length or self.hop or self.context:
                problem = "stacked frames are already cut, so FrameLength, Hop and Context cannot apply"
                raise SectionError("StackedFrames", problem, fix="remove those keys, or this one")
            return Framing(stacked=True)
        for name, spec in data.items():
            if not -len(spec.shape) <= self.frame_axis < len(spec.shape):
                problem = f"input {name} ({format_shape(spec.shape)}) has no axis {self.frame_axis}"
                raise SizeError("FrameAxis", problem, fix="name the time axis, or list the input in Constants")
        declared = next(filter(None, (spec.shape[self.frame_axis] for spec in data.values())), None)
        length = self.frame_length or (declared and declared - self.context)
        if length is None:
            problem = f"the model leaves the length of {', '.join(data)} open"
            raise SizeError("FrameLength", problem, fix="set FrameLength to the number of new steps in a frame")
        if length <= 0:
            problem = f"a context of {self.context} leaves nothing of the model's {declared} steps"
            raise SizeError("Context", problem, fix=f"set Context below {declared}")
        return Framing(length, self.hop or length, self.context, self.frame_axis)


def _each_pair(
    key: str,
    words: Iterable[str],
    inputs: Mapping[str, Spec],
    use: Callable[[str, str], None],
    outputs: Iterable[str] = (),
) -> list[SectionError]:
    errors = []
    seen = set()
    for word in _rejoined(words):
        name, _, value = word.rpartition("=")
        try:
            if not name or not value:
                raise SectionError(key, f"{word} is not a pair", fix=f"write INPUT={'OUTPUT' if outputs else 'VALUE'}")
            if name not in inputs:
                swapped = f"the input comes first: write {value}={name}" if value in inputs else ""
                notes = [f"its inputs are {', '.join(inputs)}"]
                fix = swapped or did_you_mean(name, inputs)
                raise SectionError(key, f"the model has no input {name}", notes=notes, fix=fix)
            if name in seen:
                raise SectionError(key, f"{name} is given twice", fix="keep one of the pairs")
            seen.add(name)
            use(name, value)
        except SectionError as error:
            errors.append(error)
    return errors


def _rejoined(words: Iterable[str]) -> list[str]:
    """The pairs of a list that was split at spaces, also where they were typed as `h = hn, c = cn`."""
    pairs: list[str] = []
    for word in words:
        if pairs and (word[:1] == "=" or pairs[-1][-1:] == "=" or (pairs[-1][-1:] == "," and _is_number(word))):
            pairs[-1] += word
        else:
            pairs.append(word)
    return [pair for joined in pairs for pair in _apart(joined.rstrip(","))]


def _apart(text: str) -> list[str]:
    """Splits `h=hn,c=cn`, but neither a tensor's values nor a name that holds a comma."""
    return re.split(r",(?=[^,=]+=)", text) if text.count("=") > 1 else [text]


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"[-+.,\deE]+", word))


def _shaped(name: str, text: str, spec: Spec) -> Spec:
    if not re.fullmatch(r"[0-9]{1,7}([x,][0-9]{1,7})*", text):
        raise SectionError("StateShapes", f"{text} is not a shape", fix=f"write sizes such as {name}=2x1x128")
    shaped = replace(spec, shape=tuple(map(int, re.split("[x,]", text))))
    if not _compatible(spec, shaped) or np.prod(np.array(shaped.shape, float)) > 2**28:
        problem = f"{name} cannot be {text}: the model declares {format_shape(spec.shape)}"
        raise SizeError("StateShapes", problem, fix="keep the declared sizes, and fill in only the open ones")
    return shaped


def _state_spec(name: str, spec: Spec, source: str, outputs: Mapping[str, Spec]) -> Spec:
    if source not in outputs:
        notes = [f"its outputs are {', '.join(outputs)}"]
        raise SectionError("State", f"the model has no output {source}", notes=notes, fix=did_you_mean(source, outputs))
    fed = outputs[source]
    if not _compatible(spec, fed) or spec.dtype != fed.dtype:
        fitting = [
            other for other, each in outputs.items() if each.shape and _compatible(spec, each) and other != source
        ]
        fix = f"outputs of that size: {', '.join(fitting)}" if fitting else "pair each input with its own next value"
        raise SizeError("State", f"output {source} ({fed}) cannot feed input {name} ({spec})", fix=fix)
    sizes = zip(spec.shape, fed.shape or spec.shape, strict=False)
    return replace(spec, shape=tuple(own or other or 1 for own, other in sizes) or fed.shape)


def _compatible(left: Spec, right: Spec) -> bool:
    if not left.shape or not right.shape:  # A model need not declare a rank.
        return True
    same_rank = len(left.shape) == len(right.shape)
    return same_rank and all(a is None or b is None or a == b for a, b in zip(left.shape, right.shape, strict=True))


def _tensor(key: str, name: str, text: str, spec: Spec) -> Array:
    words = [{"true": "1", "false": "0"}.get(word.lower(), word) for word in text.split(",")]
    try:
        exact = np.array(words, np.float64)
    except ValueError:
        example = 16000 if key == "Constants" else 0.5
        raise SectionError(key, f"{text} is not a number", fix=f"write {name}={example} or the like") from None
    values = _typed(key, name, exact, spec, text)
    shape = [size or 1 for size in spec.shape]
    if values.size == 1:
        return np.full(shape, values[0])
    if spec.shape == (None,):
        return values
    if values.size != np.prod(shape):
        problem = f"input {name} is {format_shape(spec.shape)}, but {values.size} values are given"
        raise SizeError(key, problem, fix="give one value for all, or one for each")
    return values.reshape(shape)


def _typed(key: str, name: str, exact: Array, spec: Spec, described: str) -> Array:
    with np.errstate(all="ignore"):
        values = exact.astype(spec.dtype)
    if not np.isfinite(values).all() or (values.dtype.kind != "f" and not np.array_equal(values, exact)):
        raise SectionError(key, f"input {name} is {spec.dtype}, which cannot hold {described}")
    return values


def _require_state(key: str, name: str, state: Mapping[str, object]) -> None:
    if name not in state:
        fix = did_you_mean(name, state) or f"name one of those in State: {', '.join(state) or 'it has none'}"
        raise SectionError(key, f"{name} is not a state input", fix=fix)


def _stored_state(path: Path, state: Mapping[str, Spec], listed: Mapping[str, Array]) -> dict[str, Array]:
    key, fix = "InitialStateFile", "write it with numpy.savez(path, INPUT=array)"
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
            stored = {name: file[name].astype(np.float64, casting="same_kind") for name in file}
    except (OSError, ValueError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise SectionError(key, f"cannot read {path}: {error}", fix=fix) from error
    if not stored:
        raise SectionError(key, f"{path} holds no arrays", fix=fix)
    for name, values in stored.items():
        _require_state(key, name, state)
        shape = [size or 1 for size in state[name].shape]
        if name in listed:
            raise SectionError(key, f"{name} is in InitialState too", fix="keep one of the two")
        if values.squeeze().shape != tuple(size for size in shape if size != 1):
            problem = f"{name} is {format_shape(values.shape)} in {path.name}, but the input is {state[name]}"
            raise SizeError(key, problem, fix="store it in the input's shape")
        stored[name] = _typed(key, name, values, state[name], f"the values in {path.name}").reshape(shape)
    return stored


def _frame_spec(name: str, spec: Spec, framing: Framing) -> Spec:
    shape = list(spec.shape)
    if not framing.stacked:
        steps, declared = framing.context + framing.length, shape[framing.axis]
        if declared not in (None, steps):
            frame = f"Context={framing.context} and FrameLength={framing.length} make frames of {steps} steps"
            problem = f"{frame}, but input {name} ({format_shape(spec.shape)}) takes {declared} on axis {framing.axis}"
            fix = f"make them add up to {declared}, or set FrameAxis; if {name} is not the data, list it in State"
            if steps in spec.shape[1:]:
                fix = f"write FrameAxis={spec.shape.index(steps, 1)}"
            raise SizeError("FrameLength", problem, fix=fix)
        shape[framing.axis] = steps
    return replace(spec, shape=(shape[0] or 1, *shape[1:]) if shape else ())
