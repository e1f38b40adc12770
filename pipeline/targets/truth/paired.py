"""Finds the file that goes with a recording: its clean reference, or its annotations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.support.errors import DataError, SectionError
from pipeline.targets.base import Item, Site


@dataclass(frozen=True)
class PairedFiles:
    key: str
    folder: Path
    extensions: Sequence[str]
    may_be_shared: bool = False
    """Whether `folder` may instead be one file for all recordings."""

    def find(self, item: Item) -> Path:
        """The file of the same stem, under as many of the recording's own folders as `folder` repeats."""
        if item.path is None:
            raise DataError(f"{item.name} is not a file, so {self.key} has nothing to pair with it")
        if self.may_be_shared and self.folder.is_file():
            return self.folder
        parents, own = item.path.parent.parts[item.path.is_absolute() :], item.path.resolve()
        for start in range(len(parents) + 1):
            for extension in (*self.extensions, *map(str.upper, self.extensions)):
                path = self.folder.joinpath(*parents[start:], item.path.stem + extension)
                if path.is_file() and path.resolve() != own:
                    return path
        wanted = f"{item.path.stem}{' or '.join(self.extensions)}"
        raise DataError(f"{self.folder} has no {wanted} for {item.path}", fix="add one such file for each recording")

    def check(self, site: Site, read: Callable[[Path, Path | None], object] = lambda *_: None) -> list[SectionError]:
        if not (self.folder.is_dir() or (self.may_be_shared and self.folder.is_file())):
            return [SectionError(self.key, f"{self.folder} is not a folder", fix="name the folder of paired files")]
        problems = []
        for item in site.items:
            try:
                read(self.find(item), item.path)
            except DataError as error:
                problems.append(error.problems[0])
        if not problems:
            return []
        notes = [f"and {len(problems) - 1} more files have such a fault"] if problems[1:] else []
        return [SectionError(self.key, problems[0].message, notes=notes, fix=problems[0].fix)]


def window_seconds(item: Item) -> tuple[float, float] | None:
    """The start and the duration of an item that is a piece of a recording: paired files describe the whole."""
    if not item.window:
        return None
    import soundfile

    rate = soundfile.info(item.path).samplerate
    return item.window[0] / rate, item.window[1] / rate
