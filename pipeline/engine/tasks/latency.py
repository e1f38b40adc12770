"""Latency that can be trusted: warmed up, repeated, interleaved, and never beside a sweep's other jobs."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from pipeline.engine.gate import alone
from pipeline.runtime.base import Runner, Tensors

_WARM_UP = 3
ROUNDS = 5
_MOST_PER_ROUND = 10
_SECONDS_PER_ROUND = 0.02
_YARDSTICK = np.linspace(1, 2, 4096, dtype=np.float32).reshape(64, 64)


@runtime_checkable
class SelfTimed(Protocol):
    """A runner in another process, which times itself so that starting and feeding it do not count."""

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        """The seconds that each of `repeats` warmed-up inferences took."""


@dataclass(frozen=True)
class Latency:
    """One sample's inference on one thread. Plain values only, so it can be stored as JSON."""

    median_ms: float
    low_ms: float
    """The first quartile."""
    high_ms: float
    """The third quartile."""
    repeats: int
    runtime: str
    """The runtime's name and version."""
    cpu: str
    threads: int = 1
    yardstick_ms: float = 0.0
    """A fixed loop, timed in the same rounds: it tells a slower model from a machine that was slower that day."""


def measure(runners: Mapping[str, Runner], sample: Tensors) -> dict[str, Latency]:
    """Time each runner on `sample`. They take turns, so that a disturbance hits all of them alike.

    A runner that is not this process's ONNX Runtime says what it is in an attribute `runtime`. One whose
    `stand_in` is true only imitates another runtime, and is left out.
    """
    runners = {name: runner for name, runner in runners.items() if not getattr(runner, "stand_in", False)}
    timers = {name: _timer(runner, sample) for name, runner in runners.items()}
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    yardstick: list[float] = []
    with alone():
        repeats = {name: _repeats_per_round(timer) for name, timer in timers.items()}
        for _ in range(ROUNDS):
            for name, timer in timers.items():
                seconds[name] += timer(repeats[name])
            yardstick += _time_calls(_yardstick, 7)
    return {name: summarize(seconds[name], _runtime(runners[name]), cpu_name(), yardstick) for name in runners}


def summarize(seconds: Sequence[float], runtime: str, cpu: str, yardstick: Sequence[float] = (0.0,)) -> Latency:
    low, median, high = (float(each) * 1e3 for each in np.percentile(seconds, [25, 50, 75]))
    return Latency(median, low, high, len(seconds), runtime, cpu, 1, statistics.median(yardstick) * 1e3)


def slower_notice(name: str, export: Latency, reference: Latency, float_operators: Sequence[str]) -> str:
    """What to tell the user when an int8 export is slower than the float model beyond noise; else nothing."""
    if export.runtime != reference.runtime or export.low_ms <= reference.high_ms:
        return ""
    more = f" and {len(float_operators) - 5} more" if len(float_operators) > 5 else ""
    cause = (
        f"these layers run in float, with conversions around them: {', '.join(float_operators[:5])}{more}"
        if float_operators
        else "no layer is left in float, so the cost lies in converting inputs and outputs and in this CPU's kernels"
    )
    ratio = export.median_ms / reference.median_ms
    return (
        f"export {name} takes {ratio:.2f}x the float model's time on this CPU "
        f"({export.median_ms:.3g} ms against {reference.median_ms:.3g} ms): {cause}"
    )


@cache
def cpu_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _yardstick() -> object:
    """Shaped like a small layer, so that a busy neighbour on the core slows it as it would a model."""
    return np.maximum(_YARDSTICK @ _YARDSTICK + _YARDSTICK, 0).clip(0, 9).mean(axis=0)


def _runtime(runner: Runner) -> str:
    import onnxruntime

    return str(getattr(runner, "runtime", "") or f"onnxruntime {onnxruntime.__version__}")


def _timer(runner: Runner, sample: Tensors) -> Callable[[int], Sequence[float]]:
    if isinstance(runner, SelfTimed):
        return partial(runner.time, sample)
    return partial(_time_calls, partial(runner.run, [sample]))


def _time_calls(call: Callable[[], object], repeats: int) -> list[float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def _repeats_per_round(timer: Callable[[int], Sequence[float]]) -> int:
    """Warm up, and learn how many inferences fit in a round."""
    fastest = max(min(timer(_WARM_UP)), 1e-9)
    return max(1, min(_MOST_PER_ROUND, int(_SECONDS_PER_ROUND / fastest)))
