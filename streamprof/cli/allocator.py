"""Tunes memory allocation in streamprof's own process. A program that imports streamprof keeps its own settings."""

import ctypes
import os
from contextlib import suppress

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8

_ARROW_POOL = "ARROW_DEFAULT_MEMORY_POOL"


def keep_freed_memory() -> None:
    """Makes every thread and library reuse freed memory from one heap. Call before any thread starts or pyarrow loads.

    By default, malloc returns numpy's short-lived arrays to the kernel, and the next ones are faulted in again page by
    page. Each thread would also keep its own free memory, and Arrow's own allocator about 90 MB more.
    """
    if _ARROW_POOL not in os.environ:
        # A launched program is given `os.environ`, which `putenv` does not change. So it does not inherit this.
        os.putenv(_ARROW_POOL, "system")
    _tune({_ARENA_MAX: 1, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 32 << 20})


def return_large_blocks() -> None:
    """Keeps large arrays out of the heap. Over a long run, the holes that they leave there add tens of megabytes."""
    _tune({_MMAP_THRESHOLD: 1 << 20})


def _tune(settings: dict[int, int]) -> None:
    with suppress(AttributeError):  # Only glibc has mallopt.
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
