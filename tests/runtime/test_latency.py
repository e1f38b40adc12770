import time
from contextlib import nullcontext

import onnx
import onnxruntime
import pytest

from pipeline.engine.tasks.kernels import without_integer_kernels
from pipeline.qgraph.qdq import to_qdq
from pipeline.runtime.base import Runner
from pipeline.runtime.latency import Latency, measure, slower_notice
from tests.graphs import Builder, op_types, quantized


class Scripted(Runner):
    """Reports the times that it is told to, and notes each request."""

    runtime = "scripted 1.0"

    def __init__(self, log, first, later):
        self.log, self.first, self.later = log, first, later

    def run(self, samples):
        raise AssertionError("a runner that times itself is not timed from outside")

    def time(self, sample, repeats):
        warm = self in self.log
        self.log.append(self)
        return [self.later[index % len(self.later)] if warm else self.first for index in range(repeats)]


def test_warm_up_is_left_out_and_one_disturbance_does_not_move_the_median():
    found = measure({"model": Scripted([], 1e-3, [1e-4] * 9 + [5.0])}, {}, nullcontext)["model"]
    assert (found.low_ms, found.median_ms, found.high_ms) == pytest.approx((0.1, 0.1, 0.1))
    assert (found.runtime, found.threads, found.repeats) == ("scripted 1.0", 1, 50)
    assert found.cpu and found.yardstick_ms > 0


def test_runners_take_turns_and_slow_ones_are_repeated_less():
    log = []
    quick, slow = Scripted(log, 1e-4, [1e-4]), Scripted(log, 1.0, [1.0])
    found = measure({"quick": quick, "slow": slow}, {}, nullcontext)
    assert log == [quick, slow] * 6
    assert found["slow"].repeats == 5


def test_a_plain_runner_is_timed_by_the_clock_and_a_stand_in_not_at_all():
    class Sleeper(Runner):
        runtime = "sleeper 1.0"

        def run(self, samples):
            time.sleep(0.002)

    class StandIn(Sleeper):
        stand_in = True

    found = measure({"real": Sleeper(), "imitation": StandIn()}, {}, nullcontext)
    assert list(found) == ["real"]
    assert found["real"].low_ms >= 2
    assert found["real"].runtime == "sleeper 1.0"


@pytest.mark.parametrize(
    ("export", "expected"),
    [
        (Latency(2, 1.9, 2.1, 50, "ort", "cpu"), "2.00x"),
        (Latency(1.2, 1.05, 1.3, 50, "ort", "cpu"), None),
        (Latency(2, 1.9, 2.1, 50, "another runtime", "cpu"), None),
    ],
)
def test_slower_int8_is_named_with_its_float_layers_only_beyond_noise(export, expected):
    notice = slower_notice("onnx", export, Latency(1, 0.9, 1.1, 50, "ort", "cpu"), ["rnn (GRU)"])
    assert (expected in notice and "rnn (GRU)" in notice) if expected else notice == ""


@pytest.mark.parametrize("function", ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu", "Relu"])
def test_the_functions_said_to_run_in_float_are_those_that_onnx_runtime_leaves_so(tmp_path, function):
    b = Builder(4, 16)
    model = b.model(b.conv(b.op(function, b.conv("x", 4, 4)), 4, 4))
    plan, options = quantized(model, b.samples()).plan, onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 4
    onnxruntime.InferenceSession(to_qdq(plan).SerializeToString(), options)

    left = function in op_types(onnx.load(tmp_path / "optimized.onnx"))

    assert without_integer_kernels(plan) == [f"1 x {function} (ONNX Runtime has no int8 kernel)"] * left
