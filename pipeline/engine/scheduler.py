"""Walks a graph of tasks from a target: each runs after those that it reads, at most once, and not if it is cached.

A key hashes the code, the task's settings and the keys of the tasks that it reads. So every key is known before any
work is done, and a cached task spares all the tasks behind it.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np

from pipeline.engine.digest import digest
from pipeline.engine.outputs.environment import code_digest
from pipeline.engine.task import Later, Product, Task, is_group, source
from pipeline.engine.tools import Tools, Workshop
from pipeline.recipe.sections.registry import Section
from pipeline.support.errors import RecipeError, SectionError
from pipeline.support.formats import plain
from pipeline.support.notices import recorded_notices

T = TypeVar("T")

_SUMMARY = ""  # No file has this name.
_CODE = "Quantini, a plug-in, a library or the CPU"

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, workshop: Workshop, plugins: object = ()) -> None:
        self.workshop, self._cache = workshop, workshop.cache
        self._code = source(_CODE, plugins, lambda plugins: {_CODE: (code_digest(), plugins)})
        self._values: dict[Task[Any], Any] = {}
        self._hashes: dict[Task[Any], dict[str, str]] = {}
        self._reused: dict[Task[Any], dict[str, bool]] = {}
        """For each stored task, by member: whether it came from the cache."""

    def get(self, task: Task[T]) -> T:
        if task not in self._values:
            self._values[task] = self._stored(task) if task.stored else self._call(task, self._handed(task.inputs))
        return cast(T, self._values[task])

    def key(self, task: Task[Any], member: str = "") -> str:
        hashes = self._hashed(task)
        if member:
            shared = {name: sha for name, sha in hashes.items() if not name.startswith(f"{task.each}.")}
            hashes = shared | {task.each: hashes[f"{task.each}.{member}"]}
        return f"{digest(task.work, hashes)}.{task.name.partition(' ')[0].lower()}"

    def recall(self, task: Task[Any], member: str = "") -> Product | None:
        """The task's product if the cache has it. The notices that it gave are given again."""
        entry = self._cache.get(self.key(task, member)) if self._cache else None
        self._reused.setdefault(task, {})[member] = entry is not None
        if entry is None:
            return None
        facts, notices = json.loads(entry[_SUMMARY].tobytes())
        for notice in notices:
            logger.warning(notice)
        return Product(facts, {name: data.data for name, data in entry.items() if name != _SUMMARY})

    def keep(self, task: Task[Any], product: Product, notices: Sequence[str], member: str = "") -> Product:
        """Returns the product as `recall` would."""
        facts = plain(product.facts)
        if self._cache:
            files = {**product.files, _SUMMARY: json.dumps([facts, notices]).encode()}
            self._cache.put(
                self.key(task, member), {name: np.frombuffer(each, np.uint8) for name, each in files.items()}
            )
        return Product(facts, product.files)

    def explain(self, subject: str) -> list[str]:
        """A line for each stored task, held against the last call for `subject`."""
        before: dict[str, dict[str, str]] = {}
        if self._cache:
            key, now = f"{digest(subject)}.history", {task.name: hashes for task, hashes in self._hashes.items()}
            before = json.loads(entry[_SUMMARY].tobytes()) if (entry := self._cache.get(key)) else {}
            if now != before:
                self._cache.put(key, {_SUMMARY: np.frombuffer(json.dumps(now).encode(), np.uint8)})
        return [
            f"{task.name}{member and f' of {member}'}: {'from the cache' if hit else self._why(task, member, before)}"
            for task, members in self._reused.items()
            for member, hit in members.items()
        ]

    def _why(self, task: Task[Any], member: str, before: Mapping[str, Mapping[str, str]]) -> str:
        if not self._cache or task.name not in before:
            return f"ran, as {'it is new' if self._cache else 'the cache is off'}"
        changes = ", ".join(dict.fromkeys(self._changes(task, before, member)))
        return f"ran after a change of {changes}" if changes else "ran, as it is no longer in the cache"

    def _changes(self, task: Task[Any], before: Mapping[str, Mapping[str, str]], member: str = "") -> Iterator[str]:
        """The settings and sources at the root of each difference."""
        old, new, values = before[task.name], self._hashed(task), dict(self._parts(task))
        for name in {**old, **new}:
            other = member and name.startswith(f"{task.each}.") and name != f"{task.each}.{member}"
            if old.get(name) != new.get(name) and not other:
                if isinstance(value := values.get(name), Task):
                    yield from (name in old and value.name in before and [*self._changes(value, before)]) or [
                        value.name
                    ]
                else:
                    yield name

    def _hashed(self, task: Task[Any]) -> dict[str, str]:
        if task not in self._hashes:
            parts = self._parts(task)
            self._hashes[task] = {name: self.key(v) if isinstance(v, Task) else digest(v) for name, v in parts}
        return self._hashes[task]

    def _parts(self, task: Task[Any]) -> Iterator[tuple[str, object]]:
        """All that the task depends on, with sections taken apart into their keys so that a change can be named."""
        if task is not self._code:
            yield _CODE, self._code
        for name, value in (task.content(self.get(task)) if task.content else task.inputs).items():
            if is_group(value):
                yield from ((f"{name}.{key}", each) for key, each in cast(dict[str, object], value).items())
            elif isinstance(value, Section) and is_dataclass(value):
                name = task.section.name if task.section and value is task.section.config else name
                yield f"{name}'s type", type(value)
                yield from (
                    (f"{name}.{f.name.title().replace('_', '')}", getattr(value, f.name)) for f in fields(value)
                )
            else:
                yield name, value.task if isinstance(value, Later) else value

    def _stored(self, task: Task[Any]) -> Any:
        members = task.inputs[task.each] if task.each else {"": None}
        products = {name: self.recall(task, name) for name in members}
        if missing := {name: members[name] for name, product in products.items() if product is None}:
            inputs = {**task.inputs, task.each: missing} if task.each else task.inputs
            handed = self._handed(inputs)  # First, so that only the task's own notices are kept with it.
            with recorded_notices() as notices:
                made = self._call(task, handed)
            products |= {name: self.keep(task, made[name] if name else made, notices, name) for name in missing}
        return products if task.each else products[""]

    def _handed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        def value_of(value: Any) -> Any:
            if isinstance(value, Later):
                return partial(self.get, value.task)
            return self.get(value) if isinstance(value, Task) else self._handed(value) if is_group(value) else value

        return {name: value_of(value) for name, value in inputs.items()}

    def _call(self, task: Task[T], handed: dict[str, Any]) -> T:
        if "tools" in signature(task.work).parameters:
            handed["tools"] = Tools(self.workshop, partial(self.key, self._code if task.content else task))
        try:
            return task.work(**handed)
        except SectionError as error:
            if task.section is None:
                raise
            raise RecipeError(task.section.locate(error)) from error
