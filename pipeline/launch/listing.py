"""From the user's INPUTs to a sorted list of files."""

import fnmatch
import glob
import os
import posixpath
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...schemas.errors import RunError, UsageError
from ...schemas.tables import FOLDER_FIELD
from ...transforms.read.documents import Document
from ...transforms.read.fields import partitions
from ...transforms.read.files import InputFile
from ...transforms.read.formats import EXTENSIONS, format_of, split_name
from ...transforms.read.hints import KINDS_BY_EXTENSION
from ...transforms.store.clients import Entry, connect, join
from ...transforms.store.storage import explained
from ...transforms.store.urls import absolute, display, is_local
from .layouts import current_files, require_plain_files
from .tree import Tree

DESCRIPTIONS = {
    "readme.md",
    "readme.txt",
    "license.md",
    "license.txt",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "state.json",
}


@dataclass
class Listing:
    inputs: tuple[str, ...]
    files: list[InputFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    excluded: int = 0
    first_documents: list[Document] = field(default_factory=list)
    """A few from the launcher's first look at the files."""

    top_folders: list[str] = field(default_factory=list)
    """With several INPUTs, the name of each one's folder."""

    @property
    def stored_bytes(self) -> int:
        return sum(file.size for file in self.files)

    def options_beyond_sources(self, group_by: Sequence[str]) -> dict[str, list[str]]:
        """Groups may come from the names of the INPUTs' folders, but a file is carried over by its source alone."""
        are_used = FOLDER_FIELD in group_by or (group_by and any(map(partitions, self.top_folders)))
        return {"top_folders": self.top_folders} if self.top_folders and are_used else {}


class _Found(NamedTuple):
    name: str
    """The path below the INPUT's root."""
    folder: str
    base: str
    entry: Entry
    is_current: bool = True


class _Input:
    """The files that one INPUT matches."""

    def __init__(self, location: str, output: tuple[Hashable, str]) -> None:
        self.location, self.output = location, output
        self.client = connect(location)
        self.tree = Tree(self.client, lambda folder: self.client.identity(folder) == output)
        self.root, self.is_file = self.client.root, False
        self.files = sorted(self._match())
        if not self.files:
            raise UsageError(f"{display(location)} matches no file")

    def _match(self) -> list[_Found]:
        path, pattern = self.client.root, list[str]()
        try:
            entry = self.client.stat(path)
        except FileNotFoundError, NotADirectoryError:  # a name with brackets is a pattern only if no such file exists
            if not glob.has_magic(path):
                return []
            while glob.has_magic(self.root):
                self.root, step = posixpath.split(self.root)
                pattern.insert(0, step)
        else:
            if entry is not None:
                return [self._named_file(path, entry)]

        store, root = self.client.identity(self.root)
        if store == self.output[0] and f"{root}/".startswith(f"{self.output[1]}/"):
            raise UsageError("--output is or holds an input folder; give the run a folder of its own")
        found = []
        for folder, names in self.tree.glob(self.root, pattern):
            current = set(current_files(self.tree, self.root, folder, names)) if names else ()
            prefix, entries = f"{folder.removeprefix(self.root)}/".lstrip("/"), self.tree.contents(folder).files
            found += [_Found(prefix + name, folder, name, entries[name], name in current) for name in names]
        return found

    def _named_file(self, path: str, entry: Entry) -> _Found:
        if is_local(self.location) and not os.path.isfile(path):
            raise UsageError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
        (self.root, name), self.is_file = posixpath.split(path), True
        return _Found(name, self.root, name, entry)


def list_files(
    inputs: Sequence[str],
    *,
    output: str,
    chosen_format: str | None = None,
    exclude: Sequence[str] = (),
    marker: str | None = None,
) -> Listing:
    listing, matched = Listing(tuple(dict.fromkeys(map(absolute, inputs)))), []
    with explained(f"open {display(output)}"):
        client = connect(absolute(output))
    for location in listing.inputs:
        with explained(f"list {display(location)}"):
            matched.append(given := _Input(location, client.identity(client.root)))
            if marker and not given.client.exists(join(given.root, marker)):
                raise RunError(f"{display(location)} is not fully delivered: {marker} is missing from {given.root}")

    listing.top_folders = [_escaped(posixpath.basename(given.root)) for given in matched if len(matched) > 1]
    # With several INPUTs a source starts with its INPUT's number, except for a named file whose name is unique.
    named, seen = Counter(given.files[0].name for given in matched if given.is_file), set[Hashable]()
    for number, given in enumerate(matched):
        is_plain = len(matched) == 1 or (given.is_file and named[given.files[0].name] == 1)
        with explained(f"list {display(given.location)}"):
            _add(listing, given, number, "" if is_plain else f"{number + 1}:", chosen_format, exclude, seen)
    if not listing.files:
        for source in listing.skipped:
            _refuse_known_kind(source)
        left_out = f"{len(listing.skipped)} of unknown format, {listing.excluded} excluded"
        raise UsageError(
            f"no file to read ({left_out}); the known endings are {' '.join(EXTENSIONS)}, or pass --format"
        )
    return listing


def _add(
    listing: Listing,
    given: _Input,
    number: int,
    prefix: str,
    chosen_format: str | None,
    exclude: Sequence[str],
    seen: set[Hashable],
) -> None:
    """Sort one INPUT's files into those to read, those to skip, and those that are excluded."""
    formats = [format_of(file.base, chosen_format) for file in given.files]
    others = (file for file, kind in zip(given.files, formats, strict=True) if kind not in (None, "tar"))
    if "tar" in formats and any(not _describes_the_corpus(file.base, True) for file in others):
        # Beside other data, an archive is more likely a copy of that than a WebDataset shard.
        formats = [None if kind == "tar" else kind for kind in formats]
    has_records, top = bool(set(formats) - {None, "text"}), listing.top_folders[number : number + 1]
    identities = {folder: given.client.identity(folder) for folder in {file.folder for file in given.files}}
    data_folders = set()
    for (name, folder, base, entry, is_current), kind in zip(given.files, formats, strict=True):
        if (identity := (identities[folder], base)) in seen:  # links to one file count as files of their own
            continue
        seen.add(identity)
        path, source = join(folder, base), _escaped(prefix + name)
        if exclude and _is_excluded(exclude, base, name, source, path, join(identities[folder][1], base)):
            listing.excluded += 1
        elif kind and (given.is_file or (is_current and not _describes_the_corpus(base, has_records))):
            label = _escaped("/".join([*top, *name.split("/")[:-1]]))
            listing.files.append(InputFile(len(listing.files), number, path, source, *entry, label))
            data_folders.add(folder)
        elif given.is_file:
            _refuse_known_kind(name)
            raise UsageError(f"cannot tell the format of {name} from its name; pass --format")
        else:
            listing.skipped.append(source)
            if base.endswith(".lance"):
                data_folders.add(folder)
    if not given.is_file:
        require_plain_files(given.tree, given.root, data_folders)


def _escaped(name: str) -> str:
    """Parquet strings must be UTF-8, and a file's name may hold other bytes."""
    return name.encode(errors="backslashreplace").decode()


def _refuse_known_kind(name: str) -> None:
    if kind := KINDS_BY_EXTENSION.get(split_name(name)[0]):
        raise UsageError(f"{name} looks like {kind}")


def _describes_the_corpus(name: str, has_records: bool) -> bool:
    """A README is metadata beside files of records such as JSON Lines, but a document among text files."""
    return name[0] == "_" or (has_records and name.lower() in DESCRIPTIONS)


def _is_excluded(patterns: Sequence[str], *names: str) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in names)
