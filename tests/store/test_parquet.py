"""Arrow's threads never get a Python object, since releasing one while Python exits aborts the process."""

import io
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from corpusppl.schemas.options import ReadOptions
from corpusppl.schemas.tables import TOKENS
from corpusppl.transforms.analysis.select.verbatim.binary import copy_parquet
from corpusppl.transforms.parquet import matching
from corpusppl.transforms.read.formats.columnar import read_parquet
from corpusppl.transforms.store.clients import RemoteClient
from corpusppl.transforms.store.parts import encode_table
from corpusppl.transforms.store.run_folder import RunFolder, part_file

COUNT, DOCUMENT = 600_000, 1000  # in tokens: three row groups


@pytest.fixture(scope="module")
def tokens():
    columns = dict.fromkeys(TOKENS.names, np.zeros(COUNT, np.int32))
    columns |= {"doc_key": np.arange(COUNT) // DOCUMENT, "nll": np.random.default_rng(0).random(COUNT, np.float32)}
    return pa.table(columns, TOKENS.with_metadata({"note": "kept"}))


@pytest.fixture
def run(tokens, tmp_path):
    folder = RunFolder(f"memory://{tmp_path.name}")
    folder.write(part_file("tokens", "a"), encode_table("tokens", tokens), scratch="")
    yield folder
    folder.remove("tokens")


@pytest.fixture
def requests(monkeypatch):
    """The thread of each read from a store."""
    made, read = [], RemoteClient.read

    def recorded(client, path, start, end):
        made.append(threading.get_ident())
        return read(client, path, start, end)

    monkeypatch.setattr(RemoteClient, "read", recorded)
    return made


@pytest.mark.parametrize(("keys", "most_requests"), [(None, 8), ([3], 3), ([262, 599], 6), ([600], 1)])
def test_a_part_is_read_on_the_callers_thread_in_few_requests(keys, most_requests, run, tokens, requests):
    condition = keys and pc.field("doc_key").isin(keys)
    rows = run.read_part("tokens", "a", filters=condition)
    assert rows.equals(tokens.filter(condition) if keys else tokens)
    assert rows.schema.metadata == tokens.schema.metadata
    assert set(requests) == {threading.get_ident()}
    assert len(requests) <= most_requests


def test_filtered_rows_are_released_on_the_callers_thread():
    threads = []

    class Keys(bytes):
        def __del__(self):
            threads.append(threading.get_ident())

    for _ in range(1000):  # `Table.filter` leaves only a few to its threads
        assert not matching(pa.table({"key": np.frombuffer(Keys(80), np.int64)}), pc.field("key") == 1)
    assert threads == [threading.get_ident()] * 1000


@pytest.mark.parametrize("read", [read_parquet, lambda *arguments: copy_parquet(*arguments).batches])
def test_an_input_file_is_read_on_the_callers_thread(read):
    threads = set()

    class File(io.BytesIO):
        def read(self, *size):
            threads.add(threading.get_ident())
            return super().read(*size)

    pq.write_table(pa.table({"text": ["mill"]}), file := File())
    assert len(list(read(file, ReadOptions()))) == 1
    assert threads == {threading.get_ident()}
