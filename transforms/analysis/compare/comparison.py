"""Compare one model on two corpora, or two models on one."""

from ....schemas.comparison import Comparison, Difference, FieldDifference
from ....schemas.errors import UsageError
from ..database import QueryableRun
from . import comparability
from .contributions import Weights, document_contributions, token_contributions
from .differences import beside_the_whole, by_text, differences
from .distance import distance
from .token_samples import TokenSamples, sample_tokens

PERCENTILES = [1, 5, 25, 50, 75, 95, 99]
COLUMNS = "hash, tokens, bytes, nll, bits_per_byte, lossy"


def compare_runs(a: QueryableRun, b: QueryableRun) -> Comparison:
    texts = comparability.count_texts(a, b)
    kind = comparability.kind_of_comparison(a, b, texts)
    caveats, is_paired = comparability.caveats(a, b, kind=kind), kind == "models"
    is_one_scale = comparability.is_one_scale([a, b])
    if is_paired:
        sides, fields = _pairs(a, b), list(dict.fromkeys(a.fields + b.fields))
        total, by_field = differences(a.database, sides, fields, with_perplexity=is_one_scale)
        for difference in (total, *(group for field in by_field.values() for group in field.groups.values())):
            difference.distance = 0.0
        if texts.added or texts.removed:
            caveats.append(f"The {texts.added + texts.removed:,} documents that only one run has are left out.")
    else:
        sides = _both(a, b)
        total, by_field = compare_corpora(a, b, sample_tokens(a), with_perplexity=is_one_scale)
    if total.difference is None:
        raise UsageError(f"{a if total.a.bits_per_byte is None else b} has no scored text to compare")
    if is_one_scale and (texts.added or texts.removed) and not is_paired:
        caveats.append(comparability.PERPLEXITY_OF_OTHER_TEXTS)
    # A model does not win by dropping bytes, or by leaving a text unscored.
    fair = f"(FROM {sides} ANTI JOIN (FROM {sides} WHERE lossy OR bytes = 0) USING (hash))" if is_paired else sides
    without_lossy = None
    has_lossy = a.summary.total.lossy_documents or b.summary.total.lossy_documents
    if is_paired and has_lossy and a.database.rows(f"FROM {fair} LIMIT 1"):
        without_lossy, _ = differences(a.database, fair, [], with_perplexity=is_one_scale)
    shares = [percentile / 100 for percentile in PERCENTILES]
    query = f"SELECT quantile_cont(bits_per_byte, {shares}::DOUBLE[]) FROM {sides} GROUP BY side ORDER BY side"
    (in_a,), (in_b,) = a.database.rows(query)
    mostly_shared = not is_paired and texts.unchanged > max(texts.added, texts.removed)
    weights, by_hash = Weights.of(total, mostly_shared=mostly_shared), by_text(fair, "0")
    if mostly_shared and comparability.are_scored_alike([a, b]):
        # An unchanged text cancels, but for the last digits of a score that was computed in another batch.
        by_hash = f"FROM ({by_hash}) WHERE documents_a != documents_b"
    return Comparison(
        kind=kind,
        run_a=str(a),
        run_b=str(b),
        model_a=a.summary.model.name,
        model_b=b.summary.model.name,
        caveats=caveats,
        texts=texts,
        total=total,
        without_lossy=without_lossy,
        fields=by_field,
        percentiles=dict(zip(PERCENTILES, zip(in_a, in_b, strict=True), strict=True)),
        token_types=[] if is_paired else token_contributions(a, b, weights),
        documents=document_contributions(a, b, by_hash, weights, paired=is_paired),
    )


def compare_corpora(
    a: QueryableRun, b: QueryableRun, in_a: TokenSamples, *, with_perplexity: bool
) -> tuple[Difference, dict[str, FieldDifference]]:
    """The differences and the distances, overall and by group."""
    shared, in_b = [field for field in a.fields if field in b.fields], sample_tokens(b)
    total, by_field = differences(a.database, _both(a, b), shared, with_perplexity=with_perplexity)
    for run, other in ((a, b), (b, a)) if total.difference is not None else ():
        for field in (field for field in run.fields if field not in shared):
            by_field[field] = beside_the_whole(run.summary.groups[field], other.summary.total, total, in_b=run is b)
    total.distance = distance(in_a.whole, in_b.whole)
    for field, found in by_field.items():
        for value, group in found.groups.items():
            samples = (
                own.groups[field].get(value) if value in run.summary.groups.get(field, ()) else own.whole
                for run, own in ((a, in_a), (b, in_b))
            )
            group.distance = distance(*samples)
    return total, by_field


def _both(a: QueryableRun, b: QueryableRun) -> str:
    """One row for each document of each run."""
    rows = (f"SELECT '{side}' AS side, groups, {COLUMNS} FROM {run.documents}" for side, run in (("a", a), ("b", b)))
    return f"({' UNION ALL '.join(rows)})"


def _pairs(a: QueryableRun, b: QueryableRun) -> str:
    """One row on each side for each text that both runs hold. Where both have a field, A's groups count."""
    groups = "a.groups" if set(b.fields) <= set(a.fields) else "map_concat(b.groups, a.groups)"
    rows = (
        f"""SELECT '{side}' AS side, {groups} AS groups, {", ".join(f"{side}.{name}" for name in COLUMNS.split(", "))}
            FROM {a.distinct_texts} a JOIN {b.distinct_texts} b ON a.hash = b.hash"""
        for side in "ab"
    )
    return f"({' UNION ALL '.join(rows)})"
