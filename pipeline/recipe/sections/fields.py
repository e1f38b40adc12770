"""Fills a section type's fields from a section's text."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import AliasChoices, ValidationError
from pydantic.alias_generators import to_pascal
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, to_jsonable_python

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.document import Document, Entry, RawSection
from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.ini.paths import find_path
from pipeline.recipe.sections.budgets import budget_home, is_budget
from pipeline.recipe.sections.registry import Section
from pipeline.recipe.sections.repeats import judge_repeats
from pipeline.recipe.sections.synonyms import our_name
from pipeline.recipe.sections.values import TEXT, UnreadableError, ValueType, value_type
from pipeline.support.errors import Code, Problem, RecipeError, nearest

T = TypeVar("T", bound=Section)

GAP = "???"
"""What `quantini init` writes for a value that it cannot tell."""


@dataclass(frozen=True)
class Key:
    """A field, as a recipe spells it."""

    field: str
    spellings: tuple[str, ...]
    type: ValueType
    info: FieldInfo
    is_family: bool
    """A Mapping field `Constant` gathers every `Constant.NAME` key; one whose alias is `*`, every unknown key."""

    @property
    def name(self) -> str:
        return self.spellings[0]


def keys_of(kind: type[Section]) -> tuple[Key, ...]:
    fields: dict[str, FieldInfo] = getattr(kind, "__pydantic_fields__", {})
    return tuple(_key(name, info) for name, info in fields.items() if info.init is not False)


def read_section(document: Document, raw: RawSection, kind: type[T]) -> T:
    """Raises RecipeError with every bad key. A SectionError from the type's own checks passes through."""
    reader = _Reader(document, raw, kind)
    for entry in raw.settings():
        reader.take(entry)
    config: T = reader.build()
    return config


def named_paths(document: Document, raw: RawSection, kind: type[Section]) -> Iterator[Path]:
    """The existing files and folders that a section's keys name, even if other keys of it are wrong."""
    for key in keys_of(kind):
        spellings = {spelling.lower() for spelling in key.spellings} if key.type.is_path else set()
        for entry in raw.settings():
            if entry.key.lower().partition(".")[0] in spellings or entry.key.lower() in spellings:
                with suppress(RecipeError):
                    text = expand(document, raw, entry, environment=True).strip()
                    items = [text, *text.split(), *text.split('"')] if key.type.item else [text]
                    yield from filter(None, (find_path(item, document.path) for item in items if item.strip()))


def as_json(config: Section) -> dict[str, Any]:
    values = {key.name: getattr(config, key.field) for key in keys_of(type(config))}
    type_name = getattr(config, "TYPE", "")
    return ({"Type": type_name} if type_name else {}) | dict(to_jsonable_python(values, fallback=str))


def _key(name: str, info: FieldInfo) -> Key:
    alias = info.validation_alias or info.alias or to_pascal(name)
    spellings = tuple(map(str, alias.choices)) if isinstance(alias, AliasChoices) else (str(alias),)
    is_family = get_origin(info.annotation) in (dict, Mapping)
    annotation: Any = get_args(info.annotation)[1] if is_family else info.annotation
    declared = Annotated[(annotation, *info.metadata)] if info.metadata else annotation
    return Key(name, spellings, value_type(declared), info, is_family)


