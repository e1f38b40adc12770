"""Copies the example that ships with the package."""

import filecmp
import os
import shutil
from pathlib import Path

from pipeline.support.errors import DataError

_PACKAGE = Path(__file__).resolve().parents[1]
_HOMES = (_PACKAGE / "example", _PACKAGE.parent / "data" / "example")
"""In a wheel, and in a checkout."""
_RECIPES = ("sound1d.ini", "denoiser.ini")


def copy_example(folder: Path) -> list[Path]:
    """Returns the recipes' paths. A file that is already there is never replaced."""
    source = next((home for home in _HOMES if (home / _RECIPES[0]).is_file()), None)
    if source is None:
        raise DataError("this installation of Quantini lacks its example", fix="install it again")
    files = {folder / path.relative_to(source): path for path in sorted(source.rglob("*")) if path.is_file()}
    missing = {copy: original for copy, original in files.items() if not os.path.lexists(copy)}
    for copy, original in files.items():
        if copy not in missing and not (copy.is_file() and filecmp.cmp(copy, original, shallow=False)):
            raise DataError(f"{copy} exists, and differs from the example's", fix="move it, or choose another folder")
    try:
        for copy, original in missing.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    except OSError as error:
        raise DataError(
            f"cannot write the example to {folder}: {error.strerror}", fix="choose another folder"
        ) from error
    return [folder / name for name in _RECIPES]
