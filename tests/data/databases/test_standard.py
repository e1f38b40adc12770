"""MNIST, CIFAR-10 and ILSVRC2012, on miniatures in their published layouts."""

import struct

import numpy as np
import pytest

from pipeline.data.stimuli import Split
from tests.data.helpers import built, counts, loaded, names, picture, refusal

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(0, 256, (10, 28, 28), np.uint8)
PLANES = RANDOM.integers(0, 256, (3, 32, 32), np.uint8)


def database(type, keys=""):
    return f"[database]\nType={type}_Database\nRandomPartitioning=0\n{keys}\n"


def ids(stimuli, split=Split.TEST):
    return [item.label for item in stimuli.items(split)]


@pytest.fixture
def mnist(tmp_path):
    (folder := tmp_path / "mnist").mkdir()
    for prefix, count in (("train", 10), ("t10k", 3)):
        images = struct.pack(">4I", 2051, count, 28, 28) + DIGITS[:count].tobytes()
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, count) + bytes(range(count))[::-1]
        )
    return folder


def test_mnist_is_found_under_n2d2_data_and_labelled_by_digit(tmp_path, mnist, monkeypatch):
    monkeypatch.setenv("N2D2_DATA", str(tmp_path))

    stimuli = built(tmp_path, database("MNIST_IDX", "Validation=0.2") + "[sp]\nSize=28 28 1")

    assert (counts(stimuli), ids(stimuli), ids(stimuli, Split.VALIDATION)) == ((8, 2, 3), [2, 1, 0], [1, 0])
    np.testing.assert_allclose(loaded(stimuli), DIGITS[:3, None] / 255, atol=1e-7)
    assert len(list(mnist.iterdir())) == 4


def test_a_cut_idx_file_and_an_unset_n2d2_data_are_named(tmp_path, mnist, monkeypatch):
    monkeypatch.delenv("N2D2_DATA", raising=False)
    images = mnist / "t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1])

    assert "t10k-images-idx3-ubyte is cut short" in refusal(tmp_path, database("MNIST_IDX", "DataPath=mnist"))
    assert "N2D2_DATA is not set" in refusal(tmp_path, database("MNIST_IDX"))


@pytest.fixture
def cifar(tmp_path):
    (tmp_path / "batches.meta.txt").write_text("airplane\nbird\ncat\n\n")
    for name in (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"):
        (tmp_path / f"{name}.bin").write_bytes(b"".join(bytes([label]) + PLANES.tobytes() for label in (2, 0)))
    return tmp_path


def test_cifar_is_bgr_and_keeps_its_own_numbers_unless_told(cifar):
    stimuli = built(cifar, database("CIFAR10", "DataPath=.\nValidation=0.2\nConvention=N2D2"))

    assert (counts(stimuli), stimuli.labels, ids(stimuli)) == ((8, 2, 2), ("cat", "airplane"), [0, 1])
    np.testing.assert_allclose(loaded(stimuli)[1], PLANES[::-1] / 255, atol=1e-7)
    assert ids(built(cifar, database("CIFAR10", "DataPath=."))) == [2, 0]


def test_a_test_batch_that_serves_twice_is_not_held_out(cifar):
    stimuli = built(cifar, database("CIFAR10", "DataPath=.\nUseTestForValidation=1"))

    assert (counts(stimuli), stimuli.held_out) == ((10, 2, 2), False)


def test_imagenet_takes_its_ids_from_the_synsets_and_val_txt(tmp_path):
    for name in ("train/n02/a.JPEG", "train/n02/b.JPEG", "train/n01/c.JPEG", "train/n01/d.JPEG", "val/v.JPEG"):
        picture(tmp_path / name, DIGITS[0])
    (tmp_path / "synsets.txt").write_text("n02 tench, a fish\nn01 goldfish\n")
    (tmp_path / "val.txt").write_text("v.JPEG 1\n")
    text = database("ILSVRC2012", "DataPath=.\nLearn=0.75\nBackgroundClass=1")

    stimuli = built(tmp_path, text)

    assert stimuli.labels == ("background", "n02", "n01")
    assert (names(stimuli), ids(stimuli), stimuli.held_out) == (["train/n01/d.JPEG", "val/v.JPEG"], [2, 2], False)
    (tmp_path / "val.txt").write_text("v.JPEG 2\n")
    assert "val.txt:1 is not a file's name and an id from 0 to 1" in refusal(tmp_path, text)