class _Reader:
    def __init__(self, document: Document, raw: RawSection, kind: type[Section]) -> None:
        self._document = document
        self._raw = raw
        self._kind = kind
        self._keys = keys_of(kind)
        self._values: dict[str, Any] = {}
        self._entries: dict[str, Entry] = {}
        self._excused: set[str] = set()
        """Keys whose absence is already explained by another problem."""
        self._problems: list[Problem] = []

    def take(self, entry: Entry) -> None:
        key, member = self._match(entry.key)
        if len(self._problems) >= limits.PROBLEMS:
            return
        if key is None:
            self._unknown(entry)
            return
        self._entries[key.name] = entry
        try:
            value = self._read(key, entry)
        except RecipeError as error:
            self._problems += error.problems
        except UnreadableError as error:
            self._report(f"{entry.key} {error.reason}", entry, error.fix)
        else:
            self._values[key.name] = {**self._values.get(key.name, {}), member: value} if key.is_family else value
            return
        self._excused.add(key.name)

    def build(self) -> Any:
        # With a key left out, the type's cross-key checks would judge a default that the user never chose.
        # An argument that cannot be valid has the other fields validated, and those checks never reached.
        stopper = {"": None} if self._problems else {}
        try:
            return self._kind(**self._values, **stopper)
        except ValidationError as error:
            for detail in error.errors():
                self._translate(detail)
        raise RecipeError(*self._problems)

    def _match(self, written: str) -> tuple[Key | None, str]:
        lower = written.lower()
        for key in self._keys:
            if not key.is_family and lower in map(str.lower, key.spellings):
                return key, ""
        for key in self._keys:
            prefix = key.name.removesuffix("*") if key.name.endswith("*") else f"{key.name}."
            if key.is_family and lower.startswith(prefix.lower()) and lower != "type":
                return key, written[len(prefix) :]
        return None, ""

    def _read(self, key: Key, entry: Entry) -> Any:
        sources: list[Entry] = []
        text = expand(self._document, self._raw, entry, environment=key.type.is_path, sources=sources).strip()
        if text == GAP and (not key.type.item or key.type.item.is_number):
            raise UnreadableError(
                "is still to be filled in", f"replace {GAP} with the value that the training code uses"
            )
        # A list of numbers, such as a size, is one value.
        gathers = key.is_family or bool(key.type.item and not key.type.item.is_number)
        judge_repeats(sources, budget=is_budget(key.name, getattr(self._kind, "ROLE", None)), gathers=gathers)
        if key.type.is_path and entry.comment and text and find_path(text + entry.comment, self._document.path):
            mark = entry.comment.lstrip()[0]
            fix = f'put the path in double quotes: {entry.key}="{entry.value}{entry.comment}"'
            raise UnreadableError(f"is cut short at the {mark}, which starts a comment", fix)
        if key.type.item:
            _refuse_semicolon_list(key.type.item, entry, self._document.path)
        if entry.quoted and key.type.item and '"' not in text and len(text.split()) > 1:
            if key.type.is_path:
                text = f'"{text}"'
            elif key.type.item is TEXT:
                fix = f'remove the quotes for several, or write ""{shorten(text)}"" for one'
                raise UnreadableError("is a list, and its quoted value could be one item or several", fix)
        return key.type.read(text, self._document.path)

    def _unknown(self, entry: Entry) -> None:
        lower = entry.key.lower()
        ignored = getattr(self._kind, "IGNORED_KEYS", ())
        owner = getattr(self._kind, "TYPE", "")
        if lower == "type" and owner:
            try:
                judge_repeats([entry])
            except UnreadableError as error:
                self._report(f"{entry.key} {error.reason}", entry, error.fix)
            return
        home = budget_home(entry.key)
        if not home and any(fnmatchcase(lower, pattern.lower()) for pattern in ignored):
            return
        names = [key.name for key in self._keys]
        guess = nearest(our_name(entry.key, names) or entry.key, names)
        self._excused.add(guess)
        removal = f"remove it; the keys are {', '.join(names)}" if names else "remove it"
        fix = f"did you mean {guess}?" if guess else removal
        if home and not is_budget(entry.key, getattr(self._kind, "ROLE", None)):
            fix = f"a budget belongs in {home}"
        self._report(f"{owner or 'this section'} has no key {shorten(entry.key)}", entry, fix, Code.UNKNOWN_NAME)

    def _translate(self, detail: ErrorDetails) -> None:
        where = str(detail["loc"][0]) if detail["loc"] else None
        key = next((key for key in self._keys if where in (*key.spellings, key.field)), None)
        reason = detail["msg"].removeprefix("Value error, ")
        if where == "" or (key and key.name in self._excused):
            return
        if key is None:
            self._report(reason, None)
        elif key.name not in self._entries:
            self._report(f"{key.name} is required", None, f"add {key.name}=<{key.type.name.replace('`', '')}>")
        else:
            self._excused.add(key.name)
            self._report(_sentence(key, detail, reason, self._values.get(key.name)), self._entries[key.name])

    def _report(self, message: str, entry: Entry | None, fix: str = "", code: Code | None = None) -> None:
        notes = tuple(_comment_note(entry)) if entry else ()
        self._problems.append(
            Problem(message, entry.place if entry else self._raw.place, self._raw.name, notes, fix, code)
        )


def _refuse_semicolon_list(item_type: ValueType, entry: Entry, recipe: Path) -> None:
    """`0.485;0.456;0.406` would be its first item and a comment."""
    items = [item.strip() for item in entry.comment.split(";")[1:] if item.strip()]
    if not entry.comment.startswith(";") or not items or any(len(item.split()) > 1 for item in items):
        return
    try:
        for item in items:
            item_type.read(item.replace(",", ".") if item_type.is_number else item, recipe)
    except UnreadableError:
        return
    fix = "separate the items of a list with spaces, and put a space before a comment"
    raise UnreadableError("is cut short at the ;, which starts a comment", fix)


def _sentence(key: Key, detail: ErrorDetails, reason: str, value: Any) -> str:
    if detail["type"] in ("missing", "too_long", "too_short") and isinstance(value, tuple):
        fixed = [each for each in _tuple_arguments(key.info.annotation) if each is not Ellipsis]
        bounds = detail.get("ctx", {})
        if detail["type"] == "missing" or len(fixed) > 1:
            return f"{key.name} takes {len(fixed)} values, not {len(value)}"
        needed = f"at most {bounds['max_length']}" if "max_length" in bounds else f"at least {bounds['min_length']}"
        return f"{key.name} has {len(value)} values, and takes {needed}"
    if reason.startswith("Input should"):
        return f"{key.name} must{reason.removeprefix('Input should')}, not {shorten(str(detail['input']))}"
    return f"{key.name}: {reason}"


def _tuple_arguments(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is tuple:
        return get_args(annotation)
    return next(filter(None, map(_tuple_arguments, get_args(annotation))), ())


def _comment_note(entry: Entry) -> Iterator[str]:
    if entry.comment[:1] in (";", "#") and entry.comment[1:2].strip():
        yield f'the {entry.comment[0]} starts a comment; put the value in "double quotes" to keep it'
