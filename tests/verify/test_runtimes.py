"""Real runtimes, from a recipe to the exit status."""

import sys

import numpy as np
import onnx
import pytest

from tests import denoiser
from tests.verify.helpers import ROOT, corpus_case, normal, parse, residual, run, run_recipe

RUNNER = """\
import json, pathlib, sys
import numpy as np, onnxruntime

model, inputs, outputs, gain = sys.argv[1], pathlib.Path(sys.argv[2]), pathlib.Path(sys.argv[3]), float(sys.argv[4])
listing = json.loads((inputs / "tensors.json").read_text())
feeds = {t["name"]: np.fromfile(inputs / t["file"], t["dtype"]).reshape(t["shape"]) for t in listing["inputs"]}
for tensor, values in zip(listing["outputs"], onnxruntime.InferenceSession(model).run(None, feeds)):
    (values * np.float32(gain)).tofile(outputs / tensor["file"])
"""

ALSO_HALF = """\
[export.half]
Type=ONNX
Precision=Float16
[verify.half]
Export=half
Runtimes=onnxruntime tract
Repeats=0
Samples=2
"""


def test_a_convolution_past_65504_passes_on_ncnn_and_is_named_on_vulkan(tmp_path, vulkan):
    loud = {"model": residual(gain=1000), "samples": 100 * normal(8, 4, 32)}
    result = run(tmp_path, precision="Int8", Runtimes="onnxruntime ncnn ncnn-vulkan", Samples=2, **loud)

    assert result.status == 1
    assert result.facts["runtimes"]["ncnn"]["passed"]
    assert result.facts["first_divergence"] == "middle"
    finding = result.facts["findings"][0]
    assert (finding["runtime"], finding["operator"], finding["cause"]) == ("ncnn-vulkan", "Conv", "node")
    assert abs(finding["expected"]) > 65504
    assert result.facts["runtimes"]["ncnn-vulkan"]["model"] == "float"

    switches = {"Fp16Packed": 0, "Fp16Storage": 0, "Fp16Arithmetic": 0}
    mended = run(tmp_path, Runtimes="onnxruntime ncnn-vulkan", Samples=2, **switches, **loud)
    assert mended.status == 0
    assert mended.facts["runtimes"]["ncnn-vulkan"]["precision"] == "float32"


def test_vulkan_without_a_driver_is_an_error_and_no_silent_run_on_the_cpu(tmp_path, monkeypatch, capsys):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "none.json"))
    assert run(tmp_path, Runtimes="ncnn ncnn-vulkan").status == 2
    assert "no Vulkan device" in capsys.readouterr().err


def test_underflow_is_traced_back_from_the_logarithm_that_it_breaks(tmp_path):
    model = parse(
        "level (float[1, 4, 32] x) => (float[1, 4, 32] y) { a = Abs(x) power = Mul(a, x) b = Abs(power) y = Log(b) }"
    )
    result = run(tmp_path, model=model, samples=1e-4 * (1 + abs(normal(8, 4, 32))), Runtimes="onnxruntime tract-f16")
    assert (result.facts["first_divergence"], result.facts["findings"][0]["cause"]) == ("power", "node")


