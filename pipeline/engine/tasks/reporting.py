"""The report's page, and the samples that it shows."""

from collections.abc import Callable
from dataclasses import replace

from pipeline.engine.outputs.result import Exhibit, RunResult, without_clips
from pipeline.engine.task import Product
from pipeline.engine.tasks.samples import SampleSet

REPORT_FILE = "report.html"

_MOST_CHANGED = 8
_MOST_UNCHANGED = 2


def draw_report(render: Callable[[RunResult], str], result: RunResult, samples: SampleSet | None) -> Product:
    """A private run has no `samples` to show."""
    page = render(without_clips(result) if samples is None else replace(result, exhibits=_exhibits(samples, result)))
    return Product(files={REPORT_FILE: page.encode(errors="backslashreplace")})


def _exhibits(samples: SampleSet, result: RunResult) -> tuple[Exhibit, ...]:
    """The first few samples whose answer changed, else the first few of all; and those that a Target draws on."""
    targets = [target for export in result.exports.values() for target in export.targets.values()]
    changed, drawn = (
        [each["name"] for target in targets for each in target.get(key, ())] for key in ("changed", "pictures")
    )
    names = dict.fromkeys([*list(dict.fromkeys(changed))[:_MOST_CHANGED], *drawn])
    items = {item.name: item for item in samples.items if item.name in names}
    chosen = [items[name] for name in names] or samples.items[:_MOST_UNCHANGED]
    return tuple(
        Exhibit(
            item.name,
            None if item.window or item.reader.holds_tensors else item.path,
            *samples.stimulus(item),
            item.reader.upright,
        )
        for item in chosen
    )
