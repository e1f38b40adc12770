"""The embedded example in data/example."""

from pathlib import Path

import numpy as np
import onnxruntime
import soundfile

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "data/example"


def test_the_demo_recipe_is_the_examples_with_other_paths():
    demo = (ROOT / "configs/sound1d.ini").read_text()
    assert demo.replace("=../data/example/", "=") == (EXAMPLE / "sound1d.ini").read_text()


def test_the_example_stays_under_four_megabytes():
    assert sum(path.stat().st_size for path in (ROOT / "data").rglob("*") if path.is_file()) < 4_000_000


def test_the_network_has_the_accuracy_that_the_readme_states():
    session = onnxruntime.InferenceSession(EXAMPLE / "sound1d.onnx")
    hits = []
    for label, folder in enumerate(sorted((EXAMPLE / "words").iterdir())):
        for path in folder.iterdir():
            samples, rate = soundfile.read(path, dtype="float32")
            assert (rate, samples.shape) == (16000, (16000,))
            (scores,) = session.run(None, {"waveform": samples.reshape(1, 1, 8000, 2).mean(axis=-1)})
            hits.append(scores.argmax() == label)
    assert f"{100 * np.mean(hits):.1f}% of the {len(hits)} clips" in (ROOT / "data/README.md").read_text()
