"""A recipe as a graph: each section is a node, and reads the nodes that it names."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Generic, TypeVar

from pipeline.recipe.ini.document import Document, RawSection
from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.sections.fields import as_json, named_paths, read_section
from pipeline.recipe.sections.registry import Role, Section
from pipeline.support.errors import Place, Problem, RecipeError, SectionError, did_you_mean

T = TypeVar("T", bound=Section)


class Node(Generic[T]):
    """One section. Keys are spelt as in the recipe (`DataPath`), in any letter case."""

    def __init__(
        self, document: Document, raw: RawSection, kind: type[T], role: Role | None = None, fault: Problem | None = None
    ) -> None:
        self.name = raw.name
        self.role = role
        self.kind = kind
        """The section's class; plain `Section` when its `Type` is wrong, in which case `config` says why."""
        self.inputs: tuple[str, ...] = ()
        """The names of the nodes that this one reads."""
        self._document = document
        self._raw = raw
        self._fault = fault
        self._config: T | None = None

    def __repr__(self) -> str:
        return f"Node([{self.name}])"

    @property
    def config(self) -> T:
        """The typed keys. Raises RecipeError with every problem of this section.

        They are read on first use, because a value may borrow a key that is computed from the sections before it.
        """
        if self._fault:
            raise RecipeError(self._fault)
        if self._config is None:
            try:
                self._config = read_section(self._document, self._raw, self.kind)
            except SectionError as error:
                raise RecipeError(self.locate(error)) from error
        return self._config

    @property
    def suffix(self) -> str:
        """The name after its first dot: `c` for `[export.c]`."""
        return self.name.partition(".")[2]

    def given(self, key: str) -> bool:
        return self._raw.get(key) is not None

    def text(self, key: str, default: str = "") -> str:
        """A key's value with variables expanded but nothing else done, such as a path as it was written."""
        entry = self._raw.get(key)
        return expand(self._document, self._raw, entry, environment=True) if entry else default

    def place(self, key: str = "") -> Place:
        """The key's line, else the section's header."""
        entry = self._raw.get(key)
        return entry.place if entry else self._raw.place

    def origin(self, key: str = "") -> str:
        """Where a value was set, for a note: `[sp] Size=8000 1 1 (kws.ini:10)`."""
        entry = self._raw.get(key)
        setting = f" {entry.key}={entry.value}" if entry else ""
        return f"[{self.name}]{setting} ({self.place(key)})"

    def paths(self) -> list[Path]:
        """The existing files and folders that its keys name."""
        return list(named_paths(self._document, self._raw, self.kind))

    def problem(self, key: str, message: str, *, fix: str = "", notes: Iterable[str] = ()) -> Problem:
        return Problem(message, self.place(key), self.name, tuple(notes), fix)

    def locate(self, error: SectionError) -> Problem:
        """The section's own complaint, with its place added."""
        return replace(error.problems[0], place=self.place(error.key), section=self.name)


class Graph:
    """The sections that take part in a run. Build one with `pipeline.recipe.build.build_graph`."""

    def __init__(self, document: Document, nodes: Iterable[Node[Any]]) -> None:
        self.document = document
        self.nodes = {node.name: node for node in nodes}
        self.problems: list[Problem] = []
        """Faults in the wiring: unknown inputs, cycles, misspelt sections. Faults in keys come from `Node.config`."""
        self._extras: dict[tuple[str, type[Section]], Node[Any]] = {}

    @property
    def path(self) -> Path:
        return self.document.path

    def of(self, role: Role) -> list[Node[Any]]:
        """The nodes with this role, in file order."""
        return [node for node in self.nodes.values() if node.role is role]

    def single(self, role: Role) -> Node[Any] | None:
        """The database, provider or other section of which a recipe has at most one."""
        return next(iter(self.of(role)), None)

    def ordered(self) -> list[Node[Any]]:
        """Every node after the nodes that it reads."""
        order = TopologicalSorter({name: node.inputs for name, node in self.nodes.items()}).static_order()
        return [self.nodes[name] for name in order]

    def extra_section(self, name: str, cls: type[T]) -> Node[T]:
        """The section that a `LoadMore` or `ConfigSection` key names, read as `cls`.

        If there is none, the node's `config` says so.
        """
        if (name, cls) not in self._extras:
            raw = self.document.sections.get(name)
            fault = None if raw else self._missing(name)
            raw = raw or RawSection(name, Place(str(self.path)))
            raw.used = True
            self._extras[name, cls] = Node(self.document, raw, cls, fault=fault)
        return self._extras[name, cls]

    def publish(self, section: str, key: str, thunk: Callable[[], object]) -> None:
        """Let other values borrow `[section]key`. `thunk` runs only if one does, and its result is printed by `str`."""
        self.document.computed[section, key] = thunk

    def resolved(self) -> dict[str, dict[str, Any]]:
        """Every section's keys as JSON values, with defaults filled in and paths made absolute."""
        return {node.name: as_json(node.config) for node in (*self.nodes.values(), *self._extras.values())}

    def paths(self) -> list[Path]:
        """The recipe, its templates, and the files and folders that its keys name."""
        named = (path for node in (*self.nodes.values(), *self._extras.values()) for path in node.paths())
        return [self.path, *self.document.templates, *named]

    def _missing(self, name: str) -> Problem:
        message = f"there is no section [{name}]"
        fix = did_you_mean(name, self.document.sections) or f"add a [{name}] section"
        for raw in self.document.sections.values():
            for entry in raw.settings():
                if entry.value == name:
                    return Problem(message, entry.place, raw.name, fix=fix)
        return Problem(message, Place(str(self.path)), fix=fix)
