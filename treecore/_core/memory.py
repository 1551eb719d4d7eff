"""Refuse a job that cannot fit in memory, before it starts; cut others into blocks."""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from treecore._core.cgroups import memory_quota

# Smaller jobs are not worth the file reads.
_ALWAYS_FITS = 2**27
_BLOCK_CELLS = 2**22


def memory_limit() -> float:
    """The bytes that this process can hold at most: the machine's, its cgroups' or its own."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX: its own size in the low half of the first word, then the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]

    import resource

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [physical, _recent_quota(int(time.monotonic()))]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min(limits)


@functools.lru_cache(maxsize=1)
def _recent_quota(second: int) -> float:
    """Reading it costs as much as a small fit, and it can change while the process lives."""
    return memory_quota()


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and this process can have "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def blocks(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def by_row_blocks(function: Callable[[Any], np.ndarray], X: Any, width: int) -> np.ndarray:
    """``function(X)``, for one that treats rows apart and on the way has ``width`` cells a row."""
    size = max(_BLOCK_CELLS // width, 1)
    if X.shape[0] <= size:
        return function(X)
    return np.concatenate([function(X[rows]) for rows in blocks(X.shape[0], size)])


def dense_rows(matrix: Any) -> Iterator[np.ndarray]:
    """The rows of a CSR array, made dense a block at a time."""
    for rows in blocks(matrix.shape[0], max(_BLOCK_CELLS // 16 // matrix.shape[1], 1)):
        yield from matrix[rows].toarray()