def test_an_overflow_that_onnx_runtime_hides_is_named_where_it_happens(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.quant.float16.float32_nodes", lambda *arguments, **keywords: ())
    model = parse("size (float[1, 4, 32] x) => (float[1, 4, 32] y) { power = Mul(x, x) y = Sqrt(power) }")
    samples = 300 + normal(8, 4, 32)
    result = run(tmp_path, model=model, samples=samples, precision="Float16", Runtimes="onnxruntime tract")
    assert result.facts["first_divergence"] == "power"


def test_ncnn_takes_a_scalar_input_and_a_pad_without_a_mode(tmp_path):
    text = "g (float[1, 4, 32] x, float gain) => (float[1, 4, 35] y) { padded = Pad(x, pads) y = Mul(padded, gain) }"
    model = parse(text, pads=[0, 0, 1, 0, 0, 2])
    result = run(tmp_path, "--set", "net.Constants=gain=3", model=model, Runtimes="onnxruntime ncnn")
    assert result.status == 0
    assert result.facts["runtimes"]["ncnn"]["tensors_compared"] == 2


def test_a_streaming_gru_denoiser_runs_on_tract_in_half_floats_and_in_int8(tmp_path):
    recordings = np.concatenate([denoiser.band_levels(20, seed) for seed in range(4)])
    state = " ".join(f"{name}={source}" for name, source in denoiser.STATE.items())
    streaming = "--set", f"net.State={state}", "--set", "net.FrameAxis=2"
    keys = {"precision": "Int8", "more": ALSO_HALF, "Export": "onnx", "Runtimes": "onnxruntime tract"}

    result = run(tmp_path, *streaming, model=denoiser.denoiser(), samples=recordings, **keys)

    assert result.status == 0
    assert result.metrics["verify"]["half"]["runtimes"]["tract"]["output_sqnr_db"] > 40
    assert "gru_state_out" in {row["name"] for row in result.facts["runtimes"]["tract"]["tensors"]}


def test_a_budget_promotes_to_a_precision_that_tract_can_load(tmp_path):
    recipe = {"precision": "Int8", "Export": "onnx", "Runtimes": "onnxruntime tract"}
    result = run(tmp_path, "--set", "quantization.MinSqnr=38", samples=normal(128, 4, 32), **recipe)

    assert result.status == 0
    operators = [node.op_type for node in onnx.load(result.folder / "onnx/model.onnx").graph.node]
    assert operators.count("QuantizeLinear") < 5, "some of the five tensors must have been promoted"
    assert result.facts["first_divergence"] is None
    assert result.facts["runtimes"]["tract"]["model"] == "export"


def test_16_bits_that_the_recipe_asks_for_get_tracts_refusal(tmp_path):
    result = run(tmp_path, "--set", "quantization.Profile=Int16Activations", precision="Int8", Runtimes="tract")
    assert result.findings == [("tract", "refusal", None)]


def test_an_export_that_takes_codes_is_fed_codes(tmp_path):
    result = run(tmp_path, "--set", "quantization.Profile=IntegerIO", precision="Int8", Runtimes="onnxruntime tract")
    assert result.status == 0
    assert result.facts["runtimes"]["tract"]["tensors_compared"] > 1


def test_the_c_export_is_compared_layer_by_layer(tmp_path, program):
    program("cc")
    result = run(tmp_path, more="[export.c]\nType=C", Export="c", Runtimes="onnxruntime-unoptimized c", Repeats=50)

    assert result.status == 0
    assert {"active", "middle", "y"} <= {row["name"] for row in result.facts["runtimes"]["c"]["tensors"]}


def test_the_tflite_export_is_compared_layer_by_layer_in_each_runtime(tmp_path):
    pytest.importorskip("tflite_micro")
    runtimes = "onnxruntime-unoptimized litert tflite-micro"
    result = run(tmp_path, more="[export.lite]\nType=TFLite", Export="lite", Runtimes=runtimes)

    assert result.status == 0
    for name in ("litert", "tflite-micro"):
        assert {"active", "middle", "y"} <= {row["name"] for row in result.facts["runtimes"][name]["tensors"]}


def test_a_tflite_runtime_needs_its_export(tmp_path, capsys):
    assert run(tmp_path, Runtimes="onnxruntime litert").status == 2
    assert "add [export.tflite] with Type=TFLite" in capsys.readouterr().err


def test_another_interpreter_runs_only_when_allowed(tmp_path, capsys):
    recipe = {"Runtimes": "onnxruntime onnxruntime-other", "Interpreter": sys.executable}
    assert run(tmp_path, **recipe).status == 2
    assert "--allow-commands" in capsys.readouterr().err
    assert run(tmp_path, "--allow-commands", **recipe).facts["runtimes"]["onnxruntime-other"]["tensors_compared"] == 6


@pytest.mark.parametrize(
    ("model", "gain", "compared", "tensor"), [("{model}", 1, 6, None), ("{export}/model.onnx", 1.1, 1, "y")]
)
def test_an_outside_runner_exchanges_raw_files(tmp_path, model, gain, compared, tensor):
    (tmp_path / "the runner.py").write_text(RUNNER)
    command = f'"{sys.executable}" "the runner.py" {model} {{inputs}} {{outputs}} {gain}'
    result = run(tmp_path, "--allow-commands", Runtimes="onnxruntime Command", Command=command, Samples=1)

    assert result.facts["first_divergence"] == tensor
    assert result.facts["runtimes"]["command"]["tensors_compared"] == compared


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("echo no board attached; exit 3", "refusal", "status 3; it last printed: no board attached"),
        ("true", "refusal", "wrote no 0.raw"),
        ("echo > {outputs}/0.raw", "refusal", "has 1 bytes"),
    ],
)
def test_an_outside_runner_that_fails_says_how(tmp_path, script, kind, words):
    command = "sh runner.sh {outputs}"
    (tmp_path / "runner.sh").write_text(script.replace("{outputs}", '"$1"'))
    (finding,) = run(tmp_path, "--allow-commands", Runtimes="command", Command=command).facts["findings"]
    assert finding["kind"] == kind
    assert words in finding["message"]


