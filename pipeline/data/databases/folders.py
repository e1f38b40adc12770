"""DIR_Database: one stimulus a file, labelled by its folder."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from pipeline.data.database import Database, Listing, Opening, require
from pipeline.data.databases.labels import empty_folders, without_strays
from pipeline.data.databases.lists import ListedDatabase
from pipeline.data.databases.walk import Folder, Masks, walk
from pipeline.data.items import Entry, Kind, Reader
from pipeline.data.readers import FORMATS, extension
from pipeline.data.readers.stacked import StackedReader
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import section
from pipeline.support.errors import SectionError, did_you_mean

log = logging.getLogger(__name__)

_SPLIT_LISTS = {"validation_list.txt", "testing_list.txt"}


@section("DIR_Database")
class FolderDatabase(ListedDatabase):
    """A folder of audio, image or text-matrix files, with a subfolder for each label.

    Labels are sorted bytewise, or are their own ids if all are numbers. A folder with no subfolders is unlabelled.
    """

    CARRIED: ClassVar[tuple[str, ...]] = (*Database.CARRIED, "ignore_masks", "valid_extensions", "group_pattern")

    data_path: Path
    """The folder."""
    depth: int = 1
    """How many levels of subfolders to read; negative for all."""
    label_name: str = ""
    """What every label starts with. The folder `yes` gives the label `/yes`."""
    label_depth: int = 1
    """How many levels of subfolders make up a label; deeper ones share it. -1 gives no labels."""
    ignore_masks: tuple[str, ...] = ()
    """Files and folders to leave out. A mask matches the whole path, with `*` and `?`: `*/_background_noise_`."""
    valid_extensions: tuple[str, ...] = ()
    """The extensions to read, in any case. By default, all of the folder's main kind: audio, images, or else text."""
    multi_channel_match: str = ""
    """A regular expression for the paths of files that have further channels in sibling files."""
    multi_channel_replace: tuple[str, ...] = ()
    """For each channel, what replaces the match to give its file; `$1` is a captured group. A missing file is zeros."""

    def open(self, opening: Opening) -> Listing:
        require(self.data_path, "DataPath", folder=True)
        masks = Masks(self.ignore_masks, [str(self.data_path), opening.written_path or str(self.data_path)])
        folders = list(walk(self.data_path, self.depth, masks))
        self._check_masks(masks, folders)
        wanted = self._extensions(folders)
        flat = not any(extension(name) in wanted for folder in folders[1:] for name in folder.files)
        entries = [entry for folder in folders for entry in self._entries(folder, wanted, flat)]
        if not entries:
            raise self._nothing_found(folders)
        if self.as_n2d2:
            self._warn_of_shifted_labels(folders, entries)
        elif not flat and self.label_depth > 0:
            entries = without_strays(entries, self.data_path, "set Depth=0 to read them alone")
            self._refuse_empty(folders, entries, masks)
        reader: Reader = self.file_reader()
        if self.multi_channel_match:
            reader = stacked = StackedReader(self.multi_channel_match, self.multi_channel_replace, self.file_reader())
            entries = stacked.leaders(entries)
        return Listing(self._with_own_split(folders[0]).assign(entries), reader, by_appearance=self.as_n2d2)

    def _check_masks(self, masks: Masks, folders: Sequence[Folder]) -> None:
        """A mask that misses only by its form would let in what it names, and shift the labels."""
        for mask in masks.unused:
            whole = f"*/{mask.removeprefix('./').strip('/')}"
            meant = Masks([whole], ["."])
            paths = ("/".join((*folder.parts, *name)) for folder in folders for name in ((), *zip(folder.files)))
            if not self.as_n2d2 and any(map(meant.ignores, paths)):
                message = f"{mask} matches nothing, since a mask must match the whole path"
                raise SectionError("IgnoreMasks", message, fix=f"write {whole}")
            log.warning("IgnoreMasks: %s matches nothing; a mask must match the whole path, such as */name", mask)

    def _with_own_split(self, root: Folder) -> Self:
        if self.validation_list or self.test_list or not set(root.files) >= _SPLIT_LISTS:
            return self
        if self.as_n2d2 or self.learn or self.validation or self.test is not None:
            log.warning("%s has a split of its own; set ValidationList and TestList to use it", self.data_path)
            return self
        lists = root.path / "validation_list.txt", root.path / "testing_list.txt"
        return replace(self, validation_list=lists[0], test_list=lists[1])

    def _refuse_empty(self, folders: Sequence[Folder], entries: Sequence[Entry], masks: Masks) -> None:
        filled = {tuple(entry.name.split("/")[:-1][: self.label_depth]) for entry in entries}
        filled |= masks.thinned  # Masking all of a folder's files is a way to leave its label out.
        filled |= {parts[:length] for parts in filled for length in range(len(parts))}
        empty = [each for each in folders if len(each.parts) <= self.label_depth and each.parts not in filled]
        if empty:
            names = ["/".join(folder.parts) for folder in empty]
            removal = f"remove it, or set IgnoreMasks=*/{names[0].replace(' ', '?')}"
            deeper = "; to read the folders in it, raise Depth" if empty[0].unread else ""
            raise empty_folders(names, self.data_path, removal + deeper)

    def _extensions(self, folders: Sequence[Folder]) -> set[str]:
        if self.valid_extensions:
            words = " ".join(self.valid_extensions).replace(",", " ").lower().split()
            wanted = {word.lstrip("*.") for word in words}
            for unknown in sorted(wanted - FORMATS.keys()):
                fix = did_you_mean(unknown, FORMATS) or f"use any of: {' '.join(FORMATS)}"
                raise SectionError("ValidExtensions", f"there is no reader for .{unknown} files", fix=fix)
            return wanted
        found = Counter(extension(name) for folder in folders for name in folder.files)
        kinds: Counter[Kind] = Counter()
        for suffix in found.keys() & FORMATS.keys():
            kinds[FORMATS[suffix].kind] += found[suffix]
        # Text beside audio or images is transcripts and notes, however much of it there is.
        main = max((Kind.AUDIO, Kind.IMAGE), key=kinds.__getitem__)
        wanted = {suffix for suffix, each in FORMATS.items() if each.kind is (main if kinds[main] else Kind.MATRIX)}
        left = [
            "/".join((*folder.parts, name))
            for folder in folders
            for name in folder.files
            if extension(name) not in wanted and name not in _SPLIT_LISTS
        ]
        if left and kinds:
            log.warning("files of another kind in %s are left out: %s", self.data_path, some(left))
        return wanted

    def _entries(self, folder: Folder, wanted: set[str], flat: bool) -> list[Entry]:
        prefix = "".join(f"{part}/" for part in folder.parts)
        label = None if flat and not self.label_name else self._label(folder)
        home = f"{folder.path}/"
        return [Entry(prefix + name, label, home + name) for name in folder.files if extension(name) in wanted]

    def _label(self, folder: Folder) -> str | None:
        if self.label_depth < 0:
            return None
        return self.label_name + "".join(f"/{part}" for part in folder.parts[: self.label_depth])

    def _warn_of_shifted_labels(self, folders: Sequence[Folder], entries: Sequence[Entry]) -> None:
        labels = {entry.label for entry in entries}
        if self.label_depth < 1 or labels == {None}:
            return
        if len(labels) > 1 and (strays := [entry.name for entry in entries if "/" not in entry.name]):
            log.warning(
                "files directly in %s take the first label id and shift the others: %s; move them or use IgnoreMasks",
                *(self.data_path, some(strays)),
            )
        labelling = [folder for folder in folders if len(folder.parts) == self.label_depth]
        if empty := ["/".join(folder.parts) for folder in labelling if self._label(folder) not in labels]:
            log.warning("folders with no stimuli take no label id, which shifts the later ids: %s", some(empty))

    def _nothing_found(self, folders: Sequence[Folder]) -> SectionError:
        message = f"the folder {self.data_path} holds no stimuli"
        found = Counter(extension(name) for folder in folders for name in folder.files)
        readable = sorted(found.keys() & FORMATS.keys())
        if readable and self.valid_extensions:
            message += f" with the extension {' or '.join(self.valid_extensions)}"
            return SectionError("ValidExtensions", message, fix=f"set ValidExtensions={' '.join(readable)}")
        if deeper := [str(folder.path / name) for folder in folders for name in folder.unread]:
            message += f" down to Depth={self.depth}"
            return SectionError("Depth", message, fix=f"raise Depth to read {some(deeper)}; -1 reads every level")
        if found:
            notes = [f"it has only files of other types: {some(['.' + suffix for suffix in sorted(found)], 8)}"]
            fix = f"use any of: {' '.join(FORMATS)}; .npy files need Type=NPZ_Database"
            return SectionError("DataPath", message, notes=notes, fix=fix)
        cause = "it is empty, or IgnoreMasks leaves out all of it" if self.ignore_masks else "it is empty"
        return SectionError("DataPath", f"{message}: {cause}", fix="put the files in it, in a subfolder for each label")
