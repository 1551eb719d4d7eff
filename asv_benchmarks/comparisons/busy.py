"""Two processes that each want every core, beside two that keep to one thread."""

from collections.abc import Iterator
from functools import partial

from benchmarks.threads import OFTEN_MEETING, fitting, in_two_processes

from comparisons import Budget, best_times

LIMIT = 1.3


def two_fits_at_once() -> Iterator[Budget]:
    """The cores are contested only if the process has fewer than twice `THREADS`."""
    for workload in OFTEN_MEETING:
        fits = (fitting(workload, n_jobs) for n_jobs in (None, 1))
        default, single = best_times(*(partial(in_two_processes, fit) for fit in fits), budget=5)
        basis = f"{LIMIT} times that with `n_jobs=1`"
        notes = f"{default / single:.2f} times"
        yield Budget(
            f"two processes fit at once: {workload}", basis, default, LIMIT * single, notes
        )


COMPARISONS = [two_fits_at_once]
