"""SQNR that neither an offset nor a louder neighbour can flatter: each part of a tensor, about its channels' means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.model.parts import Part
from pipeline.recipe.spec import Array
from pipeline.targets.base import Json
from pipeline.targets.measures.statistics import decibels

_FEWEST_VALUES = 8
"""With fewer, a channel's mean would swallow its signal."""
_FLOAT32_NOISE = 1e-6
"""A spread under this share of a channel's mean, or of the loudest channel's spread, is no signal."""
_SAME_UNIT = 4.0
"""Channels whose spreads lie within this factor, which is two bits, are judged together."""
_ACTIVE_SHARE = 0.25
"""A channel that is not zero for less of the time is quiet because it rarely fires, not because of its unit."""
_WIDE = 32
"""More channels than this are bands or features, whose levels may fall smoothly through decades in one unit."""
_FEATURES = 128
_LEAST_SHARE = 1 / 16
_LISTED_CHANNELS = 4


@dataclass
class _Sums:
    """For each channel. Values are summed less `origin`, so that a large offset costs no precision."""

    origin: Array
    count: Array
    total: Array
    squares: Array
    noise: Array
    active: Array
    low: Array
    high: Array
    resting: Array
    """The count, total and squares of the values that are not the largest among the channels."""

    @classmethod
    def of(cls, expected: Array, error: Array, origin: Array | None = None) -> "_Sums":
        """The arrays are (channels, values)."""
        origin = expected[:, 0].copy() if origin is None else origin
        shifted, count = expected - origin[:, None], np.full(len(origin), expected.shape[1])
        sums = (shifted.sum(axis=1), np.square(shifted).sum(axis=1), np.square(error).sum(axis=1))
        rests = expected < expected.max(axis=0)
        at_rest = shifted * rests
        resting = np.array([rests.sum(axis=1), at_rest.sum(axis=1), np.square(at_rest).sum(axis=1)])
        ends = expected.min(axis=1), expected.max(axis=1)
        return cls(origin, count, *sums, np.count_nonzero(expected, axis=1), *ends, resting)

    def add(self, other: "_Sums") -> None:
        for name in ("count", "total", "squares", "noise", "active", "resting"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)

    @property
    def mean(self) -> Array:
        mean: Array = self.origin + self.total / self.count
        return mean

    @property
    def signal(self) -> Array:
        """The sum of squares about the mean."""
        signal: Array = np.maximum(self.squares - self.total**2 / self.count, 0)
        return signal

    @property
    def unit(self) -> Array:
        """The spread at rest. Classes share that, whether or not they ever fire; different units do not."""
        count, total, squares = self.resting
        at_rest = np.maximum(squares - total**2 / np.maximum(count, 1), 0) / np.maximum(count, 1)
        overall = self.signal / self.count
        unit: Array = np.sqrt(np.where(count > 1, np.maximum(at_rest, overall * _FLOAT32_NOISE**2), overall))
        return unit

    @property
    def absent(self) -> Array:
        """Logits that stay negative and never win, while other channels take turns to."""
        wins = self.resting[0] < self.count
        absent: Array = (self.high < 0) & ~wins & (wins.sum() > 1)
        return absent

    def pooled(self) -> "_Sums":
        """As one channel."""
        origin = np.average(self.mean, weights=self.count)
        squares = self.signal + self.count * (self.mean - origin) ** 2
        sums = (origin, self.count.sum(), 0.0, squares.sum(), self.noise.sum(), self.active.sum())
        fields = [np.array([each]) for each in (*sums, self.low.min(), self.high.max())]
        return _Sums(*[*fields, np.zeros((3, 1))])


class PartSqnr:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._sums: _Sums | None = None
        self._largest_error = 0.0
        self._by_channel = part.channel_axis is not None

    def add(self, expected: Array, error: Array) -> None:
        """Whole float64 tensors, finite throughout."""
        expected, error = expected[self._part.index], error[self._part.index]
        if not expected.size:
            return
        axis = self._part.channel_axis or -1
        if self._by_channel and self._sums and expected.shape[axis] != len(self._sums.origin):
            self._by_channel, self._sums = False, self._sums.pooled()  # The model left this size open after all.
        rows = [
            np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) if self._by_channel else each.reshape(1, -1)
            for each in (expected, error)
        ]
        sums = _Sums.of(rows[0], rows[1], self._sums.origin if self._sums else None)
        if self._sums:
            self._sums.add(sums)
        self._sums = self._sums or sums
        self._largest_error = max(self._largest_error, float(np.abs(error).max()))

    @property
    def never_fires(self) -> bool:
        """Whether these are probabilities that stay at either end, in float and in the export."""
        probability, sums = self._part.probability, self._sums
        if not (probability and sums) or self._largest_error > probability.quiet:
            return False
        return bool(np.all((sums.high < probability.quiet) | (sums.low > probability.full_scale - probability.quiet)))

    def results(self) -> Iterator[Json]:
        """A `name` and an `sqnr_db` for each unit that has a signal."""
        if self._sums is None or self.never_fires:
            return
        sums = self._sums if self._sums.count[0] >= _FEWEST_VALUES else self._sums.pooled()
        spread = np.sqrt(sums.signal / sums.count)
        alive = spread > _FLOAT32_NOISE * np.maximum(np.abs(sums.mean), spread.max())
        if not alive.any() or sums.active.sum() < _FEWEST_VALUES:
            return
        steady = np.flatnonzero(alive & ~sums.absent & (sums.active >= _ACTIVE_SHARE * sums.count))
        # Probabilities have one unit, however rarely some of the classes fire.
        quieter = [] if self._part.probability or self._part.classes else _units(steady, sums.unit)[1:]
        loudest = np.setdiff1d(np.arange(len(spread)), np.concatenate([[], *quieter]))
        for channels in (loudest, *quieter):
            sqnr = decibels(float(sums.signal[channels].sum()), float(sums.noise[channels].sum()))
            yield {"name": self._name(channels if quieter else ()), "sqnr_db": sqnr}

    def _name(self, channels: Sequence[int] | Array) -> str:
        numbers = [self._part.first_channel + int(each) for each in channels]
        if not numbers:
            return self._part.name
        listed = ", ".join(map(str, numbers[:_LISTED_CHANNELS]))
        more = f" and {len(numbers) - _LISTED_CHANNELS} more" if len(numbers) > _LISTED_CHANNELS else ""
        return f"{self._part.name}{self._part.name and ', '}channel{'s' * (len(numbers) > 1)} {listed}{more}"


def _units(channels: Array, spread: Array) -> list[Array]:
    """The channels in groups of like spread, loudest first."""
    if not len(channels):
        return []
    wide = len(spread) > _WIDE
    jumps = np.abs(np.diff(np.log(spread[channels]))) > (np.log(_SAME_UNIT) if wide else -1)
    runs = sorted(np.split(channels, np.flatnonzero(jumps) + 1), key=lambda run: -spread[run].max())
    groups: list[list[Array]] = []
    for run in runs:
        if not groups or spread[run].max() * _SAME_UNIT < spread[groups[-1][0]].max():
            groups.append([])
        groups[-1].append(run)
    units = [np.sort(np.concatenate(group)) for group in groups]
    # Among many features, a few faint ones are what training left unused.
    return [
        units[0],
        *(unit for unit in units[1:] if len(spread) <= _FEATURES or len(unit) >= _LEAST_SHARE * len(spread)),
    ]
