"""Side-by-side measurements. Each module lists generators of `Row` in ``COMPARISONS``."""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

THREADS = 2
_TURNS = 5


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


def best_times(*calls: Callable[[], object], budget: float = 3.0) -> list[float]:
    """Each call's fastest run, of as many as fit in ``budget`` seconds, and at least two.

    The calls take turns, so that a busy spell of the machine does not fall on one side.
    """
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(_TURNS):
        for call, own in zip(calls, times, strict=True):
            if len(own) >= 2 and sum(own) > 2 * budget:
                continue
            # The last library's idle workers keep spinning for a moment, and would take a core.
            time.sleep(0.3)
            while len(own) <= turn or sum(own) < budget * (turn + 1) / _TURNS:
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def best_time(call: Callable[[], object], *, budget: float = 3.0) -> float:
    return best_times(call, budget=budget)[0]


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
