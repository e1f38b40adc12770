"""What the databases of labelled images share: finding the images, and reading the names of classes."""

import re
from pathlib import Path
from typing import Any

from pipeline.data.databases.walk import walk
from pipeline.data.items import Kind
from pipeline.data.readers import FORMATS, extension
from pipeline.support.errors import DataError, Place, Problem
from pipeline.support.text import read_text

MOST_CLASSES = 100_000

_MOST_NAME_BYTES = 16 << 20


def is_image(name: str) -> bool:
    return extension(name) in FORMATS and FORMATS[extension(name)].kind is Kind.IMAGE


def files_below(root: Path) -> list[str]:
    """Paths from `root`, in a fixed order."""
    return ["/".join((*folder.parts, name)) for folder in walk(root, -1) for name in folder.files]


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def is_yaml(path: Path) -> bool:
    return extension(path.name) in ("yaml", "yml")


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` or `007` keeps its name."""
    import yaml

    try:
        content = yaml.load(read_text(path, _MOST_NAME_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        message = f"this is not valid YAML: {getattr(error, 'problem', None) or error}"
        fix = "indent with spaces, and close every bracket and quote"
        raise DataError(Problem(message, Place(str(path), mark.line + 1 if mark else 0), fix=fix)) from error
    if not isinstance(content, dict):
        raise DataError(f"{path} has no `key: value` lines", fix="name a YOLO data set's YAML file")
    return content


def read_names(path: Path) -> tuple[str, ...]:
    """Names by class index: the `names` of a YOLO data set's YAML file, or the lines of any other."""
    if not is_yaml(path):
        return tuple(line.strip() for line in read_text(path, _MOST_NAME_BYTES).strip().split("\n"))
    names = read_yaml(path).get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    entries = names.items() if isinstance(names, dict) else ()
    if not entries or not all(re.fullmatch("[0-9]{1,5}", key) and isinstance(name, str) for key, name in entries):
        raise DataError(
            f"{path} does not list the classes", fix="add `names:`, with a line such as `  0: person` for each"
        )
    by_index = {int(key): name for key, name in entries}
    return tuple(by_index.get(index, str(index)) for index in range(max(by_index) + 1))
