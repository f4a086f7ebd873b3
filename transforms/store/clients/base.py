"""What every client offers, and the client for any fsspec file system."""

import io
import posixpath
import shutil
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from ..retries import RequestPool, retried
from ..urls import locate, with_secrets, without_secrets
from .ranges import RangeFile

REQUESTS_IN_FLIGHT = 16
# A longer download goes to a temporary file.
BYTES_IN_MEMORY = 16 << 20
# Neighbouring Parquet columns then share a request. This much takes less time to fetch than a request takes to start.
READ_AHEAD_BYTES = 1 << 20


class Entry(NamedTuple):
    """A file as a listing describes it."""

    size: int
    checksum: str | None = None
    """The store's own checksum of the content, after the name of its kind, as in `md5:0cc1...`."""
    version: str | None = None
    """Changes whenever the file does, and maybe at other times."""
    encoded: bool = False
    """Whether the store would decompress it for a plain download."""


@dataclass
class Contents:
    """What lies directly in a folder, by name."""

    files: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


class Download(NamedTuple):
    body: IO[bytes]
    version: str | None = None
    """None if the store's answer does not say which version it holds."""


class Client(ABC):
    """Paths hold no secrets. A missing file raises FileNotFoundError, except in a removal."""

    root: str
    """The path of the location that the client was made for."""

    @abstractmethod
    def identity(self, folder: str) -> tuple[Hashable, str]:
        """The store and the full name of a folder, alike for every spelling of its path."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """None stands for a folder."""

    def exists(self, path: str) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.stat(path)
            return True
        return False

    @abstractmethod
    def contents(self, folder: str) -> Contents:
        """A missing folder is empty."""

    def tree(self, folder: str) -> dict[str, Contents]:
        """The contents of this folder, and of those below it if they cost no further request."""
        return {folder: self.contents(folder)}

    def names(self, folder: str) -> set[str]:
        contents = self.contents(folder)
        return contents.files.keys() | contents.folders

    @abstractmethod
    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes: ...

    @abstractmethod
    def open(self, path: str) -> IO[bytes]: ...

    @abstractmethod
    def write(self, path: str, content: bytes, scratch: str, durable: bool) -> None:
        """Atomically, through a draft in the folder `scratch` if the store needs one."""

    def copy(self, other: Client, source: str, path: str, scratch: str) -> None:
        """Atomically, from a path in the store of `other`."""
        self.write(path, other.read(source), scratch, durable=True)

    def move(self, source: str, path: str) -> None:
        self.copy(self, source, path, posixpath.dirname(source))
        self.remove_files([source])

    @abstractmethod
    def remove_files(self, paths: Sequence[str]) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """A file, or a folder with all that it holds."""


class RemoteClient(Client):
    """Each request is retried by itself, so that a long task goes on where it was."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.filesystem, self._given_root = retried(url, locate, url)
        # On the web a path is a whole URL, with its secrets. Elsewhere a name may merely look like one.
        self._has_urls = self._given_root.startswith(("http://", "https://"))
        self.root = self._path(self._given_root)

    def _path(self, address: str) -> str:
        return without_secrets(address) if self._has_urls else address

    def address(self, path: str) -> str:
        """A path as the file system needs it."""
        return with_secrets(path, self._given_root) if self._has_urls else path

    def request[Result](self, method: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        return retried(self.url, method, *args, **kwargs)

    def entry(self, info: dict[str, Any]) -> Entry:
        stamps = (str(info[name]) for name in ("ETag", "etag", "mtime", "modify", "created") if info.get(name))
        return Entry(info["size"] or 0, version=next(stamps, None))

    def identity(self, folder: str) -> tuple[Hashable, str]:
        return (self.filesystem, self.address("")), self.filesystem.unstrip_protocol(folder)

    def stat(self, path: str) -> Entry | None:
        info = self.request(self._info, self.address(path))
        return None if info["type"] == "directory" else self.entry(info)

    def _info(self, address: str) -> Any:
        return self.filesystem.info(address)

    def contents(self, folder: str) -> Contents:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._arrange(folder, self.request(self._list, self.address(folder)))[folder]
        return Contents()

    def _list(self, address: str) -> Any:
        return self.filesystem.ls(address, detail=True)

    def _arrange(self, folder: str, infos: Sequence[dict[str, Any]]) -> dict[str, Contents]:
        """Sort a listing into the folders at and below `folder`."""
        tree: dict[str, Contents] = defaultdict(Contents)
        prefix = f"{folder}/".lstrip("/")
        for info in infos:
            path = self._path(info["name"]).lstrip("/")
            if not path.startswith(prefix):
                continue
            # A folder's path ends in a slash here, as does the empty object that marks one in some stores.
            *steps, name = (path.rstrip("/") + "/" if info["type"] == "directory" else path)[len(prefix) :].split("/")
            parent = folder
            for step in steps:
                tree[parent].folders.add(step)
                parent = join(parent, step)
            contents = tree[parent]
            if name:
                contents.files[name] = self.entry(info)
        return {folder: Contents(), **tree}

    def serves_ranges(self, path: str, encoded: bool) -> bool:
        """Whether `download` can give a part of the file cheaply. A member of an archive is read from its start."""
        return "::" not in self.url

    def download(self, path: str, start: int | None = None, end: int | None = None, encoded: bool = False) -> Download:
        """The bytes as they are stored."""
        if start is None and end is None:
            return Download(self.request(self._spool, self.address(path)))
        return Download(io.BytesIO(self.request(self.filesystem.cat_file, self.address(path), start=start, end=end)))

    def _spool(self, address: str) -> IO[bytes]:
        body = SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        with self.filesystem.open(address, "rb") as file:
            shutil.copyfileobj(file, body)
        body.seek(0)
        return body

    def read(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.download(path, start, end).body as body:
            return body.read()

    def open(self, path: str) -> Any:
        entry = self.stat(path)
        if entry is None:
            raise IsADirectoryError(path)
        return RangeFile(entry.size, lambda start, end: self.read(path, start, end), READ_AHEAD_BYTES)

    def write(self, path: str, content: bytes, scratch: str, durable: bool) -> None:
        def publish() -> None:
            draft = draft_in(scratch)
            for folder in (posixpath.dirname(path), scratch):
                self.filesystem.makedirs(self.address(folder), exist_ok=True)
            self.filesystem.pipe_file(self.address(draft), content)
            self.filesystem.mv(self.address(draft), self.address(path))

        if self.url.startswith("memory://"):
            self.filesystem.pipe_file(path, content)
        else:
            self.request(publish)

    def remove_files(self, paths: Sequence[str]) -> None:
        def remove_file(path: str) -> None:
            with suppress(FileNotFoundError):
                self.request(self.filesystem.rm_file, self.address(path))

        in_parallel(remove_file, paths)

    def remove(self, path: str) -> None:
        # The file system's own rm() would take brackets in the path for a pattern.
        self.remove_files(self.request(self.filesystem.find, path))


def join(folder: str, name: str) -> str:
    """The top folder of an archive has an empty path."""
    return f"{folder}/{name}" if folder not in ("", "/") else folder + name


def draft_in(scratch: str) -> str:
    return f"{scratch}/.{uuid.uuid4().hex}.draft"


def range_header(start: int | None, end: int | None) -> dict[str, str]:
    if start is None and end is None:
        return {}
    return {"Range": f"bytes={start or 0}-{'' if end is None else end - 1}"}


def in_parallel[Item, Result](request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Make many small requests at once, since each mostly waits for the store."""
    if len(items) < 2:
        return list(map(request, items))
    with RequestPool(REQUESTS_IN_FLIGHT) as pool:
        try:
            return list(pool.map(request, items, buffersize=1024))
        finally:
            pool.abandon()
