"""Expands a value when it is read: `[section]Key`, `${VARIABLE}` and `$(arithmetic)`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NoReturn

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.arithmetic import ExpressionError, evaluate
from pipeline.recipe.ini.document import GLOBAL, Document, Entry, RawSection
from pipeline.recipe.ini.lines import shorten
from pipeline.support.errors import Problem, RecipeError, did_you_mean

_VARIABLE = re.compile(r"\$\{([^${}]*+)\}")
_REFERENCE = re.compile(r"\[([^\[\]]*+)\]")
_REFERENCE_OR_VARIABLE = re.compile(f"{_REFERENCE.pattern}|{_VARIABLE.pattern}")
_KEY = re.compile(r"\S{0,200}")
_KEY_END = re.compile(r"(?<=\w)\W|$")
_MOST_KEY_PARTS = 6
_CHARACTERS_A_STEP = 200
_PARENTHESES = re.compile(r"(\$\(|\(|\))")


def expand(
    document: Document,
    section: RawSection,
    entry: Entry,
    *,
    environment: bool = False,
    early: bool = False,
    sources: list[Entry] | None = None,
) -> str:
    """The entry's value as `section` sees it.

    `environment` lets variables come from the environment too, which is for paths. `early` is for a template's
    parameters, read while the file is still being parsed: what is not known yet stays as it is written.
    `sources` is given the entries that the value is made from: this one, then its variables and borrowed keys.
    """
    expansion = _Expansion(document, section, entry, environment, early)
    value = expansion.of(entry, entry.key)
    if sources is not None:
        sources += expansion.sources
    if not early:
        document.expanded.add((section.name, entry.key))
    return value


def mark_references(document: Document, sections: Iterable[RawSection]) -> None:
    """Mark all that these sections' keys refer to as used, without evaluating anything."""
    budget = limits.TOTAL_SUBSTITUTIONS  # Past it, reading the values is an error anyway.
    for section in sections:
        pending = section.settings()
        seen = set(map(id, pending))
        while pending:
            text = pending.pop().value
            budget -= text.count("[") + text.count("${") + len(text) // _CHARACTERS_A_STEP
            if budget < 0:
                return
            for entry in _referred_to(document, section, text):
                entry.used = True
                if id(entry) not in seen:
                    seen.add(id(entry))
                    pending.append(entry)


