import json

import pytest

from pipeline.checks.recipe import load_recipe
from pipeline.recipe.sections.registry import Role
from tests.recipes import RECIPE


@pytest.fixture
def graph_of(tmp_path):
    def load(extra="", overrides=None, before=""):
        (tmp_path / "r.ini").write_text(f"{before}\n{RECIPE}\n{extra}")
        return load_recipe(tmp_path / "r.ini", overrides).graph

    return load


def only_problem(graph):
    (problem,) = graph.problems
    return str(problem)


def test_nodes_come_after_what_they_read_wherever_they_are_written(graph_of):
    graph = graph_of(before="[soft]\nInput=onnx\nType=Softmax\nNbOutputs=3\n[sp.OnTheFlyTransformation]\nType=Flip")
    order = [node.name for node in graph.ordered()]
    path = ["database", "sp.Transformation-Rescale", "sp.OnTheFlyTransformation", "sp", "onnx", "soft", "calibration"]
    assert [name for name in order if name in path] == path
    assert order.index("quantization") < order.index("export.onnx")


def test_a_cycle_is_spelt_out_and_the_graph_can_still_be_ordered(graph_of):
    graph = graph_of("[a]\nInput=b\nType=Softmax\n[b]\nInput=a\nType=Softmax")
    assert "cycle: a -> b -> a" in only_problem(graph)
    assert len(graph.ordered()) == len(graph.nodes)


def test_an_unknown_input_gets_the_nearest_name(graph_of):
    assert "did you mean sp?" in only_problem(graph_of(overrides={"onnx.Input": "spp"}))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("quantisation", "quantization"),
        ("Quantization", "quantization"),
        ("quant", "quantization"),
        ("quantizaton.head", "quantization.head"),
        ("callibration", "calibration"),
        ("calibration.2", "calibration"),
        ("exports.c", "export.c"),
        ("export_c", "export.c"),
        ("export", "export.NAME"),
        ("Verify.phone", "verify.phone"),
        ("sp.transformation-2", "sp.Transformation-2"),
        ("sp.Transfomation-2", "sp.Transformation-2"),
        ("sp.RescaleTransformation", "sp.Transformation"),
        ("Transformation-2", "sp.Transformation-2"),
        ("scores.target-5", "scores.Target-5"),
        ("scores.Taget", "scores.Target"),
        ("SP", "sp"),
    ],
)
def test_a_section_that_resembles_ours_is_an_error(graph_of, written, meant):
    assert f"did you mean [{meant}" in only_problem(graph_of(f"[{written}]\nKey=1"))


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("[limits]\nMinSqnr=30\nNote=1", "belongs in [quantization]"),
        ("[speed]\nEffort=Fast", "name it [quantization]"),
        ("[flip]\nType=FlipTransformation", "name it [sp.Transformation-NAME]"),
        ("[database.slicing]\nWidth=4", "would change the data"),
        ("[env.Transformation-1]\nType=FlipTransformation", "the stimuli provider is [sp]"),
    ],
)
def test_a_section_that_the_result_would_depend_on_is_an_error(graph_of, section, cause):
    assert cause in only_problem(graph_of(section))


def test_training_sections_and_global_keys_are_accepted_with_one_notice(graph_of, caplog):
    training = ["common.config", "onnx:Conv_def", "bn.config", "sp.config", "database.unused", "solver", "conv_def"]
    sections = "".join(f"[{name}]\nType=Conv\nRate=${{UNDEFINED}}\n" for name in training)
    graph = graph_of(
        sections, {"onnx.ConfigSection": "common.config"}, before="DefaultModel=Frame_CUDA\nProgramMethod(x)=Ideal"
    )
    assert graph.problems == []
    (notice,) = caplog.messages
    assert all(f"[{name}]" in notice for name in training)


def test_a_key_above_the_first_section_is_an_error(graph_of):
    assert "write $BATCH for a variable" in only_problem(graph_of(before="BATCH=8"))


