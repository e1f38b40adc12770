"""The folder that results go to without `--out`. Each recipe has its own, even where two have one file name."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.engine.outputs.folder import writing_to

_RUNS = Path("runs")
_OWNER = ".quantini-recipe"
"""Holds the recipe's path from the folder, so that a project can be moved as a whole."""

logger = logging.getLogger(__name__)


@contextmanager
def default_folder(recipe: Path, suffix: str = "", related: Callable[[Path], bool] = lambda _: True) -> Iterator[Path]:
    """`runs/<recipe name><suffix>`, unless that is another recipe's.

    `related` says whether results that name no recipe, such as those written with `--out`, are this one's.
    """
    usual, new_runs = _RUNS / f"{recipe.stem}{suffix}", not _RUNS.exists()
    longer = f"{recipe.resolve().parent.name}-{usual.name}"
    others = (_RUNS / (longer if number == 1 else f"{longer}-{number}") for number in itertools.count(1))
    with writing_to(usual):
        folder = next(each for each in itertools.chain([usual], others) if _claim(each, recipe, related))
    if folder != usual:
        logger.warning(f"{usual} holds the results of another recipe, so those of {recipe} go to {folder}")
    try:
        yield folder
    finally:
        with suppress(OSError):
            if [each.name for each in folder.iterdir()] == [_OWNER]:
                (folder / _OWNER).unlink()
                folder.rmdir()
                if new_runs:
                    _RUNS.rmdir()


def _claim(folder: Path, recipe: Path, related: Callable[[Path], bool]) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    mark = folder / _OWNER
    owner = os.fsencode(os.path.relpath(recipe.resolve(), folder.resolve()))
    if not mark.exists() and related(folder):
        with suppress(FileExistsError), mark.open("xb") as file:
            file.write(owner)
    return mark.exists() and mark.read_bytes() == owner
