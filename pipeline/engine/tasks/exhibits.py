"""Picks the samples that the report shows."""

from pathlib import Path

from pipeline.data.stimuli import Item
from pipeline.engine.job import Job
from pipeline.engine.outputs.result import Exhibit, RunResult

_MOST_CHANGED = 8
_MOST_UNCHANGED = 2


def exhibits(job: Job, result: RunResult) -> tuple[Exhibit, ...]:
    """The first few samples whose answer changed, else the first few of all."""
    targets = [target for export in result.exports.values() for target in export.targets.values()]
    changed = dict.fromkeys(change["name"] for target in targets for change in target.get("changed", ()))
    items = {item.name: item for item in job.scored.items if item.name in changed}
    chosen = [items[name] for name in changed][:_MOST_CHANGED] or job.scored.items[:_MOST_UNCHANGED]
    stimuli, split = job.checked.stimuli, job.scored.split
    rate = stimuli.specs[0].sample_rate
    return tuple(Exhibit(item.name, _own_file(item), stimuli.load(item, split)[0], rate) for item in chosen)


def _own_file(item: Item) -> Path | None:
    return None if item.window or item.reader.holds_tensors else item.path
