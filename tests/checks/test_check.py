import os
import re

import numpy as np
import pytest

from tests.recipes import DATA, RECIPE, classifier, desk_fixture, parse_model, write_clips  # noqa: F401


def test_it_prints_each_steps_size_type_and_rate_and_the_counts(desk):
    outcome = desk.quantini("check", "r.ini")
    rows = [re.split(r"\s{2,}", line.strip()) for line in outcome.out.splitlines()]
    assert outcome.status == 0
    assert rows[1:7] == [
        ["[database]", "DIR_Database", "1x16x1", "HWC", "float32", "16000 Hz"],
        ["[sp.Transformation-Rescale]", "RescaleTransformation", "1x8x1", "HWC", "float32", "8000 Hz"],
        ["[sp]", "provider, CHW", "1x1x8", "float32", "8000 Hz"],
        ["[onnx]", "model.onnx, input wave", "1x1x8", "batch first", "float32"],
        ["model.onnx, output scores", "1x3", "batch first", "float32"],
        ["[scores.Target]", "TargetScore on scores, TopN=2", "1x3", "batch first", "float32"],
    ]
    assert ["1", "/go", "0", "2", "2", "4"] in rows
    assert ["all", "0", "6", "6", "12"] in rows


def test_many_labels_are_summed_up(desk):
    write_clips(desk.folder / "many", labels=[f"w{index:02}" for index in range(50)], each=1)
    desk.write(RECIPE.partition("[scores")[0])
    out = desk.quantini("check", "r.ini", "--set", "database.DataPath=many").out
    assert "/w19" in out
    assert "30 more, of 1 to 1 each" in out


def test_the_size_before_the_transformations_is_explained_on_the_size_line(desk):
    desk.edit("Size=8 1 1", "Size=16 1 1")
    outcome = desk.quantini("check", "r.ini")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.count("error: r.ini:8: [sp] Size=16 1 1") == outcome.err.count("error:") == 2
    for words in ("size after the transformations", "Width=8 (r.ini:12)", "takes 1x1x8", "File=model.onnx (r.ini:18)"):
        assert words in outcome.err
    assert "fix: write Size=8 1 1" in outcome.err


def test_a_wrong_target_lists_the_real_outputs(desk):
    desk.edit("[scores.Target]", "[81.Target]")
    assert "the outputs of [onnx] are: scores" in desk.quantini("check", "r.ini").err


def test_faults_of_every_stage_come_at_once_in_file_order(desk):
    write_clips(desk.folder / "clips", labels=["extra"])
    desk.edit("Width=8", "Width=6")
    desk.edit("TopN=2", "TopN=5")
    desk.append("[score.Target]\n[calibration]\nMethod=Entropy\n[quantisation]\nMinSqnr=30\n[export.a]\nType=Rust")
    causes = ["give 6 1 1", "4 labels", "TopN=5", "called score", "Entropy", "nothing reads", "Rust", "variable TYPO"]
    problems = desk.problems({"TYPO": "1"})
    assert [problem.place.line for problem in problems] == [8, 20, 21, 22, 24, 25, 28, 0]
    assert all(cause in problem.message for cause, problem in zip(causes, problems, strict=True))


def test_a_fault_in_the_data_hides_none_in_the_model_and_invents_none(desk, caplog):
    problems = desk.problems({"database.DataPath": "gone", "sp.Size": "9 1 1", "scores.Target.TopN": "4"})
    assert sorted(problem.section for problem in problems) == ["database", "scores.Target", "sp"]
    assert not caplog.messages


def test_a_key_computed_from_data_that_is_at_fault_is_no_second_problem(desk):
    desk.append("[calibration]\nSamples=$([sp]_EpochSize + 1)")
    assert desk.check({"database.Learn": "0.25"}).calibration.samples == 4
    assert desk.problem({"database.DataPath": "gone"}).section == "database"


def test_files_of_varying_size_need_a_step_that_fixes_it(desk):
    write_clips(desk.folder / "mixed", labels=["a"], length=8)
    write_clips(desk.folder / "mixed", labels=["b"], length=9)
    desk.write(RECIPE.replace(DATA.partition("[sp]\n")[2], ""))
    assert "varies from file to file" in str(desk.problem({"database.DataPath": "mixed"}))


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("[export.../up]\nType=ONNX", "cannot be the name of an export's folder"),
        ("[calibration]\nSamples=0", "cannot calibrate"),
        ("[quantization]\nProfile=Portable FullRange", "contradict"),
        ("[quantization.x]\nLayers=nothing*\nPrecision=Float", "r.ini:23: [quantization.x]"),
        ("[verify.x]\nExport=onx\nRuntimes=onnxruntime", "r.ini:23: [verify.x]"),
        (
            "[verify.x]\nExport=onnx\nRuntimes=onnxruntime command\nCommand=true {model} {inputs} {outputs}",
            "--allow-commands",
        ),
    ],
)
def test_later_sections_are_checked_too(desk, section, cause):
    desk.append(section)
    assert cause in str(desk.problem())


