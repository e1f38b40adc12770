"""Turns a value's text into the type that its field declares."""

import math
import re
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator, WrapValidator

from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.ini.paths import resolve_path
from pipeline.support.errors import did_you_mean

_BOOLEANS = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3}){1,5}(\.[0-9]*)?")
_REAL = re.compile(r"[+-]?([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][+-]?[0-9]++)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*+,[0-9]++([eE][+-]?[0-9]++)?")
_ITEM = re.compile(r'"([^"]*)"|(\S+)')
_OWN_PARSERS = (BeforeValidator, PlainValidator, WrapValidator)


class UnreadableError(Exception):
    """`reason` completes a sentence that starts with the key."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix


@dataclass(frozen=True)
class ValueType:
    """How a field's text is read, and what the reference calls it."""

    name: str
    read: Callable[[str, Path], Any]
    """Takes the text and the recipe's path."""
    is_path: bool = False
    item: "ValueType | None" = None
    """For a list, the type of its items."""
    is_number: bool = False


def value_type(annotation: Any) -> ValueType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return TEXT if any(isinstance(extra, _OWN_PARSERS) for extra in arguments) else value_type(arguments[0])
    if origin in (Union, types.UnionType):
        return _either([value_type(each) for each in arguments if each is not type(None)], type(None) in arguments)
    if origin in (tuple, list):
        return _list_of(value_type(arguments[0]))
    if origin is Literal:
        return _choice({str(each): each for each in arguments})
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return _choice({str(each.value): each for each in annotation})
    return _SCALARS.get(annotation, TEXT)


def _either(options: list[ValueType], optional: bool) -> ValueType:
    def read(text: str, recipe: Path) -> Any:
        if optional and not text:
            return None
        for option in options[:-1]:
            try:
                return option.read(text, recipe)
            except UnreadableError:
                continue
        return options[-1].read(text, recipe)

    name = " or ".join(option.name for option in options)
    return ValueType(name, read, any(option.is_path for option in options), options[0].item)


def _list_of(item: ValueType) -> ValueType:
    def read(text: str, recipe: Path) -> tuple[Any, ...]:
        words = [quoted or bare for quoted, bare in _ITEM.findall(text)]
        if item is not TEXT and not item.is_path and any(word.endswith(",") for word in words):
            raise UnreadableError("is a list with commas", "separate the items with spaces only")
        return tuple(item.read(word, recipe) for word in words)

    return ValueType(f"list of {item.name}", read, item.is_path, item)


def _choice(values: Mapping[str, Any]) -> ValueType:
    by_lower_case = {name.lower(): value for name, value in values.items()}

    def read(text: str, _: Path) -> Any:
        if text.lower() not in by_lower_case:
            fix = f"{did_you_mean(text, values)} The choices are {', '.join(values)}".strip()
            raise UnreadableError(f"cannot be {shorten(text)!r}", fix[0].lower() + fix[1:])
        return values.get(text, by_lower_case[text.lower()])

    return ValueType(", ".join(f"`{name}`" for name in values), read)


def _boolean(text: str, _: Path) -> bool:
    if text.lower() not in _BOOLEANS:
        raise UnreadableError(f"must be 0 or 1, not {shorten(text)!r}", "write 1, true or yes; or 0, false or no")
    return _BOOLEANS[text.lower()]


def _integer(text: str, _: Path) -> int:
    digits = text.replace(",", "") if _GROUPED.fullmatch(text) else _plain_minus(text)
    if _INTEGER.fullmatch(digits):
        return int(digits)
    fix = ""
    if re.fullmatch(r"[+-]?[0-9]{1,19}\.0{1,2}", digits):
        fix = f"write {digits.partition('.')[0]}; inside $(...), divide with // to get a whole number"
    elif re.fullmatch(r"[0-9]++([x,*][0-9]++)+", digits) and not _DECIMAL_COMMA.fullmatch(digits):
        fix = "separate the numbers of a list with spaces, and put arithmetic inside $(...)"
    raise UnreadableError(f"must be a whole number, not {shorten(text)!r}", fix)


def _real(text: str, _: Path) -> float:
    if _DECIMAL_COMMA.fullmatch(text):
        # N2D2 reads 0,500 as five hundred. Either reading of 1,500 is a guess, so neither is made.
        decimal = shorten(text.replace(",", "."))
        grouped = f" for a decimal comma, or {text.replace(',', '')} for thousands" if _GROUPED.fullmatch(text) else ""
        raise UnreadableError(f"has a comma in {shorten(text)!r}: decimals take a point", f"write {decimal}{grouped}")
    digits = text.replace(",", "") if _GROUPED.fullmatch(text) else _plain_minus(text)
    if _REAL.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    fix = "write a fraction, such as 0.6 for 60%" if text.endswith("%") else ""
    raise UnreadableError(f"must be a finite number, not {shorten(text)!r}", fix)


def _plain_minus(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _path(text: str, recipe: Path) -> Path:
    if not text:
        raise UnreadableError("is empty", "give a path")
    return resolve_path(text, recipe)


TEXT = ValueType("text", lambda text, _: text)
_SCALARS: dict[Any, ValueType] = {
    bool: ValueType("0 or 1", _boolean),
    int: ValueType("integer", _integer, is_number=True),
    float: ValueType("number", _real, is_number=True),
    Path: ValueType("path", _path, is_path=True),
}
