"""All that one audit hands on to the next: a bounded sample of texts, and the findings that are open."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ....schemas.audit import Finding
from ...arrays import Flags, Ints
from .columns import column, digest, encode, is_among, joint_codes, mix, ranks_within, with_columns
from .measures import group_column

TEXTS_SAMPLED, TEXTS_OF_FINDINGS = 100_000, 50_000
"""The first is for each field."""
TEXTS_IN_A_ROW = 16
NIGHTS_REMEMBERED = 28
NO_FINDING = ""
DIGEST_BYTES = 32

# What the reference knows of a text, besides its measures. Nights count the audits, from 0 for the first.
HISTORY = {
    "priority": np.uint64(0),  # the lowest are sampled
    "weight": 1.0,  # how many documents the row stands for
    "duplicates": False,
    "arrived": 0,
    "last_seen": 0,
    "finding": NO_FINDING,
    "excess": 0.0,  # how far it shows its finding's fault
    "accepted": False,
}


class Count(BaseModel):
    """Documents or rejected records, of a whole."""

    count: int
    whole: int
    sample: float


class OpenFinding(BaseModel):
    finding: Finding
    """Without examples and tokens, which each night takes from its own rows."""
    token_ids: list[int] = []
    usual: Count | None = None
    """A finding about a count has no texts. It keeps the count from before it instead."""


class Notes(BaseModel):
    night: int
    parts: str = ""
    """A digest of the run's parts, which tells whether the reference is still that of its rows."""
    findings: list[OpenFinding] = []


@dataclass
class Reference:
    texts: pa.Table
    notes: Notes

    @property
    def is_present(self) -> Flags:
        present: Flags = column(self.texts, "last_seen") == self.notes.night
        return present

    @cached_property
    def passed(self) -> pa.Table:
        return self.texts.filter(has_passed(self.texts))

    def accepting(self, ids: Collection[str]) -> Reference:
        """These findings close, and their texts count as though the group had always had them."""
        is_accepted = is_among(self.texts["finding"], ids)
        texts = with_columns(
            self.texts,
            accepted=column(self.texts, "accepted") | is_accepted,
            arrived=np.where(is_accepted, 0, column(self.texts, "arrived")),
        )
        still_open = [one for one in self.notes.findings if one.finding.id not in ids]
        return replace(self, texts=texts, notes=self.notes.model_copy(update={"findings": still_open}))

    def to_bytes(self) -> bytes:
        """An Arrow stream, and then its SHA-256."""
        table, sink = (
            self.texts.replace_schema_metadata({"notes": self.notes.model_dump_json()}),
            pa.BufferOutputStream(),
        )
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table.combine_chunks())
        content = bytes(sink.getvalue())
        return content + hashlib.sha256(content).digest()

    @classmethod
    def from_bytes(cls, content: bytes | None) -> Reference | None:
        """None if the file is missing or damaged."""
        if not content or hashlib.sha256(content[:-DIGEST_BYTES]).digest() != content[-DIGEST_BYTES:]:
            return None
        table = pa.ipc.open_stream(content[:-DIGEST_BYTES]).read_all()
        return cls(table.replace_schema_metadata(), Notes.model_validate_json(table.schema.metadata[b"notes"]))


def parts_digest(parts: Iterable[str]) -> str:
    return digest(sorted(parts))


def has_passed(texts: pa.Table) -> Flags:
    flags: Flags = is_among(texts["finding"], [NO_FINDING]) | column(texts, "accepted")
    return flags


def deliveries(texts: pa.Table, field: str | None) -> Ints:
    """Number the texts by their file and their group."""
    files = encode(texts["source"])[0]
    return joint_codes(files, encode(texts[group_column(field)])[0]) if field else files


def with_history(texts: pa.Table, field: str | None, night: int) -> pa.Table:
    """Neighbours in a delivery are sampled together, so that a thin sample still shows how files differ."""
    codes, hashes = deliveries(texts, field), column(texts, "hash")
    stretches = joint_codes(codes, ranks_within(codes) // TEXTS_IN_A_ROW)
    sums = np.zeros(len(texts), np.uint64)
    np.add.at(sums, stretches, mix(hashes, column(texts, "doc_key")))
    priority = mix(sums[stretches]) >> np.uint64(17) << np.uint64(16) | hashes >> np.uint64(48)
    # Texts that were not read tell less, so they come last.
    priority |= (np.isnan(column(texts, "prose")) & ~column(texts, "empty")).astype(np.uint64) << np.uint64(63)
    return with_columns(texts, **HISTORY | {"priority": priority, "arrived": night, "last_seen": night})


def trim(texts: pa.Table, fields: Sequence[str]) -> pa.Table:
    """Small groups are kept whole, and the large ones share what is left. So do the files of the findings."""
    is_healthy = is_among(texts["finding"], [NO_FINDING])
    healthy, others = texts.filter(is_healthy), texts.filter(~is_healthy)
    groups = [encode(healthy[group_column(name)])[0] for name in fields] or [np.zeros(len(healthy), np.int64)]
    files = joint_codes(encode(others["finding"])[0], encode(others["source"])[0])
    return pa.concat_tables([_sample(healthy, groups, TEXTS_SAMPLED), _sample(others, [files], TEXTS_OF_FINDINGS)])


def _sample(texts: pa.Table, groupings: list[Ints], budget: int) -> pa.Table:
    if len(texts) <= budget:
        return texts
    is_kept = np.zeros(len(texts), bool)
    for groups in groupings:
        is_kept |= ranks_within(groups, column(texts, "priority")) < _largest_cap(np.bincount(groups), budget)
    groups = groupings[0]
    weights = np.bincount(groups, column(texts, "weight")) / np.bincount(groups, is_kept)
    return with_columns(texts, weight=weights[groups]).filter(is_kept)


def _largest_cap(sizes: Any, budget: int) -> int:
    """The largest cap, of at least 1, with sum(min(size, cap)) <= budget."""
    sizes = np.sort(sizes)
    even_shares = (budget - sizes.cumsum() + sizes) // np.arange(len(sizes), 0, -1)
    return max(int(even_shares.max()), 1)
