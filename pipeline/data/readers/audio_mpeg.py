"""The true length of an MP3 file, from its frames.

libsndfile stops at the length that a Xing frame states. Without one, as from a pipe, it stops at a guess: the file's
size over the size of its first frame.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pipeline.data.readers.audio_containers import IncompleteError

_RATES = (44100, 48000, 32000)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}
_LOW_KBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KBITS = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KBITS,
    (False, 3): _LOW_KBITS,
}
"""By whether it is MPEG-1, and by layer."""
_FRAME_OR_TAG = re.compile(rb"\xff[\xe0-\xff]|ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
_INDEX = re.compile(rb".{6}\0{7,32}(?:(?:Xing|Info)\0\0\0(.)(.{4})|VBRI)", re.DOTALL)


class Restated(NamedTuple):
    """A stream of which libsndfile reads all, and the samples in it that are the recording."""

    content: bytes
    first: int
    length: int


class _Frame(NamedTuple):
    size: int
    samples: int
    format: tuple[int, int, bool]
    """The layer, the sample rate, and whether it is mono."""


def restate(content: bytes) -> Restated | None:
    """None where the file can be read as it is."""
    frames = list(_frames(content))
    if not frames:
        return None  # A free bit rate, which is constant.
    index = _INDEX.match(frames[0])
    if index and index[1] and index[1][0] & 1:
        stated, held = int.from_bytes(index[2]), len(frames) - 1
        if held < stated - 1:  # Some encoders count the Xing frame itself.
            raise IncompleteError(f"is cut short: it holds {held:,} of {stated:,} frames")
        if stated and held <= stated + 1:
            return None
    frames = [frame for frame in frames if not _INDEX.match(frame)]
    if not frames:
        raise IncompleteError("holds no samples")
    # After a silent frame of the least size, the guess is never too short.
    header = bytes([0xFF, frames[0][1] | 1, frames[0][2] & 0x0C | 0x10, frames[0][3]])
    silence = _frame(header)
    assert silence
    stream = b"".join([header.ljust(silence.size, b"\0"), *frames])
    return Restated(stream, silence.samples, len(frames) * silence.samples)


def _frames(content: bytes) -> Iterator[bytes]:
    """Tags and stray bytes are passed over."""
    position, format = 0, None
    while found := _FRAME_OR_TAG.search(content, position):
        start = found.start()
        frame = _frame(content[start : start + 4])
        if found[0].startswith(b"ID3"):
            position = found.end() + sum(byte << 7 * place for place, byte in enumerate(found[0][:5:-1]))
        elif frame and ((start == position and frame.format == format) or _starts_a_run(content, start, frame)):
            if format and frame.format != format:
                raise IncompleteError("changes its sample rate or channels part of the way through")
            position, format = start + frame.size, frame.format
            if position > len(content):
                raise IncompleteError("is cut short: it ends inside a frame")
            yield content[start:position]
        else:
            position = start + 1


def _starts_a_run(content: bytes, start: int, first: _Frame) -> bool:
    """Any bytes may look like one header, but hardly like four in a row."""
    for _ in range(4):
        frame = _frame(content[start : start + 4])
        if not frame or frame.format != first.format:
            return start == len(content)
        start += frame.size
    return True


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> _Frame | None:
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    speed, rate_index, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer == 4 or speed in (0, 15) or rate_index == 3:
        return None
    rate, bits = _RATES[rate_index] // _RATE_DIVISORS[version], 1000 * _KBITS[version == 3, layer][speed - 1]
    samples, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version != 3 else 1152, 1)
    return _Frame((samples // 8 // slot * bits // rate + padding) * slot, samples, (layer, rate, header[3] >> 6 == 3))
