"""Loads a recipe: its text, the caller's overrides and any plug-ins become a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pipeline.recipe.build import build_graph
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.graph import Graph
from pipeline.recipe.ini.parser import parse_file
from pipeline.recipe.overrides import override_entries
from pipeline.recipe.plugins import Plugin, load_plugins


@dataclass(frozen=True)
class Recipe:
    """A recipe that has been parsed but not checked."""

    path: Path
    overrides: Mapping[str, str]
    plugin_files: tuple[Path, ...]
    plugins: tuple[Plugin, ...]
    """Installed ones too."""
    graph: Graph

    @property
    def name(self) -> str:
        return self.path.stem


def load_recipe(
    path: str | PathLike[str],
    overrides: Mapping[str, str] | None = None,
    plugins: Iterable[str | PathLike[str]] = (),
    *,
    default_export: bool = True,
    origins: Mapping[str, str] | None = None,
) -> Recipe:
    """Raises RecipeError for syntax errors only; `check_recipe` finds all others.

    `overrides` are `--set` arguments, and `origins` says which flag to blame for one that came from elsewhere.
    """
    path, overrides, files = Path(path), dict(overrides or {}), tuple(map(Path, plugins))
    load_catalog()
    loaded = load_plugins(files)
    entries = override_entries(overrides, origins)
    graph = build_graph(parse_file(path, entries), entries, export=default_export)
    return Recipe(path, overrides, files, loaded, graph)
