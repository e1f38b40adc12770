"""An offset, a loud neighbour or a class that never fires must not move the verdict."""

import numpy as np
import onnx
import pytest

from pipeline.model.parts import Anatomy
from pipeline.recipe.spec import Spec
from pipeline.targets.base import Bound, Site
from pipeline.targets.detector import Detector
from pipeline.targets.floor import symptoms
from pipeline.targets.metrics import Metrics
from pipeline.targets.score import Score
from pipeline.targets.signal import Signal
from tests.recipes import parse_model
from tests.targets.helpers import Item

DENSE = "g (float[1,4] x, float[4,{0}] w) => (float[1,{0}] y) {{ y = MatMul(x, w) }}"
SIGMOID = "g (float[1,4] x, float[4,6] w) => (float[1,6] y) { z = MatMul(x, w) y = Sigmoid(z) }"
BOX_HEAD = """g (float[1,2,50] centres, float[1,2,50] sizes, float[1,3,50] logits) => (float[1,7,50] y) {
    boxes = Concat<axis=1>(centres, sizes)
    scores = Sigmoid(logits)
    y = Concat<axis=1>(boxes, scores)
}"""
TURNED_HEAD = """g (float[1,4,50] boxes, float[1,3,50] logits) => (float[1,50,7] y) {
    scores = Sigmoid(logits)
    joined = Concat<axis=1>(boxes, scores)
    y = Transpose<perm=[0,2,1]>(joined)
}"""


def site_of(graph):
    model = onnx.shape_inference.infer_shapes(parse_model(graph))
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    shapes = {each.name: tuple(size.dim_value for size in each.type.tensor_type.shape.dim) for each in values}
    return Site("y.Target", "y", Spec(shapes["y"]), parts=Anatomy(model, shapes).parts("y", shapes["y"]))


def judged(graph, expected, actual):
    """The output's figures, what is under the floor, and whether MinSqnr=30 is met."""
    parts = site_of(graph).parts
    metrics = Metrics(["y"], min_sqnr=30, parts=lambda _: parts)
    scorer = metrics.scorer()
    for wanted, got in zip(expected, actual, strict=True):
        scorer.add(Item(), {"y": wanted[None]}, {"y": got[None]})
    scores = scorer.result()
    return scores["outputs"]["y"], list(symptoms(scores)), metrics.verdicts(scores)[0].met


def about_the_mean(expected, actual):
    return 10 * np.log10(np.sum((expected - expected.mean(0)) ** 2) / np.sum((expected - actual) ** 2))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("offset", [310.0, np.array([-4e4, 250.0, 1e3])])
def test_an_offset_does_not_flatter(random, offset):
    expected = random.normal(size=(200, 3)) + offset
    actual = expected + random.normal(0, 0.5, expected.shape)

    figures, under, met = judged(DENSE.format(3), expected, actual)

    assert figures["sqnr_db"] > 50
    assert figures["worst_sqnr_db"] == pytest.approx(about_the_mean(expected, actual), abs=0.01)
    assert under and not met


def test_a_small_channel_that_is_lost_is_named(random):
    expected = random.normal(size=(200, 2)) * [1000, 0.5]

    figures, under, met = judged(DENSE.format(2), expected, expected * [1, 0])

    assert figures["sqnr_db"] > 60 and figures["worst_sqnr_db"] == pytest.approx(0, abs=0.1)
    assert "channel 1" in figures["worst_part"] and "channel 1" in under[0] and not met


@pytest.mark.parametrize("graph", [BOX_HEAD, TURNED_HEAD])
def test_scores_are_judged_apart_from_the_boxes_beside_them(random, graph):
    expected = np.concatenate([random.uniform(0, 640, (20, 4, 50)), random.uniform(0, 1, (20, 3, 50))], axis=1)
    actual = expected.copy()
    actual[:, 4:] = np.round(actual[:, 4:])
    turn = (lambda each: each.transpose(0, 2, 1)) if graph == TURNED_HEAD else np.asarray

    figures, under, met = judged(graph, turn(expected), turn(actual))

    assert figures["sqnr_db"] > 55 and figures["worst_sqnr_db"] < 3
    assert figures["worst_part"].startswith("scores") and under and not met


