"""Builds a Target's site and feeds it samples."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.recipe.spec import Spec
from pipeline.targets.base import Bound, Site
from pipeline.targets.metrics import Metrics


@dataclass(frozen=True)
class Item:
    name: str = "sample"
    label: int = -1
    path: Path | None = None
    window: tuple[int, int] | None = None
    truth: object = None


def site(shape, **known):
    return Site("y.Target", "y", Spec(shape), **known)


def score(target, at, samples, **budgets):
    """The Target's result and the verdicts by key, for (item, float tensor, export tensor) samples."""
    assert target.check(at) == []
    metrics = Metrics(["y"], [Bound(target, at)], **budgets)
    scorer = metrics.scorer()
    for item, expected, actual in samples:
        scorer.add(item, {"y": np.asarray(expected, np.float32)}, {"y": np.asarray(actual, np.float32)})
    scores = json.loads(json.dumps(scorer.result(), allow_nan=False))
    return scores["targets"]["y.Target"], {verdict.key: verdict for verdict in metrics.verdicts(scores)}
