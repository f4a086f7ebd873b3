"""Parquet and Arrow files, of which only the needed columns are read."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....schemas.errors import UsageError
from ....schemas.options import ReadOptions
from ...parquet import open_parquet
from ..conversations import TOOLS_FIELD
from ..fields import folded
from ..hints import hint_for
from . import streams
from .streams import Record

MAX_BATCH_ROWS = 1024
BATCH_BYTES = 4 << 20
# Parquet decodes a page whole, so a small file could otherwise take any amount of memory.
MAX_MEAN_ROW_BYTES = 2 * streams.MAX_RECORD_CHARACTERS


def read_parquet(file: Any, options: ReadOptions) -> Iterator[Record]:
    metadata = pq.read_metadata(file)
    columns = _needed_columns(metadata.schema.to_arrow_schema(), options)
    leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    needed = [index for index, leaf in enumerate(leaves) if any(f"{leaf}.".startswith(f"{name}.") for name in columns)]
    parquet = open_parquet(file, metadata=metadata, buffer_size=streams.CHUNK)
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        size = sum(group.column(leaf).total_uncompressed_size for leaf in needed)
        row_bytes = size // max(group.num_rows, 1) + 1
        if row_bytes > MAX_MEAN_ROW_BYTES:
            raise ValueError(f"the rows of row group {index} are {streams.TOO_LARGE.reason}")
        # Dictionary encoding stores a repeated text once, so each decoded row could be as large as `size`.
        rows = min(BATCH_BYTES // row_bytes, max(64 * BATCH_BYTES // (size + 1), 16), MAX_BATCH_ROWS) or 1
        yield from _records(parquet.iter_batches(rows, [index], columns, use_threads=False), columns)


def read_arrow(file: Any, options: ReadOptions) -> Iterator[Record]:
    """Both of Arrow's layouts: Feather's, and the stream that Hugging Face datasets writes."""
    is_stream = file.read(6) != b"ARROW1"
    open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    file.seek(0)
    schema = open_reader(file).schema
    columns = _needed_columns(schema, options)
    file.seek(0)
    reader = open_reader(
        file, options=pa.ipc.IpcReadOptions(included_fields=list(map(schema.get_field_index, columns)))
    )
    yield from _records(reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)), columns)


def _needed_columns(schema: pa.Schema, options: ReadOptions) -> list[str]:
    def holding(*fields: str) -> list[str]:
        """The columns that are these fields, or that hold them, as `meta` holds `meta.language`."""
        return [name for name in schema.names if any(f"{folded(f)}.".startswith(f"{folded(name)}.") for f in fields)]

    if not holding(options.text_field):
        found = ", ".join(schema.names) + hint_for(schema.names)
        raise UsageError(f"no column {options.text_field!r} (see --text-field); found: {found}")
    text_columns = holding(*options.prompt_field, options.text_field)
    may_hold_messages = options.chat or any(pa.types.is_nested(schema.field(name).type) for name in text_columns)
    return holding(*options.fields(), TOOLS_FIELD) if may_hold_messages else holding(*options.fields())


def _records(batches: Iterable[pa.RecordBatch], columns: list[str]) -> Iterator[Record]:
    for batch in batches:
        for begin in range(0, len(batch), MAX_BATCH_ROWS):
            rows = batch.select(columns).slice(begin, MAX_BATCH_ROWS)
            try:
                yield from rows.to_pylist(maps_as_pydicts="lossy")
            except UnicodeDecodeError:
                yield from (_record(rows.slice(index, 1)) for index in range(len(rows)))


def _record(row: pa.RecordBatch) -> Record:
    try:
        return dict(row.to_pylist(maps_as_pydicts="lossy")[0])
    except UnicodeDecodeError:
        return streams.BadRecord("invalid UTF-8")
