"""SQL over the documents of whole runs, for the commands that join or rank them all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.errors import RunError, first_line
from ...schemas.option_types import PathOrUrl
from .stored_run import StoredRun

# Beyond this DuckDB spills to the temporary folder.
MEMORY_LIMIT = "1GB"
MAX_THREADS = 8
COLUMNS = """part INTEGER, doc_key BIGINT, hash UUID, groups MAP(VARCHAR, VARCHAR), tokens BIGINT, bytes BIGINT,
             nll DOUBLE, bits_per_byte DOUBLE, lossy BOOLEAN"""
READ_COLUMNS = ["doc_key", "text_hash", "groups", "tokens", "bytes", "nll", "bits_per_byte", "lossy"]


class QueryableRun(StoredRun):
    def __init__(self, database: Database, name: str, location: PathOrUrl) -> None:
        super().__init__(location)
        self.database, self.name = database, name

    @cached_property
    def documents(self) -> str:
        """The name of a table of the documents without their strings. Its `part` is an index into `parts`.

        DuckDB checks no page checksums, so it is handed the rows and does not read the files itself.
        """
        table, connection, first = f"{self.name}_documents", self.database.connection, self.database.runs[0]
        connection.execute(f"CREATE TEMP TABLE {table} ({COLUMNS})")
        # A part's name stands for its rows, so a part that the first run has too is not read again.
        theirs = {} if first is self else {name: place for place, name in enumerate(first.parts)}
        if shared := [{"other": theirs[name], "own": place} for place, name in enumerate(self.parts) if name in theirs]:
            rows = f"SELECT a.* REPLACE (own AS part) FROM {first.documents} a JOIN batch ON a.part = batch.other"
            connection.register("batch", pa.Table.from_pylist(shared))
            connection.execute(f"INSERT INTO {table} BY NAME {rows}")
        for batch in self.read_documents(READ_COLUMNS, skipped=theirs):
            connection.register("batch", batch)
            connection.execute(f"INSERT INTO {table} BY NAME SELECT * RENAME (text_hash AS hash) FROM batch")
        connection.unregister("batch")
        return table

    @cached_property
    def distinct_texts(self) -> str:
        """The name of a table like `documents`, with only the first copy of each text."""
        firsts = f"SELECT min(doc_key) AS doc_key FROM {self.documents} GROUP BY hash"
        return self.database.create(f"{self.name}_texts", f"FROM {self.documents} SEMI JOIN ({firsts}) USING (doc_key)")


class Database:
    """Users' strings reach a query only as parameters."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection, self.runs = connection, list[QueryableRun]()

    def open(self, location: PathOrUrl) -> QueryableRun:
        self.runs.append(QueryableRun(self, f"run{len(self.runs)}", location))
        return self.runs[-1]

    def create(self, name: str, query: str, **parameters: Any) -> str:
        self.connection.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}", parameters)
        return name

    def table(self, query: str, **parameters: Any) -> pa.Table:
        return self.connection.sql(query, params=parameters).to_arrow_table()

    def rows(self, query: str, **parameters: Any) -> list[Any]:
        return self.connection.execute(query, parameters).fetchall()


@contextmanager
def database() -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="corpusppl-") as spill:
        settings: dict[str, Any] = {
            "memory_limit": MEMORY_LIMIT,
            "threads": min(pa.cpu_count(), MAX_THREADS),
            "temp_directory": spill,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield Database(connection)
            except duckdb.Error as error:
                raise RunError(f"cannot query the run: {first_line(error)}") from None
