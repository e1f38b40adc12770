"""Users' own section types. They come from installed packages or from the command line, never from a recipe."""

import hashlib
import logging
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata, util
from importlib.machinery import SourceFileLoader
from pathlib import Path

from pipeline.support.errors import Place, Problem, QuantiniError

ENTRY_POINT_GROUP = "quantini.plugins"

_log = logging.getLogger(__name__)
_loaded: dict[Path, str] = {}


@dataclass(frozen=True)
class Plugin:
    name: str
    fingerprint: str
    """Changes with the plug-in's code, so that cached work is never reused after an edit."""


def load_plugins(files: Iterable[Path]) -> tuple[Plugin, ...]:
    """Run the installed plug-ins, then `files`. Each runs once in a process, unless it has changed."""
    return (*_load_installed(), *(_load_file(path.absolute(), _digest(path)) for path in files))


@cache
def _load_installed() -> tuple[Plugin, ...]:
    plugins = []
    for point in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name):
        try:
            point.load()
        except Exception as error:  # One broken package must not stop the recipes that do not use it.
            _log.warning("the installed plug-in %s cannot be loaded: %s: %s", point.name, type(error).__name__, error)
            continue
        source = getattr(sys.modules.get(point.module), "__file__", None)
        version = point.dist.version if point.dist else ""
        plugins.append(Plugin(point.name, f"{version} {_digest(Path(source)) if source else ''}".strip()))
    return tuple(plugins)


def _load_file(path: Path, digest: str) -> Plugin:
    if _loaded.get(path) != digest:
        _run(path, digest)
        _loaded[path] = digest
    return Plugin(path.name, digest)


def _run(path: Path, digest: str) -> None:
    name = f"quantini_plugin_{digest[:16]}"
    loader = SourceFileLoader(name, str(path))
    spec = util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = util.module_from_spec(spec)
    try:
        # Compiled here, because a cached .pyc goes by the clock and can miss an edit made within the same second.
        exec(loader.source_to_code(path.read_bytes(), str(path)), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = Place(str(path), (lines[-1] if lines else getattr(error, "lineno", 0)) or 0)
        message = f"the plug-in failed: {type(error).__name__}: {error}"
        raise QuantiniError(Problem(message, place, fix="add --debug to see the traceback")) from error


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise QuantiniError(f"cannot read the plug-in {path}: {error.strerror}", fix="check the path") from error
