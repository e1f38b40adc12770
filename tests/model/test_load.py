import numpy as np
import onnx
import pytest

from pipeline.model.load import MODEL_BYTES, load_model
from pipeline.support.errors import ModelError
from tests.recipes import WEIGHTS, classifier, parse_model

_WHOLE = classifier().SerializeToString()
_QDQ = "g (float[1,8] x) => (float[1,8] y) { q = QuantizeLinear(x, s) \n y = DequantizeLinear(q, s) }"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"hello, world", "not an ONNX model"),
        (_WHOLE[: len(_WHOLE) // 2], "cut short or damaged"),
        (_WHOLE.replace(b"MatMul", b"Mat\xfful"), "a name in it is not text"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04...", "PyTorch or Keras checkpoint"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (parse_model(_QDQ, s=np.float32(1)).SerializeToString(), "already quantized"),
        (parse_model("g (float[1] x) => (float[1] y) { y = Add(x, w) }").SerializeToString(), "nothing computes w"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_float_model_is_told_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError) as caught:
        load_model(tmp_path / "m.onnx")
    assert cause in str(caught.value)


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    (tmp_path / "sound1d.onnx").touch()
    with pytest.raises(ModelError, match=r"did you mean sound1d\.onnx"):
        load_model(tmp_path / "sound.onnx")


@pytest.fixture
def split_model(tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return tmp_path / "m.onnx"


def test_external_weights_are_read_in(split_model):
    (weight,) = load_model(split_model)[0].graph.initializer
    assert not weight.external_data
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), WEIGHTS)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("m.data", None, "m.data, which is missing"),
        ("m.data", 5, "cannot read the external weights"),
        ("m.data", MODEL_BYTES, "limit of 2 GB"),
        ("m.onnx", MODEL_BYTES + 1, "limit of 2 GB"),
    ],
)
def test_weights_that_are_missing_cut_or_too_large_are_refused(split_model, name, size, cause):
    path = split_model.with_name(name)
    with path.open("r+b") as file:
        file.truncate(size or 0)  # A sparse file, which takes no room.
    if size is None:
        path.unlink()
    with pytest.raises(ModelError, match=cause):
        load_model(split_model)


def test_weights_listed_as_inputs_are_not_inputs(tmp_path):
    model = classifier(opset=8, ir_version=3)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, WEIGHTS.shape))
    onnx.save(model, tmp_path / "m.onnx")
    loaded, _ = load_model(tmp_path / "m.onnx")
    assert [value.name for value in loaded.graph.input] == ["wave"]
    onnx.checker.check_model(loaded, full_check=True)


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights_are_filled_in(tmp_path, places):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,2] x) => (float[1,3] y) { y = MatMul(x, w) }'
    )
    parts = onnx.numpy_helper.from_array(np.float32([7, 9]), "w"), onnx.numpy_helper.from_array(np.int64(places))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    onnx.save(model, tmp_path / "sparse.onnx")

    (weight,) = load_model(tmp_path / "sparse.onnx")[0].graph.initializer

    assert (weight.name, onnx.numpy_helper.to_array(weight).tolist()) == ("w", [[0, 7, 0], [0, 0, 9]])
