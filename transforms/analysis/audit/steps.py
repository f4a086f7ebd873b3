"""The steps of an audit over stored runs. Each handles a bounded share of the data, so each can be fanned out.

1. `plan` cuts the parts that differ between the two runs into batches.
2. `list_entries` and `changes.match` find the documents that have come and gone.
3. `inspect_batch` measures those that have come, and tests each delivery.
4. `finish` takes the sum of the inspections, tests the groups, and gives the audit and the next reference.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ....schemas.audit import Audit
from ....schemas.options import AuditLimits
from ....schemas.tables import FILE_FIELD
from ...arrays import Flags, Ints, offsets_of
from ...store.run_folder import DamagedRunError, RunFolder
from ...store.storage import Folder, in_parallel
from ..context import SPAN_COLUMNS, without_context
from ..stored_run import StoredRun
from . import changes
from .acceptance import accepted_in, with_accepted
from .changes import Side
from .columns import column, encode, joint_codes, mix, ranks_within, with_columns
from .counts import Sizes
from .evidence import assemble
from .inspection import Inspection, Rules, inspect
from .measures import DOCUMENT_COLUMNS, EXCERPTS, LENGTHS, NEIGHBOURS, excerpts, group_column, identify, measure
from .norm import MOST_TEXTS
from .reference import Reference, parts_digest
from .verdict import Night, conclude, first_verdict

DOCUMENTS_IN_A_BATCH, PARTS_IN_A_BATCH = 100_000, 500
ENTRIES_IN_A_BUCKET = 1_000_000
TEXTS_READ_OF_A_DELIVERY = 8000
"""In one batch. Of its other texts, only the scores and the lengths are measured."""
TEXTS_READ_ON_A_FIRST_NIGHT, FEWEST_READ_OF_A_GROUP = 50_000, 100
PARTS_READ = 4
"""The texts that are read come from at least so many parts, if there are that many."""


@dataclass(frozen=True)
class Task:
    """An audit that is yet to be made. It is small, so that it can travel to workers."""

    run: str
    limits: AuditLimits = field(compare=False)
    baseline: str | None = None
    reference_file: tuple[Folder, str] | None = None
    accepted: frozenset[str] = frozenset()
    """The ids of the findings that were accepted on earlier nights."""
    caveats: tuple[str, ...] = ()
    skips_damage: bool = False
    """Whether the run is itself a baseline, whose damaged parts must not fail a later night."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Batch:
    task: Task
    rules: Rules
    side: Side
    parts: list[str]
    """For the reference's own batch, the parts that are gone."""
    number: int
    batches: int
    buckets: int


@lru_cache(maxsize=1)
def _reference(task: Task) -> Reference | None:
    if task.reference_file is None:
        return None
    folder, name = task.reference_file
    if reference := Reference.from_bytes(folder.read(name)):
        return reference.accepting(task.accepted)
    raise DamagedRunError(f"{folder}/{name} has changed during the audit; run the command again")


def _open(task: Task) -> tuple[StoredRun, StoredRun | None, Rules]:
    run, baseline = StoredRun(task.run), StoredRun(task.baseline) if task.baseline else None
    # Each file is tested anyway, and a new one has no reference of its own.
    fields = [name for name in run.fields if name != FILE_FIELD]
    return run, baseline, Rules(task.limits, [name for name in fields if name in (baseline or run).fields], fields)


def plan(task: Task) -> list[Batch]:
    run, baseline, rules = _open(task)
    ours, theirs = set(run.parts), set(baseline.parts if baseline else ())
    work = [(Side.NEW, parts) for parts in _cut(run, ours - theirs)]
    batches, documents = len(work), sum(run.manifest.parts[name].documents for name in ours - theirs)
    if baseline:
        work += [(Side.GONE, parts) for parts in _cut(baseline, theirs - ours)]
        work.append((Side.SAMPLED_GONE, sorted(theirs - ours)))
        documents += sum(baseline.manifest.parts[name].documents for name in theirs - ours)
    buckets = documents // ENTRIES_IN_A_BUCKET + 1
    return [Batch(task, rules, *one, number, batches, buckets) for number, one in enumerate(work)]


def _cut(run: StoredRun, parts: set[str]) -> Iterator[list[str]]:
    """A file stays in one batch, unless it would fill one by itself."""
    records, batch, documents = run.manifest.parts, list[str](), 0
    for name in sorted(parts, key=lambda name: (sorted(records[name].sources), name)):
        fullness = max(documents / DOCUMENTS_IN_A_BATCH, len(batch) / PARTS_IN_A_BATCH)
        if fullness >= 2 or (fullness >= 1 and records[name].sources.keys().isdisjoint(records[batch[-1]].sources)):
            yield batch
            batch, documents = [], 0
        batch.append(name)
        documents += records[name].documents
    if batch:
        yield batch


def _read_documents(batch: Batch) -> dict[str, pa.Table]:
    """By part. Those of a baseline that are damaged are left out."""
    task = batch.task
    folder = RunFolder(task.baseline if task.baseline and batch.side is Side.GONE else task.run)

    def read(part: str) -> pa.Table | None:
        with suppress(*[DamagedRunError] * (task.skips_damage or batch.side is Side.GONE)):
            return folder.read_part("documents", part, DOCUMENT_COLUMNS)
        return None

    tables = zip(batch.parts, in_parallel(read, batch.parts), strict=True)
    return {part: table for part, table in tables if table is not None}


