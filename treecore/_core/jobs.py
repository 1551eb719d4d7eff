"""Long compiled work, with a progress bar and Ctrl-C.

Python runs signal handlers only in the main thread, and only between its own instructions. So a
long job gets a thread of its own while the caller waits, draws the bar, and on any exception raises
the job's stop flag. Compiled loops never touch the GIL: they read that flag and add to a counter.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from treecore._ext._runtime import Monitor, release_threads

T = TypeVar("T")

# In nanoseconds. A shorter job is over before anyone would interrupt it, even if the estimate is
# ten times too low.
_LONG_JOB = 3e7
_REFRESH_SECONDS = 0.1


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


def progress_bar(total: int, label: str, unit: str = "it") -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=total, desc=label, unit=unit, unit_scale=total >= 10_000)


def run_job(job: Callable[[Monitor], T], *, work: float, bar: Any = None) -> T:
    """Run ``job(monitor)``, about ``work`` nanoseconds on one thread, so that Ctrl-C stops it.

    ``job`` must release the GIL, and return soon after ``monitor.stopped`` turns true; what it
    returns or raises is then dropped. ``bar`` follows ``monitor.done`` and is closed at the end.
    """
    monitor = Monitor()
    try:
        if work < _LONG_JOB:
            return job(monitor)
        # The job's thread gets a team of its own. With the caller's idle one, GNU OpenMP would
        # count more threads than cores, and sleep at every barrier where it could spin.
        release_threads()
        with Workers(1) as pool:
            try:
                future = pool.submit(job, monitor)
                while not wait([future], timeout=_REFRESH_SECONDS).done:
                    _refresh(bar, monitor)
            except BaseException:
                monitor.stop()
                raise
        return future.result()
    finally:
        if bar is not None:
            _refresh(bar, monitor)
            bar.close()


def _refresh(bar: Any, monitor: Monitor) -> None:
    if bar is not None:
        bar.update(monitor.done - bar.n)
