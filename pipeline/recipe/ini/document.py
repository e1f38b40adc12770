"""A parsed recipe: sections of unexpanded text, each value with the line that it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.support.errors import Place

GLOBAL = ""
"""The name of the section that holds the keys above the first header."""


@dataclass
class Entry:
    """A `Key=value` line, or a `--set` argument."""

    key: str
    value: str
    place: Place
    quoted: bool = False
    comment: str = ""
    """What followed the value on its line, kept to explain a path that was cut at a `;` or `#`."""
    used: bool = False
    """Whether another value refers to this one."""
    repeats: "Entry | None" = None
    """The earlier line of its own section that this one replaces."""


@dataclass
class RawSection:
    name: str
    place: Place
    entries: dict[str, Entry] = field(default_factory=dict)
    built_ins: dict[str, str] = field(default_factory=dict)
    """SECTION_NAME and its kin."""
    used: bool = False
    """Whether another section inherits or borrows from this one."""

    def get(self, key: str) -> Entry | None:
        return self.entries.get(_identity(key))

    def put(self, entry: Entry) -> None:
        self.entries[_identity(entry.key)] = entry

    def settings(self) -> list[Entry]:
        """The entries that are not variables."""
        return [entry for entry in self.entries.values() if not entry.key.startswith("$")]


@dataclass
class Document:
    path: Path
    sections: dict[str, RawSection] = field(default_factory=dict)
    variables: dict[str, Entry] = field(default_factory=dict)
    """Variables given by the caller. They win over the recipe's own."""
    computed: dict[tuple[str, str], Callable[[], object]] = field(default_factory=dict)
    """Keys such as `[sp]_EpochSize`, by section and key, that are worked out when first read."""
    computing: set[tuple[str, str]] = field(default_factory=set)
    """Those being worked out now, so that one which needs itself is an error and not an endless loop."""
    expanded: set[tuple[str, str]] = field(default_factory=set)
    """The values that have been read, by section and key. Reading one again adds nothing to `substitutions`."""
    substitutions: int = 0
    templates: set[Path] = field(default_factory=set)
    """The files that were read beside `path`."""
    unread_parameters: list[Entry] = field(default_factory=list)
    """Keys under a template's header that the template never read."""

    def __post_init__(self) -> None:
        self.sections.setdefault(GLOBAL, RawSection(GLOBAL, Place(str(self.path))))

    def ensure_section(self, name: str, place: Place) -> RawSection:
        return self.sections.setdefault(name, RawSection(name, place, built_ins={"SECTION_NAME": name}))


def _identity(key: str) -> str:
    # Keys match in any letter case. Variables are the user's own names, so $n and $N stay apart.
    return key if key.startswith("$") else key.lower()
