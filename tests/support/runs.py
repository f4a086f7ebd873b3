import copy
import json
import signal
import subprocess
import sys
from functools import partial

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ONE_THREAD = ["--direct_num_workers=1"]


class Run:
    """A run as another program sees it: summary.json, and a plain glob over each folder."""

    def __init__(self, location):
        self.location = str(location)
        self.filesystem, self.root = fsspec.core.url_to_fs(self.location)
        self.filesystem.invalidate_cache()
        self.summary = json.loads(self.filesystem.cat_file(f"{self.root}/summary.json"))
        self.tokens = self._read("tokens", "doc_key", "position")
        self.documents = self._read("documents", "doc_key")
        self.rejected = self._read("rejected", "source", "record")

    def _read(self, table, *order):
        paths = self.filesystem.glob(f"{self.root}/{table}/*.parquet")
        tables = [pq.read_table(pa.BufferReader(self.filesystem.cat_file(path))) for path in paths]
        return pa.concat_tables(tables).sort_by([(name, "ascending") for name in order])

    def column(self, name):
        return self.documents[name].to_pylist()


def with_damaged_scores(parquet):
    """The bytes of a Parquet file, with one bit flipped at the end of its `nll` column."""
    content, footer = bytearray(parquet), pq.read_metadata(pa.BufferReader(parquet))
    scores = footer.row_group(0).column(footer.schema.names.index("nll"))
    content[scores.data_page_offset + scores.total_compressed_size - 1] ^= 1
    return bytes(content)


def assert_equal_runs(one, other, *, but=()):
    """Equal as the protocols page defines it. `but` names the columns that may differ."""
    inexact = {"nll", "bits_per_byte", *but}
    for table in ("tokens", "documents", "rejected"):
        left, right = getattr(one, table), getattr(other, table)
        exact = [name for name in left.column_names if name not in inexact]
        assert left.select(exact).equals(right.select(exact)), table
    np.testing.assert_allclose(one.tokens["nll"].to_numpy(), other.tokens["nll"].to_numpy(), atol=1e-3, rtol=0)
    for name in ("documents", "tokens", "bytes", "words", "nll", "bits_per_byte_ci95"):
        assert one.summary["total"][name] == pytest.approx(other.summary["total"][name], rel=1e-6)
    assert one.summary["total"]["nll"] == pytest.approx(np.nansum(one.tokens["nll"].to_numpy(), dtype=float), rel=1e-12)


def assert_same_rows(one, other):
    """Equal but for `doc_key`, which depends on the nights before. Rows are matched by `source` and `record`."""
    assert_equal_runs(_keyed_by_place(one), _keyed_by_place(other))
    for name in ("rejected", "sample", "text_stored", "protocol"):
        assert one.summary[name] == other.summary[name]
    groups = [{name: list(values) for name, values in run.summary["groups"].items()} for run in (one, other)]
    assert groups[0] == groups[1]


def _keyed_by_place(run):
    keyed, documents = copy.copy(run), run.documents.sort_by([("source", "ascending"), ("record", "ascending")])
    assert len(documents["doc_key"].unique()) == len(documents)
    places = pc.index_in(run.tokens["doc_key"], documents["doc_key"])
    keyed.tokens = run.tokens.set_column(0, "doc_key", places).sort_by(
        [("doc_key", "ascending"), ("position", "ascending")]
    )
    keyed.documents = documents.drop_columns("doc_key")
    return keyed


def start_command(*arguments, **options):
    """`corpusppl` in a process of its own."""
    return start_process([sys.executable, "-m", "corpusppl.pipeline", *arguments], **options)


def start_process(command, **options):
    # A shell's background job ignores Ctrl-C, and hands that down.
    options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
