"""Sets and groups that come with a data set: Speech Commands' lists, and speakers in file names."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.data.database import Database, require
from pipeline.data.items import Entry, Split
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import keys
from pipeline.support.errors import SectionError
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import plain_path, read_text

log = logging.getLogger(__name__)


@keys
class ListedDatabase(Database):
    """The keys that take sets and groups from file names."""

    validation_list: Path | None = None
    """A text file that names the Validation files, one a line, as Speech Commands' `validation_list.txt` does."""
    test_list: Path | None = None
    """The same for Test, such as `testing_list.txt`. Files in neither list go to Learn, unless shares are given."""
    group_pattern: str = ""
    """A regular expression that finds a group, such as the speaker, in a file's name: `(.+)_nohash_`. A group stays
    in one set, so the shares are met as nearly as whole groups allow."""

    def assign(self, entries: list[Entry]) -> list[Entry]:
        if self.group_pattern:
            entries = self._grouped(entries)
        if self.validation_list or self.test_list:
            entries = self._listed(entries)
        return entries

    def _grouped(self, entries: Sequence[Entry]) -> list[Entry]:
        try:
            pattern = re.compile(self.group_pattern)
        except re.error as error:
            raise SectionError("GroupPattern", f"this is no regular expression: {error}") from error
        matches = [pattern.search(entry.name.rpartition("/")[2]) for entry in entries]
        if not any(matches):
            message = f"the pattern matches no file name, such as {entries[0].name}"
            raise SectionError("GroupPattern", message, fix="put the part that names the group in parentheses")
        return [
            replace(entry, group=match[min(pattern.groups, 1)] or "") if match else entry
            for entry, match in zip(entries, matches, strict=True)
        ]

    def _found(self, path: Path | None) -> Path | None:
        """Speech Commands keeps its lists in the data's folder, so a bare name is looked for there too."""
        folder = getattr(self, "data_path", None)
        if path and isinstance(folder, Path) and not path.exists() and (folder / path.name).exists():
            log.warning("%s does not exist, so %s is used", path, folder / path.name)
            return folder / path.name
        return path

    def _listed(self, entries: Sequence[Entry]) -> list[Entry]:
        present = {plain_path(entry.name) for entry in entries}
        validation = _read_list(self._found(self.validation_list), "ValidationList", present)
        test = _read_list(self._found(self.test_list), "TestList", present)
        if both := sorted(validation & test):
            raise SectionError("TestList", f"both lists name {some(both)}", fix="keep each file in one list")
        splits = dict.fromkeys(validation, Split.VALIDATION) | dict.fromkeys(test, Split.TEST)
        rest = None if self.learn or self.validation or self.test is not None else Split.LEARN
        return [replace(entry, split=splits.get(plain_path(entry.name), entry.split or rest)) for entry in entries]


def _read_list(path: Path | None, key: str, present: set[str]) -> set[str]:
    if path is None:
        return set()
    require(path, key, folder=False)
    names = {plain_path(line.strip().strip('"')) for line in read_text(path, MAX_TABLE_BYTES).split("\n")} - {""}
    if not names & present:
        fix = f"list paths as they are below DataPath, such as {min(present)}"
        raise SectionError(key, f"{path} names none of the database's files", fix=fix)
    if missing := sorted(names - present):
        log.warning("%s names files that are not in the database: %s", path, some(missing))
    return names
