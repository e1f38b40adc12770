"""Writes a program's header and source, and counts its memory."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.backends.c.frontend import kernel_files
from pipeline.backends.c.frontend.program import Program, border_name, braces, comment_text
from pipeline.data.transforms.audio.stft import Framing
from pipeline.qgraph.encoding import Encoding

_BLOCK = 256
_HIGHEST_RATE = 10_000_000
_STACK_BYTES, _STACK_BYTES_A_LINK, _STACK_BYTES_A_BLOCK = 768, 192, 384
_WITH_A_BLOCK = ("level", "rescale", "resample")
_CODE_BYTES_A_CALL, _HOP_BY_HOP_CODE_BYTES, _CUT_CODE_BYTES = 60, 700, 800
_BORDERS_CODE_BYTES = 600
_ALWAYS = ("wave/source", "wave/border", "wave/framing", "frame/store")
_CALLERS = "features.values"
_BYTES = {"int64_t": 8, "int32_t": 4, "float": 4, "int16_t": 2, "uint16_t": 2, "int8_t": 1, "uint8_t": 1}


@dataclass(frozen=True)
class Field:
    type: str
    name: str
    count: int


@dataclass(frozen=True)
class Form:
    """A type in which the caller can have the features."""

    suffix: str
    type: str
    store: str


@dataclass(frozen=True)
class Stream:
    hop_by_hop: bool
    history: int
    """Samples kept."""
    hop: int
    block: int = _BLOCK


def stream_of(program: Program, clip_samples: int | None) -> Stream | None:
    """A stream that needs the whole clip can only be offered where a clip's length is known."""
    stretch = program.stretch or 1
    hop = max(round(program.framing.hop * stretch), 1)
    if not program.whole_clip:
        return Stream(True, math.ceil((program.framing.span + 2) * stretch) + program.lookback + _BLOCK, hop)
    history = program.clip_samples or clip_samples
    return Stream(False, history, hop) if history and not program.cut else None


def struct_bytes(fields: Sequence[Field]) -> int:
    """The fields' types must go from wide to narrow."""
    size = sum(field.count * _BYTES[field.type] for field in fields)
    return size + -size % _BYTES[fields[0].type]


def render(template: str, values: Mapping[str, object]) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["comment"] = comment_text
    return templates.get_template(f"{template}.j2").render(values)


def wrapped(texts: Sequence[str]) -> list[str]:
    """Lines for a C comment."""

    def lines(text: str) -> list[str]:
        indent = "  " * text.startswith("-")
        return textwrap.wrap(comment_text(text), 116, subsequent_indent=indent, break_on_hyphens=False) or [""]

    return [line for text in texts for line in lines(text)]


