"""Nights of files that are made of real scored documents, audited in memory by the audit's own functions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.audit_pools import HEALTHY
from corpusppl.schemas.audit import Finding
from corpusppl.schemas.options import AuditLimits
from corpusppl.transforms.analysis.audit import changes
from corpusppl.transforms.analysis.audit.columns import column, with_columns
from corpusppl.transforms.analysis.audit.counts import CORPUS, Sizes
from corpusppl.transforms.analysis.audit.inspection import Rules, inspect
from corpusppl.transforms.analysis.audit.measures import excerpts, group_column, identify, measure
from corpusppl.transforms.analysis.audit.reference import Reference
from corpusppl.transforms.analysis.audit.verdict import Night, conclude, first_verdict
from corpusppl.transforms.arrays import offsets_of, ranges

FIELD = "source_name"
RULES = Rules(AuditLimits(), [FIELD], [FIELD])


class Pools:
    """The rows of the runs that `audit_pools` has scored."""

    def __init__(self, scores: Path, *, with_text: bool = True) -> None:
        documents, tokens = [], []
        for number, run in enumerate(sorted(scores.glob("*/summary.json"))):
            for tables, name in ((documents, "documents"), (tokens, "tokens")):
                table = pq.read_table(run.parent / name)
                tables.append(with_columns(table, doc_key=column(table, "doc_key") + (number << 32)))
        self.documents = pa.concat_tables(documents).sort_by("doc_key").combine_chunks()
        self.tokens = pa.concat_tables(tokens).sort_by([("doc_key", "ascending"), ("position", "ascending")])
        self.tokens = self.tokens.combine_chunks()
        self.starts = offsets_of(column(self.documents, "tokens"))
        self.rows: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, labels in enumerate(map(dict, self.documents["groups"].to_pylist())):
            self.rows[labels["corpus"], labels["fault"]][labels["topic"]].append(row)
        shown = self.documents if with_text else with_columns(self.documents, text=[None] * len(self.documents))
        self.texts = identify(self.documents, [])
        self.excerpts = excerpts(shown, column(self.tokens, "token_id"), np.arange(len(shown)))

    def topics(self, corpus: str) -> list[list[int]]:
        return list(self.rows[corpus, HEALTHY].values())

    def damaged(self, corpus: str, fault: str) -> dict[str, list[int]]:
        """By the fault's variant."""
        return self.rows[corpus, fault]

    def tables(self, rows: tuple[int, ...]) -> tuple[pa.Table, pa.Table]:
        """The documents and tokens of a file of these rows."""
        documents = self.documents.take(list(rows))
        counts = column(documents, "tokens")
        tokens = self.tokens.take(ranges(self.starts[list(rows)], counts))
        records = np.arange(len(rows))
        documents = with_columns(documents, doc_key=records, record=records, source=["file"] * len(rows))
        return documents, with_columns(tokens, doc_key=records.repeat(counts))


@dataclass(frozen=True, eq=False)
class File:
    """It is a part of its own. Its texts get hashes of their own, so that a real document can serve many times."""

    name: str
    rows: tuple[int, ...]
    groups: tuple[str, ...]

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.random.default_rng(list(self.name.encode())).integers(0, 2**64, len(self.rows), np.uint64)