def test_classes_that_never_fire_and_constant_channels_raise_no_alarm(random):
    expected = random.uniform(size=(200, 6)) * [1, 1, 1, 1e-4, 1e-7, 0]
    assert judged(SIGMOID, expected, expected + random.normal(0, 1e-3, expected.shape))[1:] == ([], True)

    expected = random.normal(size=(200, 3)) * [1, 0, 0] + [0, 0, 1]
    assert judged(DENSE.format(3), expected, expected + random.normal(0, 1e-3, expected.shape))[1:] == ([], True)


def test_a_logit_whose_class_is_absent_raises_no_alarm(random):
    expected = np.eye(4)[random.choice([0, 1, 3], 60)] + random.normal(0, 0.004, (60, 4))

    assert judged(DENSE.format(4), expected, expected + random.normal(0, 0.003, expected.shape))[1:] == ([], True)


def test_a_confidence_that_is_lost_beside_coordinates_is_named(random):
    expected = random.uniform(size=(60, 3)) * [640, 480, 1]

    assert "channel 2" in judged(DENSE.format(3), expected, expected.round())[1][0]


def test_a_negative_logit_that_never_wins_raises_no_alarm(random):
    expected = random.normal(size=(200, 4)) * [3, 3, 3, 0.05] - [0, 0, 0, 9]

    assert judged(DENSE.format(4), expected, expected + random.normal(0, 0.03, expected.shape))[1:] == ([], True)


def test_two_small_channels_among_forty_are_judged(random):
    expected = random.normal(size=(200, 40)) * ([100] * 38 + [0.1] * 2)

    assert "channels 38, 39" in judged(DENSE.format(40), expected, expected.round())[1][0]


def test_a_targets_budget_leaves_other_outputs_to_the_floor():
    scores = {"outputs": {"y": {}, "z": {}}, "targets": {}}
    budgeted = [Bound(Score(min_agreement=90), Site("y.Target", "y", Spec((1, 3))))]

    assert list(Metrics(["y", "z"], budgeted).unguarded(scores)["outputs"]) == ["z"]
    assert not Metrics(["y", "z"], budgeted, min_sqnr=0).unguarded(scores)["outputs"]


def test_a_head_that_stays_silent_raises_no_alarm_until_the_export_fires(random):
    expected = random.uniform(0, 1e-3, (200, 6))
    assert judged(SIGMOID, expected, np.zeros_like(expected))[1] == []
    assert judged(SIGMOID, expected, expected + 0.6)[1]


def test_a_collapse_of_agreement_is_under_the_floor(random):
    classes = random.integers(0, 10, (100, 1))
    graph = "g (int64[1,1] x) => (int64[1,1] y) { y = Identity(x) }"

    assert judged(graph, classes, classes)[1] == []
    assert "float's answer" in judged(graph, classes, classes // 2 * 2)[1][0]


@pytest.mark.parametrize("graph", [BOX_HEAD, TURNED_HEAD])
@pytest.mark.parametrize("target", [Detector(index=5), Detector(frame_seconds=0.1), Score(), Signal()])
def test_a_target_refuses_a_box_head(graph, target):
    [error] = target.check(site_of(graph))

    assert "joins probabilities (scores)" in str(error)


def test_a_detector_refuses_a_box_head_whose_parts_do_not_show():
    [error] = Detector(index=4).check(Site("y.Target", "y", Spec((1, 22, 2100))))

    assert "for each frame" in str(error)


def test_a_nodes_second_result_may_have_another_rank_than_its_first():
    graph = """g (float[2,1,8] x) => (float[2,1,8] y) {
        go = Constant<value=bool{1}>()
        top, state = If(go) <
            then_branch = a () => (float t, float[2,1,8] s) { t = ReduceMax<keepdims=0>(x) s = Neg(x) },
            else_branch = b () => (float u, float[2,1,8] v) { u = ReduceMin<keepdims=0>(x) v = Abs(x) }>
        y = Identity(state)
    }"""
    assert [part.channel_axis for part in site_of(graph).parts] == [-3]
