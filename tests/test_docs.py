"""Every recipe in the manual passes `check`, and its commands and links work."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import pipeline
from pipeline.cli.main import invoke
from tests import scenes
from tests.graphs import Builder
from tests.recipes import parse_model

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "data/example"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

RECORDINGS = "[database]\nType=DIR_Database\nDataPath=recordings\nLearn=0\nValidation=0.5\n[sp]\n"
FRAMED = RECORDINGS + "[net]\nInput=sp\nType=ONNX\nFile=framed.onnx\nFrameLength=160\n"
# What a fragment that holds this text is laid over. Any other goes over the embedded example.
SETTINGS = {
    "silero": RECORDINGS,
    "[spectrum]": RECORDINGS,
    "TargetSignal": FRAMED,
    "TargetMultiLabel": FRAMED,
    "TargetReconstruction": FRAMED.replace("recordings", "machines"),
    "TargetScalar": FRAMED,
    "TargetDetector": FRAMED,
    "TargetKeyword": FRAMED,
    "Sizes=3x48": (
        "[database]\nType=NPZ_Database\nDataPath=lines.npz\n[sp]\n[net]\nInput=sp\nType=ONNX\nFile=lines.onnx\n"
    ),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def sections(text):
    return {part.partition("\n")[0]: part for part in re.split(r"^(?=\[)", text, flags=re.MULTILINE)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The example, and a small stand-in for each other file that the manual names."""
    root = tmp_path_factory.mktemp("manual")
    shutil.copytree(EXAMPLE, root, dirs_exist_ok=True)
    (root / "speech_commands").symlink_to(root / "words")
    labels = sorted(path.name for path in (root / "words").iterdir())
    (root / "labels.txt").write_text("".join(f"/{label} {index}\n" for index, label in enumerate(labels)))
    for name in "recordings", "clean", "annotations", "ESC-50/audio", "ESC-50/meta":
        (root / name).mkdir(parents=True)
    rows = ["filename,fold,target,category"]
    for index in range(6):
        for name in "recordings", "clean", "ESC-50/audio":
            soundfile.write(root / name / f"{index}.wav", np.sin(np.arange(16000) / (index + 2)) / 2, 16000)
        (root / f"annotations/{index}.txt").write_text("0.2 0.6 yes\n")
        rows.append(f"{index}.wav,{3 + index // 2},{index % 2},{labels[index % 2]}")
    shutil.copytree(root / "recordings", root / "machines")
    (root / "machines/5.wav").rename(root / "machines/anomaly_5.wav")
    (root / "ESC-50/meta/esc50.csv").write_text("\n".join(rows))
    (root / "ratings.csv").write_text("filename,score\n" + "".join(f"{index}.wav,{index}\n" for index in range(6)))
    signature = "(float[1,257,1,2] x, float[1,4] cache) => (float[1,257,1,2] y, float[1,4] next_cache)"
    onnx.save(parse_model(f"g {signature} {{ y = Neg(x) \n next_cache = Neg(cache) }}"), root / "spectral.onnx")
    b = Builder(160)
    widths = {"enhanced": 160, "output": 1, "scores": 10, "events": 3, "rebuilt": 160, "mos": 1}
    onnx.save(
        b.model(*(b.op("MatMul", "x", b.weights(160, n), out=k) for k, n in widths.items())), root / "framed.onnx"
    )
    b = Builder(3, 48, "W")
    onnx.save(b.model(b.conv("x", 3, 2)), root / "lines.onnx")
    np.savez(root / "lines.npz", x=np.ones((2, 3, 48, 192), np.float32))
    scenes.write_scenes(root / "pets", 5)
    (root / "pets/data.yaml").write_text(f"val: images\nnames: {list(scenes.NAMES)}")
    b = Builder(3, 640, 640)
    grid = b.conv("x", 3, 7, strides=[32, 32])
    onnx.save(b.model(b.op("Reshape", grid, np.array([0, 7, -1]), out="output0")), root / "yolov8n.onnx")
    b = Builder(3, 512, 512)
    onnx.save(b.model(b.conv("x", 3, 4, strides=[8, 8], out="logits")), root / "segmenter.onnx")
    (root / "run_on_board.sh").write_text("#!/bin/sh\n")
    (root / "run_on_board.sh").chmod(0o755)
    silero = Path(importlib.util.find_spec("silero_vad").submodule_search_locations[0])
    shutil.copy(silero / "data/silero_vad_16k_op15.onnx", root)
    return root


@pytest.mark.parametrize(
    "text", [pytest.param(text, id=f"{page.stem}-{n}") for page in PAGES for n, text in enumerate(blocks(page, "ini"))]
)
def test_every_recipe_checks(text, folder, monkeypatch):
    monkeypatch.chdir(folder)
    setting = next((base for marker, base in SETTINGS.items() if marker in text), (EXAMPLE / "sound1d.ini").read_text())
    whole = "[sp]" in sections(text)
    recipe = text if whole else "".join((sections(setting) | sections(text)).values())
    Path("page.ini").write_text(recipe.replace("../data/example/", "").replace("ValidExtensions=flac\n", ""))

    if "Type=ONNX" in recipe:
        assert invoke(["check", "page.ini", "--allow-commands"]) == 0
    else:
        assert invoke(["stimuli", "page.ini", "--to", "page.npz", "--limit", "2"]) == 0


def test_the_tutorial_works_as_written(tmp_path, program):
    program("cc")
    page = ROOT / "docs/tutorial.md"
    first, *rest = blocks(page, "sh")
    (tmp_path / "recipe.ini").write_text(*blocks(page, "ini"))
    script = "\n".join([first, "cp ../recipe.ini words.ini", *rest])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    shown = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True)

    assert "yes.wav yes 9" in shown.splitlines()
    run, rebuilt = tmp_path / "example/runs/words", tmp_path / "example/rebuilt"
    for name in "onnx/model.onnx", "c/words.h":
        assert (rebuilt / name).read_bytes() == (run / name).read_bytes()
    clips = sorted((EXAMPLE / "words/yes").iterdir())
    for clip in clips:
        soundfile.write(tmp_path / f"{clip.stem}.wav", *soundfile.read(clip))
    printed = subprocess.check_output([run / "c/model_run", *tmp_path.glob("*.wav")], text=True).splitlines()
    assert sum(line.endswith(" 9") for line in printed) > 0.7 * len(clips)


def test_the_exporter_in_contributing_works(tmp_path):
    (tmp_path / "scales.py").write_text(*blocks(ROOT / "CONTRIBUTING.md", "python"))
    settings = ["export.s.Type=Scales", "quantization.Effort=Fast", "calibration.Samples=10"]
    command = [
        sys.executable,
        "-m",
        "pipeline",
        "run",
        EXAMPLE / "sound1d.ini",
        "--plugin",
        "scales.py",
        "--out",
        "out",
    ]
    subprocess.run([*command, *(f"--set={each}" for each in settings)], cwd=tmp_path, check=True)
    assert '"zero_point"' in (tmp_path / "out/s/scales.json").read_text()


def test_the_demo_recipe_checks():
    assert pipeline.check(ROOT / "configs/sound1d.ini").counts["Test"] == 180


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}
