"""The shipped test vectors exercise the network and hold none of the user's data."""

import numpy as np
import onnx
import pytest

from pipeline.backends.c.lower import lower
from pipeline.backends.c.settings import Rescaling
from pipeline.backends.c.vectors import make_vectors
from pipeline.quant.calibration.ranges import ENOUGH_RECORDINGS
from tests.backends.c.building import export
from tests.backends.c.test_folder import classifier
from tests.backends.c.test_runner import network_of, plan_for


def test_no_file_depends_on_the_examples(tmp_path):
    graph = classifier()
    folders = export(tmp_path / "a", graph.plan(), graph.samples()), export(tmp_path / "b", graph.plan())

    first, second = ({path.name: path.read_bytes() for path in each.rglob("*.*")} for each in folders)

    assert first == second


@pytest.mark.parametrize(
    ("opening", "low", "high"),
    [("Identity(x)", -80, 0), ("Identity(x)", -1e-3, 1e-3), ("Identity(x)", 0, 30000), ("Log(x)", 1, 3000)],
)
def test_the_vectors_stay_in_range_and_move_the_outputs(opening, low, high):
    random = np.random.default_rng(0)
    text = f"g (float[1,64] x) => (float[1,32] y) {{ a = {opening} \n y = MatMul(a, w) }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=(64, 32)).astype("f4"), "w"))
    samples = [{"x": random.uniform(low, high, (1, 64)).astype("f4")} for _ in range(ENOUGH_RECORDINGS)]
    program = lower(plan_for(network_of(model, samples[0]), samples), Rescaling.FIXED_POINT)

    inputs, outputs = (np.frombuffer(each, "<f4").reshape(4, -1) for each in make_vectors(program))

    margin = (high - low) / 10
    assert low - margin < inputs.min() < inputs.max() < high + margin
    if opening == "Identity(x)":  # Only then is the input's own range known.
        assert np.ptp(inputs) > 0.9 * (high - low)
    assert np.isfinite(outputs).all()
    assert len(np.unique(outputs, axis=0)) == 4
    assert len(np.unique(outputs)) > 32
