"""Turns a parsed recipe into a graph: a type for each section, and edges between them."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.recipe.edges import connect
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.ini.document import GLOBAL, Document, Entry, RawSection
from pipeline.recipe.ini.expansion import expand, mark_references
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.overrides import apply_key_overrides, unread_overrides
from pipeline.recipe.sections.names import PROVIDERS, role_of
from pipeline.recipe.sections.registry import Role, Section, section_types
from pipeline.recipe.sections.synonyms import our_name
from pipeline.recipe.sections.unread import judge_global_keys, judge_sections, lost_budgets, named_sections
from pipeline.support.errors import Place, Problem, RecipeError, nearest

_NATIVE_LAYERS = (
    "Activation Anchor BatchNorm Conv Deconv Dropout ElemWise FMP Fc LRN LSTM ObjectDet Padding Pool Proposal "
    "RP ROIPooling Rbf Reshape Resize Scaling Threshold Transformation Unpool"
)


def build_graph(document: Document, overrides: Mapping[str, Entry] | None = None, *, export: bool = True) -> Graph:
    """Faults are left in `Graph.problems`, so that they can be reported together with all others.

    With `export`, a recipe whose file names no export gets `[export.onnx]`, before the overrides apply.
    """
    nowhere = Place(str(document.path))
    if export and not any(role_of(name) is Role.EXPORT for name in document.sections):
        document.ensure_section("export.onnx", nowhere)
    apply_key_overrides(document, overrides or {})
    provider = next((name for name in document.sections if name.partition(".")[0] in PROVIDERS), "sp")
    missing = [] if document.sections.keys() & PROVIDERS else [provider.partition(".")[0]]
    for name in (*missing, "calibration", "quantization"):
        document.ensure_section(name, nowhere)
    roles = _roles(document)
    graph = Graph(document, [_node(document, document.sections[name], role) for name, role in roles.items()])
    graph.problems += connect(graph)
    graph.problems += _unread(graph, overrides or {})
    return graph


def _roles(document: Document) -> dict[str, Role]:
    roles = {}
    for name, section in document.sections.items():
        role = role_of(name) or (_wired_role(document, section) if name != GLOBAL and section.get("Input") else None)
        if role:
            roles[name] = role
    return roles


def _wired_role(document: Document, raw: RawSection) -> Role:
    entry = raw.get("Type")
    try:
        written = expand(document, raw, entry).strip().lower() if entry else ""
    except RecipeError:
        return Role.CELL  # Reading the section reports this.
    is_step = written in map(str.lower, section_types(Role.STEP)) or re.fullmatch(".+transformation", written)
    return Role.STEP if is_step else Role.CELL


def _node(document: Document, raw: RawSection, role: Role) -> Node[Any]:
    try:
        return Node(document, raw, _kind(document, raw, role), role)
    except RecipeError as error:
        return Node(document, raw, Section, role, error.problems[0])


def _kind(document: Document, raw: RawSection, role: Role) -> type[Section]:
    types = section_types(role)
    by_lower_case = {name.lower(): kind for name, kind in types.items()}
    entry = raw.get("Type")
    if entry is None or list(types) == [""]:
        implied = raw.name.partition(".")[2] if role is Role.EXPORT else ""
        if kind := by_lower_case.get(implied.lower()) or types.get(""):
            return kind
        fix = f"add Type= and one of {_listed(types)}"
        raise RecipeError(Problem("Type is required", raw.place, raw.name, fix=fix))
    written = expand(document, raw, entry).strip()
    if kind := types.get(written) or by_lower_case.get(written.lower()):
        return kind
    message, fix = _unknown_type(shorten(written), role, types)
    raise RecipeError(Problem(message, entry.place, raw.name, fix=fix))


def _unknown_type(written: str, role: Role, types: Mapping[str, type[Section]]) -> tuple[str, str]:
    if role is Role.CELL and written in _NATIVE_LAYERS.split():
        message = f"the result depends on this native {written} layer, and N2D2's native layers are out of scope"
        return message, "export the trained network to ONNX, and load it with Type=ONNX"
    if role is Role.CELL and f"{written}Transformation" in section_types(Role.STEP):
        return f"there is no cell type {written!r}", f"did you mean {written}Transformation?"
    # Every name shares its ending, which would make any two of them look alike.
    role = Role.TRANSFORMATION if role is Role.STEP else role
    ending = {Role.TRANSFORMATION: "Transformation", Role.DATABASE: "_Database"}.get(role, "")
    stems = {name.removesuffix(ending): name for name in types if name}
    stem = written.removesuffix(ending)
    guess = our_name(stem, stems) or nearest(stem, stems)
    plug_in = "; a plug-in's type needs --plugin FILE" if ending else ""
    fix = f"did you mean {stems[guess]}?" if guess else f"use one of {_listed(types)}{plug_in}"
    return f"there is no {role} type {written!r}", fix


def _listed(types: Mapping[str, type[Section]]) -> str:
    return ", ".join(sorted(filter(None, types)))


def _unread(graph: Graph, overrides: Mapping[str, Entry]) -> list[Problem]:
    document = graph.document
    # A cell's ConfigSection holds training settings, so it is not followed.
    naming = [document.sections[node.name] for node in (*graph.of(Role.DATABASE), *graph.of(Role.PROVIDER))]
    read = [*(document.sections[name] for name in graph.nodes), *named_sections(document, naming)]
    mark_references(document, [document.sections[GLOBAL], *read])
    names = {GLOBAL, *(section.name for section in read)}
    unread = [section for name, section in document.sections.items() if name not in names and not section.used]
    problems = [*judge_global_keys(document), *judge_sections(unread), *_second_providers(graph)]
    problems += lost_budgets(document, [document.sections[GLOBAL], *read])
    explained = {problem.section for problem in problems}
    return problems + unread_overrides(document, overrides, names | explained)


def _second_providers(graph: Graph) -> list[Problem]:
    """Sections of `[env]` beside those of `[sp]`, which N2D2 would skip without a word."""
    provider = graph.single(Role.PROVIDER)
    return [
        node.problem("", f"the stimuli provider is [{provider.name}], not [{family}]", fix=f"use {provider.name} alone")
        for node in graph.nodes.values()
        if provider and (family := node.name.partition(".")[0]) in PROVIDERS and family != provider.name
    ]
