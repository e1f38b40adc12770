"""A task is a function and all that it reads. It is handed those inputs alone, and its cache key follows from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import isclass, isfunction
from typing import Any, Generic, TypeVar

from pipeline.recipe.graph import Node

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Product:
    """What a stored task makes."""

    facts: Any = None
    """JSON values."""
    files: Mapping[str, bytes | memoryview] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Task(Generic[T]):
    name: str
    """Unique in its graph. The first word is its kind in the cache."""
    work: Callable[..., T]
    """Called with `inputs`, and with the scheduler's `tools` if it has that parameter."""
    inputs: Mapping[str, Any]
    """Settings, tasks, and dicts of tasks. A path counts for what it holds, and a task is replaced by its value."""
    stored: bool = False
    """Whether the cache keeps the value, which is then a Product."""
    each: str = ""
    """An input whose members are stored apart. The work is handed the missing ones, and gives a Product for each."""
    content: Callable[[Any], Mapping[str, object]] | None = None
    """For a source, which brings data into the graph: what its value holds, by name. That is hashed, not the inputs."""
    section: Node[Any] | None = None
    """Where its SectionErrors belong."""

    def __post_init__(self) -> None:
        if not (isclass(self.work) or (isfunction(self.work) and not self.work.__closure__)):
            raise TypeError(f"task {self.name} could read more than its inputs: its work must be a plain function")

    def needs(self) -> list[Task[Any]]:
        values = (each for value in self.inputs.values() for each in (value.values() if is_group(value) else [value]))
        return [each.task if isinstance(each, Later) else each for each in values if isinstance(each, Task | Later)]


@dataclass(frozen=True)
class Later:
    """An input that is handed over as a function, so that its task runs only if that is called."""

    task: Task[Any]


def task(name: str, work: Callable[..., T], /, **inputs: object) -> Task[T]:
    return Task(name, work, inputs)


def stored(name: str, work: Callable[..., Product], /, **inputs: object) -> Task[Product]:
    return Task(name, work, inputs, stored=True)


def source(name: str, value: Any, content: Callable[[Any], Mapping[str, object]]) -> Task[Any]:
    """A value that is hashed once, however many tasks read it."""
    return Task(name, lambda value: value, {"value": value}, content=content)


def is_group(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, Task) for each in value.values())
