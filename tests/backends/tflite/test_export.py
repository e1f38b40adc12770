"""`Type=TFLite` from a recipe: the run's scores and facts, Vela, and the folder's C files."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pipeline.backends.base import Context
from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.ports import Ports
from pipeline.backends.tflite.sections import TfliteExport
from pipeline.cli.main import invoke
from pipeline.model.network import Network
from pipeline.quant.preflight import outline
from pipeline.quant.settings import Quantization
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError
from tests.backends.tflite.helpers import plan_for
from tests.backends.tflite.test_graphs import classifier
from tests.engine.project import Project, contents
from tests.graphs import Builder, network_of
from tests.model.passes.test_recurrent import recurrent_model
from tests.verify.helpers import ROOT, normal, parse

STREAMING = """
net (float[1, 3, 2] x, float[1, 3, 4] past) => (float[1, 2, 2] y, float[1, 3, 4] next) {
    both = Concat <axis = 2> (past, x)
    next = Slice(both, start, end, axis)
    y = Conv(both, taps)
}
"""
DRIVER = """
#include <stdio.h>
#include "kws_tflite.h"
int main(void) {
    float values[KWS_TFLITE_INPUT0_COUNT];
    kws_tflite_input0_t input[KWS_TFLITE_INPUT0_COUNT];
    kws_tflite_input1_t past[KWS_TFLITE_INPUT1_COUNT];
    void *inputs[] = {input, past};
    kws_tflite_state state;
    if (fread(values, sizeof values, 1, stdin) != 1 || (uintptr_t)kws_tflite % 16) return 1;
    kws_tflite_set_input(input, values);
    kws_tflite_reset(&state);
    kws_tflite_load_state(&state, inputs);
    fwrite(input, sizeof input, 1, stdout);
    fwrite(past, sizeof past, 1, stdout);
    fwrite(kws_tflite, KWS_TFLITE_BYTES, 1, stdout);
    return fputs(kws_tflite_labels[0], stdout) < 0;
}
"""


def test_a_run_scores_the_file_in_tflite_micro_asks_vela_and_writes_it_again_without_data(tmp_path):
    pytest.importorskip("ethosu")
    project = Project.create(tmp_path)
    project.add("Profile=IntegerIO\n[export.lite]\nType=TFLite\nVela=ethos-u55-128")

    assert project.command() == 0
    export = project.read("metrics.json")["exports"]["lite"]
    facts = export["facts"]
    assert export["targets"]["scores.Target"]["export"]["top1"] == 100 and export["latency"] is None
    assert (
        facts["scored_by"].startswith("tflite-micro") and facts["vela"]["cpu_operators"] == facts["float_nodes"] == []
    )
    assert 0 < facts["arena_used_bytes"] <= facts["arena_bytes"] < 2 * facts["arena_used_bytes"] + 2048
    assert invoke(["export", str(project.out), "--out", str(tmp_path / "again")]) == 0
    assert contents(tmp_path / "again" / "lite") == contents(project.out / "lite")


def test_vela_names_what_stays_on_the_cpu(tmp_path):
    pytest.importorskip("ethosu")
    b = Builder(1, 8, 8)
    plan = plan_for(b.model(b.conv(b.op("Sin", b.conv("x", 1, 4), out="wavy"), 4, 4)), b.samples(), "IntegerIO")
    export = TfliteExport(vela="ethos-u55-128", runtime="litert")
    export.write(plan, Context(), tmp_path)

    found = export.assess(plan, tmp_path, None, [])

    assert any(each.endswith("(SIN)") for each in found.facts["vela"]["cpu_operators"])
    assert ["wavy" in each for each in found.notices] == [True, True]


def test_a_file_that_vela_cannot_compile_is_told_and_ends_no_run(tmp_path):
    pytest.importorskip("ethosu")
    export = TfliteExport(vela="ethos-u55-128", runtime="litert")
    (tmp_path / "model.tflite").write_bytes(b"no flatbuffer")

    found = export.assess(plan_for(*classifier(3, 8)), tmp_path, None, [])

    assert found.facts["vela"]["cpu_operators"] is None and found.notices[0].startswith("Vela cannot compile")


def test_litert_finds_inputs_by_their_onnx_names_with_their_shapes_as_floats(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    model, samples = classifier(3, 8, 8)
    plan, export = plan_for(model, samples), TfliteExport(runtime="litert")
    export.write(plan, Context(), tmp_path)

    actual = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(x=samples[:1])
    with export.load(plan, tmp_path, tmp_path, ["logits"]) as runner:
        (scored,) = runner.run([{"x": samples[:1]}])
    np.testing.assert_array_equal(actual["y"], scored["y"], strict=True)
    np.testing.assert_allclose(np.exp(scored["logits"]) / np.exp(scored["logits"]).sum(), actual["y"], rtol=1e-4)


@pytest.mark.parametrize("profile", ["IntegerIO", "IntegerIO Int16Activations", "Portable"])
def test_the_c_files_hold_the_model_and_fill_its_inputs_and_state(profile, program, tmp_path):
    model = parse(STREAMING, start=[2], end=[6], axis=[2], taps=normal(2, 3, 5))
    inputs = {"x": Spec((1, 3, 2)), "past": Spec((1, 3, 4))}
    network = Network(model, inputs, {"y": Spec((1, 2, 2)), "next": inputs["past"]}, state={"past": "next"})
    plan = outline(network, Quantization(profile=tuple(profile.split())), (), BACKEND)
    start, values = normal(1, 3, 4), normal(1, 3, 2) * 4
    context = Context(labels=('*/ "é\\',), initial_state={"past": start} if "16" in profile else {})
    TfliteExport(prefix="kws", layout="ChannelsLast").write(plan, context, tmp_path)
    (tmp_path / "main.c").write_text(DRIVER)

    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([program("cc"), *flags, "main.c", "kws_tflite.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], input=values.tobytes(), capture_output=True, check=True).stdout

    x, past = Ports.read(tmp_path).inputs
    assert (x.shape, past.shape, past.fed_by) == ((1, 2, 3), (1, 4, 3), "next")
    assert past.encoding == Ports.read(tmp_path).outputs[1].encoding
    wanted = [
        x.stored(values).tobytes(),
        past.stored(context.initial_state.get("past", np.zeros(start.shape))).tobytes(),
    ]
    assert printed == b"".join([*wanted, (tmp_path / "model.tflite").read_bytes(), context.labels[0].encode()])


def test_the_resolver_registers_each_kernel_of_the_file_once(tmp_path):
    b = Builder(2, 6, 6)
    pooled = b.op("MaxPool", b.conv("x", 2, 2, group=2), kernel_shape=[3, 3], pads=[2, 2, 0, 0])
    TfliteExport(layout="ChannelsLast").write(plan_for(b.model(pooled), b.samples(), "IntegerIO"), Context(), tmp_path)

    text = (tmp_path / "model_tflite_resolver.h").read_text()
    assert "MicroMutableOpResolver<3>" in text
    assert [each.partition("(")[0] for each in text.split("resolver.Add")[1:]] == [
        "DepthwiseConv2D",
        "MaxPool2D",
        "PadV2",
    ]


def test_an_arena_that_is_too_small_is_an_error_and_not_a_crash(tmp_path):
    model, samples = classifier(3, 8, 8)
    TfliteExport().write(plan := plan_for(model, samples), Context(), tmp_path)
    replace(Ports.read(tmp_path), arena_bytes=4096).write(tmp_path)
    with pytest.raises(ModelError, match="tflite-micro stopped"):
        TfliteExport().load(plan, tmp_path, tmp_path).run([{"x": samples[:1]}])


def test_check_says_how_to_run_a_long_recurrence():
    (error,) = TfliteExport().check(network_of(*recurrent_model("GRU", steps=200)), Quantization(), (), Context())
    assert "(GRU) cannot be written for TFLite: it is unrolled only up to 128 steps" in str(error)
    assert "State=" in error.problems[0].fix


def test_check_names_the_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    (error,) = TfliteExport().check(network_of(*classifier(3, 8)), Quantization(), (), Context())
    assert "pip install ai-edge-litert" in str(error)


def test_the_keyword_spotter_is_3_db_above_tensorflows_converter_and_all_on_the_npu(corpus, tmp_path):
    pytest.importorskip("ethosu")
    recipe = tmp_path / "kws.ini"
    text = (
        (ROOT / "configs/corpus/kws_dscnn.ini").read_text().partition("LabelsMapping")[0].replace("[dense.Target]", "")
    )
    recipe.write_text(f"{text}[quantization]\nProfile=IntegerIO\n[export.lite]\nType=TFLite\nVela=ethos-u55-128\n")

    assert invoke(["run", str(recipe), "--set", f"CORPUS={corpus}", "--out", str(tmp_path / "out")]) == 0
    export = Project(tmp_path).read("metrics.json")["exports"]["lite"]
    assert export["outputs"]["dense"]["sqnr_db"] > 14.1 + 3
    assert export["facts"]["vela"]["cpu_operators"] == export["facts"]["float_nodes"] == []
