import numpy as np
import pytest
from sklearn import metrics

from pipeline.model.streaming.stream import Framing
from pipeline.support.errors import ModelError
from pipeline.targets.figures import confusion_matrix, figures
from pipeline.targets.score import Pooling, Score
from tests.targets.helpers import Item, score, site


def labels(count):
    return tuple(f"/word{index}" for index in range(count))


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(6, size=300)
    before = (2 * np.eye(7)[truth] + rng.standard_normal((300, 7))).astype(np.float32)
    after = (before + 0.5 * rng.standard_normal((300, 7))).astype(np.float32)
    samples = [(Item(str(i), int(truth[i])), before[i : i + 1], after[i : i + 1]) for i in range(300)]

    result, _ = score(Score(top_n=3), site((1, 7), labels=labels(6)), samples)

    for side, logits in (("float", before), ("export", after)):
        predicted, got = logits.argmax(1), result[side]
        assert got["top1"] == pytest.approx(100 * metrics.accuracy_score(truth, predicted))
        assert got["top_n"] == pytest.approx(100 * metrics.top_k_accuracy_score(truth, logits, k=3, labels=range(7)))
        assert got["macro_f1"] == pytest.approx(100 * metrics.f1_score(truth, predicted, average="macro"))
        expected = metrics.confusion_matrix(truth, predicted, labels=range(7))
        np.testing.assert_array_equal(confusion_matrix(result, side), expected)
    changed = np.flatnonzero(before.argmax(1) != after.argmax(1))
    assert [int(each["name"]) for each in result["changed"]] == changed.tolist()
    assert result["comparison"]["agreement"] == pytest.approx(100 - len(changed) / 3)
    assert result["comparison"]["accuracy_drop"] == pytest.approx(result["float"]["top1"] - result["export"]["top1"])
    assert [row.label for row in figures(result)] == [
        "top-1",
        "top-3",
        "macro F1",
        "accuracy drop",
        "agreement",
        "SQNR",
    ]


def test_a_blank_or_nan_output_earns_no_credit_from_ties():
    samples = [(Item(label=2), [[0, 0, 1]], [[0, 0, 0]]), (Item(label=0), [[1, 0, 0]], [[np.nan] * 3])]
    result, _ = score(Score(top_n=2), site((1, 3), labels=labels(3)), samples)
    assert (result["export"]["top1"], result["export"]["top_n"], result["comparison"]["agreement"]) == (0, 0, 0)
    assert [each["export"] for each in result["changed"]] == ["word0", "NaN"]


def test_a_single_output_is_decided_by_the_threshold():
    samples = [(Item(label=0), [[0.6]], [[0.8]]), (Item(label=1), [[0.9]], [[0.9]])]
    result, _ = score(Score(binary_threshold=0.7), site((1, 1), labels=labels(2)), samples)
    assert (result["float"]["top1"], result["export"]["top1"]) == (100, 50)


@pytest.mark.parametrize("names", [(), ("",)])
def test_unlabelled_data_is_compared_with_float_only(names):
    samples = [(Item(label=len(names) - 1), [[0, 1]], actual) for actual in ([[0, 1]], [[1, 0]])]
    result, verdicts = score(Score(min_agreement=60), site((1, 2), labels=names), samples)
    assert [row.key for row in figures(result)] == ["agreement", "sqnr_db"]
    assert str(verdicts["MinAgreement"]) == "MinAgreement=60 is missed: y.Target gives 50 %"


@pytest.mark.parametrize("shape", [(1, 12), (None, 12), (1, 12, 1, 1), (1, 1, 12), (12,)])
def test_labels_and_top_n_are_checked_together_against_the_outputs(shape):
    assert Score(top_n=12).check(site(shape, labels=labels(12))) == []
    top_n, extra = Score(top_n=13).check(site(shape, labels=labels(13)))
    assert top_n.key == "TopN"
    assert all(words in str(extra) for words in ("13 labels", "12 outputs", "/word12", "IgnoreMasks"))


def test_fewer_labels_than_outputs_is_a_warning(caplog):
    assert Score().check(site((1, 12), labels=labels(10))) == []
    assert "10 labels for 12 outputs" in caplog.text


def test_an_open_output_size_is_checked_on_the_first_sample():
    with pytest.raises(ModelError, match=r"2 outputs, but late\.wav is of class 2"):
        score(Score(), site((1, None), labels=labels(3)), [(Item("late.wav", 2), [[0, 1]], [[0, 1]])])


def test_a_feature_map_is_compared_position_by_position():
    samples = [(Item(label=4), [[[1, 1, 0, 0], [0, 0, 1, 1]]], [[[1, 1, 0, 2], [0, 0, 1, 1]]])]
    result, _ = score(Score(), site((1, 2, 4), labels=labels(5)), samples)
    assert (result["comparison"]["agreement"], result["float"]["top1"]) == (75, None)


@pytest.mark.parametrize(("pooling", "winner"), [(Pooling.LAST, 0), (Pooling.MEAN, 1), (Pooling.MAX, 2)])
def test_frames_are_pooled_into_one_decision(pooling, winner):
    frames = [[[0, 4, 6]], [[0, 4, 0]], [[1, 0, 0]]]
    at = site((1, 3), labels=labels(3), framing=Framing())
    assert score(Score(pooling=pooling), at, [(Item(label=winner), frames, frames)])[0]["export"]["top1"] == 100
