"""How labels get their ids."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path

from pipeline.data.items import Entry
from pipeline.data.survey import some
from pipeline.support.errors import SectionError

log = logging.getLogger(__name__)

MAX_LABEL_ID = 1_000_000
LABEL_COLUMNS = ("label", "labels", "target", "classid", "class", "category", "labelid")
_MISSING = {"", "#n/a", "n/a", "nan", "<na>", "null"}
_NUMBERED = re.compile(r"(.*/)?(-?[0-9]{1,19})")
_DECIMAL = re.compile(r"-?\d+[.,]\d+([eE][-+]?\d{1,2})?")


class LabelOrder(StrEnum):
    APPEARANCE = "Appearance"
    NATURAL = "Natural"


def by_appearance(order: LabelOrder | None, as_n2d2: bool) -> bool:
    return as_n2d2 if order is None else order is LabelOrder.APPEARANCE


def tidy(cell: str) -> str:
    """A label or group as text, with `3.0` as 3: spreadsheets, pandas and `numpy.savetxt` write integers so."""
    match = _DECIMAL.fullmatch(cell)
    number = float(cell.replace(",", ".")) if match else 0.5
    return str(int(number)) if number.is_integer() else unicodedata.normalize("NFC", cell)


def column_labels(cells: Sequence[str], where: object) -> list[str | None]:
    """A table's column as labels. Labels typed by hand are checked, since one slip would shift the others' ids."""
    meanings = {cell: None if cell.lower() in _MISSING else tidy(cell) for cell in dict.fromkeys(cells)}
    names = [label for label in meanings.values() if label is not None]
    if len(names) * 2 > len(cells) and (fraction := next(filter(_DECIMAL.fullmatch, names), None)):
        log.warning("%s: labels such as %s look like measurements, so the data is unlabelled", where, fraction)
        return [None] * len(cells)
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(_spelling(name), name)
        if first != name:
            message = f"{where}: the labels {first[:40]!r} and {name[:40]!r} differ only in spelling"
            raise SectionError("DataPath", message, fix="spell them alike, or rename one if they are two classes")
    labels = [meanings[cell] for cell in cells]
    if unlabelled := labels.count(None):
        log.warning("%s: %d lines have no label", where, unlabelled)
    return labels


def _spelling(label: str) -> str:
    if len(label) == 1:  # In an alphabet, `a` and `A` are two classes.
        return label
    words = unicodedata.normalize("NFKC", label).casefold().rstrip(".").split()
    return re.sub(r"^0+(?=[0-9]+$)", "", " ".join(words))


def natural_order(labels: Iterable[str | None]) -> list[str]:
    """Whole numbers, also as folders (`/7`), are their own ids, gaps included. Other labels are sorted bytewise."""
    names = sorted({label for label in labels if label is not None}, key=lambda name: os.fsencode(name).split(b"/"))
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(matches) < len(names) or len({match[1] for match in matches}) != 1:
        return names
    by_id = {int(match[2]): match[0] for match in matches}
    if len(by_id) < len(names):
        twins = [match[0] for match in matches if by_id[int(match[2])] != match[0]]
        message = f"the label {twins[0]} has the same number as another"
        raise SectionError("DataPath", message, fix="write each class's number in one way")
    if min(by_id) < 0:  # Such as -1 and 1, which cannot be indices.
        return [by_id[number] for number in sorted(by_id)]
    if matches[0][1] and _are_codes([match[2] for match in matches]):
        return names
    if max(by_id) > MAX_LABEL_ID:
        message = f"the label {max(by_id)} is too large to be a class index (the limit is {MAX_LABEL_ID:,})"
        raise SectionError("DataPath", message, fix="number the classes from 0, or give them names")
    return [by_id.get(number, f"{matches[0][1] or ''}{number}") for number in range(max(by_id) + 1)]


def _are_codes(numbers: Sequence[str]) -> bool:
    """Folders that are padded with zeros and far apart, such as the angles `000` and `180`, are names."""
    padded = len(set(map(len, numbers))) == 1 and numbers[0].startswith("0")
    return padded and int(numbers[-1]) >= 10 * len(numbers)


def without_strays(entries: Sequence[Entry], root: Path, otherwise: str) -> list[Entry]:
    """Leaves out the files that lie beside label folders, and not in one."""
    labels = {entry.label or "" for entry in entries}
    above = {label[:at] for label in labels for at, letter in enumerate(label) if letter == "/"}
    above |= {""} if len(labels) > 1 else set()
    strays = [entry.name for entry in entries if (entry.label or "") in above]
    if len(strays) * 2 > len(entries):
        message = f"most files in {root} lie beside its label folders, and not in one: {some(strays)}"
        raise SectionError("DataPath", message, fix=f"move them into the folders of their labels, or {otherwise}")
    if strays:
        log.warning("files beside the label folders of %s have no label, and are left out: %s", root, some(strays))
    return [entry for entry in entries if (entry.label or "") not in above]


def empty_folders(names: Sequence[str], root: Path, removal: str) -> SectionError:
    return SectionError(
        "DataPath",
        f"a label's folder in {root} holds no stimuli: {some(names)}",
        notes=["whether it counts as a class decides the ids of the labels after it"],
        fix=f"if the model has this class, put at least one file in the folder; if not, {removal}",
    )
