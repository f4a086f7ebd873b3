"""Copiers of the formats that are not read line by line."""

import tarfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from warcio.archiveiterator import WARCIterator

from .....schemas.options import ReadOptions
from ....parquet import open_parquet
from ....read.formats import streams
from ....read.formats.webdataset import MEMBER_NAME
from .copier import BATCH_BYTES, Copier, raw_copier

PARQUET_BATCH_ROWS = 1024


def copy_whole(file: Any, options: ReadOptions) -> Copier:
    return raw_copier([file.read()], list)


def copy_parquet(file: Any, options: ReadOptions) -> Copier:
    metadata = pq.read_metadata(file)
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    # Spark writes microseconds as INT96, with dates such as 9999-12-31 that nanoseconds cannot hold.
    unit = None if b"ARROW:schema" in (metadata.metadata or {}) else "us"
    parquet = open_parquet(file, buffer_size=streams.CHUNK, coerce_int96_timestamp_unit=unit)

    def join(chunks: Sequence[pa.RecordBatch]) -> list[bytes]:
        codec, sink = metadata.row_group(0).column(0).compression, pa.BufferOutputStream()
        rows = pa.Table.from_batches(chunks).combine_chunks()
        with pq.ParquetWriter(
            sink,
            rows.schema,
            store_schema=False,
            compression={"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec),
            use_deprecated_int96_timestamps=any(leaf.physical_type == "INT96" for leaf in leaves),
            use_compliant_nested_type=not any(".list.item" in leaf.path for leaf in leaves),
            store_decimal_as_integer=any(
                leaf.converted_type == "DECIMAL" and leaf.physical_type.startswith("INT") for leaf in leaves
            ),
        ) as writer:
            writer.write_table(rows)
            writer.add_key_value_metadata(metadata.metadata or {})  # which holds Arrow's, pandas' or Spark's own types
        return [bytes(sink.getvalue())]

    def batches() -> Iterator[pa.RecordBatch]:
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            rows = min(BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), PARQUET_BATCH_ROWS) or 1
            yield from parquet.iter_batches(rows, [index], use_threads=False)

    return Copier(_takeable(batches(), parquet.schema_arrow), join)


def copy_arrow(file: Any, options: ReadOptions) -> Copier:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)

    def join(chunks: Sequence[pa.RecordBatch]) -> list[bytes]:
        sink, settings = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(unify_dictionaries=True)
        with (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(sink, reader.schema, options=settings) as writer:
            writer.write_table(pa.Table.from_batches(chunks).cast(reader.schema))
        return [bytes(sink.getvalue())]

    batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    return Copier(_takeable(batches, reader.schema), join)


def _takeable(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Arrow cannot take rows of string views, which Polars writes. So they are plain strings until they are joined."""
    plain = pa.schema(map(_without_views, schema))
    return batches if plain.equals(schema) else (batch.cast(plain) for batch in batches)


def _without_views(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(*map(_without_views, (kind.key_field, kind.item_field)), kind.keys_sorted))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(_without_views(kind.value_field), getattr(kind, "list_size", -1)))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return field.with_type(pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary())
    return field


def copy_wet(file: Any, options: ReadOptions) -> Copier:
    """Each file starts with the `warcinfo` record. Readers of WARC need each record to be compressed by itself."""
    information: list[bytes] = []

    def records() -> Iterator[bytes]:
        for entry in WARCIterator(file, no_record_parse=True):
            # A longer record was rejected, so it is never copied.
            raw = entry.rec_headers.to_bytes() + entry.raw_stream.read(streams.MAX_DOCUMENT_BYTES) + b"\r\n\r\n"
            if entry.rec_type == "conversion":
                yield raw
            elif entry.rec_type == "warcinfo" and not information:
                information.append(raw)

    return raw_copier(records(), lambda pages: information + pages)


def copy_shard(file: Any, options: ReadOptions) -> Copier:
    """A sample is copied with all of its members, also those that scoring does not read, such as images."""

    def members() -> Iterator[tuple[str, bytes]]:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # which would grow with the shard
                if member.isfile() and (name := MEMBER_NAME.fullmatch(member.name)):
                    content = archive.extractfile(member).read()  # type: ignore[union-attr]
                    yield name["key"], member.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)

    samples = (b"".join(raw for _, raw in own) for _, own in groupby(members(), lambda member: member[0]))
    return raw_copier(samples, lambda taken: [b"".join([*taken, bytes(2 * tarfile.BLOCKSIZE)])])
