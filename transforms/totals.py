"""Sum the rows of `documents`, overall and by group."""

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.errors import UsageError
from ..schemas.totals import Sums, Totals
from .arrays import Floats, Ints

MAX_GROUPS = 50_000
LEAST_SHARE_LEFT = 1e-3
SUMMED_COLUMNS = ("groups", "tokens", "bytes", "characters", "words", "nll", "lossy")
COUNTS = sum(field.type is int for field in fields(Sums))
"""The fields of `Sums` start with this many integers."""


class Grouping(NamedTuple):
    """One field's groups: document `rows[i]` has the value `values[codes[i]]`."""

    values: list[str]
    rows: Ints
    codes: Ints


class GroupSums(NamedTuple):
    """`Totals` as one array, which is much quicker to store and to merge."""

    values: dict[str, list[str]]
    sums: Floats  # [1 + groups, fields of Sums]: the total, then each field's values in turn

    @classmethod
    def of(cls, documents: pa.Table, groupings: dict[str, Grouping]) -> GroupSums:
        tokens, size, characters, words, nll, lossy = (documents[name].to_numpy() for name in SUMMED_COLUMNS[1:])
        counts = [np.ones(len(nll)), tokens > 0, lossy, tokens, size, characters, words]
        products = [nll * nll, tokens * tokens, size * size, nll * tokens, nll * size]
        columns = np.array([*counts, nll, *products], np.float64)  # [fields of Sums, documents]
        sums = [columns.sum(axis=1)[None]]
        for values, rows, codes in groupings.values():
            sums.append(np.array([np.bincount(codes, column[rows], len(values)) for column in columns]).T)
        return cls({name: grouping.values for name, grouping in groupings.items()}, np.concatenate(sums))

    @classmethod
    def merged(cls, many: Sequence[GroupSums]) -> GroupSums:
        values: dict[str, set[str]] = {}
        for one in many:
            for name, own in one.values.items():
                values.setdefault(name, set()).update(own)
        ordered = {name: sorted(own) for name, own in values.items()}
        row_of = {key: row for row, key in enumerate(_keys(ordered), 1)}
        rows = [row for one in many for row in (0, *map(row_of.__getitem__, _keys(one.values)))]
        columns = np.concatenate([one.sums for one in many]).T
        return cls(ordered, np.array([np.bincount(rows, column) for column in columns], np.float64).T)

    def without(self, gone: GroupSums) -> GroupSums | None:
        """None if so little is left of a sum that the rounding of the subtraction would show."""
        left = GroupSums.merged([self, GroupSums(gone.values, -gone.sums)])
        before = GroupSums.merged([self, GroupSums(gone.values, 0 * gone.sums)])  # with the same rows as `left`
        stays = left.sums[:, 0] > 0  # which counts the documents
        stays[0] = True
        if (left.sums < LEAST_SHARE_LEFT * before.sums)[stays, COUNTS:].any():
            return None
        is_kept = iter(stays[1:])
        values = {name: [value for value in own if next(is_kept)] for name, own in left.values.items()}
        return GroupSums(values, left.sums[stays])

    def totals(self) -> Totals:
        counts, reals = self.sums[:, :COUNTS].astype(np.int64).tolist(), self.sums[:, COUNTS:].tolist()
        sums = (Sums(*left, *right) for left, right in zip(counts, reals, strict=True))
        return Totals(next(sums), {name: {value: next(sums) for value in own} for name, own in self.values.items()})


def require_few_groups(name: str, count: int) -> None:
    if count > MAX_GROUPS:
        raise UsageError(f"--group-by {name}: more than {MAX_GROUPS:,} different values; choose a coarser field")


def group_documents(documents: pa.Table) -> dict[str, Grouping]:
    entries = documents["groups"].combine_chunks().cast(pa.list_(pa.struct({"key": pa.string(), "value": pa.string()})))
    names, labels = entries.flatten().flatten()
    owners, groupings = pc.list_parent_indices(entries), {}
    for name in names.unique():
        is_field = pc.equal(names, name)
        coded = labels.filter(is_field).dictionary_encode()
        rows, codes = owners.filter(is_field).to_numpy(), coded.indices.to_numpy().astype(np.intp)
        groupings[name.as_py()] = Grouping(coded.dictionary.to_pylist(), rows, codes)
    return groupings


def sum_documents(documents: pa.Table) -> Totals:
    """`documents` has at least `SUMMED_COLUMNS`."""
    return GroupSums.of(documents, group_documents(documents)).totals()


def _keys(values: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, own in values.items() for value in own]
