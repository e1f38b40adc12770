import numpy as np
import onnx
import pytest

from pipeline.backends.c.lower import BACKEND as C_BACKEND
from pipeline.backends.onnx.backend import INT8
from pipeline.qgraph.backend import Compute, Form
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.preflight import check_request
from pipeline.quant.settings import Override, Quantization
from tests.graphs import Builder, min_sqnr, network_of, quantized, sqnr


def fragile():
    """The tensor `offset` carries a small signal on a large constant, which the next layer takes off again."""
    b = Builder(4, 32)
    first = b.op("BatchNormalization", b.conv("x", 4, 4, name="stem", out="raw"), *[np.ones(4)] * 4, out="first")
    offset = b.op("Conv", b.op("Relu", first, out="active"), b.weights(4, 4, 1), np.full(4, 300.0), out="offset")
    restored = b.op("Conv", offset, np.eye(4)[..., None], np.full(4, -300.0), out="restored")
    return b.model(b.conv(restored, 4, 4, out="y[0]")), b.samples()


def with_budget(wanted, activations="Static", **request):
    model, samples = fragile()
    outcome = quantized(model, samples, activations=activations, request=min_sqnr(model, samples, wanted) | request)
    return outcome, sqnr(model, to_qdq(outcome.plan), samples)


def test_only_the_tensor_at_fault_is_promoted():
    outcome, reached = with_budget(25)
    assert [(each.name, each.precision) for each in outcome.findings.lifts] == [("offset", "Int16")]
    assert reached >= 25
    assert len(outcome.plan.layers) == 4


def test_a_tensor_goes_straight_to_float_where_that_is_quicker_than_16_bits():
    outcome, reached = with_budget(25, "Auto")
    assert [(each.name, each.precision) for each in outcome.findings.lifts] == [("offset", "Float")]
    assert reached >= 25


def test_without_a_budget_just_enough_is_promoted_to_clear_the_floor():
    outcome, reached = with_budget(None)
    [promotion] = outcome.findings.lifts
    assert (promotion.name, promotion.precision) == ("offset", "Int16") and "to reach 23 dB" in promotion.reason
    assert reached >= 23


@pytest.mark.parametrize(("backend", "wide", "in_float"), [(INT8, 0, True), (C_BACKEND, 1, False)], ids=["ONNX", "C"])
def test_a_16_bit_layer_counts_as_float_only_where_it_has_no_kernel(backend, wide, in_float):
    found = with_budget(25, backend=backend)[0].findings
    assert (found.int8_layers, found.int16_layers, found.layers) == (3, wide, 4)
    assert ("restored (Conv)" in found.float_operators) is in_float


def test_a_budget_that_holds_anyway_promotes_nothing():
    assert with_budget(-20)[0].findings.lifts == ()


def test_weights_go_to_float_only_when_activations_are_not_enough():
    outcome, reached = with_budget(65)
    assert reached >= 65
    assert "Float weights" in {each.precision for each in outcome.findings.lifts}
    assert len(outcome.plan.layers) >= 1  # The identity's weights are exact.


@pytest.mark.parametrize(
    ("backend", "precisions"),
    [
        (INT8.without(Compute.INT16), {"Float"}),
        (INT8.without(Compute.WEIGHT_ONLY, Compute.FLOAT), {"Int16"}),
        (INT8.without(Compute.INT16, Compute.WEIGHT_ONLY, Compute.FLOAT), set()),
    ],
)
def test_a_search_uses_only_what_the_exports_support(backend, precisions):
    outcome, _ = with_budget(25, backend=backend)
    assert {each.precision for each in outcome.findings.lifts} == precisions


@pytest.mark.parametrize(("wanted", "reachable"), [(-20, True), (25, True), (400, False)])
def test_the_findings_say_whether_mixed_precision_could_meet_the_budget(wanted, reachable):
    assert with_budget(wanted)[0].findings.budget_reachable is reachable


def test_this_cpus_saturation_promotes_nothing_for_an_export_that_runs_elsewhere():
    b = Builder(64, 8)
    model, samples = b.model(b.op("Conv", "x", b.rng.uniform(0.9, 1, (4, 64, 1)))), 5 + b.samples()

    elsewhere = {"backend": INT8.without(Form.HOST_SUMS)}
    outcome = quantized(
        model, samples, equalize=False, profile=("FullRange",), request=min_sqnr(model, samples, 20) | elsewhere
    )

    assert (outcome.findings.lifts, outcome.findings.budget_reachable) == ((), True)


def test_a_pinned_layer_is_never_promoted():
    outcome, reached = with_budget(25, overrides=(Override(layers=("offset",), precision="Int8"),))
    assert outcome.plan.activations["offset"].bits == 8
    assert reached < 25


def test_without_a_budget_the_worst_tensor_is_named_first():
    assert quantized(*fragile(), effort="Fast").findings.worst_layers[0] == "offset"


@pytest.mark.parametrize("mask", ["stem", "raw", "first", "active", "st?m", "r*w"])
def test_an_override_finds_a_layer_by_any_name_that_it_had(mask):
    overrides = (Override(layers=(mask,), precision="Float"),)
    plan = quantized(*fragile(), effort="Fast", request={"overrides": overrides}).plan
    assert set(plan.layers) == {"offset", "restored", "y[0]"}
    assert not {"x", "active"} & set(plan.activations)


def test_an_override_on_a_merged_pad_selects_its_layer():
    b = Builder(4, 8)
    model = b.model(b.conv(b.op("Pad", b.conv("x", 4, 4, out="stem"), [0, 0, 1, 0, 0, 1], out="padded"), 4, 4))
    overrides = (Override(layers=("padded",), precision="Float"),)
    assert set(quantized(model, b.samples(), request={"overrides": overrides}).plan.layers) == {"stem"}


def test_an_override_on_a_branch_selects_the_layers_inside():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> {
            stem = MatMul(x, w)  total = ReduceSum <keepdims = 0> (x)  any = Cast <to = 9> (total)
            y = If (any) <
                then_branch = a () => (float[1,2] inner) { inner = MatMul(stem, w) },
                else_branch = b () => (float[1,2] same) { same = Relu(stem) }
            >
        }""")
    overrides = (Override(layers=("y",), precision="Float"),)
    assert set(quantized(model, Builder(2).samples(), request={"overrides": overrides}).plan.layers) == {"stem"}


def test_brackets_in_a_mask_are_plain_text():
    overrides = (Override(layers=("y[0]",), precision="Int16"),)
    plan = quantized(*fragile(), effort="Fast", request={"overrides": overrides}).plan
    assert {name for name, encoding in plan.activations.items() if encoding.bits == 16} == {"restored", "y[0]"}


@pytest.mark.parametrize(
    ("settings", "override", "message"),
    [
        ({}, {"layers": ("ofset",), "precision": "Int16"}, "did you mean offset"),
        ({}, {"layers": ("offset",), "precision": "Float"}, "cannot run offset in Float"),
        ({"profile": ("Portable", "FullRange")}, None, "contradict"),
        ({"profile": ("IntegerIO",), "split_input": True}, None, "no finer detail"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(settings, override, message):
    overrides = [Override(**override)] if override else []
    can = INT8.without(Compute.WEIGHT_ONLY, Compute.FLOAT)
    ((_, error),) = check_request(network_of(*fragile()), Quantization(**settings), overrides, [can])
    assert message in str(error)
