"""Side-by-side measurements. Each module lists generators of `Row` in ``COMPARISONS``."""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

THREADS = 2


@dataclass
class Row:
    """``theirs / ours`` should be at least ``target``; ``quality`` shows both did the same job."""

    work: str
    peer: str
    ours: float
    theirs: float
    target: float
    quality: str = ""
    unit: str = "s"


def best_time(call: Callable[[], object], *, budget: float = 3.0) -> float:
    """The fastest of as many runs as fit in ``budget`` seconds; at least 3, or 2 long ones."""
    # The last library's idle workers keep spinning for a moment, and would take a core.
    time.sleep(0.3)
    times: list[float] = []
    while len(times) < (2 if sum(times) > 2 * budget else 3) or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def extra_bytes(call: Callable[[], object]) -> int:
    """How far the call raises the process's resident memory at its peak. Linux and glibc only."""
    # Freed memory that the allocator still holds would be reused without being counted.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    call()
    return _resident("VmHWM") - before
