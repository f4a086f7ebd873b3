"""Folders of whole files in any store, with atomic writes and clear errors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from ...schemas.errors import CorpuspplError, RunError, first_line
from .clients import Client, connect
from .clients import in_parallel as in_parallel
from .urls import display, is_local, redact


class MissingFileError(RunError):
    """A file that was needed is not there."""


class explained:  # noqa: N801
    """Say what was being done when a store or a decoder failed. Their errors have no common base."""

    def __init__(self, action: str) -> None:
        self.action = action

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, FileNotFoundError):
            raise MissingFileError(redact(f"cannot {self.action}: not found ({first_line(error)})")) from None
        if isinstance(error, Exception) and not isinstance(error, CorpuspplError):
            raise RunError(redact(f"cannot {self.action}: {first_line(error)}")) from None


@dataclass(frozen=True)
class Folder:
    """A folder of whole files. It holds only its URL, so that it can travel to workers."""

    url: str

    def __str__(self) -> str:
        return display(self.url)

    def _locate(self, name: str) -> tuple[Client, str]:
        client = connect(self.url)
        return client, f"{client.root}/{name}".rstrip("/")

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """The file's content, or None if there is no such file. A range must begin inside the file."""
        with explained(f"read {self}/{name}"), suppress(FileNotFoundError, NotADirectoryError):
            client, path = self._locate(name)
            return b"" if end is not None and end <= (start or 0) else client.read(path, start, end)
        return None

    @contextmanager
    def open(self, name: str) -> Iterator[Any]:
        """Open a file to read ranges of it, such as some Parquet columns."""
        with explained(f"read {self}/{name}"):
            client, path = self._locate(name)
            with client.open(path) as file:
                yield file

    def write(self, name: str, content: bytes, *, scratch: str, durable: bool = True) -> None:
        """Publish a file atomically. A draft waits in the folder `scratch`, where the store needs one."""
        with explained(f"write {self}/{name}"):
            client, path = self._locate(name)
            client.write(path, content, f"{client.root}/{scratch}", durable)

    def copy_from(self, other: Folder, name: str, *, scratch: str) -> None:
        """Publish another folder's file atomically: by a hard link or inside the store, where that can be done."""
        with explained(f"copy {other}/{name} to {self}"):
            client, path = self._locate(name)
            client.copy(*other._locate(name), path, f"{client.root}/{scratch}")

    def move(self, name: str, new_name: str) -> None:
        """The new name appears atomically. In a store, the old one goes a moment later."""
        with explained(f"move {self}/{name} to {new_name}"):
            client, path = self._locate(name)
            client.move(path, f"{client.root}/{new_name}")

    def exists(self, name: str) -> bool:
        with explained(f"look for {self}/{name}"):
            client, path = self._locate(name)
            return client.exists(path)

    def names(self, folder: str = "") -> list[str]:
        """What lies directly in a subfolder."""
        with explained(f"list {self}/{folder}"):
            client, path = self._locate(folder)
            return sorted(client.names(path))

    def checksums(self, folder: str = "") -> dict[str, str | None]:
        """The MD5 of each file in a subfolder, in hex, or None where the store's listing gives none.

        Under SSE-KMS or SSE-C, S3 lists a value that only looks like one. So confirm a mismatch by reading the file.
        """
        with explained(f"list {self}/{folder}"):
            client, path = self._locate(folder)
            checksums = {name: entry.checksum or "" for name, entry in client.contents(path).files.items()}
        return {name: value[4:] if value.startswith("md5:") else None for name, value in checksums.items()}

    def remove_if_empty(self, folder: str) -> None:
        if is_local(self.url):  # an object store has no empty folders
            with suppress(OSError):
                os.rmdir(self._locate(folder)[1])

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove files, in bulk and in any order. It is no error if they are gone."""
        with explained(f"remove files from {self}"):
            client = connect(self.url)
            client.remove_files([f"{client.root}/{name}" for name in names])

    def remove(self, *names: str) -> None:
        """Remove files, or folders with all that they hold, one after the other. It is no error if they are gone."""
        for name in names:
            with explained(f"remove {self}/{name}"), suppress(FileNotFoundError):
                client, path = self._locate(name)
                client.remove(path)
