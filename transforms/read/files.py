"""Input files, and how a worker opens them and makes sure that they are still as they were listed."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import xxhash

from ...schemas.errors import CorpuspplError, RunError
from ..store.clients import REQUESTS_IN_FLIGHT, Client, RangeFile, RemoteClient, connect, version_of
from ..store.retries import RequestPool
from ..store.storage import explained

SMALL_FILE_BYTES = 1 << 20
# Larger blocks, such as the 50 MB of s3fs, would fetch the columns that a Parquet reader skips.
BLOCK_BYTES = 4 << 20
HASHES: dict[str, Callable[[], Any]] = {
    "xxh3": xxhash.xxh3_128,
    "md5": partial(hashlib.md5, usedforsecurity=False),
    "sha256": hashlib.sha256,
}

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class InputFile(NamedTuple):
    """It holds no secrets, since the listing is stored."""

    number: int
    """The upper part of its documents' `doc_key`."""
    input: int
    """The index of the INPUT that matched it, whose credentials open it."""
    path: str
    source: str
    size: int
    checksum: str | None = None
    """Of the stored bytes. A listing gives only the store's own; `checksum_of` always gives one."""
    version: str | None = None
    """Tells whether the file changed since the listing. It says nothing about another night's file."""
    encoded: bool = False
    """Whether the store would decompress it for a plain download."""
    folder: str = ""
    """Its folder, relative to its INPUT. With several INPUTs, the name of the INPUT's own folder comes first."""


KeptBytes = dict[str, bytes]
"""Small files that have been read already, by their source."""


def open_inputs(
    files: Sequence[InputFile], inputs: Sequence[str], kept: KeptBytes | None = None
) -> Iterator[tuple[InputFile, Opener]]:
    """Each file with a way to open it. Small remote files are fetched ahead, since their cost is latency."""
    clients = {number: connect(inputs[number]) for number in {file.input for file in files}}
    pool = RequestPool(REQUESTS_IN_FLIGHT)

    def opener(file: InputFile) -> Opener:
        if kept and file.source in kept:
            return partial(io.BytesIO, kept.pop(file.source))
        client = clients[file.input]
        if isinstance(client, RemoteClient) and 0 < file.size <= SMALL_FILE_BYTES:
            return pool.submit(_download, file, client).result
        return partial(_open, file, client)

    try:
        yield from [(file, opener(file)) for file in files]
    except BaseException:
        pool.abandon()
        raise
    pool.shutdown(wait=False)


def checksum_of(file: InputFile, inputs: Sequence[str], like: str = "", kept: KeptBytes | None = None) -> str:
    """The store's own checksum of the file, or else a hash of its stored bytes. If it can, of the kind of `like`.

    A small file that has to be read for this is added to `kept`.
    """
    kind = like.partition(":")[0]
    if file.checksum is not None and (kind not in HASHES or file.checksum.startswith(kind)):
        return file.checksum
    with explained(f"read {file.source}"), _open(file, connect(inputs[file.input])) as stream:
        checksum = _checksum(kind if kind in HASHES else "xxh3", stream)
        if kept is not None and stream.tell() == file.size <= SMALL_FILE_BYTES:
            stream.seek(0)
            kept[file.source] = stream.read()
        return checksum


def _checksum(kind: str, stream: IO[bytes]) -> str:
    digest = HASHES[kind]()
    while block := stream.read(BLOCK_BYTES):
        digest.update(block)
    return f"{kind}:{digest.hexdigest()}"


def _open(file: InputFile, client: Client) -> AbstractContextManager[IO[bytes]]:
    is_small = file.size <= SMALL_FILE_BYTES
    if not isinstance(client, RemoteClient):
        return _read_local(file) if is_small else _guarded(file, client, client.open(file.path))
    # Without a version, nothing would show that two blocks come from the same file.
    if is_small or file.version is None or not client.serves_ranges(file.path, file.encoded):
        return _download(file, client)
    blocks = RangeFile(file.size, partial(_read_block, file, client), BLOCK_BYTES)
    return _guarded(file, client, io.BufferedReader(blocks, min(BLOCK_BYTES, io.DEFAULT_BUFFER_SIZE)))


def _read_local(file: InputFile) -> IO[bytes]:
    descriptor, content = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK), b""  # a pipe must not block the job
    try:
        while len(content) < file.size and (more := os.read(descriptor, file.size - len(content))):
            content += more
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    _require(file, len(content) == status.st_size == file.size and file.version in (None, version_of(status)))
    return io.BytesIO(content)


def _download(file: InputFile, client: RemoteClient) -> IO[bytes]:
    body, version = client.download(file.path, encoded=file.encoded)
    # A size of 0 may stand for one that the server did not give.
    _require(file, file.encoded or file.size in (0, body.seek(0, io.SEEK_END)))
    body.seek(0)
    kind = (file.checksum or "").partition(":")[0]
    if version is not None and file.version is not None:
        _require(file, version == file.version)
    elif kind == "xxh3":
        _require(file, _checksum(kind, body) == file.checksum)
    elif file.version is not None and not (kind in HASHES and _checksum(kind, body) == file.checksum):
        _require_as_listed(file, client)  # a matching hash saves this request
    body.seek(0)
    return body


def _read_block(file: InputFile, client: RemoteClient, start: int, end: int) -> bytes:
    body, version = client.download(file.path, start, end, file.encoded)
    with body:
        content = body.read()
    _require(file, len(content) == end - start and version in (None, file.version))
    return content


@contextmanager
def _guarded(file: InputFile, client: Client, stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Check the file once it has been read, and also before calling it corrupt."""
    with stream:
        if not isinstance(client, RemoteClient):
            _require_as_listed(file, client)
        try:
            yield stream
        except Exception as error:
            if not isinstance(error, CorpuspplError):
                _require_as_listed(file, client)
            raise
    _require_as_listed(file, client)


def _require_as_listed(file: InputFile, client: Client) -> None:
    entry = client.stat(file.path)
    _require(file, entry is not None and entry.size == file.size and file.version in (None, entry.version))


def _require(file: InputFile, is_unchanged: bool) -> None:
    if not is_unchanged:
        raise RunError(
            f"{file.source} changed after it was listed; run the command again once it is fully delivered "
            "(see --require-marker)"
        )
