"""A profile: the small sums, counts and samples that stand for a part's rows, or for those of a whole run."""

import json
import struct
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from ..schemas.totals import Sums, Totals
from .arrays import Ints
from .profile_tables import Contexts, Extremes, Histogram, PartRows, Passages, TokenTypes, name_hash
from .totals import GroupSums

# Merging many profiles in one step spreads the fixed cost of each numpy call over them all.
MERGED_AT_ONCE = 32
# The checksum of all that follows it, the length of the JSON header, and the length of the uncompressed columns.
PREAMBLE = struct.Struct("<8sQQ")
CODEC = pa.Codec("zstd", 1)


class Tables(NamedTuple):
    """To add a table, give it `of`, `merged` and `without` as those of profile_tables.py have, and list it here."""

    token_types: TokenTypes
    contexts: Contexts
    histogram: Histogram
    extremes: Extremes
    passages: Passages


KINDS: list[Any] = list(Tables.__annotations__.values())
COLUMNS = [f"{name}.{column}" for name, kind in zip(Tables._fields, KINDS, strict=True) for column in kind._fields]


class _Piece(NamedTuple):
    groups: GroupSums
    columns: list[Ints]  # as COLUMNS names them


class Profile:
    """Tables merge to the same result in any order, and totals do so up to the rounding of a float64 sum."""

    def __init__(self, *pieces: _Piece, encoded: bytes | None = None) -> None:
        self._pieces = list(pieces)
        self._encoded = encoded  # kept, because Beam pickles an element at each step to estimate its size

    @classmethod
    def of(cls, documents: pa.Table, tokens: pa.Table, part: str) -> Self:
        """Derive a part's profile from its rows. `part` is its name, by which the samples are found again."""
        rows = PartRows.of(documents, tokens, part)
        columns = [column for kind in KINDS for column in kind.of(rows)]
        return cls(_Piece(GroupSums.of(documents, rows.groupings), columns))

    def add(self, other: Profile) -> None:
        if other._pieces:
            self._encoded = None if self._pieces else other._encoded
        self._pieces += other._pieces
        if len(self._pieces) > MERGED_AT_ONCE:
            self._merged()

    def without(self, gone: Profile, parts: Iterable[str]) -> Profile | None:
        """Take out `parts`, whose merged profile is `gone`. None if only merging the other parts can give the rest."""
        hashes = np.fromiter(map(name_hash, parts), np.int64)
        groups = self._merged().groups.without(gone._merged().groups)
        pairs = zip(self._all_rows(), gone._all_rows(), strict=True)
        tables: list[Any] = [own.without(other, hashes) for own, other in pairs]  # type: ignore[attr-defined]
        if groups is None or any(table is None for table in tables):
            return None
        return Profile(_Piece(groups, [column for table in tables for column in table]))

    @property
    def total(self) -> Sums:
        """As `totals.total`, without the cost of the groups."""
        return GroupSums({}, self._merged().groups.sums[:1]).totals().total

    @property
    def totals(self) -> Totals:
        return self._merged().groups.totals()

    @property
    def tables(self) -> Tables:
        tables = self._all_rows()
        return tables._replace(extremes=tables.extremes.best(), passages=tables.passages.best())

    def _all_rows(self) -> Tables:
        return _tables([column.astype(np.int64, copy=False) for column in self._merged().columns])

    def to_bytes(self) -> bytes:
        self._encoded = self._encoded or self._encode()
        return self._encoded

    def _encode(self) -> bytes:
        groups, columns = self._merged()
        columns = [column.astype(_narrowest(column)) for column in columns]
        layout = {name: (column.dtype.str, len(column)) for name, column in zip(COLUMNS, columns, strict=True)}
        header = json.dumps({"groups": groups.values, "columns": layout}, separators=(",", ":")).encode()
        body = b"".join([header, *(column.tobytes() for column in columns), groups.sums.astype("<f8").tobytes()])
        rest = PREAMBLE.pack(b"", len(header), len(body))[8:] + CODEC.compress(body, asbytes=True)
        return xxhash.xxh3_64_digest(rest) + bytes(rest)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Raises ValueError if the content is damaged."""
        if len(content) < PREAMBLE.size or xxhash.xxh3_64_digest(content[8:]) != content[:8]:
            raise ValueError("the profile does not match its checksum")
        _, offset, size = PREAMBLE.unpack_from(content)
        body = CODEC.decompress(content[PREAMBLE.size :], size, asbytes=True)
        header, columns = json.loads(body[:offset]), {}
        for name, (dtype, length) in header["columns"].items():
            columns[name] = np.frombuffer(body, dtype, length, offset)
            offset += columns[name].nbytes
        sums = np.frombuffer(body, "<f8", offset=offset).reshape(-1, len(fields(Sums)))
        return cls(_Piece(GroupSums(header["groups"], sums), [columns[name] for name in COLUMNS]), encoded=content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile.from_bytes, (self.to_bytes(),)

    def _merged(self) -> _Piece:
        if not self._pieces:
            return _Piece(GroupSums({}, np.zeros((1, len(fields(Sums))))), [np.zeros(0, np.int64)] * len(COLUMNS))
        if len(self._pieces) > 1:
            groups, columns = zip(*self._pieces, strict=True)
            joined: list[Any] = [
                *_tables([np.concatenate(same, dtype=np.int64) for same in zip(*columns, strict=True)])
            ]
            self._pieces = [_Piece(GroupSums.merged(groups), [column for one in joined for column in one.merged()])]
        return self._pieces[0]


def _tables(columns: list[Ints]) -> Tables:
    remaining = iter(columns)
    return Tables._make(kind._make(next(remaining) for _ in kind._fields) for kind in KINDS)


def _narrowest(column: Ints) -> str:
    low, high = column.min(initial=0), column.max(initial=0)
    return "<i8" if low < 0 or high >> 32 else "<u4" if high >> 16 else "<u2" if high >> 8 else "u1"
