"""Keep threads from slowing each other down while they go through many small files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_WAIT_SECONDS = 0.05

_turn = threading.Lock()


@contextmanager
def taking_turns() -> Iterator[None]:
    """Wait briefly until no other thread is in such a block.

    Each system call frees the interpreter's lock. Two threads that make quick calls side by side keep handing it to
    each other, which costs several times the calls themselves. A thread that takes long is waiting for its store, so
    the others go ahead.
    """
    has_turn = _turn.acquire(timeout=LONGEST_WAIT_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _turn.release()
