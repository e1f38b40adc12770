"""Finds the part of file names that tells speakers apart."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

_KNOWN = ("(.+)_nohash_",)
"""Speech Commands'."""
_LEAST_SPEAKERS = 5
"""With fewer, whole speakers cannot make up a fifth of the data."""
_MOST_FIELDS = 8


def group_pattern(files: Sequence[tuple[str, str]]) -> str:
    """For (label, file name) pairs, a pattern that finds each one's speaker; empty if the names show none."""
    names = [name for _, name in files]
    for pattern in _KNOWN:
        if sum(bool(re.search(pattern, name)) for name in names) > len(names) / 2:
            return pattern
    fields = [re.split("[_-]", PurePosixPath(name).stem) for name in names]
    count = min(_MOST_FIELDS, *map(len, fields)) if fields else 0
    columns = [[each[index] for each in fields] for index in range(count if count > 1 else 0)]
    likely = [index for index, column in enumerate(columns) if _names_speakers(column, [label for label, _ in files])]
    # A word is likelier to be a name than a number is.
    best = min(likely, key=lambda index: columns[index][0].isdigit(), default=None)
    return "" if best is None else "^" + ".*?[_-]" * best + "([^_.-]+)"


def _names_speakers(values: Sequence[str], labels: Sequence[str]) -> bool:
    """They recur, and are neither a counter nor the label over again."""
    counts = Counter(values)
    if not _LEAST_SPEAKERS <= len(counts) <= len(values) / 2 or "" in counts:
        return False
    if all(value.isascii() and value.isdigit() for value in counts):
        numbers = sorted(map(int, counts))
        if numbers[-1] - numbers[0] < 1.2 * len(numbers):
            return False
    return len(set(labels)) < 2 or len(set(zip(values, labels, strict=True))) > len(counts)
