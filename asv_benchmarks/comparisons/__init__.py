"""Side-by-side measurements. Each module lists generators of `Row` in ``COMPARISONS``."""

import time
from collections.abc import Callable
from dataclasses import dataclass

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
    """The fastest of as many runs as fit in ``budget`` seconds, and of at least three."""
    # The last library's idle workers keep spinning for a moment, and would take a core.
    time.sleep(0.3)
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
