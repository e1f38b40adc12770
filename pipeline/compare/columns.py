"""What a table's headers and cells mean, as people spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

_MU = "\N{GREEK SMALL LETTER MU}"
_TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1e3),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1.0),
    **dict.fromkeys(("us", f"{_MU}s", "usec", "micros", "microseconds"), 1e-3),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), 1e-6),
}
_SHARE_UNITS = dict.fromkeys(("%", "pct", "percent"), 1.0)
_SIZE_UNITS = {"b": 1, "bytes": 1, "k": 1e3, "m": 1e6, "kb": 1e3, "mb": 1e6, "gb": 1e9}
_SIZE_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_COMMON = "mean|avg|average|median|total|test|model|"
_NOT_MEASURED = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "nan", "none", "null"}
_FAILED = re.compile(r"(fail|error|crash|time[d ]*out|oom|unsupported)", re.IGNORECASE)
_QUANTITY = re.compile(r"([+-]?[0-9.,][0-9.,' ]*?(?:e[+-]?[0-9]+)?) *([^0-9.,' ]*)")
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+") for mark in ".,"}


@dataclass(frozen=True)
class Kind:
    """A figure that a column can hold."""

    name: str
    words: str
    """A header must hold one of these,"""
    beside: str
    """and otherwise only these and a unit."""
    units: dict[str, float]
    """Each one's worth in milliseconds, percent or bytes."""


KINDS = (
    Kind("q1", "q1|p25", "latency|time", _TIME_UNITS),
    Kind("q3", "q3|p75", "latency|time", _TIME_UNITS),
    Kind("deviation", "std|stdev|stddev|sd", "latency|time|dev", _TIME_UNITS),
    Kind(
        "latency",
        "latency|time|timing|duration|inference|p50|median|mean|avg|average|runtime",
        f"{_COMMON}infer|exec|execution|run|elapsed|forward|propagate|per|sample",
        _TIME_UNITS,
    ),
    Kind("f1", "f1|fscore|fmeasure", f"{_COMMON}macro|micro|weighted|score", _SHARE_UNITS),
    Kind("accuracy", "accuracy|acc|top1|score", f"{_COMMON}val|validation", _SHARE_UNITS),
    Kind("auc", "auc|auroc", f"{_COMMON}roc|score", _SHARE_UNITS),
    Kind("miss_rate", "miss|frr", f"{_COMMON}rate", _SHARE_UNITS),
    Kind("false_accepts_per_hour", "accepts|alarms|fa", f"{_COMMON}false|per|hour|h", {}),
    Kind("hours", "hours", "test|audio", {}),
    Kind("si_sdr_db", "sdr|sisdr", f"{_COMMON}si", {"db": 1}),
    Kind("sqnr_db", "sqnr|snr", _COMMON, {"db": 1}),
    Kind("samples", "samples", "num|n|test|count", {}),
    Kind("size", "size|bytes|params|parameters|macs|flops", f"{_COMMON}file|dlc|num|n|count", _SIZE_UNITS),
)


@dataclass(frozen=True)
class Column:
    kind: Kind
    unit: str
    export: str = ""
    """What stands before the dot in `onnx.latency_ms`."""


def column_for(header: str) -> Column | None:
    export, dot, rest = header.rpartition(".")
    prefixed = _column(rest, export) if dot and re.fullmatch(r"[a-z0-9_]+", rest) else None
    return _column(header, "") or prefixed


def _column(header: str, export: str) -> Column | None:
    spaced = _tidy(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", header))
    words = re.findall(r"%|[^\W_]+", re.sub(r"\b(top|f)[ _-](1|score|measure)", r"\1\2", spaced))
    for kind in KINDS:
        unit = next((word for word in words if word in kind.units), "")
        named = [word for word in words if re.fullmatch(kind.words, word)]
        rest = [word for word in words if word not in (*named, unit, "in") and not re.fullmatch(kind.beside, word)]
        # Alone, "runtime" heads a column of names, and "ms" one of times.
        bare_time = kind.name == "latency" and named in ([], ["runtime"])
        if not rest and (unit if bare_time else named):
            return Column(kind, unit, export)
    return None


def is_blank(cell: str) -> bool:
    return _tidy(cell) in _NOT_MEASURED


def is_failure(cell: str) -> bool:
    return bool(_FAILED.match(cell))


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark that the file's unambiguous numbers use; empty if nothing settles whether 1,234 is about one."""
    numbers = [match[1] for cell in cells if (match := _QUANTITY.fullmatch(_tidy(cell)))]
    marks = {mark for number in numbers if (mark := _own_mark(number))}
    if len(marks) == 1:
        return marks.pop()
    return "." if delimiter != ";" and any("." in number for number in numbers) and not marks else ""


def quantity(cell: str, kind: Kind, mark: str) -> tuple[float, str]:
    """A cell's number and unit. Raises ValueError with the reason."""
    match = _QUANTITY.fullmatch(_tidy(cell))
    if not match or (match[2] and match[2] not in kind.units):
        raise ValueError("is not a number" + (f" in {', '.join(list(kind.units)[:1])}" if match and kind.units else ""))
    digits = re.sub("[' ]", "", match[1])
    whole_numbers = kind.name in ("samples", "size") and not match[2]
    mark = _own_mark(digits) or mark
    if not mark and re.search("[.,]", digits):
        if not whole_numbers and digits.count(".") + digits.count(",") == 1:
            raise ValueError("could have a decimal mark or a thousands separator")
        mark = "#"
    whole, _, fraction = digits.partition(mark or ".")
    if re.search("[.,]", whole) and not any(pattern.fullmatch(whole) for pattern in _THOUSANDS.values()):
        raise ValueError("is not a number")
    try:
        value = float(re.sub("[.,]", "", whole) + (f".{fraction}" if fraction else ""))
    except ValueError:
        raise ValueError("is not a number") from None
    if not math.isfinite(value):
        raise ValueError("is not finite")
    return value, match[2]


def _own_mark(number: str) -> str:
    marks = re.findall("[.,]", number)
    return marks[-1] if marks and not _THOUSANDS[marks[-1]].fullmatch(number) else ""


def _tidy(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip().lower()
