"""A front end while it is being written: first steps on the waveform, then on each frame, then on all frames."""

import itertools
import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.borders import Border
from pipeline.model.streaming.stream import Framing as Cut
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Spec

SAMPLE_BY_SAMPLE = Framing(length=1, hop=1, span=1, center=False, border=Border.CONSTANT, pad_end=False)
_SAMPLES_AT_ONCE = 128


class NotExportableError(Exception):
    """Why a step has no C form, as the end of a sentence that starts with its section."""


@dataclass(frozen=True)
class Stage:
    """A section, and what goes into and comes out of it."""

    section: str
    step: Transformation
    before: Spec
    after: Spec

    @property
    def comment(self) -> str:
        return comment_text(f"[{self.section}]")


@dataclass(frozen=True)
class Link:
    """A step on the waveform: `function(state, input, arguments)`, with a state of `type`.

    Without a type, `function` is a whole statement.
    """

    type: str
    function: str
    arguments: str
    comment: str


@dataclass(frozen=True)
class MatrixStep:
    """Statements on `{source}`. Unless they work in place, they write `size` values to `{target}`."""

    lines: tuple[str, ...]
    size: int | None = None


@dataclass
class Program:
    rate: int
    """Of the caller's samples; 0 where nothing depends on it."""
    cut: Cut | None = None
    """How the frames make the inputs of a model that is run along a recording."""
    kernels: set[str] = field(default_factory=set)
    constants: list[str] = field(default_factory=list)
    table_bytes: int = 0
    links: list[Link] = field(default_factory=list)
    resamples: bool = False
    any_rate: bool = False
    """Whether it resamples before any step counts samples."""
    fixes_length: bool = False
    clip_samples: int | None = None
    """The caller's samples that make one input, where a step pads or crops to them."""
    stretch: float | None = 1
    """The caller's samples to each one of the waveform so far, where that does not depend on the clip."""
    lookback: int = 0
    """The caller's samples that the waveform's filters need around a frame."""
    whole_clip: list[str] = field(default_factory=list)
    """The sections that keep a stream from working hop by hop."""
    whole_window: list[str] = field(default_factory=list)
    """The sections that a stream applies to its window of frames when it is read."""
    framing: Framing = SAMPLE_BY_SAMPLE
    frames: int = 0
    width: int = 1
    frames_in_rows: bool = True
    frame_lines: list[str] = field(default_factory=list)
    frame_buffer: str = "work->frame0"
    frame_floats: dict[str, int] = field(default_factory=dict)
    reserved: set[str] = field(default_factory=set)
    """The frame buffers whose values a later step needs."""
    channels: int = 1
    planes: int = 1
    """The channels that a frame's values were sorted into, one after another."""
    reshaped: bool = False
    pads_last_input: bool = True
    matrix_steps: list[MatrixStep] = field(default_factory=list)
    defines: dict[str, object] = field(default_factory=lambda: {"FITS_VECTORS": 1, "OTHER_BORDERS": 0})
    integers: dict[str, int] = field(default_factory=dict)
    """Further arrays in the work."""
    bound: float = 1
    """The largest size that a value can have now, which fixed point makes room for."""
    largest: float = 0
    """The largest that any feature or constant can have."""
    _defined: dict[tuple[str, str], str] = field(default_factory=dict)

    FIXED_POINT: ClassVar[bool] = False

    @property
    def batch(self) -> int:
        return _SAMPLES_AT_ONCE if self.framing is SAMPLE_BY_SAMPLE else 1

    @property
    def values(self) -> int:
        """In one frame, with the channels last."""
        return self.width * self.channels

    @property
    def count(self) -> object:
        """The values in `frame_buffer`, in C."""
        return "count" if self.batch > 1 else self.values

    @property
    def framewise(self) -> bool:
        """Whether a step that works on each frame can still do so as that frame arrives."""
        return not (self.matrix_steps or self.reshaped or self.batch > 1)

    def start(self, sample_scale: float) -> None:
        self.defines["SAMPLE_SCALE"] = literal(sample_scale)

    def real(self, value: float) -> str:
        """A feature's value in C."""
        return literal(value)

    def weight(self, value: float) -> str:
        """A factor in C."""
        return literal(value)

    def reals(self, name: str, values: ArrayLike) -> str:
        return self.table(name, np.asarray(values, float))

    def weights(self, name: str, values: ArrayLike) -> str:
        return self.table(name, np.asarray(values, float))

    def twiddles(self, name: str, values: ArrayLike) -> str:
        return self.table(name, np.asarray(values, float))

    def require_float(self, what: str) -> None:
        """For what fixed point cannot do."""

    def settle(self, stage: Stage | None) -> None:
        """Makes the values plain features, for a step or for the result."""

    def store_as(self, encoding: Encoding | None) -> None:
        if encoding:
            self.kernels.add("frame/store_integers")
            low, high = (literal(each - encoding.zero_point) for each in encoding.limits)
            self.defines |= {"INPUT_TYPE": f"{encoding.dtype}_t", "INPUT_ZERO_POINT": f"({encoding.zero_point})"}
            self.defines |= {"INPUT_SCALE": literal(encoding.scale), "INPUT_LOWEST": f"({low})", "INPUT_HIGHEST": high}

    def border(self, border: Border) -> str:
        if border is not Border.CONSTANT:
            self.defines["OTHER_BORDERS"] = 1
        return border_name(border)

    def constant(self, c_type: str, name: str, *members: object, array: bool = False) -> str:
        return self._define(c_type, name, f"{'[]' * array} = {braces(*members)}", 4 * 5 * len(members) if array else 0)

    def table(self, name: str, values: ArrayLike) -> str:
        array = np.ravel(values)
        if array.dtype.kind == "f":
            # What is zero but for rounding may round another way on another CPU.
            c_type, items = "float", map(literal, np.where(np.abs(array) < 1e-12 * np.abs(array).max(), 0, array))
        else:
            c_type, items = "int32_t", map(str, array)
        body = textwrap.fill(
            ", ".join(items), 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        return self._define(c_type, name, f"[{len(array)}] = {{\n{body}\n}}", 4 * len(array))

    def _define(self, c_type: str, name: str, rest: str, size: int) -> str:
        if (c_type, rest) not in self._defined:
            self._defined[c_type, rest] = name = f"{name}_{len(self.constants)}"
            self.constants.append(f"static const {c_type} {name}{rest};")
            self.table_bytes += size
        return self._defined[c_type, rest]

    def link(self, stage: Stage, kernel: str, function: str, *arguments: object) -> None:
        self.kernels.add(f"wave/{kernel}")
        self.links.append(Link(f"{kernel}_wave", function, ", ".join(map(str, arguments)), stage.comment))

    def statement(self, text: str) -> None:
        self.links.append(Link("", text, "", ""))

    def reserve(self, buffer: str, floats: int) -> str:
        name = buffer.removeprefix("work->")
        self.frame_floats[name] = max(self.frame_floats.get(name, 0), floats)
        return buffer

    def spare_frame(self, floats: int) -> str:
        taken = {*self.reserved, self.frame_buffer}
        return self.reserve(next(name for n in itertools.count() if (name := f"work->frame{n}") not in taken), floats)

    def on_frame(self, kernel: str, statement: str) -> None:
        self._note(kernel)
        self.frame_lines.append(statement)

    def on_matrix(self, kernel: str, *lines: str, size: int | None = None) -> None:
        self._note(kernel)
        self.matrix_steps.append(MatrixStep(lines, size))

    def on_values(self, kernel: str, stage: Stage, function: str, *arguments: object) -> None:
        """Change each value on its own: hop by hop, unless an earlier step already waits for all frames."""
        if self.matrix_steps:
            self.on_matrix(kernel, call(stage, function, "{source}", size_of(stage.before), *arguments))
        else:
            self.on_frame(kernel, call(stage, function, self.frame_buffer, self.count, *arguments))

    def _note(self, kernel: str) -> None:
        self.kernels.add(kernel)
        self.largest = max(self.largest, self.bound)


Handler = Callable[[Any, Stage, Any], None]
"""Takes a program, a stage and its step."""


def call(stage: Stage | None, function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});" + (f" /* {stage.comment} */" if stage else "")


def braces(*members: object) -> str:
    return f"{{{', '.join(map(str, members))}}}"


def axes(outer: int, middle: int, inner: int) -> str:
    return "(axes)" + braces(outer, middle, inner)


def literal(value: float) -> str:
    if not abs(value) <= float(np.finfo(np.float32).max):
        raise NotExportableError(f"has a value of {value:g}, which is too large for a float")
    return f"{np.float32(value)!s}f"


def comment_text(text: str) -> str:
    """`text` without anything that could end a comment, form a trigraph or be taken for a placeholder."""
    return re.sub(r"[^\w \[\]().,:;='+-]", "_", text, flags=re.ASCII)


def border_name(border: Border) -> str:
    if border is Border.MEAN:
        raise NotExportableError("pads with MeanBorder, which has no C form")
    return f"BORDER_{border.name}"


def sizes_of(spec: Spec) -> tuple[int, ...]:
    return tuple(size or 0 for size in spec.shape)


def size_of(spec: Spec) -> int:
    """The number of values; 0 where that depends on the clip."""
    return math.prod(sizes_of(spec))
