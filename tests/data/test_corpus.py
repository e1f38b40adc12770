"""The corpus recipes against the corpus's own scoring script, which does not use the product."""

import runpy

import numpy as np
import pytest

from pipeline.checks.recipe import check_recipe, load_recipe
from pipeline.data.stimuli import Split, build_stimuli
from tests.conftest import ROOT
from tests.data.helpers import built, counts, loaded


@pytest.fixture(scope="module")
def score(shared):
    return runpy.run_path(shared / "tools" / "score.py")


def corpus_recipe(case, corpus):
    model = {"MODEL": "unread.onnx"} if case == "resnet18" else {}
    return load_recipe(ROOT / "configs" / "corpus" / f"{case}.ini", {"CORPUS": str(corpus), **model})


@pytest.mark.parametrize("case", ["sound1d", "resnet8", "vww_mobilenet", "text_mobilenetv3", "resnet18"])
def test_a_recipe_calibrates_on_the_corpus_split_with_its_preprocessing(corpus, score, case):
    stimuli = build_stimuli(corpus_recipe(case, corpus).graph)
    expected, labels = score["load"](case, calibration=True)

    actual = np.stack(loaded(stimuli, Split.VALIDATION))

    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=1e-6)
    assert counts(stimuli) == (0, len(expected), 4 * len(expected))
    expected_labels = [-1] * len(expected) if labels is None else list(labels)
    assert [item.label for item in stimuli.items(Split.VALIDATION)] == expected_labels


def test_keyword_features_are_within_70_db_of_tensorflows(corpus):
    stimuli = build_stimuli(corpus_recipe("kws_dscnn", corpus).graph)
    stored = np.load(corpus / "speech_commands_mfcc.npz")
    by_file = dict(zip(stored["files"], stored["mfcc"], strict=True))

    for split in (Split.VALIDATION, Split.TEST):
        expected = np.stack([by_file[item.name] for item in stimuli.items(split)]).astype(np.float64)
        error = np.stack(loaded(stimuli, split)) - expected
        assert 10 * np.log10(np.sum(expected**2) / np.sum(error**2)) >= 70


@pytest.mark.parametrize(
    ("case", "top1"), [("sound1d", 90.7), ("kws_dscnn", 93.8), ("resnet8", 75.4), ("text_mobilenetv3", 96.4)]
)
def test_a_recipe_reproduces_the_float_top1(corpus, score, case, top1):
    checked = check_recipe(corpus_recipe(case, corpus), deep=lambda _: False)
    items = checked.stimuli.scoring_items()
    feeds = [next(iter(checked.feeds(checked.stimuli.load(item, Split.TEST)).values()))[0] for item in items]

    predicted = score["predict"](corpus / "models" / f"{case}.onnx", feeds).argmax(axis=1)

    scorer = checked.metrics.scorer()
    for item, output in zip(items, np.eye(max(predicted) + 1, dtype=np.float32)[predicted], strict=True):
        outputs = dict.fromkeys(checked.network.outputs, output[None])
        scorer.add(item, outputs, outputs)
    (target,) = scorer.result()["targets"].values()
    assert target["float"]["top1"] == pytest.approx(top1, abs=0.051)


def test_the_licence_and_background_noise_of_speech_commands_are_no_stimuli(corpus, tmp_path):
    text = (
        f"[database]\nType=DIR_Database\nDataPath={corpus}/speech_commands\nIgnoreMasks=*/_background_noise_\n"
        "Learn=0.6\nValidation=0.2\nDepth=3\n"
    )

    stimuli = built(tmp_path, text)

    assert counts(stimuli) == (720, 240, 240)
    assert stimuli.labels[:3] == ("/_silence_", "/_unknown_", "/down")
