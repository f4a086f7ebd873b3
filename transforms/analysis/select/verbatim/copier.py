"""What the copiers of all formats have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....arrays import Ints

BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Copier:
    batches: Iterator[Any]
    """All records in order, bad ones too, as Arrow's batches or as `RawRecords`."""
    join: Callable[[Sequence[Any]], list[bytes]]
    """From what was taken out of some batches to a whole file, in stretches that are each compressed by themselves."""
    settled: dict[str, Any] = field(default_factory=dict)
    """Reading options that the whole file has shown, and that a few of its records might not."""


@dataclass
class RawRecords:
    """Stretches of a file, as text or as bytes. It has the few methods of an Arrow batch that copying needs."""

    items: list[Any]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.items))

    def take(self, places: Ints) -> RawRecords:
        return RawRecords([self.items[place] for place in places.tolist()])


def raw_copier(records: Iterable[Any], join: Callable[[list[Any]], list[bytes]]) -> Copier:
    return Copier(_batched(records), lambda chunks: join([item for chunk in chunks for item in chunk.items]))


def _batched(records: Iterable[Any]) -> Iterator[RawRecords]:
    items, size = [], 0
    for record in records:
        items.append(record)
        size += len(record)
        if size >= BATCH_BYTES:
            yield RawRecords(items)
            items, size = [], 0
    yield RawRecords(items)
