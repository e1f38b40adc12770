"""Arrays meet inputs by name, by a key or by shape, and never by the order they happen to be stored in."""

import h5py
import numpy as np
import pytest

from pipeline.recipe.spec import Spec
from tests.data.helpers import built, loaded, refusal

INPUTS = {"audio": Spec((1, 4)), "state": Spec((1, 4))}


@pytest.fixture(params=["NPZ_Database\nDataPath=d.npz", "HDF5_Database\nDataPath=d.h5"], ids=["npz", "h5"])
def stored(request, tmp_path):
    def store(state_size=4):
        arrays = {"hidden": np.zeros((3, state_size)), "wave": np.ones((3, 4))}
        np.savez(tmp_path / "d.npz", **arrays)
        with h5py.File(tmp_path / "d.h5", "w") as file:
            file.update(arrays)
        return f"[database]\nType={request.param}\n"

    return store


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("", "InputArrays=audio=ARRAY state=ARRAY"),
        ("InputArrays=audio=wav", "did you mean wave?"),
        ("InputArrays=wave=audio", "there is no input wave"),
        ("InputArrays=wave hidden", "input=array"),
    ],
)
def test_order_never_decides(tmp_path, stored, keys, fault):
    assert fault in refusal(tmp_path, stored() + keys, INPUTS)


@pytest.mark.parametrize(
    ("size", "keys"), [(4, "InputArrays=audio=wave state=hidden"), (4, "InputArrays=state=hidden"), (2, "")]
)
def test_a_key_or_the_shapes_pair_them(tmp_path, stored, size, keys):
    stimuli = built(tmp_path, stored(size) + keys, INPUTS | {"state": Spec((1, size))})

    assert (np.mean(loaded(stimuli, index=0)), np.mean(loaded(stimuli, index=1))) == (1, 0)
