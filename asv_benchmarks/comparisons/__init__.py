"""Measurements. Each module lists generators of `Row` or `Budget` in ``COMPARISONS``."""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

THREADS = 2
_TURNS = 5
_SLOW = 5.0


@dataclass
class Row:
    """Our figure beside that of another way to do the work.

    ``theirs / ours`` should be at least ``target``, and ``quality`` shows that both did the same
    job. ``one_thread`` marks a peer that cannot use a second thread where we can.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    target: float
    quality: str = ""
    unit: str = "s"
    one_thread: bool = False


@dataclass
class Budget:
    """Our figure beside a limit that is no peer's: ``ours`` should be at most ``limit``.

    ``basis`` says where the limit comes from, such as "15 times that of 1e5 nodes".
    """

    work: str
    basis: str
    ours: float
    limit: float
    quality: str = ""
    unit: str = "s"


def time_once(call: Callable[[], object]) -> float:
    """For a call of many seconds, of which noise is a small part."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_times(*calls: Callable[[], object], budget: float = 3.0) -> list[float]:
    """Each call's fastest run, of as many as fit in ``budget`` seconds.

    The calls take turns, so that a busy spell of the machine does not fall on one side. One that
    takes over `_SLOW` seconds runs once, and any other at least twice.
    """
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(_TURNS):
        for call, own in zip(calls, times, strict=True):
            if own and (own[0] > _SLOW or (len(own) >= 2 and sum(own) > 2 * budget)):
                continue
            # The last library's idle workers keep spinning for a moment, and would take a core.
            time.sleep(0.3)
            while len(own) <= turn or sum(own) < budget * (turn + 1) / _TURNS:
                own.append(time_once(call))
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
