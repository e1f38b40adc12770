"""How labels that come as values, and not as folders, get their ids."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

from pipeline.errors import SectionError

log = logging.getLogger(__name__)

MAX_LABEL_ID = 1_000_000
_DECIMAL = re.compile(r"-?\d+[.,]\d+([eE][-+]?\d{1,2})?")


class LabelOrder(StrEnum):
    APPEARANCE = "Appearance"
    NATURAL = "Natural"


def tidy(cell: str) -> str:
    """A label or group as text, with `3.0` as 3: spreadsheets, pandas and `numpy.savetxt` write integers so."""
    match = _DECIMAL.fullmatch(cell)
    number = float(cell.replace(",", ".")) if match else 0.5
    return str(int(number)) if number.is_integer() else unicodedata.normalize("NFC", cell)


def warn_of_doubtful(labels: Iterable[str | None], where: object) -> None:
    """Labels that were typed by hand, or taken from the wrong column."""
    found = Counter(labels)
    if unlabelled := found.pop(None, 0):
        log.warning("%s: %d lines have no label", where, unlabelled)
    if fractions := [label for label in found if _DECIMAL.fullmatch(label or "")]:
        log.warning("%s: labels such as %s look like measurements; check LabelColumn", where, fractions[0])
    spellings: dict[str, str | None] = {}
    for label in found:
        first = spellings.setdefault(unicodedata.normalize("NFKC", label or "").casefold().rstrip("."), label)
        if first != label:
            log.warning("%s: %r and %r are two labels, each with its own id", where, first, label)


def natural_order(labels: Iterable[str | None]) -> list[str]:
    """Whole numbers are their own ids, gaps included; any other labels are sorted bytewise, as folders are."""
    names = {label for label in labels if label is not None}
    if not names or not all(name.isascii() and name.isdigit() and len(name) < 20 for name in names):
        return sorted(names, key=os.fsencode)
    by_id = {int(name): name for name in sorted(names)}
    if max(by_id) > MAX_LABEL_ID:
        message = f"the label {max(by_id)} is too large to be a class index (the limit is {MAX_LABEL_ID:,})"
        raise SectionError("DataPath", message, fix="number the classes from 0, or give them names")
    return [by_id.get(number, str(number)) for number in range(max(by_id) + 1)]


def fixed_ids(order: LabelOrder, labels: Sequence[str | None], natural: Sequence[str]) -> Sequence[str]:
    """The labels whose ids `order` fixes, with a warning where N2D2's order is not the data's own."""
    if order is LabelOrder.NATURAL:
        return natural
    appearing = [label for label in dict.fromkeys(labels) if label is not None]
    for number, (label, own) in enumerate(zip(appearing, natural, strict=False)):
        if label != own:
            log.warning(
                "as in N2D2, labels get their ids in order of appearance, so %r has the id %d and not %d; "
                "set LabelOrder=Natural in [database] for the data's own numbering",
                *(label, number, natural.index(label)),
            )
            break
    return ()
