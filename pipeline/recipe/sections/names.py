"""What a section's name says about its role."""

import re
from functools import partial

from pipeline.recipe.sections.registry import Role
from pipeline.support.errors import nearest

PROVIDERS = ("cenv", "env", "sp")
"""N2D2 takes the first of these that a recipe has."""
CATEGORIES = tuple(
    f"{scope}{timing}Transformation" for scope in ("", "Channel", "Channels") for timing in ("", "OnTheFly")
)

_PROVIDER = f"(?:{'|'.join(PROVIDERS)})"
_ROLES = {
    "database": Role.DATABASE,
    _PROVIDER: Role.PROVIDER,
    rf"{_PROVIDER}\.(?:{'|'.join(CATEGORIES)}).*": Role.TRANSFORMATION,
    rf"{_PROVIDER}\.StimuliData.*": Role.STATISTICS,
    "calibration": Role.CALIBRATION,
    "quantization": Role.QUANTIZATION,
    r"quantization\..+": Role.OVERRIDE,
    r"export\..+": Role.EXPORT,
    r"verify\..+": Role.VERIFY,
    "sweep": Role.SWEEP,
    r".+\.Target.*": Role.TARGET,
}
_WHOLE_NAMES = ("database", "calibration", "quantization", "sweep")
_FAMILIES = ("export", "verify", "quantization")
_SYNONYMS = {
    "calib": "calibration",
    "quant": "quantization",
    "quantize": "quantization",
    "budget": "quantization",
    "verification": "verify",
    "dataset": "database",
    "db": "database",
}
_nearest = partial(nearest, cutoff=0.8)


def role_of(name: str) -> Role | None:
    """None for cells, which are known by their `Input` key, and for sections that are not ours."""
    return next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, name, re.DOTALL)), None)


def target_subject(name: str) -> str:
    """The tensor or cell that `[NAME.Target-Top5]` scores."""
    return name.partition(".Target")[0]


def intended_name(name: str) -> str:
    """The section of ours that `name` is probably a misspelling of; empty if it resembles none."""
    head, rest = [*re.split(r"[\W_]", name, maxsplit=1), ""][:2]
    if head.lower() in PROVIDERS:
        return _provider_section(head.lower(), rest)
    if word := _nearest(head, (*_WHOLE_NAMES, *_FAMILIES)) or _SYNONYMS.get(head.lower(), ""):
        if word in _FAMILIES and (rest or word not in _WHOLE_NAMES):
            return f"{word}.{rest or 'NAME'}"
        if not rest or word != "database":
            return word
    if _nearest(head, (*CATEGORIES, "StimuliData")):
        return _provider_section("sp", name)
    if _nearest(_first_word(rest), CATEGORIES):
        return _provider_section("sp", rest)
    return _target_section(name)


def _provider_section(provider: str, rest: str) -> str:
    if not rest:
        return provider
    word = _first_word(rest)
    known = (*CATEGORIES, "StimuliData")
    prefix = next((each for each in known if word.lower().startswith(each.lower())), "")
    if prefix:
        return f"{provider}.{prefix}{rest[len(prefix) :]}"
    if "transformation" in rest.lower() and not _nearest(word, known, cutoff=0.9):
        return f"{provider}.Transformation-{re.sub('(?i)transformation', '', rest).strip('-_.')}"
    near = _nearest(word, known, cutoff=0.6)
    return f"{provider}.{near}{rest[len(word) :]}" if near else ""


def _target_section(name: str) -> str:
    for match in reversed(list(re.finditer(r"[A-Za-z]+", name[:500]))):
        if _nearest(match[0], ["Target"]) and (match.start() > 1 or match.end() == len(name)):
            return f"{name[: max(match.start() - 1, 0)] or 'TENSOR'}.Target{name[match.end() :]}"
    return ""


def _first_word(text: str) -> str:
    return re.split(r"[^A-Za-z]", text, maxsplit=1)[0]
