"""Reads a recipe's text into sections. Values stay unexpanded until something reads them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.document import GLOBAL, Document, Entry, RawSection
from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.ini.lines import Line, group_continued, joined, number_lines, shorten, split_comment, swallowed
from pipeline.recipe.ini.template import Templates
from pipeline.support.errors import DataError, Place, Problem, RecipeError, did_you_mean
from pipeline.support.text import read_text

_QUOTED_HEADER = re.compile(r'\["([^"]*)"\](.*)')
_CURLY_QUOTES = "\N{LEFT DOUBLE QUOTATION MARK}\N{DOUBLE LOW-9 QUOTATION MARK}"
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\x1a"))


def parse_file(path: Path, overrides: Mapping[str, Entry] | None = None) -> Document:
    try:
        text = read_text(path, limits.FILE_BYTES)
    except DataError as error:
        raise RecipeError(*error.problems) from error
    return parse_text(text, path, overrides)


def parse_text(text: str, path: Path, overrides: Mapping[str, Entry] | None = None) -> Document:
    """Raises RecipeError with every syntax error.

    Of `overrides`, this applies those that templates depend on: variables, and the parameters of a template's header.
    """
    overrides = overrides or {}
    variables = {name.removeprefix("$"): entry for name, entry in overrides.items() if "." not in name}
    parser = _Parser(Document(path, variables=variables), overrides)
    try:
        parser.read(number_lines(text, str(path)), _File(parser.document.sections[GLOBAL]))
    except RecipeError as error:
        parser.problems += error.problems
    if parser.problems:
        raise RecipeError(*parser.problems)
    return parser.document


@dataclass
class _File:
    """Where the parser stands in the recipe, or in one rendered template."""

    section: RawSection
    parent: str | None = None
    """The header that asked for this template."""
    template: str = ""
    """The template that `section` holds the parameters of."""
    variables: list[Entry] = field(default_factory=list)
    """Those above a template's first header, which all of its sections see."""
    inherited: set[int] = field(default_factory=set)
    """The ids of the entries that `section` started with, which its own keys are meant to replace."""


