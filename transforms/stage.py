"""Read the files that have changed, tokenize them, and put them in the run's working folder."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow.compute as pc

from ..schemas.manifest import FileRecord
from .carry import find_carried
from .cut import Rows, cut_parts, gather_tasks, reject_rows
from .job import Job, Shard, Staged, Task
from .model.process import keep_freed_memory, run_and_free
from .read.documents import Document, FieldsSeen, Rejected, documents_table, read_documents
from .read.files import InputFile, KeptBytes, Opener, checksum_of, open_inputs
from .store.parts import describe_part
from .store.turns import taking_turns
from .store.work import store_task
from .token_scores import tokenize_documents

HUGE_DOCUMENT_BYTES = 4 << 20
_huge_turn = threading.Lock()


def stage_shard(shard: Shard, job: Job) -> Staged:
    staged, checksums, kept = Staged(), {}, KeptBytes()
    with taking_turns():
        for file in shard.files:
            with staged.tally.noting_a_broken_file():
                checksums[file.source] = checksum_of(file, job.inputs, kept=kept)
        files = [file for file in shard.files if file.source in checksums]
        for earlier in shard.earlier:
            staged.add(find_carried(files, checksums, earlier, job))
            files = [file for file in files if file.source not in staged.files]
    if not files:
        return staged

    files = [file._replace(checksum=checksums[file.source]) for file in files]
    records = (_read_file(file, opener, job, staged) for file, opener in open_inputs(files, job.inputs, kept))
    part_bytes = job.metadata.part_bytes
    for parts in _read_ahead(gather_tasks(cut_parts(records, part_bytes), part_bytes)):
        for place, name in enumerate(job.reading.group_by):
            staged.tally.add_groups(name, {row.groups[place][1] for part in parts for row in part.documents})
        stage = _stage_huge_task if _ends_in_a_huge_document(parts) else _stage_task
        staged.tasks.append(stage(parts, job))
    return staged


def _read_file(file: InputFile, opener: Opener, job: Job, staged: Staged) -> Iterator[Document | Rejected | None]:
    records, seen = 0, FieldsSeen(others=staged.tally.fields.others)
    with staged.tally.noting_a_broken_file():
        for item in read_documents(file, opener, job.reading, seen):
            records += 1
            yield item
    assert file.checksum is not None
    absent_fields = tuple(name for name in job.reading.fields() if name not in seen.wanted)
    staged.files[file.source] = FileRecord(file.number, file.checksum, records, absent_fields)


def _read_ahead(tasks: Iterator[list[Rows]]) -> Iterator[list[Rows]]:
    """Parse the next task while this one is in the tokenizer, which frees the interpreter's lock."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, tasks, None)
        while task := coming.result():
            if is_huge := _ends_in_a_huge_document(task):  # a second one would only take up memory
                keep_freed_memory(False)  # until scoring begins
                yield task
            coming = reader.submit(next, tasks, None)
            if not is_huge:
                yield task


def _ends_in_a_huge_document(task: list[Rows]) -> bool:
    """A document that is larger than a part always ends its task."""
    return any(len(document.text) > HUGE_DOCUMENT_BYTES for document in task[-1].documents[-1:])


def _stage_huge_task(parts: list[Rows], job: Job) -> Task:
    """One at a time, so that many need no more memory than one."""
    with _huge_turn:
        return run_and_free(partial(_stage_task, parts, job))


def _stage_task(parts: list[Rows], job: Job) -> Task:
    job.launch.require_newest()
    read = documents_table([document for part in parts for document in part.documents])
    documents, tokenless = tokenize_documents(read, job.scorer)
    if not job.metadata.text_stored:
        documents = documents.drop_columns("text")

    sizes = [len(part.documents) for part in parts]
    bounds, rejected = reject_rows(sizes, [part.rejected for part in parts], tokenless)
    records = {}
    for place, part in enumerate(parts):
        first = part.documents[0] if part.documents else part.rejected[0]
        record = describe_part(documents[bounds[place] : bounds[place + 1]], rejected[place])
        records[job.name_part([first.source, first.record])] = record

    counts = pc.list_value_length(documents["token_ids"]).to_numpy()
    task = Task(records, len(documents), int(counts.sum()), int(counts.max(initial=0)))
    store_task(job.launch, task, documents, rejected)
    return task
