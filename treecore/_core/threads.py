"""How many threads a call uses and where, BLAS held to one, and safety across ``fork``."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from treecore._core.affinity import MAY_BE_BOUND, keeping_affinity, move_to, unbound, usable_cpus
from treecore._core.cgroups import cpu_quota
from treecore._core.options import bad_option, is_int
from treecore._ext import _runtime

# Waking a thread costs tens of microseconds, so each must have this much to do.
_WORK_PER_THREAD = 100_000
# OpenMP aborts the process when it cannot start a thread.
_MOST_THREADS_PER_CPU = 8

_team_released = True
_openmp_usable = bool(_runtime.OPENMP_VERSION)


def _cpu_count() -> int:
    # The quotas take file reads, so they are cached; affinity is cheap and can change.
    return _count_within_quotas(usable_cpus() if hasattr(os, "sched_getaffinity") else None)


@functools.lru_cache(maxsize=64)
def _count_within_quotas(cpus: frozenset[int] | None) -> int:
    # joblib counts the calling thread's affinity, and knows the quota of the root group alone.
    with unbound():
        return int(min(joblib.cpu_count(), cpu_quota()))


def count_threads(n_jobs: Any, work: float = float("inf")) -> int:
    """The threads for a job of about ``work`` nanoseconds on one thread."""
    if n_jobs is not None and (not is_int(n_jobs) or n_jobs == 0):
        raise bad_option("n_jobs", n_jobs, "None or an integer other than 0")
    if not _openmp_usable or work < 2 * _WORK_PER_THREAD:
        return 1
    cpus = _cpu_count()
    if n_jobs is None:
        wanted = min(cpus, _runtime.max_threads())
    elif n_jobs < 0:
        wanted = max(1, cpus + 1 + n_jobs)
    else:
        wanted = min(n_jobs, _MOST_THREADS_PER_CPU * cpus)
    return int(min(wanted, work / _WORK_PER_THREAD))


@contextmanager
def spread(n_threads: int) -> Iterator[None]:
    """Keep OpenMP's binding from crowding the calling thread, or its team, onto one place."""
    if not MAY_BE_BOUND:
        yield
        return
    cpus = usable_cpus()
    with keeping_affinity():
        # A runtime binds a thread once, in its first parallel region, so what is set later lasts.
        if _runtime.count_placed_cpus() != len(cpus):
            # Its places are wrong, as when another library loaded it from a bound thread.
            _runtime.run_in_team(n_threads, functools.partial(move_to, cpus))
        else:
            _runtime.run_in_team(1, lambda: None)
            # A lone thread may be one of many, which GNU's runtime all binds to the first place.
            # LLVM's picks any place, and from there a nested job would not see the others.
            if n_threads == 1 or usable_cpus() != cpus:
                move_to(cpus)
        yield


class _BlasLimit:
    """The limit is process-wide, so overlapping calls share it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.restore = ExitStack()


_blas = _BlasLimit()


@functools.cache
def _blas_libraries() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401 (only loaded libraries are found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS and LAPACK to one thread: their own threads would nest, and reorder sums."""
    limit = _blas
    with limit.lock:
        if limit.holders == 0:
            limit.restore.enter_context(_blas_libraries().limit(limits=1))
        limit.holders += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.holders -= 1
            if limit.holders == 0:
                limit.restore.close()


def _before_fork() -> None:
    # A child inherits OpenMP's record of its workers but not the workers, and would wait for them.
    # LLVM's runtime could start afresh in the child, but importing scikit-learn turns that off.
    global _team_released
    _team_released = _runtime.release_threads()


def _in_forked_child() -> None:
    global _openmp_usable, _blas
    _openmp_usable = _openmp_usable and _team_released
    _blas = _BlasLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