@pytest.mark.parametrize(
    ("case", "runtimes"),
    [
        ("kws_dscnn", "ncnn tract-f16"),
        ("resnet8", "openvino"),
        ("sound1d", "ncnn"),
        ("vww_mobilenet", ""),
        ("text_mobilenetv3", ""),
    ],
)
def test_healthy_corpus_models_raise_no_alarm_in_int8_or_float16(tmp_path, corpus, case, runtimes):
    model, stimuli = corpus_case(corpus, case, 8)
    keys = {"Export": "onnx", "Runtimes": f"onnxruntime tract {runtimes}", "Samples": 3}
    accepted = "--set", "quantization.MinSqnr=5"  # So few samples calibrate sound1d under the floor.
    result = run(tmp_path, *accepted, model=model, samples=stimuli, precision="Int8", more=ALSO_HALF, **keys)

    assert result.status == 0
    assert result.metrics["verify"]["half"]["runtimes"]["tract"]["output_sqnr_db"] > 30
    assert np.all([each["tensors_compared"] > 10 for each in list(result.facts["runtimes"].values())[1:]])


def test_the_half_float_recipe_passes_on_tract(tmp_path):
    result = run_recipe(ROOT / "configs/half_tract.ini", tmp_path, "--set", "calibration.Samples=10")
    assert result.status == 0
    assert result.metrics["verify"]["tract"]["runtimes"]["tract"]["precision"] == "float16"


def test_the_vulkan_recipe_finds_its_overflow(tmp_path, vulkan):
    result = run_recipe(
        ROOT / "configs/ncnn_vulkan.ini", tmp_path, "--set", "verify.gpu.Samples=1", "--set", "verify.gpu.Repeats=0"
    )
    facts = result.metrics["verify"]["gpu"]
    assert result.status == 1
    assert {name: each["passed"] for name, each in facts["runtimes"].items()} == {"ncnn": True, "ncnn-vulkan": False}
    assert facts["findings"][0]["operator"] == "Conv"


@pytest.mark.parametrize(("runtime", "operator"), [("tract", "LSTM"), ("openvino", "DynamicQuantizeLSTM")])
def test_dynamic_layers_pass_and_an_lstm_is_integer_only_where_that_loads(tmp_path, runtime, operator):
    text = """net (float[1, 12, 64] x) => (float[1, 64] y) {
        steps = Transpose<perm = [1, 0, 2]>(x)
        all, last = LSTM<hidden_size = 64>(steps, w, r)
        bent = Tanh(last)
        mixed = MatMul(bent, m)
        y = ReduceMean<axes = [0], keepdims = 0>(mixed)
    }"""
    model = parse(text, w=normal(1, 256, 64) / 8, r=normal(1, 256, 64, seed=1) / 8, m=normal(64, 64) / 8)
    keys = {"model": model, "samples": normal(8, 12, 64), "precision": "Int8", "Runtimes": f"onnxruntime {runtime}"}

    result = run(tmp_path, "--set", "quantization.Activations=Dynamic", **keys)

    operators = {node.op_type for node in onnx.load(result.folder / "onnx/model.onnx").graph.node}
    assert {operator, "MatMulInteger"} <= operators
    assert (result.status, result.findings) == (0, [])
    assert result.facts["runtimes"][runtime]["tensors_compared"] > 2
