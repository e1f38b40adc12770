"""A front end while it is being written: first steps on the waveform, then on each frame, then on all frames."""

import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.borders import Border
from pipeline.model.streaming.stream import Framing as Cut
from pipeline.recipe.spec import Spec

SAMPLE_BY_SAMPLE = Framing(length=1, hop=1, span=1, center=False, border=Border.CONSTANT, pad_end=False)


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
    """A step on the waveform: `function(state, input, arguments)`, with a state of `type`."""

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
    matrix_steps: list[MatrixStep] = field(default_factory=list)

    def constant(self, c_type: str, name: str, *members: object) -> str:
        name = f"{name}_{len(self.constants)}"
        self.constants.append(f"static const {c_type} {name} = {braces(*members)};")
        return name

    def table(self, name: str, values: ArrayLike) -> str:
        array = np.ravel(values)
        if array.dtype.kind == "f":
            # What is zero but for rounding may round another way on another CPU.
            c_type, items = "float", map(literal, np.where(np.abs(array) < 1e-12 * np.abs(array).max(), 0, array))
        else:
            c_type, items = "int32_t", map(str, array)
        name = f"{name}_{len(self.constants)}"
        body = textwrap.fill(
            ", ".join(items), 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        self.constants.append(f"static const {c_type} {name}[{len(array)}] = {{\n{body}\n}};")
        self.table_bytes += 4 * len(array)
        return name

    def link(self, stage: Stage, kernel: str, function: str, *arguments: object) -> None:
        self.kernels.add(f"wave_{kernel}")
        self.links.append(Link(f"{kernel}_wave", function, ", ".join(map(str, arguments)), stage.comment))

    def reserve(self, buffer: str, floats: int) -> str:
        name = buffer.removeprefix("work->")
        self.frame_floats[name] = max(self.frame_floats.get(name, 0), floats)
        return buffer

    def spare_frame(self, floats: int) -> str:
        return self.reserve("work->frame1" if self.frame_buffer == "work->frame0" else "work->frame0", floats)

    def on_frame(self, kernel: str, statement: str) -> None:
        self.kernels.add(kernel)
        self.frame_lines.append(statement)

    def on_matrix(self, kernel: str, *lines: str, size: int | None = None) -> None:
        self.kernels.add(kernel)
        self.matrix_steps.append(MatrixStep(lines, size))

    def on_values(self, kernel: str, stage: Stage, function: str, *arguments: object) -> None:
        """Change each value on its own: hop by hop, unless an earlier step already waits for all frames."""
        if self.matrix_steps:
            self.on_matrix(kernel, call(stage, function, "{source}", size_of(stage.before), *arguments))
        else:
            self.on_frame(kernel, call(stage, function, self.frame_buffer, self.width, *arguments))


Handler = Callable[[Program, Stage, Any], None]


def call(stage: Stage | None, function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});" + (f" /* {stage.comment} */" if stage else "")


def braces(*members: object) -> str:
    return f"{{{', '.join(map(str, members))}}}"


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
