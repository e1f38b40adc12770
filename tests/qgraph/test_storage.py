import io
import json
import zipfile

import numpy as np
import onnx
import pytest

from pipeline.engine.digest import digest
from pipeline.qgraph.encoding import Encoding, Layer, Weights
from pipeline.qgraph.storage import Plans, load_plans, save_plans
from pipeline.recipe.spec import Spec
from pipeline.support.errors import DataError
from tests.graphs import plan_of


@pytest.fixture
def plan():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }'
    )
    weights = Weights(np.arange(6, dtype=np.int8).reshape(2, 3).T, np.array(0.1, np.float32), axis=0, bits=7)
    return plan_of(
        model=model,
        inputs={"../x\n": Spec((1, None), sample_rate=8000.0)},
        activations={"x": Encoding("uint8", float(np.float32(1 / 3)), 128)},
        layers={"y": Layer({1: weights}, np.array([1, -(2**31)], np.int32))},
        constants={"rate": np.array(16000)},
        keep_float32=("y",),
    )


def test_a_plan_comes_back_exactly_and_is_stored_in_the_same_bytes_again(plan):
    stored = save_plans(Plans((plan,)))

    loaded = load_plans(stored).of()

    assert digest(loaded) == digest(plan)
    assert loaded.layers["y"].weights[1].values.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert loaded.activations == plan.activations
    assert save_plans(Plans((loaded,))) == stored


def test_the_archive_holds_no_date(plan):
    assert {member.date_time[0] for member in zipfile.ZipFile(io.BytesIO(save_plans(Plans((plan,))))).infolist()} == {
        1980
    }


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"format": 3, "content": "plan"}, "format 3.*reads a plan of format 2"),
        ({"format": 1, "content": "plan", "value": {"object": ["Popen", {}]}}, "Popen is unknown"),
        ({"format": 1, "content": "plan", "value": 3}, "holds no plan"),
        ([], "damaged"),
    ],
)
def test_other_formats_and_types_are_refused(index, message):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("index.json", json.dumps(index))

    with pytest.raises(DataError, match=message):
        load_plans(buffer.getvalue())


def test_a_cut_file_is_refused(plan):
    stored = save_plans(Plans((plan,)))
    for length in range(0, len(stored), 97):
        with pytest.raises(DataError, match="damaged"):
            load_plans(stored[:length])
