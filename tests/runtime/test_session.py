import numpy as np

from pipeline.runtime.session import Session
from tests.graphs import Builder


def test_a_fixed_batch_takes_any_number_of_samples():
    b = Builder(3)
    model = b.model(b.op("Neg", b.op("Reshape", "x", np.array([4, 3]), out="inner"), out="y"))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    samples = b.samples(6)

    results = Session(model, ["inner"]).run([{"x": sample[None]} for sample in samples])

    np.testing.assert_array_equal(np.concatenate([each["y"] for each in results]), -samples)
    np.testing.assert_array_equal(np.concatenate([each["inner"] for each in results]), samples)
