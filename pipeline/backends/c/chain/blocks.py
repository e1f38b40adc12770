"""A chain while it is being written: the statements that turn one block of input into one block of every signal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pipeline.backends.c.frontend.program import SAMPLE_BY_SAMPLE, NotExportableError, Program, axes, call
from pipeline.backends.c.frontend.rendering import Field


@dataclass(frozen=True)
class Block:
    """What a signal holds after each block of input: one frame of (width, channels), or `width` samples."""

    buffer: str
    width: int
    channels: int = 1
    lag: int = 0
    """The blocks that come before the one that completes the first frame."""
    delay: int | None = None
    """For a waveform, how many samples late it is; None for frames."""

    @property
    def values(self) -> int:
        return self.width * self.channels


@dataclass
class ChainProgram(Program):
    kept: list[Field] = field(default_factory=list)
    """What the chain holds beside its frame buffers and arenas."""
    warm_up: int = 0
    """The blocks after which no statement depends on how many have come."""

    def __post_init__(self) -> None:
        self.framing = replace(SAMPLE_BY_SAMPLE)  # Not that very one, whose frames are computed in batches.

    def keep(self, name: str, count: int, c_type: str = "float") -> str:
        self.kept.append(Field(c_type, f"{name}{len(self.kept)}", count))
        return f"work->{self.kept[-1].name}"

    def new_buffer(self, values: int) -> str:
        """One that stays taken until the current link is written."""
        self.reserved.add(buffer := self.spare_frame(values))
        return buffer

    def copy(self, source: str, target: str, count: int) -> str:
        self.frame_lines.append(call(None, "memcpy", target, source, f"{count} * sizeof(float)"))
        return target

    def rearrange(self, sizes: tuple[int, int, int], source: str, strides: tuple[int, int, int], target: str) -> str:
        """Fills `target` in order from values that lie `strides` apart."""
        packed = axes(sizes[1] * sizes[2], sizes[2], 1)
        self.on_frame("matrix/copy", call(None, "copy_values", axes(*sizes), source, axes(*strides), target, packed))
        return target

    def work_on(self, block: Block, *, still_needed: bool) -> None:
        """Makes it the frame that steps change."""
        self.frame_buffer, self.width, self.channels = block.buffer, block.width, block.channels
        if still_needed:
            self.frame_buffer = self.copy(block.buffer, self.spare_frame(block.values), block.values)
        else:
            self.reserved.discard(block.buffer)

    def result(self, like: Block) -> Block:
        """The frame that steps have changed."""
        return replace(like, buffer=self.frame_buffer, width=self.width, channels=self.channels)

    def history(self, block: Block, size: int) -> str:
        """The signal's last `size` values, which start as zeros."""
        if size == block.values:
            return block.buffer
        history = self.keep("history", size)
        self.on_frame("chain/slide", call(None, "slide", history, size, block.buffer, block.values))
        return history

    def frames_of(self, wave: Block, length: int, hop: int, offset: int) -> Block:
        """Frame `t` is the `length` samples from `t * hop + offset` on. It must not be changed where it lies."""
        if hop != wave.width:
            raise NotExportableError(f"takes {hop} samples at a time, and what comes before it {wave.width}")
        delay = wave.delay or 0
        lag = max(-(-(offset + length + delay) // hop) - 1, 0)
        size = (lag + 1) * hop - delay - offset
        start = f" + {hop - size}" if size < hop else ""
        return Block(self.history(wave, max(size, hop)) + start, length, lag=lag)

    @contextmanager
    def once_started(self, lag: int) -> Iterator[None]:
        """The statements within wait for the first frame."""
        first, self.warm_up = len(self.frame_lines), max(self.warm_up, lag)
        yield
        if lag and (lines := [f"    {line}" for line in self.frame_lines[first:]]):
            opening = f"if (work->blocks >= {lag}) {{"
            del self.frame_lines[first:]
            openings = [line for line in self.frame_lines if line.startswith("if (work->blocks")]
            if openings[-1:] == [opening] and self.frame_lines[-1] == "}":
                self.frame_lines[-1:] = [*lines, "}"]
            else:
                self.frame_lines += [opening, *lines, "}"]
