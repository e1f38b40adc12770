"""Gives audio to the built export: `model_run --serve-audio` in a child process."""

import math
import struct
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.backends.c.native.compiler import find_compiler
from pipeline.model.chain.running import SideBySide
from pipeline.recipe.spec import Array
from pipeline.runtime.base import AudioChain, Runner, Tensors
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

    def through_chain(self, chain: Mapping[str, Any], samples: Array, rate: int, like: Tensors) -> Tensors | None:
        """What `like` holds, from the C chain that footprint.json describes. None if that does not give all of it."""
        if not chain["reads_audio"] or (rate and chain["sample_rate"] not in (0, rate)):
            return None
        if length := chain["clip_samples"]:
            samples = np.pad(samples[:length], (0, max(length - len(samples), 0)))
        answer = self.hear(samples, rate)
        records, sound = np.split(answer, [len(answer) - len(samples) * chain["output_block"] // chain["block"]])
        given, start = {chain["sound"]: sound * np.float32(chain["sample_scale"])}, 0
        sizes = [math.prod(each["shape"]) for each in chain["results"]]
        for each, size in zip(chain["results"], sizes, strict=True):
            given[each["name"]] = records.reshape(-1, sum(sizes))[each["lag"] :, start : start + size].ravel()
            start += size
        if any(name not in given or given[name].size < values.size for name, values in like.items()):
            return None
        return {name: given[name][: values.size].reshape(values.shape) for name, values in like.items()}


class _Chained(SideBySide):
    def __init__(self, stages: SideBySide, chain: Mapping[str, Any], audio: AudioPipe) -> None:
        super().__init__(stages.stages, stages.runners)
        self._chain, self._audio = chain, audio

    def audio_chain(self) -> AudioChain | None:
        return partial(self._audio.through_chain, self._chain)

    def close(self) -> None:
        super().close()
        self._audio.close()


def load_chain(
    stages: SideBySide, chain: Mapping[str, Any], folder: Path, sources: Sequence[Path], scratch: Path
) -> Runner:
    """Builds the chain above `stages`, which are built already."""
    own = Path(tempfile.mkdtemp(prefix="c-", dir=scratch)).resolve()
    if (compiler := find_compiler(own)) is None:
        return stages
    compiler.build(folder, own / "model_run", [str(path.resolve()) for path in sources if path.parent != folder])
    return _Chained(stages, chain, AudioPipe([str(own / "model_run")]))
