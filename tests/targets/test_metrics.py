import json

import numpy as np
import pytest

from pipeline.recipe.spec import Spec
from pipeline.targets import evaluator
from pipeline.targets.base import Bound, Site
from pipeline.targets.metrics import Metrics
from pipeline.targets.score import Score
from tests.targets.helpers import Item, score, site


def scores_of(metrics, pairs):
    scorer = metrics.scorer()
    for expected, actual in pairs:
        scorer.add(Item(label=0), *({k: np.asarray(v) for k, v in each.items()} for each in (expected, actual)))
    return json.loads(json.dumps(scorer.result(), allow_nan=False))


def test_sqnr_is_pooled_over_samples_and_required_of_every_float_output():
    metrics = Metrics(["a", "b", "id"], min_sqnr=25)
    pairs = [
        ({"a": [6.0], "b": [1.0], "id": [1]}, {"a": [7.0], "b": [1.0], "id": [5]}),
        ({"a": [8.0], "b": [1.0], "id": [2]}, {"a": [8.0], "b": [1.0], "id": [2]}),
    ]
    scores = scores_of(metrics, pairs)
    assert scores["outputs"]["id"]["agreement"] == 50
    assert [(v.subject, v.margin, v.met) for v in metrics.verdicts(scores)] == [
        ("output a", pytest.approx(-5), False),
        ("output b", 175, True),
    ]


@pytest.mark.parametrize("actual", [[1, np.nan, -np.inf], [1, np.inf, -np.inf], [1, 2, 0.0], [1.0, 2.0]])
def test_one_broken_sample_misses_any_budget(actual):
    metrics, healthy = Metrics(["y"], min_sqnr=-50), {"y": [1, 2, -np.inf]}
    assert metrics.verdicts(scores_of(metrics, [(healthy, healthy)]))[0].met
    scores = scores_of(metrics, [(healthy, healthy), (healthy, {"y": actual})])
    assert (scores["outputs"]["y"]["broken_samples"], metrics.verdicts(scores)[0].met) == (1, False)


@pytest.mark.parametrize(
    ("lost", "gained", "met", "roomy"),
    [(0, 0, True, True), (1, 0, True, False), (2, 0, False, False), (9, 9, True, False)],
)
def test_an_accuracy_margin_leaves_room_only_when_few_samples_flip(lost, gained, met, roomy):
    right, wrong = [[1, 0]], [[0, 1]]
    pairs = [(right, wrong)] * lost + [(wrong, right)] * gained + [(right, right)] * (200 - lost - gained)
    samples = [(Item(label=0), *pair) for pair in pairs]
    verdict = score(Score(), site((1, 2), labels=("a", "b")), samples, max_accuracy_drop=0.5)[1]["MaxAccuracyDrop"]
    assert (verdict.met, verdict.margin >= 1) == (met, roomy)


@pytest.mark.parametrize("targets", [[], [Bound(Score(), site((1, 2)))]])
def test_an_accuracy_budget_without_labels_is_refused(targets):
    assert [error.key for error in Metrics(["y"], targets, max_accuracy_drop=1).check()] == ["MaxAccuracyDrop"]


def test_a_budget_on_a_tensor_that_the_export_lacks_is_not_met_in_silence():
    inner = Bound(Score(min_agreement=90), Site("h.Target", "h", Spec((1, 2)), ("a", "b")))
    metrics = Metrics(["y"], [inner], max_accuracy_drop=1)
    verdicts = metrics.verdicts(scores_of(metrics, [({"y": [1.0], "h": [[1.0, 0]]}, {"y": [1.0]})]))
    assert [(each.key, each.met) for each in verdicts] == [("MinAgreement", False), ("MaxAccuracyDrop", False)]


class Gain:
    def __init__(self, gain):
        self.gain = gain

    def run(self, samples):
        return [{"y": sample["x"] * self.gain} for sample in samples]


@pytest.mark.parametrize(("kept_bytes", "loads"), [(10**6, 4), (64, 6), (0, 8)])
def test_the_evaluator_gives_the_least_margin_and_keeps_only_what_fits(monkeypatch, kept_bytes, loads):
    monkeypatch.setattr(evaluator, "_KEPT_BYTES", kept_bytes)
    loaded = []

    def load(item):
        loaded.append(item)
        return {"x": np.array([[-2.0, 2.0]])}

    metrics = Metrics(["y"], [Bound(Score(min_agreement=99), site((1, 2)))], min_sqnr=30)
    evaluate = evaluator.BudgetEvaluator(metrics, [Item()] * 4, load, Gain(1), Gain, jobs=2)
    assert [evaluate.margin(1.1, ()), evaluate.margin(1.01, ())] == pytest.approx([-10, 10])
    assert len(loaded) == loads


def test_scarce_data_is_still_judged_about_its_mean():
    class Offset:
        def __init__(self, gain):
            self.gain = gain

        def run(self, samples):
            return [{"y": 300 + self.gain * each["x"]} for each in samples]

    samples = list(np.random.default_rng(0).normal(size=(10, 1, 1)))
    evaluate = evaluator.BudgetEvaluator(Metrics(["y"]), samples, lambda x: {"x": x}, Offset(1), Offset)

    assert evaluate.sqnr(0, held_back={3}) < 3
