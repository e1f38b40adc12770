"""Gives audio to the built export: `model_run --serve-audio` in a child process."""

import struct
from collections.abc import Sequence

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.runtime.piped import PipedRunner
from pipeline.support.errors import ModelError

_SECONDS = 600
_HEAD = struct.Struct("=II")


class AudioPipe(PipedRunner):
    """Its greeting says what comes out."""

    def __init__(self, command: Sequence[str]) -> None:
        super().__init__("the C export", [*command, "--serve-audio"])

    def hear(self, samples: Array, rate: int) -> Array:
        with self._process() as process:
            request = _HEAD.pack(rate, len(samples)) + samples.astype(np.float32).tobytes()
            refused, size = _HEAD.unpack(process.ask(request, _SECONDS, _HEAD.size))
            answer = process.ask(b"", _SECONDS, size)
        if refused:
            raise ModelError(f"its C code refuses the audio: {answer.decode()}")
        return np.frombuffer(answer, np.float32)
