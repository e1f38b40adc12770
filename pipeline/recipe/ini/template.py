"""Renders N2D2's templates: `{{K}}`, and `{% ... %}` with block, for, if, set and include."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.lines import Line, has_comment, line_at, number_lines, shorten
from pipeline.recipe.ini.paths import resolve_path
from pipeline.support.errors import DataError, Place, Problem, RecipeError, did_you_mean
from pipeline.support.text import read_text

_TAG = re.compile(r"(\{\{[^{}]*+\}\}|\{%[^%]*+%\})")
_RANGE = re.compile(r"(\w++)\s++in\s++range\s*+\(([^(),]*+)(?:,([^(),]*+))?\)")
_CONDITION = re.compile(r"(\S++)\s++(?:(exists|not_exists)|(==|!=)\s*+(.*))")
_OPENERS = ("block", "for", "if", "set")


@dataclass
class _Part:
    """Plain text, a substitution, or a tag with what it encloses."""

    kind: str
    argument: str
    place: Place
    body: list["_Part"] = field(default_factory=list)
    otherwise: list["_Part"] | None = None


@dataclass(frozen=True)
class _Scope:
    parameters: ChainMap[str, str]
    read: set[str]
    item: str = ""
    """`A[1]` inside the second round of `{% block A %}`."""

    def key(self, name: str) -> str:
        return self.item + name if name.startswith(".") else name


class Templates:
    """The templates of one recipe. They share its limits, so nesting cannot multiply them."""

    def __init__(self, recipe: Path, files: set[Path]) -> None:
        """`files` is given each template that is opened."""
        self._recipe = recipe
        self._files = files
        self._open: list[Path] = []
        self._depth = 0
        self._steps = 0
        self._characters = 0

    @contextmanager
    def rendered(self, name: str, parameters: Mapping[str, str], place: Place) -> Iterator[tuple[list[Line], set[str]]]:
        """The template's lines, placed in its own file, and the parameters whose values it read.

        While the context lasts, using it again is recursion.
        """
        scope = _Scope(ChainMap(dict(parameters)), set())
        with self._opened(name, place) as parts:
            yield _as_lines(self._render(parts, scope)), scope.read

    @contextmanager
    def _opened(self, name: str, place: Place) -> Iterator[list[_Part]]:
        path = resolve_path(name, self._recipe)
        try:
            if not path.is_file():
                _fail(f"there is no template file {shorten(str(path), 300)}", place, "put it beside the recipe")
            text = read_text(path, limits.FILE_BYTES)
        except (DataError, OSError) as error:
            _fail(f"cannot read the template {shorten(name)}: {error}", place)
        # A template may use itself and stop on a condition, so only depth tells that it never ends.
        if len(self._open) >= limits.NESTING:
            self._too_deep(path, place)
        self._spend(place, steps=text.count("\n") + text.count("{") + len(text) // 100)
        self._files.add(path)
        self._open.append(path)
        try:
            yield _parse(number_lines(text, name))
        finally:
            self._open.pop()

    def _too_deep(self, path: Path, place: Place) -> NoReturn:
        if path not in self._open:
            _fail(f"templates are nested more than {limits.NESTING} deep", place)
        start = len(self._open) - 1 - self._open[::-1].index(path)
        loop = " -> ".join(each.name for each in [*self._open[start:], path])
        _fail(f"the template {path.name} includes itself: {loop}", place, "remove this use of it")

    def _render(self, parts: list[_Part], scope: _Scope) -> list[Line]:
        pieces: list[Line] = []
        self._depth += 1
        for part in parts:
            self._spend(part.place)
            if self._depth > 4 * limits.NESTING:
                _fail("templates and their blocks are nested too deeply: one may include itself", part.place)
            pieces += _RENDERERS[part.kind](self, part, scope)
        self._depth -= 1
        return pieces

    def _spend(self, place: Place, steps: int = 1, characters: int = 0) -> None:
        self._steps += steps
        self._characters += characters
        if self._steps > limits.TEMPLATE_STEPS:
            _fail(f"the templates take more than the limit of {limits.TEMPLATE_STEPS:,} steps", place)
        if self._characters > limits.FILE_BYTES:
            _fail(f"the templates render more than the limit of {limits.FILE_BYTES:,} characters", place)

    def _text(self, part: _Part, scope: _Scope) -> list[Line]:
        text = part.argument if part.kind == "text" else _parameter(part.argument, part, scope)
        self._spend(part.place, steps=0, characters=len(text))
        return [Line(text, part.place)]

    def _block(self, part: _Part, scope: _Scope) -> list[Line]:
        count = _integer(part.argument, part, scope)
        self._spend(part.place, steps=max(count, 0))
        rounds = (
            _Scope(scope.parameters.new_child({"#": str(index)}), scope.read, f"{scope.key(part.argument)}[{index}]")
            for index in range(count)
        )
        return [piece for inner in rounds for piece in self._render(part.body, inner)]

    def _for(self, part: _Part, scope: _Scope) -> list[Line]:
        match = _RANGE.fullmatch(part.argument)
        if not match:
            _fail("this loop cannot be read", part.place, "write {% for I in range(A, B) %}")
        name = match[1]
        if name in scope.parameters:
            _fail(f"the loop variable {name} is already a parameter", part.place, "give it another name")
        bounds = [_integer(bound.strip(), part, scope) for bound in match.groups()[1:] if bound is not None]
        start, stop = [0, *bounds][-2:]
        self._spend(part.place, steps=max(stop - start, 0))
        rounds = (replace(scope, parameters=scope.parameters.new_child({name: str(i)})) for i in range(start, stop))
        return [piece for inner in rounds for piece in self._render(part.body, inner)]

    def _if(self, part: _Part, scope: _Scope) -> list[Line]:
        match = _CONDITION.fullmatch(part.argument)
        if not match:
            _fail("this condition cannot be read", part.place, "write K == word, K != word, K exists or K not_exists")
        name, presence, comparison, word = match.groups()
        if presence:
            holds = (scope.key(name) in scope.parameters) == (presence == "exists")
        else:
            holds = (_parameter(name, part, scope) == word) == (comparison == "==")
        return self._render(part.body if holds else part.otherwise or [], scope)

    def _set(self, part: _Part, scope: _Scope) -> list[Line]:
        scope.parameters.maps[-1][part.argument] = "".join(piece.text for piece in self._render(part.body, scope))
        return []

    def _include(self, part: _Part, scope: _Scope) -> list[Line]:
        with self._opened(part.argument, part.place) as parts:
            return self._render(parts, scope)


_RENDERERS: dict[str, Callable[[Templates, _Part, _Scope], list[Line]]] = {
    "text": Templates._text,
    "value": Templates._text,
    "block": Templates._block,
    "for": Templates._for,
    "if": Templates._if,
    "set": Templates._set,
    "include": Templates._include,
}


def _parse(lines: list[Line]) -> list[_Part]:
    stack = [_Part("file", "", lines[0].place)]
    for part in _tokens(lines):
        current = stack[-1]
        if part.kind == "else" and current.kind == "if" and current.otherwise is None:
            current.otherwise = []
        elif part.kind == f"end{current.kind}":
            stack.pop()
        elif part.kind in _RENDERERS:
            (current.body if current.otherwise is None else current.otherwise).append(part)
            if part.kind in _OPENERS:
                stack.append(part)
        else:
            _fail(f"{{% {part.kind} %}} matches no open tag", part.place)
        if len(stack) > limits.NESTING:
            _fail(f"blocks are nested more than {limits.NESTING} deep", part.place)
    if len(stack) > 1:
        _fail(f"{{% {stack[-1].kind} %}} is never closed", stack[-1].place, f"add {{% end{stack[-1].kind} %}}")
    return stack[0].body


def _tokens(lines: list[Line]) -> Iterator[_Part]:
    tags = (*_OPENERS, *(f"end{opener}" for opener in _OPENERS), "else", "include")
    for line in lines:
        # What follows an include goes on from the included file's last line, unless a comment would hide it.
        is_open = line is lines[-1] and not has_comment(_TAG.sub("", line.text))
        for index, token in enumerate(_TAG.split(line.text if is_open else line.text + "\n")):
            if index % 2 == 0:
                yield _Part("text", token, line.place)
            elif token.startswith("{{"):
                yield _Part("value", token[2:-2].strip(), line.place)
            else:
                kind, argument = [*token[2:-2].split(maxsplit=1), "", ""][:2]
                if kind not in tags:
                    _fail(f"{{% {shorten(kind)} %}} is no template tag", line.place, f"use {', '.join(tags)}")
                yield _Part(kind, argument.strip(), line.place)


def _as_lines(pieces: list[Line]) -> list[Line]:
    """Cut rendered text into lines, each placed where its first visible character was written."""
    rows: list[list[Line]] = [[]]
    for piece in pieces:
        first, *others = piece.text.split("\n")
        if _would_hide(rows[-1], piece):
            rows.append([])
        rows[-1].append(Line(first, piece.place))
        rows += [[Line(text, piece.place)] for text in others]
    places = [next((piece.place for piece in row if piece.text.strip()), row[0].place) for row in rows if row]
    texts = ["".join(piece.text for piece in row) for row in rows if row]
    return [line_at(text, place.file, place.line) for text, place in zip(texts, places, strict=True)]


def _would_hide(row: list[Line], piece: Line) -> bool:
    """Whether a comment would run on into text that is not behind it in the template, as a tag took its line end."""
    if not row or row[-1].place.file != piece.place.file or row[-1].place.line == piece.place.line:
        return False
    last_line = list(takewhile(lambda each: each.place == row[-1].place, reversed(row)))
    return has_comment("".join(each.text for each in reversed(last_line)))


def _parameter(name: str, part: _Part, scope: _Scope) -> str:
    key = scope.key(name)
    if key not in scope.parameters:
        fix = did_you_mean(key, scope.parameters) or f"add {shorten(key)}=... under the header that uses this template"
        _fail(f"the template parameter {shorten(key)} is not defined", part.place, fix)
    scope.read.add(key)
    return scope.parameters[key]


def _integer(word: str, part: _Part, scope: _Scope) -> int:
    text = word if re.fullmatch(r"-?[0-9]+", word) else _parameter(word, part, scope)
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        _fail(f"{shorten(text)!r} is not a whole number of at most 18 digits", part.place)
    return int(text)


def _fail(message: str, place: Place, fix: str = "") -> NoReturn:
    raise RecipeError(Problem(message, place, fix=fix))
