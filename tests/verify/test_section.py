"""What `check` says about a [verify.NAME] section."""

import sys

import pytest

import pipeline
from pipeline.support.errors import QuantiniError
from pipeline.verify.sections import RUNTIMES
from tests.verify.helpers import write_recipe


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ({"Runtimes": "onnxruntime trakt"}, "Runtimes", "did you mean tract?"),
        ({"Runtimes": "onnxruntime, tract"}, "Runtimes", "with spaces"),
        ({"Runtimes": "tract Tract"}, "Runtimes", "listed twice"),
        ({"Runtimes": "tract:CUDA"}, "Runtimes", "no provider"),
        ({"Runtimes": "onnxruntime onnxruntime:Quantum"}, "Runtimes", "has no provider Quantum, only"),
        ({"Runtimes": "onnxruntime c"}, "Runtimes", "Type=C"),
        ({"Runtimes": "ncnn c", "Export": "onnx", "more": "[export.c]\nType=C"}, "Runtimes", "no model runs on both"),
        ({"Runtimes": "command"}, "Runtimes", "needs the key Command"),
        ({"Export": "onxx"}, "Export", "did you mean onnx?"),
        ({"Runtimes": "tract", "Fp16Storage": 0}, "Fp16Storage", "would do nothing"),
        ({"Runtimes": "command", "Command": "board"}, "Command", "{outputs}"),
        ({"Runtimes": "command", "Command": 'flash "my board" {outputs}'}, "Command", "flash 'my board'"),
        ({"Runtimes": "command", "Command": "board {input} {outputs}"}, "Command", "did you mean {inputs}?"),
        ({"Runtimes": "command", "Command": "board -m={mdoel} {outputs}"}, "Command", "did you mean {model}?"),
        ({"Runtimes": "onnxruntime onnxruntime:Quantum"}, "Runtimes", "pip install onnxruntime-gpu"),
        ({"Sizes": "4by32"}, "Sizes", "is not a size"),
        ({"Sizes": "4x0"}, "Sizes", "is not a size"),
        ({"Sizes": "4x9999999999"}, "Sizes", "more than"),
        ({"Sizes": "5x32"}, "Sizes", "takes 1x4x?, not 5x32"),
        ({"Sizes": "33"}, "Sizes", "takes 1x4x?, not 33"),
        ({"Sizes": "4x32,4x33"}, "Sizes", "2 shapes, for the inputs x"),
    ],
)
def test_a_mistake_is_told_with_its_line(tmp_path, keys, line, words):
    with pytest.raises(QuantiniError) as caught:
        pipeline.check(write_recipe(tmp_path, **keys))
    (problem,) = [each for each in caught.value.problems if each.section == "verify.device"]
    assert problem.place.text.startswith(f"{line}=")
    assert words in str(problem)


@pytest.mark.parametrize(("runtime", "package"), [("tract", "tract"), ("ncnn", "pnnx"), ("openvino", "openvino")])
def test_a_missing_runtime_gives_its_install_command(tmp_path, monkeypatch, runtime, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(QuantiniError, match="pip install") as caught:
        pipeline.check(write_recipe(tmp_path, Runtimes=f"onnxruntime {runtime}"))
    assert RUNTIMES[runtime].install in str(caught.value)


@pytest.mark.parametrize(("script", "words"), [(None, "cannot be started"), ("#!/bin/sh\nexit 7\n", "exit status 7")])
def test_an_interpreter_that_is_none_is_refused(tmp_path, script, words):
    (tmp_path / "python").write_text(script or "")
    (tmp_path / "python").chmod(0o755 if script else 0o644)
    with pytest.raises(QuantiniError, match=words):
        pipeline.check(write_recipe(tmp_path, Runtimes="onnxruntime-other", Interpreter="python"), allow_commands=True)


def test_a_command_that_is_not_installed_is_refused_before_calibration(tmp_path):
    def check(program):
        recipe = write_recipe(tmp_path, Runtimes="command", Command=f"{program} {{print}} {{outputs}}")
        pipeline.check(recipe, allow_commands=True)

    check("sh")
    with pytest.raises(QuantiniError, match="there is no program no-such-runner"):
        check("no-such-runner")


def test_a_program_is_not_started_without_permission(tmp_path):
    (tmp_path / "python").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(QuantiniError, match="--allow-commands"):
        pipeline.check(write_recipe(tmp_path, Runtimes="onnxruntime-other", Interpreter="python"))
    assert not (tmp_path / "started").exists()
