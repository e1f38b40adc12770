"""Where a path in a recipe points."""

import logging
import os
from pathlib import Path

_log = logging.getLogger(__name__)


def resolve_path(text: str, recipe: Path) -> Path:
    """An absolute path: from the recipe's folder, else from the working directory, which is N2D2's rule."""
    found = find_path(text, recipe)
    beside = _candidates(text, recipe)[0]
    if found and found != beside and "\\" not in text:
        _log.warning("%s is not beside the recipe, so it is taken from the working directory: %s", text, found)
    return found or beside


def find_path(text: str, recipe: Path) -> Path | None:
    """What `resolve_path` would give if it exists, with no notice."""
    spellings = dict.fromkeys([text, text.replace("\\", "/")])  # The recipe may have been written on Windows.
    candidates = (path for spelling in spellings for path in _candidates(spelling, recipe))
    # Unlike Path.exists, this answers False for names that are too long or not allowed.
    return next((path for path in candidates if os.path.exists(path)), None)  # noqa: PTH110


def _candidates(text: str, recipe: Path) -> tuple[Path, Path]:
    path = Path(os.environ.get("HOME", "~") + text[1:] if text == "~" or text.startswith("~/") else text)
    return _tidy(recipe.absolute().parent / path), _tidy(path.absolute())


def _tidy(path: Path) -> Path:
    # `..` after a symbolic link does not mean what it seems to, so it is dropped only where that changes nothing.
    short = Path(os.path.normpath(path))
    try:
        return short if short == path or short.resolve() == path.resolve() else path
    except (OSError, ValueError, RuntimeError):
        return path
