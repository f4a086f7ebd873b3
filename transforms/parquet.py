"""Reading and filtering on the calling thread.

Arrow's own threads let go of their input only after the call has returned. If Python owns that input, as it does a
file object, its bytes or a numpy array, and the interpreter is exiting by then, the process aborts.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import acero


def open_parquet(file: Any, **options: Any) -> pq.ParquetFile:
    """Read it with `use_threads=False`. Each page that is read is checked against its checksum."""
    return pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True, **options)


def read_rows(file: Any, columns: Sequence[str] | None, condition: pc.Expression | None) -> pa.Table:
    """The condition may name only these columns. Row groups whose statistics rule it out are not read."""
    parquet = open_parquet(file)
    if condition is None:
        return parquet.read(columns, use_threads=False)
    groups = [[group.id] for group in ds.ParquetFileFormat().make_fragment(file).subset(condition).row_groups]
    tables = (parquet.read_row_groups(group, columns, use_threads=False) for group in groups or [[]])
    return pa.concat_tables(matching(rows, condition) for rows in tables)


def matching(rows: pa.Table, condition: pc.Expression) -> pa.Table:
    """As `Table.filter`, which always uses threads."""
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(rows))
    return acero.Declaration("filter", acero.FilterNodeOptions(condition), [source]).to_table(use_threads=False)
