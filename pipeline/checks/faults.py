"""Gathers a recipe's faults while the check goes on."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pipeline.recipe.graph import Graph, Node
from pipeline.support.errors import Problem, QuantiniError, RecipeError, SectionError

T = TypeVar("T")

_MOST_SHOWN = 100


class Faults:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._problems = list(graph.problems)

    def __bool__(self) -> bool:
        return bool(self._problems)

    def add(self, *problems: Problem) -> None:
        self._problems += problems

    def explain(self, problem: Problem) -> None:
        """In place of what was noted at its place."""
        self._problems = [*(each for each in self._problems if each.place != problem.place), problem]

    def attempt(self, work: Callable[[], T], node: Node[Any] | None = None) -> T | None:
        """What `work` returns, or None once its fault is noted. A fault with no place of its own is put on `node`."""
        try:
            return work()
        except SectionError as error:
            self.add(node.locate(error) if node else error.problems[0])
        except QuantiniError as error:
            for problem in error.problems:
                self.add(
                    replace(problem, place=node.place(), section=node.name) if node and not problem.place else problem
                )
        return None

    def passes(self, node: Node[Any], check: Callable[[], Iterable[SectionError]]) -> bool:
        """Note all that a section's own check returns or raises."""
        errors = self.attempt(lambda: list(check()), node)
        self.add(*map(node.locate, errors or ()))
        return errors == []

    def error(self) -> RecipeError:
        """The faults in reading order. One that several sections inherit or run into is told once."""
        distinct: dict[tuple[object, ...], Problem] = {}
        for problem in self._problems:
            distinct.setdefault((problem.place, problem.message), problem)
        problems = sorted(distinct.values(), key=self._position)
        if len(problems) > _MOST_SHOWN:
            problems[_MOST_SHOWN:] = [Problem(f"and {len(problems) - _MOST_SHOWN:,} more problems")]
        return RecipeError(*problems)

    def _position(self, problem: Problem) -> tuple[bool, str, int]:
        place = problem.place
        return (place.file != str(self._graph.path), place.file, place.line) if place else (True, "", 0)


@contextmanager
def silenced(package: str) -> Iterator[None]:
    """Drop the notices of `package` meanwhile."""
    logger = logging.getLogger(package)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
