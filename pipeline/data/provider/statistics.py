"""[sp.StimuliData*]: statistics of the stimuli, which later transformations can borrow."""

import hashlib
import logging
import math
import struct
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from pipeline.data.collect import Dataset
from pipeline.data.provider.chain import REACH
from pipeline.data.provider.frame_loader import Frames
from pipeline.data.provider.section import Declaration, Provider
from pipeline.data.transformation import ApplyTo
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.registry import Role, Section, section
from pipeline.recipe.spec import Array
from pipeline.support.cache import Cache
from pipeline.support.errors import DataError, RecipeError
from pipeline.support.files import write_atomically

log = logging.getLogger(__name__)

_CV_64F = 6


@section()
class StimuliData(Section):
    """Measures the stimuli after the transformations above this section and the implicit conversion.

    Later values can borrow `_GlobalValue.minVal`, `.maxVal`, `.mean` and `.stdDev`, as in
    `FirstValue=[sp.StimuliData-Raw]_GlobalValue.mean`. The data is read only if one does.
    """

    ROLE: ClassVar[Role] = Role.STATISTICS

    apply_to: ApplyTo = ApplyTo.ALL
    """The sets to measure."""
    mean_data: bool = False
    """Offer `_MeanData`, the path of the mean stimulus, for an AffineTransformation."""
    std_dev_data: bool = False
    """Offer `_StdDevData`, the path of each position's standard deviation."""
    log_size_range: bool = False
    """Accepted for N2D2's recipes. Nothing is plotted."""
    log_value_range: bool = False
    """Accepted for N2D2's recipes. Nothing is plotted."""


@dataclass
class _Moments:
    """A running mean and sum of squared deviations, merged as Chan, Golub and LeVeque do."""

    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0

    def add(self, count: int, mean: Any, squares: Any) -> None:
        gap, total = mean - self.mean, self.count + count
        self.squares = self.squares + squares + gap * gap * self.count * count / total
        self.mean = self.mean + gap * count / total
        self.count = total

    @property
    def deviation(self) -> Any:
        return np.sqrt(self.squares / max(1, self.count - 1))


def publish_statistics(graph: Graph, dataset: Dataset, declaration: Declaration) -> None:
    above: list[Node[Any]] = []
    unsized = Provider(layout=declaration.provider.layout, sample_range=declaration.provider.sample_range)
    for node in graph.nodes.values():
        if node.role is Role.TRANSFORMATION:
            above.append(node)
        elif node.role is Role.STATISTICS:
            measure = cache(partial(_measure, node, tuple(above), dataset, replace(declaration, provider=unsized)))
            keys = [f"_GlobalValue.{name}" for name in ("minVal", "maxVal", "mean", "stdDev")]
            keys += ["_MeanData"] * node.config.mean_data + ["_StdDevData"] * node.config.std_dev_data
            for key in keys:
                graph.publish(node.name, key, partial(lambda measured, key: measured()[key], measure, key))


def _measure(
    node: Node[StimuliData], above: tuple[Node[Any], ...], dataset: Dataset, declaration: Declaration
) -> dict[str, str]:
    config, frames = node.config, Frames(above, dataset, declaration)
    overall, by_position, low, high = _Moments(), _Moments(), math.inf, -math.inf
    for split, item in [(each, item) for each in REACH[config.apply_to] for item in dataset.sets[each]]:
        try:
            route, frame = frames.read(item, split)
        except DataError:
            if dataset.skips_errors:
                continue
            raise
        if not overall.count and np.dtype(route.final.dtype).kind in "iu":
            message = f"this measures {route.final.dtype} data scaled to 0..1, but the steps below get it unscaled"
            fix = "put a RangeAffineTransformation above this section"
            if not dataset.as_n2d2:
                raise RecipeError(node.problem("", message, fix=f"{fix}, or set Convention=N2D2 in [database]"))
            log.warning("%s: [%s] %s; %s", node.place(), node.name, message, fix)
        frame = frame.astype(np.float64)
        overall.add(frame.size, frame.mean(), frame.var() * frame.size)
        low, high = min(low, frame.min()), max(high, frame.max())
        if config.mean_data or config.std_dev_data:
            if by_position.count and by_position.mean.shape != frame.shape:
                message = f"a mean stimulus needs stimuli of one size, but {item.name} differs from those before it"
                raise RecipeError(node.problem("MeanData", message, fix="move this section below the resizing step"))
            by_position.add(1, frame, np.zeros_like(frame))
    if not overall.count:
        message = f"ApplyTo={config.apply_to} leaves no stimuli to measure"
        raise RecipeError(node.problem("ApplyTo", message, fix="name a set that is not empty, such as NoTest"))
    values = {"minVal": low, "maxVal": high, "mean": overall.mean, "stdDev": overall.deviation}
    measured = {f"_GlobalValue.{name}": f"{value:.6g}" for name, value in values.items()}
    if by_position.count:
        measured |= {"_MeanData": _store(by_position.mean), "_StdDevData": _store(by_position.deviation)}
    return measured


def _store(frame: Array) -> str:
    """Write N2D2's `.bin` matrix into the cache, named by its content."""
    rows, columns, channels = frame.shape
    content = struct.pack("=3i", rows, columns, _CV_64F + 8 * (channels - 1)) + frame.tobytes()
    folder = Cache.from_environment().folder.resolve() / "statistics"
    path = folder / f"{hashlib.sha256(content).hexdigest()[:32]}.bin"
    try:
        write_atomically(path, content)
    except OSError as error:
        message = f"cannot write the stimuli's statistics to {folder}: {error.strerror}"
        raise DataError(message, fix="set QUANTINI_CACHE to a folder with room") from error
    return str(path)
