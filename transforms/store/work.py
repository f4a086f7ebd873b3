"""The working files through which the launcher and the steps of the graph hand on what is too large for a shuffle."""

import gzip
import json
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.manifest import Holdings
from ..arrays import Ints
from ..job import EarlierPart, Shard, Task
from ..read.documents import Rejected
from .launch import Launch

SHARDS, EARLIER = "shards.jsonl.gz", "earlier.json.gz"
HASH_BYTES = 8


@dataclass
class EarlierScores:
    """What the launcher found in the run's folder and in that of `--reuse`."""

    parts: list[EarlierPart]
    held: Holdings
    replaced_parts: list[str] | None
    next_file_number: int


def store_listing(launch: Launch, shards: list[Shard], earlier: EarlierScores) -> None:
    """The listing travels through storage, which keeps the graph small however many files there are."""
    launch.put_work(SHARDS, gzip.compress(b"\n".join(map(_encode_shard, shards)), 1))
    launch.put_work(EARLIER, gzip.compress(msgspec.json.encode(earlier), 1))


def load_shards(launch: Launch) -> list[bytes]:
    """They stay encoded on their way to the workers, since Beam would pickle their records at every step."""
    return gzip.decompress(launch.get_work(SHARDS)).split(b"\n")


def _encode_shard(shard: Shard) -> bytes:
    try:
        return msgspec.json.encode(shard)
    except UnicodeEncodeError:  # only the slower json module takes a file's name that is not valid UTF-8
        return json.dumps(msgspec.to_builtins(shard)).encode()


def decode_shard(line: bytes) -> Shard:
    try:
        return msgspec.json.decode(line, type=Shard)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(line), Shard)


def load_earlier_scores(launch: Launch) -> EarlierScores:
    return msgspec.json.decode(gzip.decompress(launch.get_work(EARLIER)), type=EarlierScores)


def store_task(launch: Launch, task: Task, documents: pa.Table, rejected: list[list[Rejected]]) -> None:
    """The texts' hashes come first, so that the search for earlier scores need fetch nothing else."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    sink.write(short_hashes(documents["text_hash"]).tobytes())
    with pa.ipc.new_stream(
        sink, documents.schema.with_metadata({"rejected": json.dumps(rejected)}), options=options
    ) as writer:
        writer.write_table(documents)
    launch.put_work(f"{task.name}.task", sink.getvalue().to_pybytes())


def load_task(launch: Launch, task: Task) -> tuple[pa.Table, list[list[Rejected]]]:
    """The documents of all its parts in order, and each part's rejected records."""
    content = pa.py_buffer(launch.get_work(f"{task.name}.task"))
    documents = pa.ipc.open_stream(content[HASH_BYTES * task.documents :]).read_all()
    rejected = json.loads(documents.schema.metadata[b"rejected"])
    return documents.replace_schema_metadata(), [[Rejected(*row) for row in rows] for rows in rejected]


def load_hashes(launch: Launch, task: Task) -> Ints:
    return np.frombuffer(launch.get_work(f"{task.name}.task", end=HASH_BYTES * task.documents), np.uint64)


def short_hashes(text_hashes: pa.ChunkedArray) -> Ints:
    """The first 64 bits of each hexadecimal hash."""
    digits = pc.binary_slice(text_hashes.cast(pa.binary()), 0, 16).cast(pa.binary(16)).combine_chunks()
    codes = np.frombuffer(digits.buffers()[1] or b"", np.uint8, 16 * len(digits))
    nibbles = (codes & 0xF) + 9 * (codes >> 6)  # "0" is 0x30, and "a" is 0x61
    hashes: Ints = (nibbles[::2] << 4 | nibbles[1::2]).view(">u8").astype(np.uint64)
    return hashes