def list_entries(batch: Batch) -> Iterator[tuple[int, bytes]]:
    """The batch's side of the join, by bucket."""
    fields = batch.rules.fields
    if batch.side is Side.SAMPLED_GONE:
        reference = _reference(batch.task)
        assert reference is not None
        entries = changes.sampled_entries(reference, fields, batch.parts)
    else:
        tables = [identify(documents, fields) for documents in _read_documents(batch).values()]
        entries = changes.unreadable_entries(len(batch.parts) - len(tables))
        if tables:
            entries = np.append(entries, changes.entries(pa.concat_tables(tables), fields, batch.side, batch.number))
    return changes.split(entries, entries["hash"] % batch.buckets)


def inspect_batch(batch: Batch, matched: Iterable[bytes]) -> Inspection:
    tables = _read_documents(batch) if batch.side is Side.NEW else {}
    if not any(tables.values()):
        return Inspection()
    matches, reference, run = changes.in_order(matched), _reference(batch.task), StoredRun(batch.task.run)
    fields, bounds = batch.rules.sampled_fields, offsets_of(np.array(list(map(len, tables.values()))))
    texts = pa.concat_tables(with_columns(identify(table, fields), part=part) for part, table in tables.items())
    chosen = _choose_texts(batch, texts, matches["arrived"], is_first=reference is None)
    rows, read = [chosen[:0]], [EXCERPTS.empty_table()]
    for part, first, own in zip(tables, bounds, np.split(chosen, np.searchsorted(chosen, bounds[1:])), strict=False):
        if len(own):
            with suppress(*[DamagedRunError] * batch.task.skips_damage):
                read.append(excerpts(*_read_content(run, part), own - first))
                rows.append(own)
    texts = measure(texts, np.concatenate(rows), pa.concat_tables(read))
    return inspect(texts, matches, reference, batch.rules, batch.batches)


def _choose_texts(batch: Batch, texts: pa.Table, is_added: Flags, *, is_first: bool) -> Ints:
    """The rows whose characters and tokens are read. They lie in few parts, since reading a part is what costs.

    Each file is to be tested, and so needs its own. A first night tests nothing, and only needs some of each group.
    """
    rows = np.flatnonzero(is_added & ~column(texts, "empty"))
    parts, files = (encode(texts[name])[0][rows] for name in ("part", "source"))
    stretches, is_chosen = mix(files, ranks_within(files) // NEIGHBOURS), np.zeros(len(rows), bool)
    for name in batch.rules.sampled_fields or [""]:
        groups = encode(texts[group_column(name)])[0][rows] if name else 0 * rows
        sets, most = joint_codes(groups, files), TEXTS_READ_OF_A_DELIVERY
        if is_first:
            even_share = TEXTS_READ_ON_A_FIRST_NIGHT // batch.batches // (int(groups.max(initial=0)) + 1)
            sets, most = groups, min(max(even_share, FEWEST_READ_OF_A_GROUP), MOST_TEXTS)
        # Each part first gives its share of a set's texts, and more only where the set has too few parts.
        rounds = ranks_within(joint_codes(sets, parts), stretches) // (most // PARTS_READ)
        is_chosen |= ranks_within(sets, rounds, mix(parts), stretches) < most
    return rows[is_chosen]


def _read_content(run: StoredRun, part: str) -> tuple[pa.Table, Ints]:
    """A part's documents with their scored `text`, and their scored tokens."""
    documents = run.folder.read_part("documents", part, ["doc_key", "text", *LENGTHS])
    tokens = run.folder.read_part("tokens", part, ["token_id"])
    if len(tokens) > column(documents, "tokens").sum():
        tokens = run.folder.read_part("tokens", part, ["token_id", *SPAN_COLUMNS])
        # Without context, the one token that has no score is a text's first, and the text is whole only with it.
        scored, tokens = without_context(documents, tokens)
        documents = scored if run.summary.has_context else documents
    return documents, column(tokens, "token_id")


def finish(found: Inspection, task: Task) -> tuple[Audit, Reference]:
    run, baseline, rules = _open(task)
    reference, night = _reference(task), None
    _reference.cache_clear()
    if baseline and reference:
        sizes = Sizes.of(baseline.summary), Sizes.of(run.summary)
        night = Night(str(run), str(baseline), *sizes, set(baseline.parts) - set(run.parts), found.turnover)
        verdict = conclude(found, reference, night, rules)
    else:
        verdict = first_verdict(found)
    verdict.reference.notes.parts = parts_digest(run.parts)
    audit = assemble(run, baseline, verdict, found, night.texts if night else None, task.limits, task.caveats)
    return with_accepted(audit, task.accepted | accepted_in(run.folder)), verdict.reference


def first_reference(found: Inspection, task: Task) -> bytes:
    """For a baseline that has no reference of its own."""
    if not found.arrived:
        raise DamagedRunError(
            f"no part of the baseline {RunFolder(task.run)} can be read; name another with --baseline"
        )
    return first_verdict(found).reference.to_bytes()
