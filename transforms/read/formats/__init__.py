"""Readers of corpus files. Each yields a record's fields, or a `BadRecord`, for every record in order."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ....schemas.options import ReadOptions
from . import columnar, delimited, json_records, plain, webdataset, wet
from .streams import COMPRESSIONS, Record, decompressed, starts_with

READERS: dict[str, Callable[[Any, ReadOptions], Iterator[Record]]] = {
    "jsonl": json_records.read_lines,
    "json": json_records.read_json,
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
    "csv": partial(delimited.read_delimited, usual_delimiter=","),
    "tsv": partial(delimited.read_delimited, usual_delimiter="\t"),
    "text": plain.read_whole,
    "lines": plain.read_lines,
    "wet": wet.read_wet,
    "tar": webdataset.read_shard,
}

EXTENSIONS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".wet": "wet",
    ".tar": "tar",
    ".tgz": "tar",
}
# pandas and others name a Parquet file after the compression inside it, as in frame.parquet.gzip.
PARQUET_CODECS = (".snappy", ".brotli", ".lz4")


def split_name(name: str) -> tuple[str, str | None]:
    """A file's extension in lower case, and the compression suffix that follows it, if any."""
    stem, extension = _split_suffix(name.rpartition("/")[2].lower())
    if extension not in COMPRESSIONS and extension not in PARQUET_CODECS:
        return extension, None
    inner = _split_suffix(stem)[1]
    is_compression = extension in COMPRESSIONS or EXTENSIONS.get(inner) == "parquet"
    return (inner, extension) if is_compression else (extension, None)


def _split_suffix(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if dot else (name, "")


def format_of(name: str, chosen: str | None) -> str | None:
    return chosen or EXTENSIONS.get(split_name(name)[0])


def outer_compression(file: Any, name: str, kind: str) -> str | None:
    """The name's compression suffix, unless that only names the codec inside a Parquet file."""
    compression = split_name(name)[1]
    is_inner = compression in PARQUET_CODECS or (compression and kind == "parquet" and starts_with(file, b"PAR1"))
    return None if is_inner else compression


def read_records(file: Any, name: str, options: ReadOptions) -> Iterator[Record]:
    """The records of an open binary file. A truncated or corrupt file raises."""
    kind = options.format or EXTENSIONS[split_name(name)[0]]
    return READERS[kind](decompressed(file, outer_compression(file, name, kind)), options)
