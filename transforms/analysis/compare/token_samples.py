"""A sample of the scored tokens of a run and of each of its groups. What it reads does not grow with the run.

A run's documents are cut into blocks, which are put in an order that follows from their texts' hashes. Each group
takes the first blocks that hold some of it. So groups that are mixed within files share their blocks.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....schemas.tables import PARQUET_OPTIONS
from ...arrays import Ints, ranges
from ..database import QueryableRun
from .distance import TEXT_BITS, TokenSample

BLOCK_TOKENS = PARQUET_OPTIONS["tokens"]["row_group_size"]
BLOCKS_FOR_A_GROUP = 16
"""A group takes more blocks than this only if these hold too few of its tokens."""
TOKENS_FOR_A_GROUP, TOKENS_FOR_A_FIELD = 1 << 16, 1 << 22
GROUPS_SAMPLED = 1000
# The most tokens that are read to give each group its first block, and the most once any group has a second.
TOKENS_FOR_FIRST_BLOCKS, TOKENS_READ = 1 << 27, 1 << 25
TOKENS_THAT_A_REQUEST_COSTS = 1 << 15


class TokenSamples(NamedTuple):
    whole: TokenSample | None
    groups: dict[str, dict[str, TokenSample]]
    """Groups without a scored token are missing, and so are those that the limits leave out."""


def sample_tokens(run: QueryableRun) -> TokenSamples:
    groups = _wanted_groups(run)
    picks = _pick_documents(run, groups)
    blocks = np.flatnonzero(np.diff(picks["lot"].to_numpy(), prepend=-1, append=-1))
    drawn = run.folder.map(lambda at: _draw(run, picks[blocks[at] : blocks[at + 1]]), range(len(blocks) - 1))
    sides, texts, token_ids = np.concatenate([np.zeros((3, 0), np.int64), *drawn], axis=1)
    order = np.argsort(sides.astype(np.int32), kind="stable")
    whole, by_field = None, {field: dict[str, TokenSample]() for field in run.fields}
    for group, rows in zip(groups, np.split(order, np.bincount(sides, minlength=len(groups)).cumsum()), strict=False):
        sample = TokenSample.of(texts[rows], token_ids[rows]) if len(rows) else None
        if group["field"] is None:
            whole = sample
        elif sample:
            by_field[group["field"]][group["key"]] = sample
    return TokenSamples(whole, by_field)


def _wanted_groups(run: QueryableRun) -> list[dict[str, Any]]:
    """The whole run, then the largest groups of each field. A `side` is an index into this list."""
    groups: list[dict[str, Any]] = [{"field": None, "key": "", "wanted": TOKENS_FOR_A_GROUP}]
    for field, figures in run.summary.groups.items():
        largest = sorted(figures, key=lambda value: -figures[value].tokens)[:GROUPS_SAMPLED]
        wanted = min(TOKENS_FOR_A_GROUP, TOKENS_FOR_A_FIELD // max(len(largest), 1))
        groups += [{"field": field, "key": value, "wanted": wanted} for value in largest]
    return [group | {"side": side} for side, group in enumerate(groups)]


def _pick_documents(run: QueryableRun, groups: list[dict[str, Any]]) -> pa.Table:
    """A row for each document and each side that samples it, with the share of its tokens to draw, sorted by `lot`.

    A block's `lot` is its place in the order of all blocks, and its `turn` its place among the blocks of one side.
    Each side claims its first blocks, and claims are granted turn by turn until the limits on reading are reached.
    """
    schema = pa.schema({"field": pa.string(), "key": pa.string(), "wanted": pa.int64(), "side": pa.int64()})
    run.database.connection.register("sides", pa.Table.from_pylist(groups, schema))
    fields = [None, *run.fields]
    members = " UNION ALL ".join(
        f"""SELECT part, block, doc_key, hash, tokens, side, wanted FROM documents JOIN sides
            ON field IS NOT DISTINCT FROM $f{place}::VARCHAR AND key = coalesce(groups[$f{place}::VARCHAR], '')"""
        for place in range(len(fields))
    )
    return run.database.table(
        f"""WITH parts AS (
                SELECT part, min(doc_key) AS low, (max(doc_key) - low + 1) / ceil(sum(tokens) / {BLOCK_TOKENS}) AS step
                FROM {run.documents} WHERE tokens > 0 GROUP BY part),
            documents AS NOT MATERIALIZED (
                SELECT *, floor((doc_key - low) / step)::INTEGER AS block
                FROM {run.documents} JOIN parts USING (part) WHERE tokens > 0),
            members AS NOT MATERIALIZED ({members}),
            blocks AS (
                SELECT part, block, greatest(sum(tokens), {TOKENS_THAT_A_REQUEST_COSTS}) AS cost,
                       row_number() OVER (ORDER BY bit_xor(hash(hash)), min(doc_key)) AS lot
                FROM documents GROUP BY part, block),
            claims AS (
                SELECT *, row_number() OVER earlier AS turn
                FROM (SELECT part, block, side, wanted, sum(tokens) AS tokens FROM members GROUP BY ALL)
                JOIN blocks USING (part, block) WINDOW earlier AS (PARTITION BY side ORDER BY lot)
                QUALIFY turn <= {BLOCKS_FOR_A_GROUP} OR sum(tokens) OVER earlier - tokens < wanted),
            afforded AS (
                FROM (SELECT lot, cost, min(turn) AS turn, min(side) AS side FROM claims GROUP BY ALL)
                QUALIFY sum(cost) OVER (ORDER BY turn, side, lot) - cost
                        < if(turn = 1, {TOKENS_FOR_FIRST_BLOCKS}, {TOKENS_READ})),
            granted AS (
                SELECT part, block, side, lot, (wanted / sum(tokens) OVER (PARTITION BY side))::DOUBLE AS share
                FROM claims SEMI JOIN afforded USING (lot))
            SELECT lot, part, doc_key, side, share, (hash(hash) >> {64 - TEXT_BITS})::BIGINT AS text
            FROM members JOIN granted USING (part, block, side) ORDER BY lot, doc_key, side""",
        **{f"f{place}": field for place, field in enumerate(fields)},
    )


def _draw(run: QueryableRun, picks: pa.Table) -> Ints:
    """Draw tokens from one block. Gives [3, drawn tokens]: each one's side, its text's hash, and its id."""
    keys, sides, shares, texts = (picks[name].to_numpy() for name in ("doc_key", "side", "share", "text"))
    is_scored = (pc.field("doc_key") >= keys[0]) & (pc.field("doc_key") <= keys[-1]) & pc.field("nll").is_valid()
    part = run.parts[picks["part"][0].as_py()]
    tokens = run.folder.read_part("tokens", part, ["doc_key", "token_id", "nll"], is_scored)
    owners, token_ids = tokens["doc_key"].to_numpy(), tokens["token_id"].to_numpy()
    order = np.argsort(owners, kind="stable")  # Small files that share a part need not be in the order of their keys.
    starts, ends = (np.searchsorted(owners, keys, side, order) for side in ("left", "right"))
    counts = ends - starts
    # Each document is cut into as many equal stretches as it is to give tokens, and one is drawn from each stretch.
    chance = np.random.default_rng(picks["lot"][0].as_py())
    taken = np.minimum(counts * shares + chance.random(len(keys)), counts).astype(np.int64)
    rows = np.repeat(np.arange(len(keys)), taken)
    places = (ranges(0, taken) + chance.random(len(rows))) * (counts[rows] / taken[rows])
    return np.array([sides[rows], texts[rows], token_ids[order[starts[rows] + places.astype(np.int64)]]])
