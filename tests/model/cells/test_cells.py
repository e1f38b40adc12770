"""Each composed network is checked by ONNX, run by ONNX Runtime, and compared with NumPy."""

import numpy as np
import onnx
import pytest

from pipeline.runtime.session import Session
from tests.recipes import CELL, DATA, WEIGHTS, classifier, desk_fixture, parse_model, softmax  # noqa: F401

_TENSORS = "[database]\nType=NPZ_Database\nDataPath=x.npz\n[sp]\n"
_RELU = "g (float[{0}] x) => (float[{0}] y) {{ y = Relu(x) }}"


def first_sample(desk):
    """The check's result, a stimulus, and every output and probe for it."""
    checked = desk.check()
    network, stimuli = checked.network, checked.stimuli
    onnx.checker.check_model(network.model, full_check=True)
    arrays = stimuli.load(stimuli.scoring_items()[0], stimuli.scoring_split)
    (results,) = checked.stream.runner(Session(network.model, network.probes)).run([checked.feeds(arrays)])
    assert {name: results[name].shape for name in network.outputs} == {n: s.shape for n, s in network.outputs.items()}
    return checked, arrays[0], results


def with_tensors(desk, shape, cells):
    np.savez(desk.folder / "x.npz", x=np.random.default_rng(2).normal(size=(4, *shape)).astype(np.float32))
    desk.write(f"{_TENSORS}Shape={' '.join(map(str, shape))}\n{cells}")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("batch", ["N", "1", "4", "-1"])
def test_a_lone_model_is_left_as_written_whatever_its_batch(desk, batch):
    desk.save(classifier(batch))
    checked = desk.check()
    assert checked.network.model == classifier(batch)
    assert (checked.network.inputs["wave"].shape, checked.network.outputs["scores"].shape) == ((1, 1, 8), (1, 3))


@pytest.mark.parametrize(
    ("declared", "fed"), [("N,8", (1, 8)), ("N,1,1,8", (1, 1, 1, 8)), ("N,C,T", (1, 1, 8)), ("8", (8,))]
)
def test_size_feeds_any_rank_that_differs_by_leading_ones(desk, declared, fed):
    desk.save(parse_model(_RELU.format(declared)))
    desk.write(DATA + CELL)
    _, wave, results = first_sample(desk)
    assert_close(results["y"], np.maximum(wave, 0).reshape(fed))
    assert results["y"].shape == fed


def test_a_target_reads_an_inner_tensor(desk):
    desk.append("[logits.Target-Raw]\n[onnx.Target]")
    checked, wave, results = first_sample(desk)
    assert [bound.site.tensor for bound in checked.targets] == ["scores", "logits", "scores"]
    assert (checked.network.probes, list(checked.network.outputs)) == (("logits",), ["scores"])
    assert_close(results["logits"], wave.reshape(1, 8) @ WEIGHTS)


def test_a_tensor_that_n2d2_reads_after_its_activation_gets_a_notice(desk, caplog):
    desk.save(parse_model("g (float[N,8] x) => (float[N,8] y) { a = Neg(x) \n y = Sigmoid(a) }"))
    desk.edit("scores.Target", "a.Target")
    desk.check()
    assert "a is read before its Sigmoid" in caplog.text


def test_ignore_cuts_the_tail_off(desk):
    desk.write(f"{DATA}{CELL}Ignore=scores\n[logits.Target]")
    checked, wave, results = first_sample(desk)
    assert [node.op_type for node in checked.network.model.graph.node] == ["Flatten", "MatMul"]
    assert_close(results["logits"], wave.reshape(1, 8) @ WEIGHTS)


def test_ignore_drops_all_that_follows_and_the_shape_arithmetic_that_served_it(desk):
    nodes = "a = Relu(x) \n s = Shape(a) \n r = Reshape(a, s) \n y = Softmax(r) \n z = Neg(x)"
    desk.save(parse_model(f"g (float[N,8] x) => (float[N,8] y, float[N,8] z) {{ {nodes} }}"))
    desk.write(f"{DATA}{CELL}Ignore=r y")
    checked, _, _ = first_sample(desk)
    assert list(checked.network.outputs) == ["z", "a"]
    assert [node.op_type for node in checked.network.model.graph.node] == ["Relu", "Neg"]


@pytest.mark.parametrize(("name", "cause"), [("Softmax", "such as scores"), ("flat", "leaves nothing")])
def test_a_wrong_ignore_is_explained(desk, name, cause):
    assert cause in str(desk.problem({"onnx.Ignore": name}))


def test_ignore_input_size_runs_the_model_at_the_providers_size(desk):
    desk.save(parse_model(_RELU.format("1,1,20")))
    desk.write(DATA + CELL)
    assert "takes 1x1x20" in desk.problem().message
    desk.append("IgnoreInputSize=1")
    _, wave, results = first_sample(desk)
    assert_close(results["y"], np.maximum(wave, 0))


def test_ignore_input_size_cannot_hide_a_model_that_fails_at_that_size(desk):
    problem = desk.problem({"onnx.IgnoreInputSize": "1", "sp.Size": "9 1 1", "sp.Transformation-Rescale.Width": "9"})
    assert "1x1x9" in problem.message
    assert "IgnoreInputSize" in str(problem.place)


@pytest.mark.parametrize(("declared", "stored"), [("N,2,3,4", (2, 4, 3)), ("N,2,5", (2, 5, 1))])
def test_the_transpose_key_swaps_the_inputs_last_axes(desk, declared, stored):
    desk.save(parse_model(_RELU.format(declared)))
    with_tensors(desk, stored, f"{CELL}Transpose=1")
    _, x, results = first_sample(desk)
    assert_close(results["y"].ravel(), np.maximum(x.swapaxes(1, 2), 0).ravel())


