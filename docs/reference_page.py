"""The reference of every section and key, in Markdown, from the declarations themselves."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import get_args

from pipeline.data.provider.section import ProviderConfig
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.sections.fields import Key, keys_of
from pipeline.recipe.sections.registry import Role, Section, section_types

_ROLES = {
    Role.DATABASE: ("Databases", "`[database]`, chosen by `Type`."),
    Role.PROVIDER: ("The stimuli provider", "`[sp]`."),
    Role.TRANSFORMATION: (
        "Transformations",
        "`[sp.Transformation-NAME]`, chosen by `Type`, run in file order. A section of any other name with an `Input` "
        "is a step anywhere in the graph.",
    ),
    Role.STATISTICS: ("Data statistics", "`[sp.StimuliData-NAME]`."),
    Role.CELL: ("Cells", "A section of any other name that has an `Input`, chosen by `Type`."),
    Role.TARGET: ("Targets", "`[TENSOR.Target]` or `[TENSOR.Target-NAME]`, chosen by `Type`."),
    Role.CALIBRATION: ("Calibration", "`[calibration]`."),
    Role.QUANTIZATION: ("Quantization", "`[quantization]`."),
    Role.OVERRIDE: ("Layer overrides", "`[quantization.NAME]`."),
    Role.EXPORT: ("Exports", "`[export.NAME]`, chosen by `Type`, writes the folder `NAME`."),
    Role.VERIFY: ("Verification", "`[verify.NAME]`."),
    Role.SWEEP: ("Sweeps", "`[sweep]`."),
}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_HEADING = """\
# Reference

Every section and key. [Recipes](recipes.md) explains the syntax. This page is generated from the declarations in the
code by `python docs/make_reference.py`."""


def render_reference() -> str:
    load_catalog()
    contents = [f"- [{title}](#{_anchor(title)})" for title, _ in _ROLES.values()]
    blocks = [_HEADING, "\n".join(contents)]
    for role, (title, naming) in _ROLES.items():
        kinds = [kind for _, kind in sorted(section_types(role).items()) if kind.__module__.startswith("pipeline.")]
        blocks += [f"## {title}", naming, *_role(kinds)]
        if role is Role.PROVIDER:
            blocks += [_summary(ProviderConfig), _table(ProviderConfig, keys_of(ProviderConfig))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def describe(kind: type[Section], key: Key) -> str:
    """The docstring under the key's field, in whichever base class declares it."""
    bases: list[type] = [base for base in kind.__mro__ if issubclass(base, Section)]
    documented = (_field_docstrings(base).get(key.field) for base in bases)
    return next(filter(None, documented), "")


def _role(kinds: Sequence[type[Section]]) -> Iterator[str]:
    """A key that several types share is described once, and named after that."""
    if len(kinds) == 1:
        yield from (_summary(kinds[0]), _table(kinds[0], keys_of(kinds[0])))
        return
    rows = {kind: {_row(kind, key): key for key in keys_of(kind)} for kind in kinds}
    common = {row: key for row, key in rows[kinds[0]].items() if all(row in each for each in rows.values())}
    if common:
        yield from ("Keys of every type:", _table(kinds[0], list(common.values())))
    alike: dict[tuple[str, ...], list[type[Section]]] = {}
    for kind in kinds:
        alike.setdefault((_summary(kind), *rows[kind]), []).append(kind)
    described: dict[str, str] = {}
    for first, *others in alike.values():
        heading = ", ".join(kind.TYPE or "No Type" for kind in (first, *others))
        own = {row: key for row, key in rows[first].items() if row not in common}
        yield from (f"### {heading}", _summary(first))
        yield _table(first, [key for row, key in own.items() if row not in described])
        for home in dict.fromkeys(described[row] for row in own if row in described):
            names = ", ".join(f"`{key.name}`" for row, key in own.items() if described.get(row) == home)
            yield f"As in [{home}](#{_anchor(home)}): {names}."
        described = dict.fromkeys(own, heading) | described


def _summary(kind: type[Section]) -> str:
    return inspect.cleandoc(kind.__doc__ or "")


def _table(kind: type[Section], keys: Sequence[Key]) -> str:
    rows = [_row(kind, key) for key in keys]
    return "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def _row(kind: type[Section], key: Key) -> str:
    name = key.name.replace("*", "NAME") if "*" in key.name else f"{key.name}.NAME" if key.is_family else key.name
    bounds = [
        f"{sign} {getattr(rule, side):,}"
        for rule in _rules(key)
        for side, sign in _BOUNDS.items()
        if hasattr(rule, side)
    ]
    default = "required" if key.info.is_required() else _written(key.info.get_default(call_default_factory=True))
    cells = (f"`{name}`", ", ".join([key.type.name, *bounds]), default, " ".join(describe(kind, key).split()))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _rules(key: Key) -> list[object]:
    """Its constraints, also where they sit inside `X | None`."""
    inner = [extra for option in get_args(key.info.annotation) for extra in getattr(option, "__metadata__", ())]
    return [*key.info.metadata, *(rule for extra in inner for rule in getattr(extra, "metadata", [extra]))]


def _written(value: object) -> str:
    items = value if isinstance(value, tuple) else [] if value in (None, "", {}) else [value]
    text = " ".join(f"{item:g}" if isinstance(item, float | bool) else str(item) for item in items)
    return f"`{text}`" if text else ""


def _anchor(title: str) -> str:
    return title.lower().replace(",", "").replace(" ", "-")


@cache
def _field_docstrings(kind: type) -> dict[str, str]:
    if not inspect.get_annotations(kind):
        return {}  # Classes that are made in a loop have no source, and no fields of their own.
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): str(after.value.value)
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
    }
