"""How long-running work reports its progress without printing."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Iterable[T], label: str, total: int) -> Iterable[T]:
        """Yield `items`, of which there are `total`, showing how far along they are."""


def silent(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    return items
