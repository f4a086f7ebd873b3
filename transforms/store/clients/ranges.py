"""A seekable file over a store that serves ranges of bytes."""

import io
from collections.abc import Callable
from typing import Any


class RangeFile(io.RawIOBase):
    """Calls `read_range(start, end)` for at least `block_bytes` at a time, and keeps the last block.

    io.BufferedReader would not do: its read1(), which text files use, asks only for the little that they want.
    """

    def __init__(self, size: int, read_range: Callable[[int, int], bytes], block_bytes: int = 0) -> None:
        self.size, self.read_range, self.block_bytes = size, read_range, block_bytes
        self.position, self.block_start, self.block = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        start, end = self.position, min(self.position + len(buffer), self.size)
        while self.position < end:
            if not 0 <= self.position - self.block_start < len(self.block):
                block_end = min(max(end, self.position + self.block_bytes), self.size)
                self.block_start, self.block = self.position, self.read_range(self.position, block_end)
                if not self.block:
                    raise EOFError("the file is shorter than its size says")
            piece = memoryview(self.block)[self.position - self.block_start : end - self.block_start]
            buffer[self.position - start : self.position - start + len(piece)] = piece
            self.position += len(piece)
        return self.position - start

    def readall(self) -> bytes:
        return self.read(max(self.size - self.position, 0))
