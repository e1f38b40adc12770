"""Samsung ONE's HDF5 files: an nnpkg test case, and a calibration set for record-minmax."""

from collections.abc import Sequence
from pathlib import Path

import h5py

from pipeline.runtime.base import Tensors

_STORED_AS = {"float32": ">f4", "bool": "u1"}
"""As ONE's own writers store them."""


def write_tensors(tensors: Tensors, path: Path) -> None:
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
