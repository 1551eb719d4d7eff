"""One fit's use of a cluster.

Every value on a worker is the result of a task that changes none of its inputs, and nothing is
scattered. So the scheduler can make again whatever a lost worker held. A task runs on one thread.
"""

import functools
import math
import operator
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import dask
import distributed
from dask.delayed import Delayed
from distributed import Client, Future, as_completed

# How many results one task merges.
FAN_IN = 4
# Dask advises scattering large values, which would not survive their worker.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 PB"}


class Cluster:
    """``slots`` has a worker's address for each thread of the cluster, as it was at the start."""

    def __init__(self, client: Client) -> None:
        self.client = client
        threads = sorted(client.nthreads().items())
        turns = range(max((n_threads for _, n_threads in threads), default=0))
        # A cluster that scales on demand has no worker until it has a task.
        self.slots = [one for turn in turns for one, n in threads if turn < n] or [None]
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()

    def submit(self, task: Callable[..., Any], *args: Any, slot: int | None = None) -> Future:
        """Start a task, at the worker of that slot while it lives."""
        address = None if slot is None else self.slots[slot % len(self.slots)]
        place = {"workers": [address], "allow_other_workers": True} if address else {}
        future = self.client.submit(task, *args, pure=False, **place)
        self._futures.add(future)
        return future

    def hold(self, value: Any) -> Future:
        """Send a value once, for many tasks. The scheduler keeps a copy."""
        return self.submit(_Boxed(value).open)

    def start(self, collections: list[Any]) -> list[Future]:
        futures = self.client.compute(collections)
        self._futures.update(futures)
        return list(futures)

    def gather(self, futures: list[Future]) -> list[Any]:
        return list(self.client.gather(futures))

    def wait(self, futures: list[Future]) -> None:
        """Dask may move a task from a worker that has others waiting. After this, none has."""
        for _ in as_completed(futures, loop=self.client.loop):
            pass

    def compute(self, collections: list[Any]) -> list[Any]:
        return self.gather(self.start(collections))

    def memory_limit(self) -> float:
        """That of the smallest worker, in bytes."""
        describe = self.client.scheduler_info
        # Some releases of Dask list only five workers unless they are asked for all.
        everyone = {"n_workers": -1} if "n_workers" in signature(describe).parameters else {}
        workers = describe(**everyone)["workers"].values()
        return min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)

    def check_memory(self, n_bytes: float, what: str, remedy: str) -> None:
        if n_bytes > (limit := self.memory_limit()):
            raise MemoryError(
                f"{what} needs {n_bytes / 1e9:,.2f} GB on every worker, and a worker's limit is "
                f"{limit / 1e9:,.2f} GB. {remedy}"
            )

    def release(self) -> None:
        for future in list(self._futures):
            future.release()


@contextmanager
def using(client: Client | None) -> Iterator[Cluster]:
    """On the way out, Ctrl-C included, waiting tasks are dropped and the workers' memory freed."""
    client = default_client() if client is None else client
    if client is None:
        raise ValueError(
            "There is no Dask client. Start a dask.distributed.Client, or pass one as client."
        )
    if not isinstance(client, Client):
        raise TypeError(f"client must be a dask.distributed.Client, got {type(client).__name__}.")
    if client.asynchronous or client.status != "running":
        raise ValueError("client must be running, and not asynchronous.")
    cluster = Cluster(client)
    try:
        with large_graphs():
            yield cluster
    finally:
        cluster.release()


def default_client() -> Client | None:
    try:
        return distributed.get_client()
    except ValueError:
        return None


def large_graphs() -> Any:
    return dask.config.set(_NO_SIZE_WARNING)


def call(task: Callable[..., Any], *args: Any) -> Delayed:
    return dask.delayed(task, pure=False)(*args)


def constant(value: Any) -> Delayed:
    """A value that is in a graph once, however many tasks take it."""
    return dask.delayed(_Boxed(value).open)(dask_key_name=f"constant-{uuid.uuid4().hex}")


def merge_all(merge: Callable[..., Any], parts: Sequence[Any], apply: Any = call) -> Any:
    """Merge neighbours, level by level, so that the order of sums never depends on timing."""
    while len(parts) > 1:
        groups = [parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN)]
        parts = [apply(merge, *group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def add(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


class _Boxed:
    """Keeps Dask from searching a value for keys, and from rebuilding its tuples and fields."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value
