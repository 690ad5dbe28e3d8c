"""Tunes the allocator of a job's own process. The library never does this to a user's."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc keep freed memory. Otherwise each layer's buffers are fetched from the system anew.

    What is too large for that gets huge pages, since the first touch of small ones takes longer than copying into them.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it when it first allocates, and only on Linux
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def release_freed_memory() -> None:
    """Give back what a job has freed, so that an idle worker holds little but its libraries and its model."""
    gc.collect(1)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
