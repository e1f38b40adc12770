"""`--set NAME=VALUE`: a variable, or a key of a section that may not exist yet."""

from collections.abc import Mapping

from pipeline.recipe.ini.document import GLOBAL, Document, Entry
from pipeline.recipe.ini.expansion import variables_named
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.sections.names import role_of
from pipeline.support.errors import Code, Place, Problem, did_you_mean


def override_entries(overrides: Mapping[str, str], origins: Mapping[str, str] | None = None) -> dict[str, Entry]:
    """`origins` names the argument that an override stands for, where that was not `--set`."""
    entries = {}
    for name, value in overrides.items():
        text = str(value).strip()
        quoted = len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1]
        place = Place((origins or {}).get(name) or shorten(f"--set {name}={text}", 200))
        key = name if "." in name else f"${name.removeprefix('$')}"
        entries[name] = Entry(key, text[1:-1] if quoted else text, place, quoted)
    return entries


def apply_key_overrides(document: Document, entries: Mapping[str, Entry]) -> None:
    """Set the keys. The parser has already taken variables, and those keys that are parameters of a template."""
    for name, entry in entries.items():
        if "." in name and not entry.used:
            section_name, entry.key = split_key(document, name)
            section = document.ensure_section(section_name, entry.place)
            old = section.get(entry.key)
            holders = [each for each in document.sections.values() if old and each.get(entry.key) is old]
            # A parent's key reaches the sections that inherit it, as it would if the file had been edited.
            for holder in holders if holders and holders[0] is section else [section]:
                holder.put(entry)


def split_key(document: Document, name: str) -> tuple[str, str]:
    """After the longest existing section name, else at the last dot."""
    head, _, last = name.rpartition(".")
    existing = max((each for each in document.sections if each and name.startswith(f"{each}.")), key=len, default=None)
    # `sp.Transformation-9.Type` is no key of [sp]: it opens a section of another kind.
    if existing is None or role_of(head) not in (None, role_of(existing)):
        return head, last
    return existing, name[len(existing) + 1 :]


def unread_overrides(document: Document, entries: Mapping[str, Entry], read: set[str]) -> list[Problem]:
    """A problem for each override that changes nothing. `read` names the sections whose keys are all read."""
    problems = []
    for name, entry in entries.items():
        holders = {each.name for each in document.sections.values() if each.get(entry.key) is entry}
        if entry.used or (holders & read and not entry.key.startswith("$")):
            continue
        if entry.key.startswith("$"):
            problems.append(_unread_variable(document, name.rpartition(".")[2].removeprefix("$"), entry))
        else:
            section = split_key(document, name)[0]
            fix = did_you_mean(section, read - {GLOBAL}) or "remove this argument"
            problems.append(
                Problem(f"nothing reads the section [{shorten(section)}]", entry.place, fix=fix, code=Code.UNKNOWN_NAME)
            )
    return problems


def _unread_variable(document: Document, name: str, entry: Entry) -> Problem:
    entries = [(section, each) for section in document.sections.values() for each in section.entries.values()]
    variables = sorted({variable for _, each in entries for variable in variables_named(each.value)} - {name})
    owners = [f"{section.name}.{each.key}" for section, each in entries if each.key.lower() == name.lower()]
    fix = did_you_mean(name, variables) or (
        f"to set the key, write --set {owners[0]}=..." if owners else "to set a key, write --set SECTION.Key=VALUE"
    )
    notes = (f"the recipe's variables are {shorten(', '.join(variables), 300)}",) if variables else ()
    return Problem(
        f"nothing in the recipe reads the variable {shorten(name)}",
        entry.place,
        notes=notes,
        fix=fix,
        code=Code.UNKNOWN_NAME,
    )
