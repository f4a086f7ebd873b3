"""Cut the records of input files into parts, and gather small parts into tasks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from .arrays import Ints, offsets_of
from .read.documents import Document, Rejected

# What a record counts for beyond its text, so that a part of empty or rejected records is bounded too.
RECORD_BYTES = 16
MAX_PART_RECORDS = 1 << 16
# When one file of a shared part changes, the rows of all the others are written again. So such parts stay small.
SHARED_PART_BYTES = 1 << 17


@dataclass
class Rows:
    """The records of one part, in order."""

    documents: list[Document] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    size: int = 0

    def __len__(self) -> int:
        return len(self.documents) + len(self.rejected)


def cut_parts(files: Iterable[Iterable[Document | Rejected | None]], part_bytes: int) -> Iterator[Rows]:
    """A part holds some of one large file, or several whole small ones. None is a record that the sample left out."""
    shared = Rows()
    for items in files:
        own, is_split = Rows(), False
        for item in items:
            if type(item) is Document:
                own.documents.append(item)
                own.size += RECORD_BYTES + len(item.text)
            elif type(item) is Rejected:
                own.rejected.append(item)
                own.size += RECORD_BYTES
            if own.size >= part_bytes or len(own.documents) == MAX_PART_RECORDS:
                yield own
                own, is_split = Rows(), True
        if is_split:
            yield from [own] if own else []
            continue
        if shared and shared.size + own.size > min(part_bytes, SHARED_PART_BYTES):
            yield shared
            shared = Rows()
        shared.documents += own.documents
        shared.rejected += own.rejected
        shared.size += own.size
    if shared:
        yield shared


def gather_tasks(parts: Iterable[Rows], part_bytes: int) -> Iterator[list[Rows]]:
    """Small parts are tokenized and scored together, so that batches are full whatever the size of the files."""
    task: list[Rows] = []
    size = records = 0
    for part in parts:
        if task and size + part.size > part_bytes:
            yield task
            task, size, records = [], 0, 0
        task.append(part)
        size, records = size + part.size, records + len(part)
        if size >= part_bytes or records >= MAX_PART_RECORDS:
            yield task
            task, size, records = [], 0, 0
    if task:
        yield task


def reject_rows(
    sizes: Sequence[int], rejected: Sequence[list[Rejected]], dropped: dict[int, Rejected]
) -> tuple[Ints, list[list[Rejected]]]:
    """Move the `dropped` rows of a task to the `rejected` records of their parts, which had `sizes` documents.

    Gives the parts' bounds among the rows that are left, and each part's rejected records.
    """
    bounds, rejected = offsets_of(np.array(sizes)), [list(rows) for rows in rejected]
    for row, rejection in dropped.items():
        rejected[bounds.searchsorted(row, "right") - 1].append(rejection)
    return bounds - np.searchsorted(sorted(dropped), bounds), rejected