def test_sections_that_others_name_or_borrow_from_are_read(graph_of, caplog):
    keys = {
        "sp.ConfigSection": "sp.config",
        "sp.BatchSize": "[sizes]N",
        "sizes.N": "3",
        "sp.config.DataSignedMapping": "1",
    }
    graph = graph_of("[sp.config]\n[sizes]\nN=2", keys)
    assert (graph.problems, caplog.messages) == ([], [])
    assert graph.nodes["sp"].config.batch_size == 3


def test_set_wins_over_the_recipes_variables(graph_of):
    graph = graph_of("[calibration]\n$N=2\nSamples=$(${N} * ${M})", {"N": "5", "$M": "3"}, before="$M=1")
    assert (graph.problems, graph.nodes["calibration"].config.samples) == ([], 15)


def test_set_splits_after_the_longest_section_or_else_at_the_last_dot(graph_of):
    keys = {
        "sp.Transformation-F.Kernel.Mat": "2",
        "sp.Transformation-New.Type": "FlipTransformation",
        "onnx.Target.TopN": "3",
        "quantization.MinSqnr": "30",
        "quantization.head.Layers": "logits",
        "quantization.head.Precision": "Float",
        "scores.Target.topn": "1",
    }
    resolved = graph_of("[sp.Transformation-F]\nType=FilterTransformation\nKernel=*\nKernel.Mat=1", keys).resolved()
    assert resolved["sp.Transformation-F"]["Kernel.Mat"] == [2]
    assert resolved["sp.Transformation-New"]["Type"] == "FlipTransformation"
    assert (resolved["onnx.Target"]["TopN"], resolved["scores.Target"]["TopN"]) == (3, 1)
    assert resolved["quantization"]["MinSqnr"] == 30
    assert resolved["quantization.head"] == {"Layers": ["logits"], "Precision": "Float"}
    assert json.loads(json.dumps(resolved)) == resolved


def test_set_reaches_inheriting_sections_and_template_parameters(graph_of, tmp_path):
    (tmp_path / "t.tpl").write_text("[calibration]\nSamples={{N}}{{M}}")
    extra = "[base]\nTopN=1\n[logits.Target] base\n[c@t.tpl]\nN=1\nM=${V}"
    graph = graph_of(extra, {"base.TopN": "3", "c.N": "4", "V": "2"})
    assert graph.problems == []
    assert (graph.nodes["logits.Target"].config.top_n, graph.nodes["calibration"].config.samples) == (3, 42)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("BATCH", "did you mean BATCH_SIZE?"),
        ("ONLY_IN_SOLVER", "nothing in the recipe reads the variable"),
        ("TopN", "--set scores.Target.TopN="),
        ("solver.Rate", "nothing reads the section [solver]"),
        ("onx.File", "did you mean onnx?"),
        ("quantisation.MinSqnr", "did you mean [quantization]?"),
    ],
)
def test_a_set_that_nothing_reads_is_an_error(graph_of, name, cause):
    graph = graph_of("[calibration]\nSamples=${BATCH_SIZE}\n[solver]\nRate=${ONLY_IN_SOLVER}", {name: "1"})
    assert only_problem(graph).startswith(f"--set {name}=1: ")
    assert cause in only_problem(graph)


def test_a_file_with_no_export_is_read_as_if_it_ended_in_one(graph_of):
    def exports(*arguments):
        return {node.suffix: node.kind.TYPE for node in graph_of(*arguments).of(Role.EXPORT)}

    assert exports() == {"onnx": "ONNX"}
    assert exports("[export.mcu]\nType=C") == {"mcu": "C"}
    assert exports("", {"export.c.Type": "C"}) == {"onnx": "ONNX", "c": "C"}
    assert graph_of("", {"export.onnx.Precision": "Float16"}).resolved()["export.onnx"]["Precision"] == "Float16"