class _Parser:
    def __init__(self, document: Document, overrides: Mapping[str, Entry]) -> None:
        self.document = document
        self.problems: list[Problem] = []
        self._overrides = overrides
        self._templates = Templates(document.path, document.templates)
        self._previous = GLOBAL
        self._entries = 0
        self._headers = 0

    def read(self, lines: Iterable[Line], file: _File) -> None:
        for group in group_continued(lines):
            line = joined(group)
            if lost := swallowed(group):
                message = f"this line ends in a backslash, so it takes in line {lost.place.line}: {lost.place.text}"
                self._report(message, group[0].place, "remove the backslash, or write the value on one line")
            code, comment = split_comment(line.text.translate(_INVISIBLE))
            if comment.startswith('"'):
                self._report('a " has no partner', line.place, "close the quote, or remove it")
            elif code.lstrip().startswith("["):
                self._finish_template(file)
                self._header(code.strip(), line.place, file)
            elif code.strip():
                self._key(code, comment, line.place, file)
        self._finish_template(file)

    def _header(self, text: str, place: Place, file: _File) -> None:
        title, closed, parents = text[1:].partition("]")
        name, at, template = (part.strip() for part in title.partition("@"))
        if quoted := _QUOTED_HEADER.fullmatch(text):  # Exporters put ; and @ in tensor names, which Targets must spell.
            name, closed, parents, at, template = quoted[1], "]", quoted[2], "", ""
        section = RawSection(name, place, built_ins={"SECTION_NAME": name, "PREV_SECTION_NAME": self._previous})
        if file.parent is not None:
            section.built_ins["PARENT_SECTION_NAME"] = file.parent
        file.section, file.template = section, template
        self._count(place, headers=1)
        if not closed:
            self._report(
                "this section header has no closing ]",
                place,
                f'write [{shorten(name)}], or ["..."] if the name holds ; or #',
            )
        elif not name or (at and not template):
            self._report("this header lacks a name", place, "write [name], or [name@file] for a template")
        elif not template:
            self._add(section)
        self._inherit(section, parents.split(), file)

    def _add(self, section: RawSection) -> None:
        if first := self.document.sections.get(section.name):
            message = f"[{shorten(section.name)}] appears twice: first at {first.place}"
            self._report(message, section.place, "merge the two, or rename one")
        else:
            self.document.sections[section.name] = section
            self._previous = section.name

    def _inherit(self, section: RawSection, parents: list[str], file: _File) -> None:
        entries = list(file.variables)
        for name in reversed(parents):
            parent = self.document.sections.get(name)
            if parent is None or parent is section:
                fix = (
                    did_you_mean(name, self.document.sections) or "put keys on their own lines, and ; before a comment"
                )
                self._report(f"there is no earlier section [{shorten(name)}] to inherit from", section.place, fix)
                continue
            parent.used = True
            self._count(section.place, entries=len(parent.entries))
            entries += parent.entries.values()
        self._count(section.place, entries=len(file.variables))
        for entry in entries:
            section.put(entry)
        file.inherited = set(map(id, entries))

    def _key(self, code: str, comment: str, place: Place, file: _File) -> None:
        key, equals, written = code.partition("=")
        key, value = key.strip(), written.strip()
        if not equals or not key:
            self._report("this line is neither [section] nor Key=value", place, _syntax_fix(code.strip()))
            return
        if value[:1] and value[0] in _CURLY_QUOTES:
            self._report("the value is in typographic quotes", place, 'use straight ones: "..."')
        # `"a b" "c d"` is a list of two, and not one quoted value.
        quoted = len(value) > 1 and value[0] == value[-1] == '"' and (value[1] == '"' or '"' not in value[1:-1])
        gap = written[len(written.rstrip()) :]
        entry = Entry(key, value[1:-1] if quoted else value, place, quoted, gap + comment.rstrip() if comment else "")
        self._count(place, entries=1)
        self._store(entry, file)

    def _store(self, entry: Entry, file: _File) -> None:
        if file.parent is not None and not file.section.name:
            if entry.key.startswith("$"):
                entry.repeats = file.section.get(entry.key)
                file.section.put(entry)
                file.variables.append(entry)
                return
            self._header(f"[{file.parent}]", entry.place, file)
        if (old := file.section.get(entry.key)) and id(old) not in file.inherited:
            entry.repeats = old
            # What a parameter becomes is out of sight once it is rendered, and it may be a budget.
            if file.template and old.value != entry.value:
                message = f"the parameter {shorten(entry.key)} is set twice: first at {old.place}"
                self._report(message, entry.place, "remove one of them")
        file.section.put(entry)

    def _finish_template(self, file: _File) -> None:
        if not file.template:
            return
        header, template, file.template = file.section, file.template, ""
        parameters = {"SECTION_NAME": header.name, "SECTION_FILE_NAME": template}
        for written in header.settings():
            entry = self._overrides.get(f"{header.name}.{written.key}", written)
            entry.used = True
            parameters[written.key] = expand(self.document, header, entry, early=True)
        name = expand(self.document, header, Entry("@", template, header.place), environment=True)
        with self._templates.rendered(name, parameters, header.place) as (lines, read):
            self.document.unread_parameters += [entry for entry in header.settings() if entry.key not in read]
            self.read(lines, _File(RawSection(GLOBAL, header.place), parent=header.name))

    def _count(self, place: Place, headers: int = 0, entries: int = 0) -> None:
        self._headers += headers
        self._entries += entries
        for count, limit, what in (
            (self._headers, limits.SECTIONS, "sections"),
            (self._entries, limits.ENTRIES, "keys"),
        ):
            if count > limit:
                raise RecipeError(Problem(f"the recipe has more than the limit of {limit:,} {what}", place))

    def _report(self, message: str, place: Place, fix: str) -> None:
        self.problems.append(Problem(message, place, fix=fix))
        if len(self.problems) >= limits.PROBLEMS:
            raise RecipeError(
                Problem(f"stopped after {limits.PROBLEMS} errors", fix="check that this file is a recipe")
            )


def _syntax_fix(code: str) -> str:
    key, colon, value = code.partition(":")
    if colon and key.strip().isidentifier():
        return f"write {shorten(key.strip())}={shorten(value.strip())}"
    return "start a comment with ; or #, and end a line with \\ to continue it"
