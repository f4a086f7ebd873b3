"""How the tables of a profile are added up, and how parts are taken out again: as sums by key, or as best rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Flags, Ints, offsets_of

RESERVE = 4
"""A merged table of best rows holds this many times as many as are shown, so that some can leave with their parts."""
NO_PART = np.iinfo(np.int64).max


def sums_by_key(keys: Ints, counts: Ints, *others: Ints) -> list[Ints]:
    """The distinct keys in order, then each column's sums. Keys are small indices, and counts are positive."""
    size, columns = keys.max(initial=0) + 1, []
    for column in (counts, *others):
        columns.append(np.zeros(size, np.int64))
        np.add.at(columns[-1], keys, column)
    present = np.flatnonzero(columns[0] > 0)
    return [present, *(column[present] for column in columns)]


def difference(sums: Sequence[Ints], gone: Sequence[Ints]) -> list[Ints]:
    """Both are as `sums_by_key` gives them."""
    negated = [gone[0], *(-column for column in gone[1:])]
    return sums_by_key(*map(np.concatenate, zip(sums, negated, strict=True)))


def best_rows[AnyTable: tuple[Any, ...]](table: AnyTable, groups: Ints, count: int) -> AnyTable:
    """The rows with the highest `score` in each group, highest first. The lower `doc_key` wins a tie."""
    order, ranks = _ranked(table, groups)
    return _take(table, order[ranks < count])


def with_reserve[AnyTable: tuple[Any, ...]](table: AnyTable, groups: Ints, count: int) -> AnyTable:
    """Each group's best rows. If more were dropped, the first of those stays as a floor, with `NO_PART`.

    No row above a floor is missing, so the rows above it are still the best when some of them have left.
    """
    order, ranks = _ranked(table, groups)
    rows: Any = _take(table, order)
    is_floor = (rows.part == NO_PART) | (ranks >= RESERVE * count)
    rows.part[is_floor] = NO_PART
    floors_before = offsets_of(is_floor)[:-1]
    kept: AnyTable = _take(rows, floors_before == floors_before[np.arange(len(ranks)) - ranks])
    return kept


def best_without[AnyTable: tuple[Any, ...]](table: AnyTable, groups: Ints, count: int, parts: Ints) -> AnyTable | None:
    """None if fewer than `count` rows are left above a floor."""
    rows: Any = table
    stays = ~np.isin(rows.part, parts)
    best = best_rows(_take(rows, stays), groups[stays], count)
    return None if NO_PART in best.part else _take(table, stays)


def _ranked(table: Any, groups: Ints) -> tuple[Ints, Ints]:
    """The rows in the order of their groups and scores, and the rank of each of those within its group."""
    order = np.lexsort((table.doc_key, -table.score, groups))
    return order, np.arange(len(order)) - np.searchsorted(groups[order], groups[order])


def _take[AnyTable: tuple[Any, ...]](table: AnyTable, rows: Ints | Flags) -> AnyTable:
    return type(table)(*(column[rows] for column in table))
