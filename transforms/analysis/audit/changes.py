"""Which documents have come and gone. Only the parts that differ between two runs take part in this join."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import column, hash_strings, is_among, mix, ranks_within
from .measures import group_column
from .reference import Reference

NO_ROW = -1


class Side(IntEnum):
    NEW = 0
    """In a part that only the run has."""
    GONE = 1
    """In a part that only the baseline has."""
    SAMPLED_GONE = 2
    SAMPLED_CARRIED = 3
    """A row of the reference, from a part that is gone or from one that both runs have."""
    UNREADABLE = 4
    """It stands for a damaged part of the baseline."""


# `key` is the hash with the groups, since a text that moves to another group is new to that group.
ENTRY = np.dtype(
    [("hash", "u8"), ("key", "u8"), ("source", "u8"), ("side", "i1"), ("is_copy", "?"), ("batch", "i4"), ("row", "i4")]
)
# For a document of a new part. `origin` is its row in the reference.
MATCH = np.dtype([("row", "i4"), ("origin", "i4"), ("arrived", "?"), ("is_copy", "?")])


@dataclass
class Turnover:
    added: int = 0
    removed: int = 0
    """Documents whose text the other run lacks."""
    unreadable_parts: int = 0
    no_longer_copies: tuple[int, ...] = ()
    """Rows of the reference that were duplicates, and whose text now occurs less often."""

    def add(self, other: Turnover) -> None:
        self.added += other.added
        self.removed += other.removed
        self.unreadable_parts += other.unreadable_parts
        self.no_longer_copies += other.no_longer_copies


def entries(texts: pa.Table, fields: Sequence[str], side: Any, batch: int = 0) -> Any:
    found = np.zeros(len(texts), ENTRY)
    found["hash"] = found["key"] = column(texts, "hash")
    for field in fields:
        # Only the lower half changes, so entries that are sorted by hash are nearly sorted by key, which is faster.
        found["key"] ^= mix(found["key"], hash_strings(texts[group_column(field)])) >> np.uint64(32)
    found["source"], found["side"], found["batch"] = hash_strings(texts["source"]), side, batch
    found["row"] = np.arange(len(texts))
    return found


def sampled_entries(reference: Reference, fields: Sequence[str], gone: Collection[str]) -> Any:
    sides = np.where(is_among(reference.texts["part"], gone), Side.SAMPLED_GONE, Side.SAMPLED_CARRIED)
    found = entries(reference.texts, fields, sides)
    found["is_copy"] = column(reference.texts, "duplicates")
    return found[reference.is_present]


def unreadable_entries(count: int) -> Any:
    found = np.zeros(count, ENTRY)
    found["side"] = Side.UNREADABLE
    return found


def in_order(matched: Iterable[bytes]) -> Any:
    """The matches of one batch, from all buckets."""
    matches = np.frombuffer(b"".join(matched), MATCH)
    return matches[np.argsort(matches["row"])]


def split(records: Any, by: Any) -> Iterator[tuple[int, bytes]]:
    order = np.argsort(by, kind="stable")
    numbers, starts = np.unique(by[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        yield number, records[rows].tobytes()


def _occurrences(values: Any, among: Any) -> Any:
    ordered = np.sort(among)
    return np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)


def match(bucket: Iterable[bytes]) -> tuple[list[tuple[int, bytes]], Turnover]:
    """Join all the entries of some hashes. Gives the matches by batch."""
    every = np.frombuffer(b"".join(bucket), ENTRY)
    every = every[np.lexsort((every["row"], every["batch"], every["hash"]))]
    new, gone, sampled_gone, carried, unreadable = (every[every["side"] == side] for side in Side)
    # The reference's rows stand in for the documents of a part that cannot be read.
    gone = np.concatenate([gone, sampled_gone[~np.isin(sampled_gone["key"], gone["key"])]])

    # Of several documents with one key, those that are still in the same file are the old ones.
    has_moved = ~np.isin(mix(new["key"], new["source"]), mix(gone["key"], gone["source"]))
    ranks, before = ranks_within(new["key"], has_moved), _occurrences(new["key"], gone["key"])
    matches = np.zeros(len(new), MATCH)
    matches["row"], matches["arrived"] = new["row"], ranks >= before
    is_carried = np.isin(new["hash"], carried["hash"])
    matches["is_copy"] = matches["arrived"] & (is_carried | (ranks_within(new["hash"], matches["arrived"]) > 0))

    # Where a text now occurs less often, its copies count as the ones that went, wherever they lie.
    sampled = np.concatenate([sampled_gone, carried[carried["is_copy"]]])
    fewer = _occurrences(sampled["key"], gone["key"]) - _occurrences(sampled["key"], new["key"])
    has_left = ranks_within(sampled["key"], ~sampled["is_copy"], sampled["side"]) < fewer
    stayed = sampled[~has_left & (sampled["side"] == Side.SAMPLED_GONE)]
    from_last = np.minimum(before, _occurrences(new["key"], new["key"])) - 1 - ranks
    pairs = mix(stayed["key"], ranks_within(stayed["key"], ~stayed["is_copy"]))
    places = pc.index_in(mix(new["key"], from_last), pa.array(pairs)).fill_null(len(stayed)).to_numpy()
    matches["origin"] = np.append(stayed["row"], NO_ROW)[places]

    turnover = Turnover(
        added=int((~is_carried & ~np.isin(new["hash"], gone["hash"])).sum()),
        removed=int((~np.isin(gone["hash"], np.concatenate([new["hash"], carried["hash"]]))).sum()),
        unreadable_parts=len(unreadable),
        no_longer_copies=tuple(sampled["row"][has_left & (sampled["side"] == Side.SAMPLED_CARRIED)].tolist()),
    )
    return list(split(matches, new["batch"])), turnover
