"""What a report draws, from a run's profile and a few of its parts. None of it grows with the run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..arrays import Floats, Ints, offsets_of
from ..profile_tables import BINS_PER_LOG, EXTREMES_KEPT, SCORE_UNITS, UNITS_PER_NAT, name_hash
from .show import StoredDocument, spell_token_types
from .stored_run import StoredRun

HISTOGRAM_BINS = 40
TOKEN_TYPES_LISTED, TOKEN_TYPES_CONSIDERED = 10, 40
FEWEST_OCCURRENCES = 3
LEAST_RATIO = 2
LEAST_EVIDENCE = 25
"""A G statistic this large comes by chance to about one of a million token types, if tokens are independent."""


class UnexpectedToken(NamedTuple):
    text: str
    occurrences: int
    mean_nll: float
    unigram_nll: float


class ShiftedToken(NamedTuple):
    text: str
    before: int
    now: int


class ExtremeDocument(NamedTuple):
    document: StoredDocument
    group: str | None
    group_rate: float
    """The bits per byte of its group, or of the run."""


def histograms(runs: Sequence[StoredRun]) -> tuple[Floats, list[Floats]]:
    """Shared bin edges in bits per byte, and each run's share of documents in them. The end bins take the rest."""
    tables = [run.tables.histogram for run in runs]
    ends = [
        end
        for table in tables
        if len(table.bin)
        for end in np.quantile(table.bin, [0.001, 0.999], weights=table.documents, method="inverted_cdf")
    ]
    low, high = min(ends, default=0), max(ends, default=0) + 1
    count = int(np.clip(2 * math.sqrt(runs[0].summary.total.documents), 10, HISTOGRAM_BINS))
    edges, shares = np.linspace(math.expm1(low / BINS_PER_LOG), math.expm1(high / BINS_PER_LOG), count + 1), []
    for table in tables:
        # The profile's bins are narrow, and documents are taken to lie evenly within each.
        counts = np.bincount(table.bin.clip(low, high - 1) - low, table.documents, high - low).astype(np.int64)
        below = np.interp(BINS_PER_LOG * np.log1p(edges), np.arange(low, high + 1), offsets_of(counts))
        shares.append(np.diff(below) / max(counts.sum(), 1))
    return edges, shares


def nll_by_context(run: StoredRun) -> tuple[Floats, Floats]:
    """Mean context and mean NLL, in bins that widen as the context grows."""
    table = run.tables.contexts
    return table.context / table.tokens, table.nll / table.tokens / UNITS_PER_NAT


def unexpected_tokens(run: StoredRun) -> list[UnexpectedToken]:
    """The token types that the model predicts worse than their frequency in this corpus does, by total nats.

    Frequency alone gives a token the NLL log((all tokens - 1) / (occurrences - 1)). The model beats that on a word
    that is common everywhere, but not on one that is common only here, such as leftover markup.
    """
    types = run.tables.token_types
    unigram = np.log(max(types.occurrences.sum() - 1, 1) / np.maximum(types.occurrences - 1, 1))
    means = types.nll / types.occurrences / UNITS_PER_NAT
    excess = types.occurrences * (means - unigram) * (types.occurrences >= FEWEST_OCCURRENCES)
    rows = _highest(excess, TOKEN_TYPES_CONSIDERED)
    rows = rows[~np.isin(types.token_id[rows], _mostly_first(run, types.token_id[rows]))][:TOKEN_TYPES_LISTED]
    texts = spell_token_types(run, types.token_id[rows])
    return [UnexpectedToken(texts[types.token_id[at]], types.occurrences[at], means[at], unigram[at]) for at in rows]


def _mostly_first(run: StoredRun, token_ids: Ints) -> list[int]:
    """Those that mostly open a document, where the model has nothing to go on. Each is judged by one part."""
    wanted = run.parts_holding(token_ids)

    def judge(part: str) -> list[int]:
        is_wanted = pc.field("token_id").isin(wanted[part]) & pc.field("nll").is_valid()
        rows = run.folder.read_part("tokens", part, ["token_id", "context", "nll"], is_wanted)
        ids, contexts = rows["token_id"].to_numpy(), rows["context"].to_numpy()
        return [token_id for token_id in wanted[part] if np.mean(contexts[ids == token_id] == 0) > 0.5]

    return [token_id for found in run.folder.map(judge, list(wanted)) for token_id in found]


def shifted_tokens(baseline: StoredRun, run: StoredRun) -> list[ShiftedToken]:
    """The token types whose share of all tokens has at least doubled or halved, by Dunning's G statistic."""
    tables = [one.tables.token_types for one in (baseline, run)]
    ids = np.union1d(*(table.token_id for table in tables))
    counts = np.zeros((2, len(ids)), np.int64)  # [baseline and run, token types]
    for own, table in zip(counts, tables, strict=True):
        own[np.searchsorted(ids, table.token_id)] = table.occurrences
    totals = counts.sum(axis=1, keepdims=True).clip(min=1)
    expected, shares = counts.sum(axis=0) * (totals / totals.sum()), counts / totals
    evidence = 2 * (counts * np.log(counts.clip(min=1) / expected)).sum(axis=0)
    rows = _highest((evidence - LEAST_EVIDENCE) * (shares.max(axis=0) >= LEAST_RATIO * shares.min(axis=0)))
    texts = spell_token_types(run, ids[rows])
    texts |= spell_token_types(baseline, set(ids[rows]) - texts.keys())
    return [ShiftedToken(texts[ids[at]], *counts[:, at]) for at in rows]


def extreme_documents(run: StoredRun, sign: int) -> list[ExtremeDocument]:
    """Those furthest above (sign 1) or below (sign -1) their group's bits per byte, allowing for their length."""
    table, groups = run.tables.extremes, next(iter(run.summary.groups.values()), {})
    values, found = {name_hash(value): value for value in groups}, []
    for row in np.flatnonzero(table.sign == sign):
        value = values.get(table.group[row])
        if rate := (run.summary.total if value is None else groups[value]).bits_per_byte:
            found.append((table.score[row] / SCORE_UNITS - sign * math.log(rate), row, value, rate))
    return [
        ExtremeDocument(StoredDocument(run, run.part_named(table.part[row]), int(table.doc_key[row])), value, rate)
        for excess, row, value, rate in sorted(found, reverse=True)[:EXTREMES_KEPT]
        if excess > 0
    ]


def _highest(values: Floats, count: int = TOKEN_TYPES_LISTED) -> Ints:
    rows = np.argsort(-values, kind="stable")[:count]
    return rows[values[rows] > 0]
