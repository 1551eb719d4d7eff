"""Work that may be long: its threads, its progress bar and Ctrl-C.

Python runs signal handlers only in the main thread, and only between its own instructions. So a
long job gets a thread of its own while the caller waits, draws the bar, and on any exception raises
the job's stop flag. Compiled loops never touch the GIL: they read that flag and add to a counter.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar

from treecore._core.affinity import MAY_BE_BOUND
from treecore._core.options import check_flag
from treecore._core.threads import count_threads, one_blas_thread, spread
from treecore._ext._runtime import Monitor, count_team, release_threads

S = TypeVar("S")
T = TypeVar("T")

# In nanoseconds. A shorter job is over before anyone would interrupt it, even if the estimate is
# ten times too low.
_LONG_JOB = 3e7
_REFRESH_SECONDS = 0.1

# The monitor of the long job whose thread this is.
_enclosing: ContextVar[Monitor | None] = ContextVar("enclosing", default=None)


class Bar:
    """A progress bar if ``verbose``. It shows while a ``with`` block or a job holds it."""

    def __init__(self, verbose: Any, total: int = 0, label: str = "", unit: str = "it") -> None:
        self._verbose = check_flag("verbose", verbose)
        self._layout = {"total": total, "desc": label, "unit": unit, "unit_scale": total >= 10_000}
        self._holders = 0
        self._shown: Any = None

    def __enter__(self) -> Self:
        if self._verbose and not self._holders:
            from tqdm.auto import tqdm

            self._shown = tqdm(**self._layout)
        self._holders += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._holders -= 1
        if self._shown is not None and not self._holders:
            self._shown.close()

    def advance(self, amount: int = 1) -> None:
        if self._shown is not None:
            self._shown.update(amount)


class Job:
    """About ``work`` nanoseconds on one thread, to be shared among the threads of ``n_jobs``.

    Threads must each have enough to do between two meetings: ``step`` is the work from one to the
    next, if that is less than all of it. With ``blas``, they may call BLAS, held to one thread.
    """

    def __init__(
        self,
        work: float,
        n_jobs: Any = 1,
        *,
        step: float | None = None,
        most_threads: float = math.inf,
        blas: bool = False,
    ) -> None:
        self.work, self._blas = work, blas
        wanted = count_threads(n_jobs, work if step is None else step)
        self.n_threads = int(max(min(wanted, most_threads), 1))

    def run(self, task: Callable[[int, Monitor], T], bar: Bar | None = None) -> T:
        """Return ``task(n_threads, monitor)``. ``bar`` follows ``monitor.advance``.

        There is one way to stop. A compiled loop, with the GIL released, returns early once
        ``stopped(pulse)``. Code that would go on to use its result calls ``monitor.check()``,
        which raises. What a stopped task returns or raises is dropped.
        """
        if self.n_threads > 1 and self.work < _LONG_JOB:
            task = partial(_on_free_cores, task)
        if MAY_BE_BOUND:
            task = spread(self.n_threads)(task)
        monitor, enclosing, shown = Monitor(), _enclosing.get(), 0
        if self.work < _LONG_JOB and bar is None and enclosing is None and not self._blas:
            return task(self.n_threads, monitor)  # What follows would slow a single row by a tenth.

        def attend() -> None:
            nonlocal shown
            if enclosing is not None:
                enclosing.check()
            if bar is not None:
                done = monitor.done
                bar.advance(done - shown)
                shown = done

        with bar or nullcontext(), one_blas_thread() if self._blas else nullcontext():
            if self.work < _LONG_JOB:
                result = task(self.n_threads, monitor)
            else:
                result = self._run_aside(task, monitor, attend)
            attend()
        return result

    def _run_aside(
        self, task: Callable[[int, Monitor], T], monitor: Monitor, attend: Callable[[], None]
    ) -> T:
        # Waiting on the future runs Python code that holds a lock. Ctrl-C there could leave it
        # held, and the job's thread would wait for it for ever. A bare lock has no such code.
        running = threading.Lock()
        running.acquire()

        def enclosed() -> T:
            try:
                _enclosing.set(monitor)
                return task(self.n_threads, monitor)
            finally:
                running.release()

        # The job's thread gets a team of its own. With the caller's idle one, GNU OpenMP would
        # count more threads than cores, and sleep at every barrier where it could spin.
        release_threads()
        with Workers(1) as pool:
            try:
                future = pool.submit(enclosed)
                while not running.acquire(timeout=_REFRESH_SECONDS):
                    attend()
            except BaseException:
                monitor.stop()
                raise
        return future.result()


def _on_free_cores(task: Callable[[int, Monitor], T], n_threads: int, monitor: Monitor) -> T:
    """A short job may be one of many, and its end is then a barrier of their loop."""
    return task(count_team(n_threads), monitor)


def map_in_threads(task: Callable[[S], T], items: Iterable[S], n_threads: int) -> Iterator[T]:
    """``map`` on Python's threads, in order, and only a little ahead of the consumer."""
    if n_threads == 1:
        yield from map(task, items)
        return
    task = spread(1)(task)
    with Workers(n_threads) as pool:
        submitted = (pool.submit(task, item) for item in items)
        running = deque(itertools.islice(submitted, 4 * n_threads))
        try:
            while running:
                yield running.popleft().result()
                running.extend(itertools.islice(submitted, 1))
        finally:
            pool.shutdown(cancel_futures=True)


class Workers(ThreadPoolExecutor):
    def __init__(self, n_threads: int) -> None:
        super().__init__(n_threads, thread_name_prefix="treecore")

    def submit(self, task: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(task, *args, **kwargs)
        except RuntimeError as error:
            if "can't start new thread" not in str(error):
                raise
            raise MemoryError("The process has no room for another thread.") from error
