"""Settings of the whole process: how it collects garbage, keeps freed memory, and gives it back."""

import ctypes
import gc
import os
import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
RARE_COLLECTIONS = 200_000, 50, 50

_is_tuned = threading.Event()


@contextmanager
def rare_garbage_collections() -> Iterator[None]:
    """torch, transformers and Beam hold a million objects, which Python by default searches again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*RARE_COLLECTIONS)
    try:
        yield
    finally:
        if thresholds != RARE_COLLECTIONS:  # else another call changed them first, and puts them back
            gc.set_threshold(*thresholds)


def tune_process() -> None:
    """Settings that cannot be undone. So this is for the command and for workers, never a user's program."""
    from tqdm import tqdm

    # tqdm's own lock is a semaphore. Python reports it as leaked, since these processes exit without cleaning up.
    tqdm.set_lock(threading.RLock())
    # oneDNN and torch keep half a megabyte for each shape of matmul, by default for 1,024 shapes.
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "128")
    if platform.libc_ver()[0] == "glibc":
        _is_tuned.set()
        keep_freed_memory(True)


def keep_freed_memory(keep: bool) -> None:
    """In a tuned process, have glibc reuse freed activations. By default it unmaps them, and each page faults in again.

    It keeps that memory for each thread, which adds up while many threads handle huge documents.
    """
    if _is_tuned.is_set():
        for parameter, mebibytes in {M_MMAP_THRESHOLD: 32, M_TRIM_THRESHOLD: 256, M_TOP_PAD: 64}.items():
            ctypes.CDLL(None).mallopt(parameter, (mebibytes if keep else 1) << 20)


def run_and_free[Result](work: Callable[[], Result]) -> Result:
    """Run work that takes much memory, and give that back to the system afterwards."""
    # Allocators keep a heap for each thread, which other threads cannot use until that thread has ended.
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work).result()
    import pyarrow as pa  # not earlier, since the command imports this module before it reads its arguments

    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return result
