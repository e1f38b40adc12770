"""Each kind of fault, injected through a test runtime, is found and named."""

import html

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.verify.helpers import normal, parse, run

PAIR = "onnxruntime faulty"


def load_reproducer(path):
    def tensors(side):
        files = sorted((path.parent / "test_data_set_0").glob(f"{side}_*.pb"))
        return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}

    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path), tensors("input"), tensors("output"), tensors("actual")


def test_a_node_wrong_at_one_size_only_is_named_everywhere_and_reproduced(tmp_path, inject, capsys):
    inject("one size")
    result = run(tmp_path, Runtimes=PAIR, Sizes="4x16 1x4x33 4x64")

    assert result.status == 1
    assert result.facts["first_divergence"] == "joined"
    assert result.facts["sizes"] == ["1x4x32", "1x4x16", "1x4x33", "1x4x64"]
    (finding,) = result.facts["findings"]
    assert (finding["operator"], finding["cause"], finding["size"]) == ("Add", "node", "1x4x33")
    assert finding["index"][-1] == 32
    assert finding["actual"] == 0
    assert finding["max_error"] == pytest.approx(abs(finding["expected"]))
    assert [row["name"] for row in result.facts["runtimes"]["faulty"]["tensors"] if row["departs"]] == ["joined"]
    assert "joined (Add)" in " ".join("".join(capsys.readouterr()).split())
    assert "joined (Add)" in html.unescape((result.folder / "report.html").read_text())

    model, inputs, expected, actual = load_reproducer(result.folder / finding["reproducer"])
    assert [node.op_type for node in model.graph.node] == ["Add"]
    np.testing.assert_array_equal(inputs["middle"] + inputs["active"], expected["joined"])
    assert not actual["joined"][..., 32].any()


def test_a_faulty_integer_layer_is_reproduced_with_its_quantizers(tmp_path, inject):
    inject("conv")
    result = run(tmp_path, precision="Int8", Runtimes=PAIR)

    assert result.findings == [("faulty", "divergence", "middle")]
    model, inputs, expected, _ = load_reproducer(result.folder / result.facts["findings"][0]["reproducer"])
    assert [node.op_type for node in model.graph.node if "Linear" not in node.op_type] == ["Conv"]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(session.run(None, inputs)[0], expected["middle"])


def test_a_faulty_node_shows_through_the_noise_of_half_floats(tmp_path, inject):
    inject("conv", computes_half=True)
    assert run(tmp_path, Runtimes=PAIR).findings == [("faulty", "divergence", "middle")]


def test_a_faulty_reference_is_pointed_out(tmp_path, inject):
    inject("conv")
    (finding,) = run(tmp_path, Runtimes="faulty onnxruntime").facts["findings"]
    assert finding["tensor"] == "middle"
    assert "suspect the reference" in finding["message"]


def test_a_fault_that_exposing_tensors_hides_is_found_by_bisection(tmp_path, inject):
    inject("fusion")
    result = run(tmp_path, Runtimes=PAIR)

    (finding,) = result.facts["findings"]
    assert (finding["tensor"], finding["cause"]) == ("rectified", "context")
    model, _, expected, actual = load_reproducer(result.folder / finding["reproducer"])
    assert model.graph.node[-1].output == ["rectified"]
    assert not np.allclose(expected["rectified"], actual["rectified"])


@pytest.mark.parametrize(("keys", "tensor"), [({}, "t5"), ({"MinSqnr": 50}, None)])
def test_small_errors_that_add_up_are_drift(tmp_path, inject, keys, tensor):
    """Each Neg is 73 dB from right, so the fifth takes the sum below 60 dB."""
    inject("drift")
    steps = " ".join(f"t{index + 1} = Neg(t{index})" for index in range(8))
    chain = parse(f"chain (float[1, 4, 32] t0) => (float[1, 4, 32] t8) {{ {steps} }}")

    facts = run(tmp_path, model=chain, Runtimes=PAIR, **keys).facts

    assert facts["first_divergence"] == tensor
    assert [finding["cause"] for finding in facts["findings"]] == (["drift"] if tensor else [])


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("crash", "crash", "SIGSEGV"),
        ("panic", "crash", "SIGABRT; it last printed: could not broadcast array (lib.rs:18:13)."),
        ("refusal", "refusal", "Add is not supported"),
    ],
)
def test_a_crash_or_a_refusal_is_traced_to_its_node(tmp_path, inject, fault, kind, words):
    inject(fault)
    result = run(tmp_path, Runtimes=PAIR)

    assert result.status == 1
    assert result.findings == [("faulty", kind, "joined")]
    assert words in result.facts["findings"][0]["message"]
    model, *_ = load_reproducer(result.folder / result.facts["findings"][0]["reproducer"])
    assert [node.op_type for node in model.graph.node] == ["Add"]


def test_a_hang_is_a_finding_and_later_runtimes_are_still_verified(tmp_path, inject):
    inject("hang")
    result = run(tmp_path, Runtimes=f"{PAIR} onnxruntime-unoptimized", Timeout=3)

    assert result.status == 1
    assert result.findings == [("faulty", "hang", None)]
    assert result.facts["runtimes"]["onnxruntime-unoptimized"]["tensors_compared"] == 6


def test_a_leak_is_measured(tmp_path, inject):
    inject("leak")
    result = run(tmp_path, Runtimes=PAIR, Repeats=400)

    assert result.findings == [("faulty", "leak", None)]
    assert float(result.facts["findings"][0]["message"].split()[-4]) == pytest.approx(16, rel=0.2)


def test_a_model_too_slow_to_watch_gets_a_notice_and_no_alarm(tmp_path, inject, monkeypatch, caplog):
    inject("leak")
    for limit in ("_USUAL_SECONDS", "_MOST_SECONDS"):
        monkeypatch.setattr(f"pipeline.verify.health.{limit}", 0)
    assert run(tmp_path, Runtimes="faulty", Repeats=400).status == 0
    assert "too slowly to be watched for leaks" in caplog.text


def test_memory_that_levels_off_is_no_leak(tmp_path, inject):
    inject("warm-up")
    assert run(tmp_path, Runtimes=PAIR, Repeats=64).status == 0


@pytest.mark.parametrize(
    ("fault", "kind"), [("blank", "blank"), ("flat", "constant"), ("stale", "constant"), ("nan", "non-finite")]
)
def test_outputs_that_say_nothing_are_flagged_without_a_reference(tmp_path, inject, fault, kind):
    inject(fault)
    assert run(tmp_path, Runtimes="faulty").findings == [("faulty", kind, "y")]


def test_an_output_that_is_blank_in_float_too_is_no_fault(tmp_path):
    model = parse("dead (float[1, 4, 32] x) => (float[1, 4, 32] y) { y = Relu(x) }")
    assert run(tmp_path, model=model, samples=-abs(normal(8, 4, 32)), Runtimes="onnxruntime").status == 0


def test_a_wrong_shape_is_a_divergence(tmp_path, inject):
    inject("shape")
    (finding,) = run(tmp_path, Runtimes=PAIR).facts["findings"]
    assert (finding["tensor"], finding["expected"], finding["actual"]) == ("first", "1x4x32", "1x4x31")
