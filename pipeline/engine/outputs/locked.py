"""Holds a run against the manifest of an earlier one."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.engine.outputs.manifest import Difference, Manifest, differences, read_manifest
from pipeline.engine.outputs.rebuild import export_again
from pipeline.support.errors import DataError

_MOST_OF_A_PART = 20


def check_lock(locked: Manifest, run: Path, manifest: Manifest) -> tuple[list[str], list[str]]:
    """Failures and notices. Other settings, versions or CPUs are failures only where they may explain other bytes."""
    found, failures, notices = differences(locked, manifest), list[str](), list[str]()
    if locked.release != manifest.release:
        found = [each for each in found if not each.is_unset_addition]
        found, failures, notices = _across_releases(found, locked, run, manifest)
    (failures if failures or any(each.in_bytes for each in found) else notices).extend(_abridged(found))
    return [f"against the locked manifest, {each}" for each in failures], [
        f"against the locked manifest, {each}" for each in notices
    ]


def _across_releases(
    found: list[Difference], locked: Manifest, run: Path, manifest: Manifest
) -> tuple[list[Difference], list[str], list[str]]:
    """Releases write other bytes, so the exports are held against what this one makes of the locked run's plan."""
    with suppress(DataError), tempfile.TemporaryDirectory(prefix="quantini-") as scratch:
        if read_manifest(run) == locked:
            theirs, ours = (
                export_again(run, Path(scratch, "a")),
                export_again(run, Path(scratch, "b"), manifest.release),
            )
            now = {name: sha for name, sha in manifest.outputs.items() if "/" in name}
            changed = [name for name in {**ours.hashes, **now} if ours.hashes.get(name) != now.get(name)]
            failures = [f"output {name} is not what the plan stored by {locked.release} gives" for name in changed]
            told = "the exports are those of the stored plan; plan.zip, exports.zip and an ONNX file's producer_version"
            advice = f"this release may quantize otherwise; `quantini export {run}` rebuilds the earlier exports"
            notices = [advice if changed else f"{told} differ because of the release"]
            notices += [f"written again from that plan, {each}" for each in theirs.notes]
            return [each for each in found if each.part != "output"], [*failures, *theirs.failures], notices
    told = (
        f"Quantini {locked.release} wrote other bytes even from the same plan; to tell whether that is all that differs"
    )
    return found, [], [f"{told}, name the manifest in the run's own folder, with plan.zip and exports.zip intact"]


def _abridged(found: Sequence[Difference]) -> list[str]:
    totals, seen = Counter(each.part for each in found), Counter[str]()
    lines = []
    for each in found:
        seen[each.part] += 1
        if seen[each.part] <= _MOST_OF_A_PART:
            lines.append(str(each))
        elif seen[each.part] == totals[each.part]:
            lines.append(f"{totals[each.part] - _MOST_OF_A_PART} more {each.part} entries differ")
    return lines