@dataclass(frozen=True)
class Corpus:
    """A corpus after its audit."""

    pools: Pools
    files: dict[str, File] = field(default_factory=dict)
    reference: Reference | None = None
    sizes: Counter = field(default_factory=Counter)
    notices: Sequence[Finding] = ()

    @property
    def findings(self) -> list[Finding]:
        return [one.finding for one in self.reference.notes.findings]

    def accepted(self) -> Corpus:
        return replace(self, reference=self.reference.accepting({one.id for one in self.findings}))

    def next_night(self, new: list[File], gone: list[File] = ()) -> Corpus:
        gone_names = {file.name for file in gone}
        carried = {name: file for name, file in self.files.items() if name not in gone_names}
        files, texts = carried | {file.name: file for file in new}, self._measured(new)
        entries = [changes.entries(texts, [FIELD], changes.Side.NEW)]
        if gone:
            entries.append(changes.entries(self._texts(gone), [FIELD], changes.Side.GONE))
        if self.reference:
            entries.append(changes.sampled_entries(self.reference, [FIELD], gone_names))
        matches, turnover = changes.match(one.tobytes() for one in entries)
        found = inspect(texts, changes.in_order(content for _, content in matches), self.reference, RULES)
        sizes = self.sizes + _sizes(new) - _sizes(gone)
        if not self.reference:
            return Corpus(self.pools, files, first_verdict(found).reference, sizes)
        number, both = self.reference.notes.night, (Sizes(one, 0, 1) for one in (self.sizes, sizes))
        verdict = conclude(
            found, self.reference, Night(str(number + 1), str(number), *both, gone_names, turnover), RULES
        )
        return Corpus(self.pools, files, verdict.reference, sizes, verdict.notices)

    def _texts(self, files: list[File]) -> pa.Table:
        rows = np.concatenate([file.rows for file in files])
        owners = np.repeat(np.arange(len(files)), [len(file.rows) for file in files])
        names, groups = pc.take([file.name for file in files], owners), [one for file in files for one in file.groups]
        hashes = np.concatenate([file.hashes for file in files])
        keys = np.concatenate([np.arange(len(file.rows)) for file in files])
        texts = with_columns(self.pools.texts.take(rows), hash=hashes, source=names, part=names, doc_key=keys)
        return with_columns(texts, **{group_column(FIELD): groups})

    def _measured(self, files: list[File]) -> pa.Table:
        rows = np.concatenate([file.rows for file in files])
        return measure(self._texts(files), np.arange(len(rows)), self.pools.excerpts.take(rows))


def _sizes(files: list[File]) -> Counter:
    groups = Counter(chain.from_iterable(file.groups for file in files))
    return Counter({CORPUS: groups.total()} | {(FIELD, name): size for name, size in groups.items()})


class Source:
    """Deals out the rows of healthy files, each from one topic of a corpus."""

    def __init__(self, pools: Pools, corpus: str, chance: np.random.Generator, most_texts: int) -> None:
        topics = pools.topics(corpus)
        self.topics = [topics[place] for place in chance.permutation(len(topics))]
        self.chance, self.most_texts, self.used = chance, most_texts, 0

    def rows(self, *, new_topic: bool) -> tuple[int, ...]:
        """Of a topic that no file has had yet, while there is one, or else of any that some file has had."""
        new_topic = new_topic and self.used < len(self.topics)
        self.used += new_topic
        topic = self.topics[self.used - 1 if new_topic else self.chance.integers(self.used)]
        start = self.chance.choice(range(0, max(len(topic) - self.most_texts, 0) + 1, 10))
        return tuple(topic[start : start + self.most_texts])


class Growth:
    """Two sources that grow each night by a file each, or by 1% if that is more. Each has half of the groups.

    A corpus of 10 files never repeats a topic, and a file is a whole topic. One of 2,000 has to repeat them, in files
    of up to 25 documents. It starts with a third of the topics, and each night brings an unseen one of each source.
    """

    def __init__(self, pools: Pools, corpora: tuple[str, str], files: int, groups: int, seed: int) -> None:
        self.pools, self.size, self.groups, self.chance = pools, files, groups, np.random.default_rng(seed)
        self.sources = [Source(pools, corpus, self.chance, 1000 if files <= 10 else 25) for corpus in corpora]
        self.names = (f"file-{number}" for number in count())

    def file(self, rows: tuple[int, ...], side: int, group: int | None = None) -> File:
        """With more groups than files, each document has a group of its own drawing."""
        groups = side + 2 * self.chance.integers(self.groups // 2, size=len(rows))
        if self.groups <= self.size:
            groups[:] = groups[0] if group is None else group
        return File(next(self.names), rows, tuple(map(str, groups)))

    def first_night(self) -> Corpus:
        files = []
        for number in range(self.size):
            source = self.sources[number % 2]
            rows = source.rows(new_topic=source.used < len(source.topics) // 3)
            files.append(self.file(rows, number % 2, number % self.groups))
        return Corpus(self.pools).next_night(files)

    def tonight(self) -> list[File]:
        numbers = range(max(self.size // 100, 2))
        return [self.file(self.sources[number % 2].rows(new_topic=number < 2), number % 2) for number in numbers]
