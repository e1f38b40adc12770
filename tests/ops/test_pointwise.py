import numpy as np
import pytest

from pipeline.ops.pointwise import ENTRIES
from pipeline.runtime.session import Session
from tests.graphs import Builder

SECOND_INPUT = {"Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Max", "Min", "Sum", "Clip"}
POSITIVE = {"Log", "Sqrt", "Pow"}


@pytest.mark.parametrize("name", ENTRIES)
def test_each_entry_is_true_of_the_operator_in_onnx_runtime(name):
    entry, others = ENTRIES[name], [np.array(0.7, np.float32)] * (name in SECOND_INPUT)
    x = np.linspace(0.1 if name in POSITIVE else -20, 20, 400, dtype=np.float32)[None]
    b = Builder(400, opset=24)
    session = Session(b.model(b.op(name, "x", *others, out="y")))

    y = session.call({"x": x})["y"]

    np.testing.assert_allclose(entry.function({}, x.astype(np.float64), *others), y, rtol=1e-5, atol=1e-5)
    if entry.bounds:
        np.testing.assert_allclose(np.clip(y, *entry.bounds({}, *others)), y, atol=1e-6)
    if entry.flat_beyond:
        clipped = np.clip(x, *entry.flat_beyond({}, *others)).astype(np.float32)
        np.testing.assert_allclose(session.call({"x": clipped})["y"], y, atol=2**-15)
