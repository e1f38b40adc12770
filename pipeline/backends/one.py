"""Samsung ONE's files: the models that it imports, an nnpkg test case, and a calibration set for record-minmax."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pipeline.backends.float_model import save
from pipeline.backends.tflite.folder import design, write_model
from pipeline.backends.tflite.runner import TfliteRunner
from pipeline.backends.tflite.settings import Interpreter, TfliteSettings
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.qdq import qdq_model
from pipeline.runtime.base import Tensors

EXPECTED = "metadata/tc/expected.h5"

_ROUNDING = 0.1  # Two integer runtimes differ by less than this share of an output.
_STORED_AS = {"float32": ">f4", "bool": "u1"}
"""As ONE's own writers store them."""


def write_models(section: TfliteSettings, plan: Plan, release: str, folder: Path) -> None:
    """ONE reads QDQ only with 16-bit activations, so the int8 model goes as TFLite."""
    write_model(design(section, plan), release, folder)
    save(qdq_model(plan.model, {}, {}), folder / "float.onnx")


def write_test_case(example: Tensors, folder: Path) -> None:
    (case := folder / "metadata" / "tc").mkdir(parents=True)
    with TfliteRunner(folder, Interpreter.REFERENCE) as runner:
        ports, outputs = runner.ports, runner.infer(example)[0]
    _write_tensors({port.name: port.stored(example[port.name]) for port in ports.inputs}, case / "input.h5")
    _write_tensors({port.name: each for port, each in zip(ports.outputs, outputs, strict=True)}, folder / EXPECTED)


def agree(earlier: Path, later: Path) -> bool:
    """Whether two files of expected outputs hold the same, but for rounding."""
    with h5py.File(earlier) as first, h5py.File(later) as second:
        pairs = [[np.asarray(file["value"][index], float) for file in (first, second)] for index in first["value"]]
    return all(a.shape == b.shape and np.linalg.norm(a - b) <= _ROUNDING * np.linalg.norm(a) for a, b in pairs)


def _write_tensors(tensors: Tensors, path: Path) -> None:
    with h5py.File(path, "w") as file:
        names, values = file.create_group("name"), file.create_group("value")
        for index, (name, array) in enumerate(tensors.items()):
            names.attrs[str(index)] = name
            stored = array.astype(_STORED_AS.get(array.dtype.name, array.dtype.newbyteorder("<")))
            values.create_dataset(str(index), data=stored, track_times=False)


def write_calibration_set(examples: Sequence[Tensors], path: Path) -> None:
    with h5py.File(path, "w") as file:
        for number, example in enumerate(examples):
            for index, array in enumerate(example.values()):
                file.create_dataset(f"value/{number}/{index}", data=array, track_times=False)
