"""The written `.tflite` file as a `Runner`."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pipeline.backends.tflite.ports import PORTS_FILE, Ports
from pipeline.backends.tflite.settings import MODEL_FILE, Interpreter
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.piped import PipedRunner


class TfliteRunner(PipedRunner):
    def __init__(self, folder: Path, interpreter: Interpreter) -> None:
        # -P keeps the script's folder off the path, where this package's modules would hide others.
        script = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
        super().__init__(interpreter, [*script, str(folder / MODEL_FILE), interpreter, str(folder / PORTS_FILE)])
        self.runtime = f"{interpreter} {version(interpreter.distribution)}"
        # Reference kernels on this CPU say nothing of a device's speed.
        self.stand_in = interpreter is not Interpreter.LITERT
        self.ports = Ports.read(folder)

    @property
    def arena_used(self) -> int:
        """By TFLite Micro; 0 in LiteRT."""
        return int(self.greeting())

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        answers = (zip(self.ports.outputs, self.infer(sample)[0], strict=True) for sample in samples)
        return [{port.name: port.restored(values) for port, values in each} for each in answers]

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        return self.infer(sample, repeats + 1)[1][1:]

    def infer(self, sample: Tensors, repeats: int = 1) -> tuple[list[Array], list[float]]:
        """The outputs as the file gives them, and the seconds of each repeat."""
        inputs = (port.stored(sample[port.name]).tobytes() for port in self.ports.inputs)
        sizes = [port.bytes for port in self.ports.outputs]
        answer = self.ask(b"".join([repeats.to_bytes(4, "little"), *inputs]), sum(sizes) + 4 * repeats)
        *parts, seconds = np.split(np.frombuffer(answer, np.uint8), np.cumsum(sizes))
        outputs = zip(self.ports.outputs, parts, strict=True)
        return [part.view(port.dtype).reshape(port.shape) for port, part in outputs], seconds.view("f4").tolist()
