"""The token types, documents and passages behind a difference.

An item contributes excess(B) / bytes(B) - excess(A) / bytes(A), where excess = its bits - A's rate * its bytes.
Over all token types, and again over all documents, the contributions add up to the difference.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.comparison import Difference, DocumentContribution, Passage, TokenContribution
from ....schemas.totals import LN2, ratio_or_none
from ...arrays import starts_character
from ...profile_tables import UNITS_PER_NAT
from ..database import QueryableRun
from ..show import StoredDocument, spell_token_types

TOKEN_TYPES_EACH_WAY = 10
LEAST_COST_RATIO = 1.5
"""A token type is listed only if its NLL for each byte of the run differs this much. Else " the" would always lead."""
DOCUMENTS_EACH_WAY = 5
PASSAGE_BYTES = 100


class Weights(NamedTuple):
    """The constants of the formula above: A's rate, and the two divisors."""

    rate: float | None
    bytes_a: int
    bytes_b: int

    @classmethod
    def of(cls, total: Difference, *, mostly_shared: bool) -> Weights:
        """Dividing both terms by B's bytes cancels unchanged texts. The total stays, as A's excesses sum to zero."""
        return cls(total.a.bits_per_byte, total.b.bytes if mostly_shared else total.a.bytes, total.b.bytes)


def _extremes(run: QueryableRun, sums: str, weights: Weights, count: int, tiebreak: str) -> list[dict[str, Any]]:
    """The rows of `sums` that raise the difference most and that lower it most, largest first."""
    query = f"""
        WITH scored AS MATERIALIZED (
            SELECT *, (nll_b / ln(2) - $rate * bytes_b) / $bytes_b
                      - (nll_a / ln(2) - $rate * bytes_a) / $bytes_a AS contribution
            FROM ({sums}))
        FROM ((FROM scored WHERE contribution > 1e-12 ORDER BY contribution DESC, {tiebreak} LIMIT {count}) UNION ALL
              (FROM scored WHERE contribution < -1e-12 ORDER BY contribution, {tiebreak} LIMIT {count}))
        ORDER BY contribution DESC, {tiebreak}"""
    return list(run.database.table(query, **weights._asdict()).to_pylist())


def token_contributions(a: QueryableRun, b: QueryableRun, weights: Weights) -> list[TokenContribution]:
    for side, run in (("a", a), ("b", b)):
        run.database.connection.register(side, pa.table(run.tables.token_types._asdict()))
    sums = {"count": "occurrences", "nll": f"nll / {UNITS_PER_NAT}", "bytes": "bytes"}
    columns = ", ".join(f"coalesce({side}.{sums[name]}, 0) AS {name}_{side}" for side in "ab" for name in sums)
    cost_a, cost_b = f"nll_a / {a.summary.total.bytes}", f"nll_b / {b.summary.total.bytes}"
    query = f"""FROM (SELECT token_id, {columns} FROM a FULL JOIN b USING (token_id))
                WHERE greatest({cost_a}, {cost_b}) >= {LEAST_COST_RATIO} * least({cost_a}, {cost_b})"""
    rows, spellings = _extremes(a, query, weights, TOKEN_TYPES_EACH_WAY, "token_id"), dict[int, str]()
    for run in sorted((b, a), key=lambda run: not run.summary.text_stored):
        spellings |= spell_token_types(run, {row["token_id"] for row in rows} - spellings.keys())
    return [TokenContribution(**row, text=spellings[row["token_id"]]) for row in rows]


def document_contributions(
    a: QueryableRun, b: QueryableRun, sums: str, weights: Weights, *, paired: bool
) -> list[DocumentContribution]:
    """`sums` is SQL for rows like those of `by_text`."""
    found = []
    for row in _extremes(a, sums, weights, DOCUMENTS_EACH_WAY, "hash"):
        query = "SELECT part, doc_key FROM {} WHERE hash = $hash::UUID ORDER BY doc_key LIMIT 1"
        copies = [
            StoredDocument(run, run.parts[part], doc_key)
            for run in (a, b)
            for part, doc_key in run.database.rows(query.format(run.documents), hash=str(row["hash"]))
        ]
        shown = max(reversed(copies), key=lambda copy: copy.run.summary.text_stored)
        found.append(
            DocumentContribution(
                document=shown.example(),
                bits_per_byte_a=ratio_or_none(row["nll_a"], LN2 * row["bytes_a"]),
                bits_per_byte_b=ratio_or_none(row["nll_b"], LN2 * row["bytes_b"]),
                contribution=row["contribution"],
                passage=_widest_gap(copies, shown, np.sign(row["contribution"])) if paired else None,
            )
        )
    return found


def _widest_gap(copies: list[StoredDocument], shown: StoredDocument, sign: float) -> Passage | None:
    """The passage where B's bits exceed A's most, or fall short most. It ends where both tokenizers cut."""
    ends_a, ends_b = (copy.token_ends_in(shown) for copy in copies)
    if ends_a is None or ends_b is None:
        return None
    cuts = np.intersect1d(np.append(0, ends_a), np.append(0, ends_b))
    if shown.content is not None:
        cuts = cuts[starts_character(shown.content + b" ")[cuts]]
    bits, unscored = [], np.zeros(len(cuts))  # Both are running totals, up to each cut.
    for copy, token_ends in zip(copies, (ends_a, ends_b), strict=True):
        before, nll = np.searchsorted(token_ends, cuts, side="right") * (cuts > 0), copy.tokens["nll"]
        bits.append(np.append(0, np.nancumsum(nll, dtype=np.float64))[before] / LN2)
        unscored += np.append(0, np.isnan(nll).cumsum())[before]
    starts = np.arange(len(cuts) - 1)
    ends = np.maximum(np.searchsorted(cuts, cuts[:-1] + PASSAGE_BYTES, side="right") - 1, starts + 1)
    is_whole = unscored[starts] == unscored[ends]
    if not is_whole.any():
        return None
    gap = sign * (bits[1] - bits[0])
    start = int(np.where(is_whole, gap[ends] - gap[starts], -np.inf).argmax())
    end = ends[start]
    return Passage(
        byte_start=cuts[start],
        byte_end=cuts[end],
        text=None if shown.content is None else shown.content[cuts[start] : cuts[end]].decode(),
        bits_a=bits[0][end] - bits[0][start],
        bits_b=bits[1][end] - bits[1][start],
    )