class Rendering:
    def __init__(self, program: Program, stream: Stream | None, encoding: Encoding | None = None) -> None:
        self._program, self._stream = program, stream
        program.store_as(encoding)
        self.forms = _forms(program, encoding)
        names = [*program.kernels, *_ALWAYS, *(["wave/history"] if stream else [])]
        self._kernels = kernel_files.with_needs(names, fixed_point=program.FIXED_POINT)
        self._real = "int32_t" if program.FIXED_POINT else "float"
        self._matrices = self._assign_matrices()

    def _assign_matrices(self) -> list[tuple[str, int]]:
        """Where the features lie, and their size, after each step that moves them.

        Last they lie in the caller's buffer, unless a step has to work on them there and they may be of another type.
        """
        program = self._program
        frames = program.cut.context + program.cut.length if program.cut else program.frames
        sizes = [frames * program.values, *(step.size for step in program.matrix_steps if step.size)]
        matrices = [(f"work->matrix{index % 2}", size) for index, size in enumerate(sizes)]
        if program.matrix_steps and self.forms[-1].store != "store_reals":
            return matrices
        return [*matrices[:-1], (_CALLERS, sizes[-1])]

    def _matrix_lines(self) -> list[str]:
        lines, names = [], [f"((real *){name})" if name == _CALLERS else name for name, _ in self._matrices]
        for step in self._program.matrix_steps:
            source, target = (names.pop(0), names[0]) if step.size else (names[0], "")
            lines += [line.replace("{source}", source).replace("{target}", target) for line in step.lines]
        last, size = self._matrices[-1]
        return lines if last == _CALLERS else [*lines, f"features.put({last}, {size}, {_CALLERS}, 0, 1);"]

    def _work(self) -> list[Field]:
        program = self._program
        reals = dict(program.frame_floats)
        for buffer, size in self._matrices:
            if buffer != _CALLERS:
                name = buffer.removeprefix("work->")
                reals[name] = max(reals.get(name, 0), size)
        if program.resamples:
            reals["cache"] = 1 << (program.framing.length + 1).bit_length()
        counters, converted = [Field("int64_t", "cached", 2)] if program.resamples else [], []
        if program.cut:
            reals["input"] = self.outputs
            counters.append(Field("int64_t", "counts", 2))
            converted = [
                Field(each.type, "converted", self.outputs) for each in self.forms if each.store != "store_reals"
            ]
        counters += [Field("int32_t", name, count) for name, count in program.integers.items()]
        return [*counters, *(Field(self._real, name, count) for name, count in sorted(reals.items())), *converted]

    @property
    def outputs(self) -> int:
        return self._matrices[-1][1]

    @property
    def work_bytes(self) -> int:
        return struct_bytes(self._work())

    @property
    def stream_bytes(self) -> int:
        if self._stream is None:
            return 0
        if self._program.cut:
            return _aligned(8 + self.work_bytes + 4 + 2 * self._stream.history)
        frames = self._matrices[0][1] if self._stream.hop_by_hop else 0
        return _aligned(16 + self.work_bytes + 8 + 4 * frames + 2 * self._stream.history)

    @property
    def library_ram_bytes(self) -> int:
        return kernel_files.library_ram_bytes(self._kernels)

    @property
    def stack_bytes(self) -> int:
        links = [link for link in self._program.links if link.type]
        blocks = sum(link.type.startswith(_WITH_A_BLOCK) for link in links) + ("matrix/as_wave" in self._kernels)
        return _STACK_BYTES + _STACK_BYTES_A_LINK * len(links) + _STACK_BYTES_A_BLOCK * blocks

    @property
    def code_bytes(self) -> int:
        calls = len(self._program.links) + len(self._program.frame_lines) + len(self._matrix_lines())
        hops = _HOP_BY_HOP_CODE_BYTES if self._stream and self._stream.hop_by_hop else 0
        cut = _CUT_CODE_BYTES if self._program.cut else 0
        borders = _BORDERS_CODE_BYTES if self._program.defines["OTHER_BORDERS"] else 0
        return kernel_files.code_bytes(self._kernels) + _CODE_BYTES_A_CALL * calls + hops + cut + borders

    def files(self, name: str, summary: Sequence[str], clip_samples: int | None) -> dict[str, str]:
        program, framing = self._program, self._program.framing
        layout = braces(framing.length, framing.hop, framing.offset, reach_of(framing), border_name(framing.border))
        clip_rule = "of any length" if program.fixes_length else f"of {clip_samples} samples at {program.rate} Hz"
        values = {
            "name": name,
            "NAME": name.upper(),
            "program": program,
            "cut": program.cut,
            "stream": self._stream,
            "forms": self.forms,
            "real": self._real,
            "summary": wrapped(summary),
            "kernels": kernel_files.sources(self._kernels),
            "frame_layout": layout,
            "first_matrix": self._matrices[0][0],
            "matrix_lines": self._matrix_lines(),
            "work": self._work(),
            "sizes": self,
            "highest_rate": _HIGHEST_RATE,
            "clip_rule": clip_rule,
        }
        form = "framed" if program.cut else "clip"
        return {f"{name}.{kind}": render(f"{form}.{kind}", values) for kind in "hc"}


def _forms(program: Program, encoding: Encoding | None) -> list[Form]:
    integers = [Form("_quantized", f"{encoding.dtype}_t", "store_integers")] if encoding else []
    if program.FIXED_POINT:
        return integers or [Form("", "float", "store_floats")]
    return [Form("", "float", "store_reals"), *integers]


def reach_of(framing: Framing) -> int:
    """What makes `(samples + reach) // hop` the number of frames."""
    if framing.causal:
        return framing.hop - 1 - framing.offset
    return framing.hop - 1 if framing.pad_end else 2 * framing.padding - framing.span + framing.hop


def _aligned(size: int) -> int:
    return size + -size % 8
