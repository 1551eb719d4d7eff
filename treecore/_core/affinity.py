"""The CPUs that a thread may use, seen through OpenMP's binding.

Under ``OMP_PROC_BIND`` and its kin, GNU's runtime divides the loading thread's CPUs into places,
and binds that thread to the first. New threads inherit that one place, and a runtime that loads
later takes it for the whole machine. Wheels bring a runtime each, so there often are several, and
only the places of the first still tell what the process was given.

This module is used before treecore's own runtime loads, so it imports no compiled code.
"""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import CDLL, c_int

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_BIND_TO_PRIMARY = 2  # omp_proc_bind_primary

# Runtimes read the variables as they load, and so does this.
MAY_BE_BOUND = hasattr(os, "sched_setaffinity") and any(map(os.environ.get, _BINDING_VARIABLES))


def usable_cpus() -> frozenset[int]:
    """The calling thread's affinity, without the narrowing that is OpenMP's doing."""
    affinity = frozenset(os.sched_getaffinity(0))
    return _unbound(affinity) if MAY_BE_BOUND else affinity


def move_to(cpus: frozenset[int]) -> None:
    """Set the calling thread's affinity. Where that is forbidden, OpenMP could not bind either."""
    with suppress(OSError):
        os.sched_setaffinity(0, cpus)


@contextmanager
def keeping_affinity() -> Iterator[None]:
    before = frozenset(os.sched_getaffinity(0))
    try:
        yield
    finally:
        move_to(before)


@contextmanager
def unbound() -> Iterator[None]:
    """Give the calling thread all its usable CPUs for a while."""
    if not MAY_BE_BOUND:
        yield
        return
    with keeping_affinity():
        move_to(usable_cpus())
        yield


@contextmanager
def loading_openmp() -> Iterator[None]:
    """Let a runtime that loads here see every usable CPU, and leave them for the next to see."""
    with unbound():
        yield
    _unbound.cache_clear()


@functools.lru_cache(maxsize=64)
def _unbound(affinity: frozenset[int]) -> frozenset[int]:
    from threadpoolctl import ThreadpoolController

    placed: set[int] = set()
    on_a_first_place = False
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        runtime = CDLL(library.filepath)
        if places := _places(runtime):
            on_a_first_place |= affinity == set(places[0])
            # GOMP_CPU_AFFINITY may list more CPUs than the process was given.
            in_order = list(dict.fromkeys(cpu for place in places for cpu in place))
            placed.update(in_order[: runtime.omp_get_num_procs()])
    if on_a_first_place:
        return frozenset(placed)
    return affinity & placed or affinity  # Any other affinity is the user's own choice.


def _places(runtime: CDLL) -> list[list[int]]:
    """The CPUs of each place that this runtime's teams can reach."""
    if not hasattr(runtime, "omp_get_num_places"):  # older than OpenMP 4.5
        return []
    places = []
    for place in range(runtime.omp_get_num_places()):
        cpus = (c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cpus)
        places.append(list(cpus))
    return places[:1] if runtime.omp_get_proc_bind() == _BIND_TO_PRIMARY else places
