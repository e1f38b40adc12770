import time
from contextlib import nullcontext

import pytest

from pipeline.runtime.base import NodeTime, Runner
from pipeline.runtime.latency import Latency, is_slower, measure, slower_notice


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
    ("export", "slower"),
    [
        (Latency(2, 1.9, 2.1, 50, "ort", "cpu"), True),
        (Latency(1.2, 1.0, 1.3, 50, "ort", "cpu"), False),
        (Latency(1.05, 1.04, 1.06, 50, "ort", "cpu"), False),
        (Latency(2, 1.9, 2.1, 50, "another runtime", "cpu"), False),
    ],
)
def test_an_export_counts_as_slower_only_beyond_noise(export, slower):
    assert is_slower(export, Latency(1, 0.99, 1.01, 50, "ort", "cpu")) == slower


def test_the_notice_names_the_operators_that_cost_most():
    nodes = [("a", "Mul", 2), ("rnn", "GRU", 50), ("b", "Mul", 46), ("c", "Relu", 2)]
    export, reference = (Latency(each, each, each, 50, "ort", "cpu") for each in (2, 1))

    notice = slower_notice("onnx", export, reference, [NodeTime(*each) for each in nodes])

    assert "2.00x" in notice
    assert notice.endswith("its time goes to rnn (GRU, 50%), 2 x Mul (48%, most in b)")
