"""Stored runs whose scores are given, so that no model has to run."""

import math
import random
import re
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusppl.schemas.manifest import Manifest
from corpusppl.schemas.options import FieldOptions
from corpusppl.schemas.summary import Summary, Work
from corpusppl.schemas.tables import REJECTED
from corpusppl.transforms.profile import Profile
from corpusppl.transforms.read.documents import FieldsSeen, document_maker, documents_table
from corpusppl.transforms.store.checksums import checksum, seal
from corpusppl.transforms.store.launch import Launch
from corpusppl.transforms.store.parts import build_part, encode_table
from corpusppl.transforms.store.run_folder import (
    EMPTY_REJECTED,
    MANIFEST,
    PROFILE,
    SUMMARY,
    RunFolder,
    part_file,
    read_summary,
)
from corpusppl.transforms.store.urls import absolute
from corpusppl.transforms.token_scores import TokenScores
from tests.support.corpora import ROOT, WORDS

VOCABULARY = {}


def publish(folder, parts, *, carried=None, files=None, **changes):
    """`parts` gives pairs of `documents` and `tokens` tables. `changes` replace keys of the summary.

    `carried` is a `StoredRun` and the names of some of its parts, which are linked into this run too. `files` are the
    manifest's records of the input files.
    """
    launch, profile = Launch.new(RunFolder(absolute(str(folder)))), Profile()
    launch.claim()
    launch.run.remove_files(launch.run.part_files())

    def write(number, tables):
        name = f"{0:016}-{number:08}{launch.id[8:]}"  # one name always stands for the same rows
        part = build_part(launch.run, name, *tables, [], [])
        for file, content in part.files.items():
            launch.run.write(file, content, scratch=launch.work, durable=False)
        return name, part.record

    # Other threads encode the parts, and this one stays at most three ahead of them.
    with ThreadPoolExecutor(2) as pool:
        jobs = []
        for number, tables in enumerate(parts):
            wait(jobs[-3:-2])
            jobs.append(pool.submit(write, number, tables))
    records = dict(job.result() for job in jobs)
    source, names = carried or (None, [])
    for name in names:
        records[name] = source.manifest.parts[name]
        for table in records[name].checksums:
            launch.run.copy_from(source.folder, part_file(table, name), scratch=launch.work)
    for name in records:
        profile.add(launch.run.part_profile(name))
    totals, stored = profile.totals, dict(read_summary(ROOT / "tests/fixtures/format-1"))
    work = Work(tokens_computed=totals.total.tokens, tokens_reused=0, parts=len(records))
    summary = Summary(**stored | dict(totals.figures()) | {"rejected": 0, "work": work} | changes)
    manifest = Manifest(
        parts=records, files=files or {}, metadata=summary, profile_checksum=checksum(profile.to_bytes())
    )
    for name, content in {
        EMPTY_REJECTED: encode_table("rejected", REJECTED.empty_table()),
        PROFILE: profile.to_bytes(),
        MANIFEST: seal(manifest.to_json()),
        SUMMARY: summary.model_dump_json().encode(),
    }.items():
        launch.run.write(name, content, scratch=launch.work, durable=False)
    launch.remove_own_work()
    return folder


def write_run(folder, rows, group_by=("lang",), **changes):
    return publish(folder, scored_tables(rows, group_by), **changes)


def scored_tables(rows, group_by=("lang",), part_size=700):
    """Rows have `text`, `bpb` and maybe `lossy`. A token is a word. `bpb` is one rate, or one for each word."""
    options = FieldOptions(group_by=group_by)
    documents = list(map(document_maker("a.jsonl", 0, options, FieldsSeen()), rows, range(len(rows)), strict=True))

    def part(span):
        words = [re.findall(rb"\s*\S+|\s+", document.text) for document in documents[span]]
        counts, flat = np.array([len(one) for one in words]), [word for one in words for word in one]
        sizes = np.array([len(word) for word in flat], np.int32)
        table = documents_table(documents[span]).append_column("words", pa.array(counts))
        table = table.append_column("characters", pc.utf8_length(table["text"]))
        table = table.append_column("lossy", pa.array([row.get("lossy", False) for row in rows[span]]))
        rates = [np.broadcast_to(row["bpb"], count) for row, count in zip(rows[span], counts, strict=True)]
        nll = (sizes * np.concatenate(rates) * math.log(2)).astype(np.float32)
        ids, scored = (
            np.array([VOCABULARY.setdefault(word, len(VOCABULARY)) for word in flat], np.int32),
            np.ones(len(flat), bool),
        )
        context = np.array([place for count in counts for place in range(count)], np.int32)
        scores = TokenScores(table, counts, ids, sizes, nll, scored, context, ~scored, set())
        return scores.documents_table(), scores.tokens_table()

    return (part(slice(at, at + part_size)) for at in range(0, len(rows), part_size))


def scored_rows(count, seed, lang="en", bpb=1.0):
    """As in real text, lengths are skewed, and short texts score higher and vary more."""
    chance, rows = random.Random(f"{seed}{lang}"), []
    for number in range(count):
        length, name = int(chance.lognormvariate(3, 0.8)) + 1, f"{lang}-{seed}-{number}"
        rate = bpb * (1 + 2 / (length + 3)) * chance.lognormvariate(0, 0.08 + 0.2 / math.sqrt(length))
        rows.append({"id": name, "lang": lang, "text": " ".join([name, *chance.choices(WORDS, k=length)]), "bpb": rate})
    return rows
