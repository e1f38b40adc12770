"""Section types. One declaration gives a section's parsing, validation and page in the reference."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import ClassVar, TypeVar, dataclass_transform

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_pascal
from pydantic.dataclasses import dataclass


class Role(StrEnum):
    """A section's part in the graph. Its name in the recipe decides the role; its `Type` picks among those."""

    DATABASE = "database"
    PROVIDER = "provider"
    TRANSFORMATION = "transformation"
    STATISTICS = "statistics"
    CELL = "cell"
    STEP = "step"
    """A transformation that has an `Input`."""
    TARGET = "target"
    CALIBRATION = "calibration"
    QUANTIZATION = "quantization"
    OVERRIDE = "override"
    EXPORT = "export"
    VERIFY = "verify"
    SWEEP = "sweep"


class Section:
    """The base of every section type."""

    ROLE: ClassVar[Role]
    TYPE: ClassVar[str]


S = TypeVar("S", bound=Section)

_CONFIG = ConfigDict(alias_generator=to_pascal, validate_by_name=True, extra="forbid", defer_build=True)
_TYPES: dict[Role, dict[str, type[Section]]] = {role: {} for role in Role}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(Field,))
def keys(cls: type[S]) -> type[S]:
    """Turn a base class's fields into keys that its section types inherit."""
    return dataclass(cls, frozen=True, kw_only=True, config=_CONFIG)  # type: ignore[return-value]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(Field,))
def section(type_name: str = "") -> Callable[[type[S]], type[S]]:
    """Declare the section type that `Type=type_name` selects; with no name, the one that needs no `Type`.

    Fields become PascalCase keys, and their docstrings the reference.
    """

    def register(cls: type[S]) -> type[S]:
        declared = keys(cls)
        declared.TYPE = type_name
        _TYPES[declared.ROLE][type_name] = declared
        return declared

    return register


def section_types(role: Role) -> Mapping[str, type[Section]]:
    return _TYPES[Role.TRANSFORMATION if role is Role.STEP else role]
