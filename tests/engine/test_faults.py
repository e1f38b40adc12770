"""Models that 8 bits can ruin: each run gives a right export, or exits 1."""

import numpy as np
import onnxruntime
import pytest

from pipeline.cli.main import invoke

CASES = ["offset_output", "concat_raw_scalars_trained", "dft_conv_frontend", "anomaly_score"]


@pytest.mark.parametrize("case", CASES)
def test_a_run_passes_only_if_the_export_follows_float_about_its_mean(shared, tmp_path, case):
    folder = shared / "reference/faults" / case

    status = invoke(["run", str(folder / "recipe.ini"), "--out", str(tmp_path)])

    with np.load(folder / "data.npz") as data:
        arrays = {name: data[name][len(data[name]) // 2 :] for name in data}
    expected, actual = (outputs(model, arrays) for model in (folder / "model.onnx", tmp_path / "onnx/model.onnx"))
    sqnr = 10 * np.log10(np.sum((expected - expected.mean(0)) ** 2) / np.sum((expected - actual) ** 2))
    assert status == (0 if sqnr > 15 else 1)


def outputs(model, arrays):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    inputs = [(each.name, each.shape[1:]) for each in session.get_inputs()]
    count = len(next(iter(arrays.values())))
    feeds = ({name: arrays[name][i].reshape(1, *shape) for name, shape in inputs} for i in range(count))
    return np.concatenate([session.run(None, each)[0] for each in feeds]).astype(np.float64)