def test_a_recipe_without_a_model_says_so(desk):
    desk.write(DATA)
    assert "has no model" in desk.problem().message


def _cut_clip(desk):
    os.truncate(desk.folder / "clips/go/1.wav", 30)


def _empty_folder(desk):
    (desk.folder / "empty").mkdir()
    desk.edit("DataPath=clips", "DataPath=empty")


def _self_including_template(desk):
    desk.write("[again@loop.tpl]\n", "loop.tpl")
    desk.append("[start@loop.tpl]")


def _thirteen_labels(desk):
    write_clips(desk.folder / "clips", labels=[f"w{index}" for index in range(10)], each=2)
    desk.save(classifier(weights=np.ones((8, 12), np.float32)))


_FAULTS = {
    "gone does not exist": lambda desk: desk.edit("DataPath=clips", "DataPath=gone"),
    "it is empty": _empty_folder,
    "go/1.wav": _cut_clip,
    "up/2.wav": lambda desk: desk.write("These are my notes, and no recording.", "clips/up/2.wav"),
    "model.onnx is not an ONNX model": lambda desk: desk.write("weights", "model.onnx"),
    "${BATCH_SIZE} is not defined": lambda desk: desk.edit("[sp]", "[sp]\nBatchSize=${BATCH_SIZE}"),
    "${N} refers to itself": lambda desk: desk.edit("[sp]", "[sp]\n$N=${N}\nBatchSize=${N}"),
    "loop.tpl includes itself": _self_including_template,
    "runs no code": lambda desk: desk.edit("TopN=2", "TopN=$(open('ran', 'w').write('1'))"),
    "13 labels, but tensor scores (1x12) has 12 outputs": _thirteen_labels,
}


@pytest.mark.parametrize("cause", _FAULTS)
def test_bad_input_exits_2_naming_its_cause_and_leaves_earlier_outputs(desk, cause):
    desk.append("[export.onnx]\nType=ONNX\nPrecision=Float32")
    (desk.folder / "out/onnx").mkdir(parents=True)
    for name in ("out/metrics.json", "out/onnx/model.onnx"):
        desk.write("earlier", name)
    _FAULTS[cause](desk)
    before = {path: path.is_file() and path.read_bytes() for path in desk.folder.rglob("*")}

    for command in (["check"], ["run", "--out", "out"]):
        outcome = desk.quantini(*command, "r.ini")
        assert outcome.status == 2
        assert cause in outcome.err
        assert "Traceback" not in outcome.err and "unexpected" not in outcome.err
    assert {path: path.is_file() and path.read_bytes() for path in desk.folder.rglob("*")} == before


_SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "lower-case keys": lambda text: re.sub(r"(?m)^\w+=", lambda key: key[0].lower(), text).encode(),
    "upper-case types": lambda text: re.sub(r"Type=.*", lambda line: line[0].upper(), text).encode(),
    "true and no": lambda text: text.replace("Ratio=0", "Ratio=No").replace("Fit=1", "Fit=TRUE").encode(),
    "padded": lambda text: text.replace("=", "\N{NO-BREAK SPACE}=\t").replace("\n[", "\n  [ ").encode(),
}


@pytest.mark.parametrize("form", _SAVED)
def test_a_recipe_means_the_same_however_it_is_saved(desk, form):
    (desk.folder / "clips").rename(desk.folder / "données; prise #2")
    desk.edit("DataPath=clips", 'DataPath="données; prise #2"')
    desk.edit("Size=8 1 1", "Size=8 \\\n1 1")
    desk.edit("Height=1", "Height=1\nKeepAspectRatio=0\nResizeToFit=1")
    clean = desk.check().graph.resolved()
    (desk.folder / "r.ini").write_bytes(_SAVED[form]((desk.folder / "r.ini").read_text(encoding="utf-8")))
    assert desk.check().graph.resolved() == clean


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.ini"], "cannot read gone.ini"),
        (["clips"], "cannot read clips"),
        (["model.onnx"], "not text"),
        (["big.ini"], "limit of 1,048,576 bytes"),
        (["r.ini", "--set", "Samples"], "neither VARIABLE=VALUE"),
    ],
)
def test_a_wrong_call_exits_2(desk, arguments, cause):
    desk.write(";" * 2**20 + "\n", "big.ini")
    outcome = desk.quantini("check", *arguments)
    assert outcome.status == 2
    assert cause in outcome.err


