"""What runs have in common, and so what may be said of them."""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from ....schemas.comparison import Kind
from ....schemas.documents import TextCounts
from ....schemas.errors import UsageError
from ..database import QueryableRun
from ..stored_run import StoredRun

MODEL = {"weights", "tokenizer", "template"}
PROTOCOL = {"protocol", "window", "stride", "prefix"}
PERPLEXITY_OF_OTHER_TEXTS = "The texts differ, so the perplexities describe the corpora, and rank no model."


def count_texts(before: QueryableRun, now: QueryableRun) -> TextCounts:
    def lacking(one: QueryableRun, other: QueryableRun) -> int:
        query = f"SELECT count(*) FROM {one.documents} ANTI JOIN {other.documents} USING (hash)"
        return int(one.database.rows(query)[0][0])

    added = lacking(now, before)
    return TextCounts(unchanged=now.summary.total.documents - added, added=added, removed=lacking(before, now))


def kind_of_comparison(a: StoredRun, b: StoredRun, texts: TextCounts) -> Kind:
    differing = _differing([a, b])
    if not differing.keys() & MODEL:
        return "models" if differing and not (texts.added or texts.removed) else "corpora"
    if texts.can_be_paired(a.summary.rejected, b.summary.rejected):
        return "models"
    raise UsageError(
        f"both the model and the text differ, so a difference could come from either: {texts.removed:,} documents "
        f"are only in {a} and {texts.added:,} only in {b}. Score one of the corpora with the other model"
    )


def kind_of_table(runs: Sequence[QueryableRun]) -> Kind:
    """Runs that were scored alike are corpora, and none of their documents has to be read to know that."""
    differing = _differing(runs)
    if not differing:
        return "corpora"
    smallest = min(runs, key=lambda run: run.summary.total.documents)
    counted = ((run, count_texts(smallest, run)) for run in runs if run is not smallest)
    if not differing.keys() & MODEL:
        return "corpora" if any(texts.added or texts.removed for _, texts in counted) else "models"
    for run, texts in counted:
        if not texts.can_be_paired(smallest.summary.rejected, run.summary.rejected):
            raise UsageError(
                f"both the model and the text differ among these runs, so a difference could come from either: "
                f"{texts.removed:,} documents are only in {smallest} and {texts.added:,} only in {run}. "
                "Compare the runs of one model, or those of one corpus"
            )
    return "models"


def are_scored_alike(runs: Sequence[StoredRun]) -> bool:
    """Whether a text has the same score in each of them, up to rounding."""
    return not _differing(runs)


def is_one_scale(runs: Sequence[StoredRun]) -> bool:
    """Whether their perplexities may stand side by side."""
    return not _differing(runs).keys() & {"tokenizer", "template", *PROTOCOL}


def caveats(*runs: StoredRun, kind: Kind = "corpora") -> list[str]:
    """All that differs besides the weights and the text, and that can matter."""
    differing, found = _differing(runs), []
    if "tokenizer" in differing:
        found.append("The tokenizers differ, so only bits per byte compare.")
        if None not in differing.get("prefix", [None]):
            del differing["prefix"]  # Two tokenizers give the same prefix token different ids.
    elif "template" in differing:
        found.append("The chat templates differ, so only bits per byte compare.")
    if differing.keys() & {"protocol", "window", "stride"} and _all_documents_fit_every_window(runs):
        # These decide how a longer document is cut. Only hf-strided also treats a short one in its own way.
        for name in ("window", "stride", *(() if "hf-strided" in differing.get("protocol", ()) else ["protocol"])):
            differing.pop(name, None)
    for name, values in differing.items():
        if name not in MODEL:
            found.append(f"The {name} differs ({_listed(values)}), which can move the figures by itself.")
    if len({run.summary.sample or 1 for run in runs}) > 1:
        shares = _listed([run.summary.sample for run in runs])
        found.append(f"The sample differs ({shares}), so the runs cover different shares of their input.")
    if lossy := [run for run in runs if run.summary.total.lossy_documents]:
        counts = [f"{run.summary.total.lossy_documents:,} lossy documents of {run}" for run in lossy]
        named = _listed(counts if len(counts) <= 3 else [*counts[:2], f"some of {len(counts) - 2:,} more runs"])
        found.append(f"The tokenizer altered {named}. Bytes that it dropped cost nothing.")
    fields = [set(run.fields) for run in runs]
    # Paired texts take their groups from whichever run has them.
    if kind == "corpora" and (unshared := sorted(set.union(*fields) - set.intersection(*fields))):
        found.append(
            f"Only {'one of the runs is' if len(runs) == 2 else 'some runs are'} grouped by {_listed(unshared)}."
        )
    return found


def _differing(runs: Sequence[StoredRun]) -> dict[str, list[Any]]:
    """The deciding settings in which the runs are not all alike, each with its values."""
    found: dict[str, list[Any]] = {}
    for run in runs[1:]:
        for name, pair in run.summary.differing(runs[0].summary).items():
            found.setdefault(name, []).extend(pair)
    if len(set(found.get("template", ())) - {None}) == 1:  # A run of plain texts uses no template, not another one.
        del found["template"]
    return found


def _all_documents_fit_every_window(runs: Sequence[StoredRun]) -> bool:
    window = min(run.summary.protocol.window for run in runs)
    for run in runs:
        room = window - (run.summary.protocol.name == "hf-strided")  # There the first position is not scored.
        if run.summary.has_context:  # `tokens` does not count it
            return False
        if any((pc.max(rows["tokens"]).as_py() or 0) > room for rows in run.read_documents(["tokens"])):
            return False
    return True


def _listed(values: Sequence[Any]) -> str:
    *words, last = dict.fromkeys("none" if value is None else str(value) for value in values)
    return f"{', '.join(words)} and {last}" if words else last
