"""Judges what no node reads. Training leftovers are harmless; a typo that drops a budget is not."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from pipeline.recipe.ini.document import GLOBAL, Document, Entry, RawSection
from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.sections.budgets import budget_home
from pipeline.recipe.sections.fields import keys_of
from pipeline.recipe.sections.names import intended_name, role_of
from pipeline.recipe.sections.registry import Role, section_types
from pipeline.support.errors import Code, Problem, RecipeError, did_you_mean

_log = logging.getLogger(__name__)

GLOBAL_KEYS = ("DefaultModel", "DefaultDataType", "InsertBatchNormAfterConv", "CheckWeightRange", "ProgramMethod(*)")
"""N2D2's keys above the first section. They choose how it trains, so they are accepted and change nothing."""

_NEEDS_INPUT = "give it an Input, such as Input=sp"
_DATABASE_EDITS = ("database.slicing", "database.filterROIs", "database.sortAndDropLabels")
_SECTION_KEYS = ("loadmore", "configsection")
_NAMES_BY_KEYS = {
    Role.QUANTIZATION: "quantization",
    Role.CALIBRATION: "calibration",
    Role.OVERRIDE: "quantization.NAME",
    Role.VERIFY: "verify.NAME",
    Role.TARGET: "TENSOR.Target",
}


def named_sections(document: Document, readers: Iterable[RawSection]) -> list[RawSection]:
    """The sections that the LoadMore and ConfigSection keys of `readers` lead to."""
    found: dict[str, RawSection] = {}
    pending = list(readers)
    while pending:
        reader = pending.pop()
        for entry in filter(None, map(reader.get, _SECTION_KEYS)):
            for name in _names_in(document, reader, entry):
                if name in document.sections and name not in found:
                    found[name] = document.sections[name]
                    pending.append(found[name])
    return list(found.values())


def judge_sections(sections: Iterable[RawSection]) -> list[Problem]:
    """Problems for the unread sections that were meant to count, and one notice for the rest."""
    problems, ignored = [], []
    for section in sections:
        if problem := _fault(section):
            problems.append(problem)
        elif section.place.line:
            ignored.append(f"[{section.name}]")
    if ignored:
        _log.warning("ignored, as nothing reads them (training is out of scope): %s", shorten(" ".join(ignored), 400))
    return problems


def lost_budgets(document: Document, read: Sequence[RawSection]) -> Iterator[Problem]:
    """Budgets among a template's parameters, or in a section that is only borrowed from, that nothing reads."""
    names = {section.name for section in read}
    lenders = [section for section in document.sections.values() if section.used and section.name not in names]
    # A parent's budget is either inherited or replaced on purpose.
    held = {entry.key.lower() for section in read for entry in section.settings()}
    spare = [each for lender in lenders for each in lender.settings() if not each.used and each.key.lower() not in held]
    for entry in (*document.unread_parameters, *spare):
        if home := budget_home(entry.key):
            yield Problem(
                f"nothing reads {entry.key} here",
                entry.place,
                fix=f"a budget belongs in {home}",
                code=Code.UNKNOWN_NAME,
            )


def judge_global_keys(document: Document) -> Iterator[Problem]:
    section = document.sections[GLOBAL]
    for entry in section.settings():
        if entry.key.lower() == "insertbatchnormafterconv" and entry.value.lower() not in ("0", "false", "no", "off"):
            _log.warning("%s: InsertBatchNormAfterConv is for training, so no layer is inserted", entry.place)
        if not entry.used and not any(fnmatchcase(entry.key.lower(), key.lower()) for key in GLOBAL_KEYS):
            key = shorten(entry.key)
            fix = did_you_mean(key, GLOBAL_KEYS) or f"move it under its [section], or write ${key} for a variable"
            yield Problem(f"{key} stands above the first section, where it means nothing", entry.place, fix=fix)


def _names_in(document: Document, reader: RawSection, entry: Entry) -> list[str]:
    try:
        return [name.strip() for name in expand(document, reader, entry).split(",")]
    except RecipeError:
        return []  # Reading the key reports this.


def _fault(section: RawSection) -> Problem | None:
    name = section.name
    if name in _DATABASE_EDITS:
        message = "this section would change the data, and N2D2's slicing and region filters are not supported"
        return Problem(message, section.place, name, fix="prepare the files beforehand, and remove the section")
    intended = "" if role_of(name) else intended_name(name)
    if intended and intended != name:
        return Problem(
            "nothing reads this section", section.place, name, fix=f"did you mean [{intended}]?", code=Code.UNKNOWN_NAME
        )
    if fix := _home_by_content(section):
        code = Code.UNWIRED_MODEL if fix is _NEEDS_INPUT else Code.UNKNOWN_NAME
        return Problem("nothing reads this section, so its keys would be lost", section.place, name, fix=fix, code=code)
    return None


def _home_by_content(section: RawSection) -> str:
    """Where a section belongs whose name says nothing, but whose keys are ours."""
    entry = section.get("Type")
    written = entry.value.lower() if entry else None
    homes = {
        Role.DATABASE: "name it [database], or name it in that section's LoadMore",
        Role.TRANSFORMATION: "name it [sp.Transformation-NAME], or give it an Input",
        Role.CELL: _NEEDS_INPUT,
        Role.EXPORT: "name it [export.NAME]",
    }
    for role, fix in homes.items():
        # N2D2's `[onnx:Softmax_def]` and the like hold training settings for the layers of a model.
        if written and written in map(str.lower, section_types(role)) and ":" not in section.name:
            return fix
    if home := next(filter(None, (budget_home(entry.key) for entry in section.settings())), ""):
        return f"a budget belongs in {home}"
    for role, name in _NAMES_BY_KEYS.items():
        ours = {key.name.lower() for kind in section_types(role).values() for key in keys_of(kind)}
        if section.settings() and all(entry.key.lower() in ours for entry in section.settings()):
            return f"name it [{name}]"
    return ""
