"""Holds a run against the manifest of an earlier one."""

from collections import Counter
from collections.abc import Sequence

from pipeline.engine.outputs.manifest import Difference, Manifest, differences

_MOST_OF_A_PART = 20


def check_lock(locked: Manifest, manifest: Manifest) -> tuple[list[str], list[str]]:
    """Failures and notices. Other settings, versions or CPUs are failures only where they may explain other bytes."""
    found = differences(locked, manifest)
    sentences = [f"against the locked manifest, {each}" for each in _abridged(found)]
    return (sentences, []) if any(each.in_bytes for each in found) else ([], sentences)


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