def variables_named(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def _referred_to(document: Document, reader: RawSection, text: str) -> Iterator[Entry]:
    for name in variables_named(text):
        if entry := _variable(document, reader, name):
            yield entry
    for match in _REFERENCE.finditer(text):
        if source := document.sections.get(match[1]):
            source.used = True
            if entry := source.get(_known_key(document, source, text, match.end())):
                yield entry


def _variable(document: Document, reader: RawSection, name: str) -> Entry | None:
    return document.variables.get(name) or reader.get(f"${name}") or document.sections[GLOBAL].get(f"${name}")


def _word_at(text: str, start: int) -> str:
    match = _KEY.match(text, start)
    return match[0] if match else ""


def _known_key(document: Document, source: RawSection, text: str, start: int) -> str:
    """The longest key of `source` at `start`. N2D2 needs a space after it; here `[sp]SizeX*2` works too."""
    word = _word_at(text, start)
    ends = [match.start() for match in islice(_KEY_END.finditer(word), _MOST_KEY_PARTS)]
    for end in (len(word), *reversed(ends)):
        if source.get(word[:end]) or (source.name, word[:end]) in document.computed:
            return word[:end]
    return ""


class _Expansion:
    def __init__(self, document: Document, reader: RawSection, entry: Entry, environment: bool, early: bool) -> None:
        self._document = document
        self._reader = reader
        self._entry = entry
        self._environment = environment
        self._early = early
        self._trail: list[tuple[Entry, str]] = []
        self._substitutions = 0
        self.sources: list[Entry] = []

    def of(self, entry: Entry, label: str) -> str:
        self.sources.append(entry)
        with self._inside(entry, label):
            self._spend(len(self._bounded(entry.value)) // _CHARACTERS_A_STEP)
            return self._evaluate(self._substitute(entry.value))

    @contextmanager
    def _inside(self, entry: Entry, label: str) -> Iterator[None]:
        for index, (outer, _) in enumerate(self._trail):
            if outer is entry:
                loop = " -> ".join([*(name for _, name in self._trail[index:]), label])
                self._fail(f"{label} refers to itself: {loop}", "give one of them a value of its own")
        if len(self._trail) >= limits.NESTING:
            self._fail(f"variables are nested more than {limits.NESTING} deep")
        self._trail.append((entry, label))
        yield
        self._trail.pop()

    def _substitute(self, text: str) -> str:
        result, position = "", 0
        while match := _REFERENCE_OR_VARIABLE.search(text, position):
            self._count()
            value, end = self._borrow(match) if match[2] is None else (self._look_up(match[2]), match.end())
            result = self._bounded(result + text[position : match.start()] + value)
            position = end
        if "${" in text[position:] and not self._early:
            self._fail("${ is never closed", "write a variable as ${NAME}")
        return self._bounded(result + text[position:])

    def _look_up(self, name: str) -> str:
        if entry := _variable(self._document, self._reader, name):
            entry.used = True
            return self.of(entry, f"${{{name}}}")
        if name in self._reader.built_ins:
            return self._reader.built_ins[name]
        from_environment = os.environ.get(name) if name.isprintable() else None
        if self._environment and from_environment:
            return from_environment
        if not self._early:
            self._undefined(shorten(name), from_environment)
        return f"${{{name}}}"

    def _undefined(self, name: str, from_environment: str | None) -> NoReturn:
        own = [*self._reader.entries, *self._document.sections[GLOBAL].entries]
        known = [*self._document.variables, *(key[1:] for key in own if key.startswith("$"))]
        define = f"pass --set {name}=VALUE, or write ${name}=VALUE above the first section"
        notes = []
        if from_environment is not None:
            reason = "it is empty" if self._environment else "only paths read the environment"
            notes.append(f"the environment has {name}, but {reason}")
        guess = did_you_mean(name, known)
        self._fail(f"the variable ${{{name}}} is not defined", f"{guess} If not, {define}" if guess else define, notes)

    def _borrow(self, match: re.Match[str]) -> tuple[str, int]:
        name = self._substitute(match[1])
        source = self._document.sections.get(name)
        key = _known_key(self._document, source, match.string, match.end()) if source else ""
        if source and key:
            source.used = True
            return self._value_of(source, key), match.end() + len(key)
        if source and name != GLOBAL and not self._early:
            word = shorten(_word_at(match.string, match.end()).rstrip(")"))
            computed = [key for section, key in self._document.computed if section == name]
            known = [*(entry.key for entry in source.settings()), *computed]
            fix = (
                did_you_mean(word, known)
                or f"borrow one of its keys: {shorten(', '.join(known), 200) or 'it has none'}"
            )
            self._fail(f"[{name}] has no key {word!r} to borrow", fix)
        return f"[{name}]", match.end()

    def _value_of(self, source: RawSection, key: str) -> str:
        label = f"[{source.name}]{key}"
        if entry := source.get(key):
            entry.used = True
            return self.of(entry, label)
        if (source.name, key) in self._document.computing:
            self._fail(f"{label} is computed from this very value", "borrow it only in the sections that follow it")
        self._document.computing.add((source.name, key))
        try:
            return str(self._document.computed[source.name, key]())
        finally:
            self._document.computing.discard((source.name, key))

    def _evaluate(self, text: str) -> str:
        if "$(" not in text:
            return text
        openers: list[str] = []
        texts = [""]
        for token in _PARENTHESES.split(text):
            if token == "$(" or (token == "(" and openers):
                openers.append(token)
                texts.append("")
            elif token == ")" and openers:
                inner = texts.pop()
                texts[-1] += self._compute(inner) if openers.pop() == "$(" else f"({inner})"
            else:
                texts[-1] += token
        if openers:
            self._fail("$( is never closed", "add the missing )")
        return self._bounded(texts[0])

    def _compute(self, expression: str) -> str:
        self._count()
        self._spend(len(expression) // 10)
        if self._early and ("$" in expression or "[" in expression):
            return f"$({expression})"
        try:
            return evaluate(expression)
        except ExpressionError as error:
            self._fail(f"cannot evaluate $({shorten(expression)}): {error}", error.fix)

    def _count(self) -> None:
        self._substitutions += 1
        if self._substitutions > limits.SUBSTITUTIONS:
            self._fail(f"the value needs more than the limit of {limits.SUBSTITUTIONS:,} substitutions")
        self._spend(1)

    def _spend(self, steps: int) -> None:
        if steps and (self._reader.name, self._entry.key) not in self._document.expanded:
            self._document.substitutions += steps
            if self._document.substitutions > limits.TOTAL_SUBSTITUTIONS:
                self._fail(f"the recipe needs more than the limit of {limits.TOTAL_SUBSTITUTIONS:,} substitutions")

    def _bounded(self, text: str) -> str:
        if len(text) > limits.VALUE_CHARACTERS:
            self._fail(f"the value is longer than the limit of {limits.VALUE_CHARACTERS:,} characters")
        return text

    def _fail(self, message: str, fix: str = "", notes: Iterable[str] = ()) -> NoReturn:
        through = [f"through {entry.key}={shorten(entry.value)} ({entry.place})" for entry, _ in self._trail[1:][-4:]]
        raise RecipeError(Problem(message, self._entry.place, self._reader.name, (*through, *notes), fix))
