"""Refuse a job that cannot fit in memory, before it starts; cut others into blocks."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Smaller jobs are not worth the file reads.
_ALWAYS_FITS = 2**27


def memory_limit() -> float:
    """The bytes that this process can hold at most: the machine's, its container's or its own."""
    limits = [math.inf]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            limits.append(address_space)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and this process can have "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def blocks(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
