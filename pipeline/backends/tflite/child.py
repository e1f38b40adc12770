"""Runs a `.tflite` file as a process of its own, since a kernel that meets what it does not expect aborts.

It greets with the bytes of arena in use, or 0. A request is a uint32 count of repeats and the inputs; the answer is
the outputs and each repeat's seconds.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Infer: TypeAlias = Callable[[list[Any]], list[Any]]


def serve(model: Path, runtime: str, ports: dict[str, Any]) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the runtime prints stays out of the answers.
    infer, arena = open_model(model, runtime, ports["arena_bytes"], len(ports["outputs"]))
    os.write(answers.fileno(), b"%d\n" % arena)
    while count := sys.stdin.buffer.read(4):
        inputs, seconds = [_read(port["shape"], np.dtype(port["dtype"])) for port in ports["inputs"]], []
        for _ in range(int.from_bytes(count, "little")):
            start = time.perf_counter()
            outputs = infer(inputs)
            seconds.append(time.perf_counter() - start)
        answers.write(b"".join(each.tobytes() for each in (*outputs, np.array(seconds, np.float32))))
        answers.flush()


def open_model(model: Path, runtime: str, arena: int, outputs: int) -> tuple[Infer, int]:
    """A function from the inputs to the outputs, and the bytes of the arena that TFLite Micro uses."""
    return _micro(model, arena, outputs) if runtime == "tflite-micro" else (_litert(model, runtime), 0)


def _read(shape: list[int], dtype: Any) -> Any:
    return np.frombuffer(sys.stdin.buffer.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def _micro(model: Path, arena: int, outputs: int) -> tuple[Infer, int]:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(model.read_bytes(), arena_size=arena)

    def infer(inputs: list[Any]) -> list[Any]:
        for index, values in enumerate(inputs):
            interpreter.set_input(values, index)
        if interpreter.invoke():
            sys.exit("TFLite Micro could not run the model")
        return [interpreter.get_output(index) for index in range(outputs)]

    used = re.search(rb"allocation total (\d+)", _printed_by(interpreter.print_allocations))
    return infer, int(used[1]) if used else 0


def _printed_by(call: Callable[[], None]) -> bytes:
    with tempfile.TemporaryFile() as log:
        kept = os.dup(2)
        os.dup2(log.fileno(), 2)
        call()
        os.dup2(kept, 2)
        os.close(kept)
        log.seek(0)
        return log.read()


def _litert(model: Path, runtime: str) -> Infer:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if runtime == "litert-reference" else OpResolverType.AUTO
    interpreter = Interpreter(model_content=model.read_bytes(), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    given, wanted = interpreter.get_input_details(), interpreter.get_output_details()

    def infer(inputs: list[Any]) -> list[Any]:
        for port, values in zip(given, inputs, strict=True):
            interpreter.set_tensor(port["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in wanted]

    return infer


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2], json.loads(Path(sys.argv[3]).read_bytes()))