@pytest.mark.parametrize(("perm", "axes"), [("1 0 2 3", (0, 2, 1)), ("2 0 1 3", (1, 2, 0)), ("2", (1, 2, 0))])
def test_a_transpose_cell_counts_axes_as_n2d2_does(desk, perm, axes):
    shape = [(2, 3, 4)[axis] for axis in axes]
    desk.save(parse_model(_RELU.format("N,{},{},{}".format(*shape))))
    cells = f"[t]\nInput=sp\nType=Transpose\nPerm={perm}\nNbOutputs={shape[0]}\n{CELL.replace('Input=sp', 'Input=t')}"
    with_tensors(desk, (2, 3, 4), cells)
    _, x, results = first_sample(desk)
    assert_close(results["y"][0], np.maximum(x.transpose(axes), 0))


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("group", [0, 2])
def test_a_softmax_cell_spans_channels_alone_in_every_opset(desk, opset, group):
    desk.save(parse_model(_RELU.format("N,4,2,3"), opset=opset))
    with_tensors(desk, (4, 2, 3), f"{CELL}[soft]\nInput=y\nType=Softmax\nNbOutputs=[onnx]_NbOutputs\nGroupSize={group}")
    _, x, results = first_sample(desk)
    expected = softmax(np.maximum(x, 0).reshape(-1, group or 4, 2, 3), axis=1)
    assert_close(results["soft"], expected.reshape(1, 4, 2, 3))


def test_models_chain_across_opsets_batches_and_clashing_names(desk):
    nodes = "flat = Neg(wave) \n scores = Abs(flat)"
    desk.save(parse_model(f"g (float[4,3,1,1] wave) => (float[4,3,1,1] scores) {{ {nodes} }}", opset=11), "b.onnx")
    desk.write(f"{DATA}{CELL}[b]\nInput=onnx,logits\nType=ONNX\nFile=b.onnx\n[b.Target]\n[onnx,scores.Target]")
    checked, wave, results = first_sample(desk)
    logits = wave.reshape(1, 8) @ WEIGHTS
    assert [bound.site.tensor for bound in checked.targets] == ["b/scores", "scores"]
    assert_close(results["b/scores"].reshape(1, 3), np.abs(logits))
    assert_close(results["scores"], softmax(logits))


def test_models_share_the_provider_and_join_again(desk):
    desk.save(parse_model("g (float[N,8] x) => (float[N,3] y) { y = MatMul(x, w) }", w=-WEIGHTS), "b.onnx")
    desk.save(parse_model("g (float[N,3] p, float[N,3] q) => (float[N,3] d) { d = Sub(p, q) }"), "c.onnx")
    desk.write(f"[c]\nInput=onnx,b\nType=ONNX\nFile=c.onnx\n{DATA}{CELL}[b]\nInput=sp\nType=ONNX\nFile=b.onnx")
    checked, wave, results = first_sample(desk)
    logits = wave.reshape(1, 8) @ WEIGHTS
    assert (list(checked.network.inputs), list(checked.network.outputs)) == (["wave"], ["d"])
    assert_close(results["d"], softmax(logits) + logits)


def test_a_streaming_model_can_feed_a_later_cell(desk):
    graph = "g (float[1,4] x, float[1,4] h) => (float[1,4] y, float[1,4] hn) { hn = Add(x, h) \n y = Neg(hn) }"
    desk.save(parse_model(graph))
    desk.write(f"{DATA}{CELL}State=h=hn\n[soft]\nInput=onnx\nType=Softmax\nNbOutputs=4")
    checked = desk.check()
    (wave,) = checked.stimuli.load(checked.stimuli.scoring_items()[0], checked.stimuli.scoring_split)
    (results,) = checked.stream.runner(Session(checked.network.model)).run([checked.feeds([wave])])
    assert_close(results["soft"][:, 0], softmax(-wave.reshape(2, 4).cumsum(axis=0)))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("Input=onnx\nType=Softmax\nNbOutputs=4", "write NbOutputs=3"),
        ("Input=logit\nType=Softmax\nNbOutputs=3", "did you mean logits?"),
        ("Input=onnx,sp\nType=Softmax\nNbOutputs=3", "takes one tensor"),
        ("Input=onnx\nType=Transpose\nNbOutputs=3\nPerm=3 1 2 0", "must stay last"),
        ("Input=onnx\nType=ONNX\nFile=model.onnx", "scores is 1x3 float32, but the model's input wave takes ?x1x8"),
        ("Input=sp,sp\nType=ONNX\nFile=model.onnx", "the model takes 1 (wave), but Input gives 2"),
        ("Input=onnx\nType=Fc\nNbOutputs=3", "native layers are out of scope"),
        ("Input=sp\nType=ONNX\nFile=model.onnx\nONNX_init=0", "training is out of scope"),
        ("Input=sp\nType=ONNX\nFile=model.onnx\nTranspos=1", "did you mean Transpose?"),
    ],
)
def test_a_miswired_cell_is_one_problem(desk, cell, cause):
    desk.write(f"{DATA}{CELL}[next]\n{cell}\n[next.Target]")
    problem = desk.problem()
    assert problem.section == "next"
    assert cause in str(problem)


def test_a_tensor_name_that_two_models_share_must_say_which(desk):
    desk.append(CELL.replace("[onnx]", "[twin]"))
    assert "onnx,scores or twin,scores" in desk.problem().fix


def test_an_operator_that_the_runtime_lacks_is_found_by_the_check(desk):
    model = classifier()
    model.graph.node[2].op_type = "Sparsemax"
    desk.save(model)
    problem = desk.problem()
    assert "Sparsemax" in problem.message
    assert problem.place.text == "File=model.onnx"
