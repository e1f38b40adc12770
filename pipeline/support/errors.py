"""What can be wrong with a recipe, its data or its model. Each of these errors means exit status 2."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Place:
    """A line of a recipe. Line 0 stands for a source without lines, such as a `--set` argument."""

    file: str
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Code(StrEnum):
    """The kinds of problem that a program acts on."""

    UNKNOWN_NAME = "unknown name"
    UNWIRED_MODEL = "unwired model"
    COMMAND_NOT_ALLOWED = "command not allowed"


@dataclass(frozen=True)
class Problem:
    """One fault: what is wrong, where, and how to mend it."""

    message: str
    place: Place | None = None
    section: str = ""
    notes: tuple[str, ...] = ()
    fix: str = ""
    code: Code | None = None

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        section = f"[{self.section}] " if self.section else ""
        lines = [f"{where}{section}{self.message}"]
        if self.place and self.place.line and self.place.text:
            lines.append(f"{self.place.line:>5} | {self.place.text}")
        lines += [f"  {note}" for note in self.notes]
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)


class QuantiniError(Exception):
    """The recipe, data, model or call is wrong. `problems` holds every fault that was found."""

    def __init__(self, *problems: Problem | str, fix: str = "") -> None:
        self.problems = tuple(Problem(each, fix=fix) if isinstance(each, str) else each for each in problems)
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.problems))


class RecipeError(QuantiniError):
    """Faults that have a place in the recipe."""


class DataError(QuantiniError):
    """A data file or folder cannot be used. The message names it."""


class ModelError(QuantiniError):
    """A model cannot be loaded, run, quantized or exported. The message names the node or tensor."""


class SectionError(QuantiniError):
    """Raised by a section, which knows the key and the fix; `Node.locate` adds the place.

    An empty key blames the section's header.
    """

    def __init__(
        self, key: str, message: str, *, fix: str = "", notes: Iterable[str] = (), code: Code | None = None
    ) -> None:
        super().__init__(Problem(message, notes=tuple(notes), fix=fix, code=code))
        self.key = key
        self.args = (key, message)  # What pickle passes back to __init__; the rest travels in __dict__.


class SizeError(SectionError):
    """A section cannot take the size, type or sample rate of its input."""


def command_not_allowed(key: str, command: str) -> SectionError:
    fix = "pass --allow-commands if you trust this recipe"
    return SectionError(key, f"the recipe would run: {command}", fix=fix, code=Code.COMMAND_NOT_ALLOWED)


def nearest(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    """The candidate that is spelt most like `word`, in any letter case, or nothing when none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    near = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[near[0]] if near else ""


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A question naming the nearest candidate, or nothing when none is near."""
    return f"did you mean {name}?" if (name := nearest(word, candidates)) else ""


NOT_FINITE_FIX = "remove or mend that sample; if it is digital silence, add a small floor before any Log or division"
