"""What the readers share: limits, decompression, decoding and bounded lines."""

import bz2
import gzip
import io
import lzma
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from typing import Any, TextIO

from ..fields import MAX_NESTING

MAX_DOCUMENT_BYTES = 32 << 20
# Room for a document at the limit whose text is all \uXXXX escapes, and for its metadata.
MAX_RECORD_CHARACTERS = 4 * MAX_DOCUMENT_BYTES
# A line that is too long is skipped. One longer than this fails the file, since skipping it could take hours.
MAX_SKIPPED_CHARACTERS = 1 << 30
# A small compressed file can hold billions of blank or bad lines.
MAX_USELESS_IN_A_ROW = 1_000_000
CHUNK = 1 << 20
# No UTF-8 text, and no file of another format here, begins so.
GZIP_MAGIC = b"\x1f\x8b\x08"


def _fail_on_trailing_data(reader: Any) -> Any:
    """Python's bzip2 and xz readers take a damaged later member for junk and drop it. No public option stops that."""
    reader._buffer.raw._trailing_error = ()
    return reader


class _XzAfterPadding:
    """Decompresses a later stream of an xz file. The format allows null bytes after each, which Python refuses."""

    def __init__(self, **options: Any) -> None:
        self.stream, self.has_begun = lzma.LZMADecompressor(**options), False
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if not self.has_begun and not (data := data.lstrip(b"\0")):
            self.eof = True
            return b""
        text, self.has_begun = self.stream.decompress(data, max_length), True
        self.eof, self.needs_input, self.unused_data = self.stream.eof, self.stream.needs_input, self.stream.unused_data
        return text


def _open_xz(file: Any) -> Any:
    reader = _fail_on_trailing_data(lzma.LZMAFile(file))  # noqa: SIM115
    reader._buffer.raw._decomp_factory = _XzAfterPadding
    return reader


# All of these raise on a truncated file. fsspec's zstd reader does not, and would lose documents.
COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys([".gz", ".gzip"], gzip.open),
    ".bz2": lambda file: _fail_on_trailing_data(bz2.BZ2File(file)),
    ".xz": _open_xz,
    **dict.fromkeys(
        [".zst", ".zstd"], lambda file: zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    ),
}


@dataclass(frozen=True)
class BadRecord:
    reason: str


Record = dict[str, Any] | BadRecord

TOO_LARGE = BadRecord(f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
TOO_DEEP = BadRecord(f"nested more than {MAX_NESTING} levels deep")


def decompressed(file: Any, suffix: str | None) -> Any:
    """An object stored with `Content-Encoding: gzip` has a layer of gzip that its name may not show."""
    start = _first_bytes(file, len(GZIP_MAGIC))
    if suffix is not None and not start:
        raise EOFError("the file is empty, so it was cut off before its first byte")
    if start == GZIP_MAGIC:
        file = gzip.GzipFile(fileobj=file, mode="rb")
        if suffix in (".gz", ".gzip") and not starts_with(file, GZIP_MAGIC):
            return file
    return file if suffix is None else COMPRESSIONS[suffix](file)


def starts_with(file: Any, magic: bytes) -> bool:
    return _first_bytes(file, len(magic)) == magic


def _first_bytes(file: Any, count: int) -> bytes:
    start: bytes = file.read(count)
    file.seek(0)
    return start


def decoded(file: Any, encoding: str) -> io.TextIOWrapper:
    """Text with every line end as \\n. Invalid bytes become lone surrogates, which `is_decodable` finds."""
    if encoding == "utf-8" and file.read(len(BOM_UTF8)) != BOM_UTF8:  # faster than the utf-8-sig codec
        file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="surrogateescape")


def decoded_utf8(content: bytes) -> str:
    """The text that `decoded` gives, which takes longer to set up than a small file takes to decode."""
    return content.removeprefix(BOM_UTF8).decode(errors="surrogateescape").replace("\r\n", "\n").replace("\r", "\n")


def is_decodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def undecodable(encoding: str) -> BadRecord:
    return BadRecord(f"invalid {encoding.upper()} (see --encoding)")


def bounded_lines(text: TextIO) -> Iterator[str | None]:
    """Each line, or None for one that is too long to hold."""
    blank = 0
    while line := text.readline(MAX_RECORD_CHARACTERS):
        blank = blank + 1 if line.isspace() else 0
        if blank > MAX_USELESS_IN_A_ROW:
            raise ValueError(f"it has more than {MAX_USELESS_IN_A_ROW:,} blank lines in a row")
        if len(line) < MAX_RECORD_CHARACTERS or line.endswith("\n"):
            yield line
            continue
        skipped = len(line)
        while line and not line.endswith("\n"):
            line = text.readline(CHUNK)
            skipped += len(line)
            if skipped > MAX_SKIPPED_CHARACTERS:
                raise ValueError(f"it has a line of more than {MAX_SKIPPED_CHARACTERS >> 30} GiB")
        yield None
