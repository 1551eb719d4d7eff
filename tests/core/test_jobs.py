import threading
import time

import pytest
from support import assert_interruptible, run_python

from treecore._core.jobs import Bar, Job, map_in_threads

LONG, SHORT = 1e9, 1


def until_stopped(n_threads, monitor):
    while True:
        monitor.check()
        sum(range(1000))


@pytest.mark.parametrize("work", [SHORT, LONG])
def test_one_bar_follows_several_jobs(work, capsys):
    with Bar(True, 5, "counting") as bar:
        for amount in (2, 3):
            Job(work).run(lambda _, monitor, amount=amount: monitor.advance(amount), bar)
    assert "5/5" in capsys.readouterr().err


def test_only_a_long_job_leaves_the_callers_thread():
    threads = [Job(work).run(lambda *_: threading.current_thread()) for work in (SHORT, LONG)]
    assert [one is threading.current_thread() for one in threads] == [True, False]


def test_ctrl_c_reaches_the_jobs_within_a_job():
    def short_jobs(n_threads, monitor):
        while True:
            Job(SHORT).run(lambda *_: None)

    assert_interruptible(lambda: Job(LONG).run(short_jobs))
    assert_interruptible(lambda: Job(LONG).run(lambda *_: Job(LONG).run(until_stopped)))


def test_threads_return_results_in_order():
    def slowly(item):
        time.sleep(0.001 * (item % 3))
        return item

    assert list(map_in_threads(slowly, range(30), 3)) == list(range(30))


@pytest.mark.slow
def test_ctrl_c_at_any_point_of_the_wait_ends_the_job():
    # The interrupt is raised at the first, second... return from C after the caller first attends.
    run_python("""
        import faulthandler, itertools, sys, time
        from treecore._core import jobs

        faulthandler.dump_traceback_later(60, exit=True)
        jobs._REFRESH_SECONDS = 1e-3

        def until_stopped(n_threads, monitor):
            while True:
                monitor.check()
                time.sleep(1e-3)

        for point in range(40):
            returns = None

            def interrupt(frame, event, argument):
                global returns
                if returns is None and frame.f_code.co_name == "attend":
                    returns = itertools.count()
                if returns is not None and event == "c_return" and next(returns) == point:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                jobs.Job(1e9).run(until_stopped)
            except KeyboardInterrupt:
                pass
    """)
