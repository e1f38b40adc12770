"""Latency that can be trusted: warmed up, repeated, interleaved, and never beside a sweep's other jobs."""

import platform
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pipeline.runtime.base import NodeTime, Runner, Tensors, time_calls

_WARM_UP = 3
ROUNDS = 5
_MOST_PER_ROUND = 10
_SECONDS_PER_ROUND = 0.02
_SAME_SPEED = 1.1
_NAMED_OPERATORS = 3
_SHARE_WORTH_NAMING = 0.05
_YARDSTICK = np.linspace(1, 2, 4096, dtype=np.float32).reshape(64, 64)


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


def measure(
    runners: Mapping[str, Runner], sample: Tensors, alone: Callable[[], AbstractContextManager[object]]
) -> dict[str, Latency]:
    """Time each runner but the stand-ins on `sample`. They take turns, so that a disturbance hits all of them alike.

    `alone` keeps other work off the machine.
    """
    runners = {name: runner for name, runner in runners.items() if not runner.stand_in}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    yardstick: list[float] = []
    with alone():
        repeats = {name: _repeats_per_round(runner, sample) for name, runner in runners.items()}
        for _ in range(ROUNDS):
            for name, runner in runners.items():
                seconds[name] += runner.time(sample, repeats[name])
            yardstick += time_calls(_yardstick, 7)
    return {name: summarize(seconds[name], runners[name].runtime, cpu_name(), yardstick) for name in runners}


def summarize(seconds: Sequence[float], runtime: str, cpu: str, yardstick: Sequence[float] = (0.0,)) -> Latency:
    low, median, high = (float(each) * 1e3 for each in np.percentile(seconds, [25, 50, 75]))
    return Latency(median, low, high, len(seconds), runtime, cpu, 1, statistics.median(yardstick) * 1e3)


def is_slower(export: Latency, reference: Latency) -> bool:
    """Beyond noise, in the same runtime. A layer that is weight-only takes just the float one's time."""
    beyond_noise = export.low_ms > reference.high_ms and export.median_ms > _SAME_SPEED * reference.median_ms
    return export.runtime == reference.runtime and beyond_noise


def slower_notice(name: str, export: Latency, reference: Latency, profile: Sequence[NodeTime]) -> str:
    """What to tell the user of an int8 export that is slower than the float model."""
    times = f"{export.median_ms:.3g} ms against {reference.median_ms:.3g} ms"
    ratio, costs = export.median_ms / reference.median_ms, _costliest(profile)
    notice = f"export {name} takes {ratio:.2f}x the float model's time on this CPU ({times})"
    return f"{notice}; its time goes to {', '.join(costs)}" if costs else notice


def _costliest(profile: Sequence[NodeTime]) -> list[str]:
    """The operators that take most, each with its slowest node."""
    total = sum(node.seconds for node in profile)
    groups: dict[str, list[NodeTime]] = {}
    for node in sorted(profile, key=lambda node: -node.seconds) if total else ():
        groups.setdefault(node.operator, []).append(node)
    shares = sorted(((sum(node.seconds for node in each) / total, each) for each in groups.values()), reverse=True)
    return [
        f"{first.name} ({first.operator}, {share:.0%})"
        if not others
        else f"{len(others) + 1} x {first.operator} ({share:.0%}, most in {first.name})"
        for share, (first, *others) in shares[:_NAMED_OPERATORS]
        if share >= _SHARE_WORTH_NAMING
    ]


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


def _repeats_per_round(runner: Runner, sample: Tensors) -> int:
    """Warm up, and learn how many inferences fit in a round."""
    fastest = max(min(runner.time(sample, _WARM_UP)), 1e-9)
    return max(1, min(_MOST_PER_ROUND, int(_SECONDS_PER_ROUND / fastest)))
