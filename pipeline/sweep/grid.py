"""From lists and globs to one set of values for each job."""

import csv
import glob
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.engine.digest import digest
from pipeline.support.errors import SectionError

_MOST_JOBS = 1_000_000


def read_values(name: str, text: str, recipe: Path, *, spaces_separate: bool = False) -> list[str]:
    """The distinct values in a list, with globs expanded."""
    delimiter = " " if spaces_separate and "," not in re.sub(r'"[^"]*"', "", text) else ","
    spaced = re.sub(r"[\t\r\n]", " ", text)
    words = [word.strip() for word in next(csv.reader([spaced], delimiter=delimiter, skipinitialspace=True), [])]
    values = [value for word in filter(None, words) for value in _expand(name, word, recipe)]
    if not values:
        raise SectionError(f"Vary.{name}", f"{name} has no values", fix=f"list some, as in {name}=A,B")
    return list(dict.fromkeys(values))


def combinations(axes: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    """The last name changes fastest."""
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def count_jobs(axes: Mapping[str, Sequence[str]]) -> int:
    if (total := math.prod(map(len, axes.values()))) > _MOST_JOBS:
        raise SectionError("", f"the sweep has {total:,} jobs, and the limit is {_MOST_JOBS:,}", fix="split it")
    return total


def job_name(values: Mapping[str, str]) -> str:
    """A folder name that depends on the values alone, so that a longer list finds its earlier jobs."""
    words = "-".join(re.sub(r"[^A-Za-z0-9]+", "_", Path(values[name]).name)[-24:] for name in sorted(values))
    return f"{words[:60].strip('_-') or 'job'}-{digest(sorted(values.items()))[:12]}"


def natural_order(text: str) -> list[str | int]:
    """model2 before model10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))]


def _expand(name: str, word: str, recipe: Path) -> list[str]:
    """As for any path, the recipe's folder comes before the working directory."""
    takes_patterns_itself = name.lower().endswith(".layers")
    is_expression = "$(" in word or re.match(r"\[[^\]]*\]\w+$", word)
    if takes_patterns_itself or is_expression or not re.search(r"[*?\[]", word):
        return [word]
    pattern = os.path.expanduser(word)  # noqa: PTH111  Never raises.
    for root in (recipe.parent, Path()):
        if os.path.lexists(root / pattern):
            return [word]
        if found := glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207  Takes absolute patterns too.
            return sorted(found, key=natural_order)
    fix = f"relative patterns start at {recipe.absolute().parent}, then at the working directory"
    raise SectionError(f"Vary.{name}", f"no file matches {word}", fix=fix)
