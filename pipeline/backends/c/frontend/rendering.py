"""Writes a program's header and source, and counts its memory."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.backends.c.frontend import kernel_files
from pipeline.backends.c.frontend.program import Program, border_name, braces, comment_text, literal

_BLOCK = 256
_HIGHEST_RATE = 10_000_000
_STACK_BYTES, _STACK_BYTES_A_LINK = 768, 192
_CODE_BYTES_A_CALL, _HOP_BY_HOP_CODE_BYTES, _CUT_CODE_BYTES = 80, 700, 600


@dataclass(frozen=True)
class Field:
    type: str
    name: str
    count: int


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


class Rendering:
    def __init__(self, program: Program, stream: Stream | None) -> None:
        self._program, self._stream = program, stream
        self._kernels = program.kernels | ({"history"} if stream else set())
        self._matrices = self._assign_matrices()

    def _assign_matrices(self) -> list[tuple[str, int]]:
        """Where the features lie, and their size, after each step that moves them: last in the caller's buffer."""
        program = self._program
        frames = program.cut.context + program.cut.length if program.cut else program.frames
        sizes = [frames * program.width, *(step.size for step in program.matrix_steps if step.size)]
        return [*((f"work->matrix{index % 2}", size) for index, size in enumerate(sizes[:-1])), ("features", sizes[-1])]

    def _matrix_lines(self) -> list[str]:
        lines, names = [], [name for name, _ in self._matrices]
        for step in self._program.matrix_steps:
            source, target = (names.pop(0), names[0]) if step.size else (names[0], "")
            lines += [line.replace("{source}", source).replace("{target}", target) for line in step.lines]
        return lines

    def _work(self) -> list[Field]:
        program = self._program
        floats = dict(program.frame_floats)
        for buffer, size in self._matrices[:-1]:
            name = buffer.removeprefix("work->")
            floats[name] = max(floats.get(name, 0), size)
        if program.resamples:
            floats["cache"] = 1 << (program.framing.length + 1).bit_length()
        counters = [Field("int64_t", "cached", 2)] if program.resamples else []
        if program.cut:
            floats["input"] = self.outputs
            counters.append(Field("int64_t", "counts", 2))
        return [*counters, *(Field("float", name, count) for name, count in sorted(floats.items()))]

    @property
    def outputs(self) -> int:
        return self._matrices[-1][1]

    @property
    def work_bytes(self) -> int:
        size = sum(field.count * (4 if field.type == "float" else 8) for field in self._work())
        return _aligned(size) if self._program.resamples or self._program.cut else size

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
        return _STACK_BYTES + _STACK_BYTES_A_LINK * len(self._program.links)

    @property
    def code_bytes(self) -> int:
        calls = len(self._program.links) + len(self._program.frame_lines) + len(self._matrix_lines())
        hops = _HOP_BY_HOP_CODE_BYTES if self._stream and self._stream.hop_by_hop else 0
        cut = _CUT_CODE_BYTES if self._program.cut else 0
        return kernel_files.code_bytes(self._kernels) + _CODE_BYTES_A_CALL * calls + hops + cut

    def files(self, name: str, summary: Sequence[str], sample_scale: float, clip_samples: int | None) -> dict[str, str]:
        import jinja2

        program, framing = self._program, self._program.framing
        geometry = (framing.length, framing.hop, framing.span, framing.padding, framing.offset)
        clip_rule = "of any length" if program.fixes_length else f"of {clip_samples} samples at {program.rate} Hz"
        values = {
            "name": name,
            "NAME": name.upper(),
            "program": program,
            "cut": program.cut,
            "stream": self._stream,
            "summary": [line for text in summary for line in _wrapped(text)],
            "kernels": kernel_files.sources(self._kernels),
            "frame_layout": braces(*geometry, border_name(framing.border), int(framing.pad_end)),
            "first_matrix": self._matrices[0][0],
            "matrix_lines": self._matrix_lines(),
            "work": self._work(),
            "sizes": self,
            "sample_scale": literal(sample_scale),
            "highest_rate": _HIGHEST_RATE,
            "clip_rule": clip_rule,
        }
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            trim_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.StrictUndefined,
        )
        form = "framed" if program.cut else "clip"
        return {f"{name}.{kind}": templates.get_template(f"{form}.{kind}.j2").render(values) for kind in "hc"}


def _aligned(size: int) -> int:
    return size + -size % 8


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        comment_text(text), 116, subsequent_indent="  " * text.startswith("-"), break_on_hyphens=False
    ) or [""]