def test_dot_has_the_graphs_edges_with_their_sizes_and_names_stay_text(desk):
    desk.append('[scores.Target-"a\\"]')
    assert desk.quantini("check", "r.ini", "--dot", "g.dot").status == 0
    dot = (desk.folder / "g.dot").read_text()
    names = dict(re.findall(r'(n\d+) \[label="\[((?:[^"\\]|\\.)*?)\]', dot))
    edges = {(names[a], names[b]): size for a, b, size in re.findall(r'(n\d+) -> (n\d+)(?: \[label="(.*)"\])?;', dot)}
    assert edges["database", "sp.Transformation-Rescale"] == "1x16x1 float32 at 16000 Hz"
    assert edges["onnx", 'scores.Target-\\"a\\\\\\"'] == "1x3 float32"
    assert edges["quantization", "export.onnx"] == ""
    assert desk.quantini("check", "r.ini", "--dot", "-").out == dot


def test_a_frames_size_in_the_provider_of_a_streaming_model_is_explained(desk):
    signature = "(float[1,4] x, float[1,4] h) => (float[1,4] y, float[1,4] hn)"
    desk.save(parse_model(f"g {signature} {{ hn = Add(x, h) \n y = Neg(hn) }}"))
    desk.write(RECIPE.partition("[scores")[0] + "State=h=hn")
    assert desk.problem({"sp.Size": "4 1 1"}).fix == "remove Size: the cell cuts the frames"


@pytest.mark.parametrize(
    ("declared", "keys", "fix", "mended"),
    [
        ("N,1,8,1", {}, "write Layout=HWC", {"sp.Layout": "HWC"}),
        ("N,1,8", {"sp.Layout": "HWC"}, "write Size=8 1 1 and Layout=CHW", {"sp.Layout": "CHW"}),
        ("N,1,4", {}, "write Size=4 1 1", {"sp.Size": "4 1 1", "sp.Transformation-Rescale.Width": "4"}),
    ],
)
def test_following_the_fix_mends_a_size_that_the_model_cannot_take(desk, declared, keys, fix, mended):
    desk.save(parse_model(f"g (float[{declared}] x) => (float[{declared}] y) {{ y = Relu(x) }}"))
    desk.write(RECIPE.partition("[scores")[0])
    assert fix in desk.problem(keys).fix
    assert desk.check(mended).network.inputs["x"].shape == (1, *map(int, declared.split(",")[1:]))


def test_a_recipe_with_no_model_has_its_data_checked_but_does_not_run(desk):
    desk.write(DATA)
    outcome = desk.quantini("check", "r.ini")
    assert outcome.status == 0, outcome.err
    assert all(text in outcome.out for text in ("1x8x1", "/down", "There is no model"))
    assert desk.quantini("check", "r.ini", "--set", "sp.Size=9 1 1").status == 2
    assert desk.quantini("run", "r.ini").status == 2


@pytest.mark.parametrize("more", ["[scores.Target]", "[quantization]\nMinSqnr=30", "[export.onnx]\nType=ONNX"])
def test_a_section_that_needs_a_model_fails_the_check_without_one(desk, more):
    desk.write(DATA + more)
    outcome = desk.quantini("check", "r.ini")
    assert outcome.status == 2
    assert "has no model" in outcome.err


@pytest.mark.parametrize(
    ("keys", "ours"),
    [
        ("Type=MelSpectrogramTransformation\nhop_length=4", "Hop"),
        ("Type=MelSpectrogramTransformation\nwin_length=4", "FrameLength"),
        ("Type=MFCCTransformation\nNMels=4", "Bands"),
        ("Type=LogMelTransformation", "MelSpectrogramTransformation"),
    ],
)
def test_another_librarys_name_points_at_ours(desk, keys, ours):
    desk.append(f"[sp.Transformation-features]\n{keys}")
    assert f"did you mean {ours}?" in desk.quantini("check", "r.ini").err


def test_dot_replaces_only_an_unedited_graph_of_its_own(desk):
    assert [desk.quantini("check", "r.ini", "--dot", "g.dot").status for _ in range(2)] == [0, 0]
    edited = (desk.folder / "g.dot").read_text().replace("sans-serif", "serif")

    for name, text in (("g.dot", edited), ("labels.txt", "0 0")):
        (desk.folder / name).write_text(text)
        assert desk.quantini("check", "r.ini", "--dot", name).status == 2
        assert (desk.folder / name).read_text() == text
