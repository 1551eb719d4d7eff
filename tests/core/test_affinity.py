"""Where threads run when OpenMP binds them. It reads its settings once: hence the subprocesses."""

import ctypes.util
import json
import os
import sys

import pytest
from support import SANITIZED, run_python

from treecore._core.threads import count_threads
from treecore._ext import _runtime

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity of threads"),
    pytest.mark.skipif(not _runtime.OPENMP_VERSION, reason="built without OpenMP"),
    pytest.mark.skipif(count_threads(-1) < 2, reason="needs two CPUs"),
    pytest.mark.slow,
]

BOUND = {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2"}
SKLEARN = "import sklearn"
# As LightGBM does with the system's runtime, which a build from source shares.
SKLEARN_THEN_OUR_RUNTIME = f"import sklearn, ctypes; ctypes.CDLL({_runtime.__file__!r})"

REPORT = """
import json, threading
from treecore._core.jobs import Job, map_in_threads
from treecore._core.threads import count_threads
from treecore._ext import _runtime

def team(n_threads, monitor=None):
    seen = []
    _runtime.run_in_team(n_threads, lambda: seen.append(sorted(os.sched_getaffinity(0))))
    return seen

def pool(n_threads, monitor=None):
    together = threading.Barrier(n_threads)

    def member(_):
        together.wait(60)
        return team(1)[0]

    return list(map_in_threads(member, range(n_threads), n_threads))

before = os.sched_getaffinity(0)
jobs = {
    "short job": Job(1e6, None).run(team),
    "long job": Job(1e9, None).run(team),
    "short job after it": Job(1e6, -1).run(team),
    "job in a job": Job(1e9).run(lambda *_: Job(1e9, None).run(team)),
    "pool in a long job": Job(1e9, None).run(pool),
}
if count_threads(None) > 1:
    jobs["pool"] = pool(count_threads(None))
assert os.sched_getaffinity(0) == before
print(json.dumps(jobs))
"""


@pytest.fixture
def cpus():
    return sorted(os.sched_getaffinity(0))[:2]


def affinities(given, first="", later="", **environment):
    """For each way of running, the CPUs that each of its threads may use."""
    start = f"import os; os.sched_setaffinity(0, {given})\n{first}\nimport treecore\n{later}\n"
    return json.loads(run_python(start + REPORT, **environment))


def assert_two_threads_on_both(jobs, cpus):
    for name, threads in jobs.items():
        assert len(threads) == 2, name
        assert sorted({*threads[0], *threads[1]}) == cpus, name


@pytest.mark.parametrize(
    ("first", "environment"),
    [
        ("", BOUND),
        (SKLEARN, BOUND),
        (SKLEARN_THEN_OUR_RUNTIME, BOUND),
        (SKLEARN, {"OMP_PLACES": "threads", "OMP_PROC_BIND": "spread", "OMP_NUM_THREADS": ""}),
        (SKLEARN, {"GOMP_CPU_AFFINITY": "{1} {0}", "OMP_NUM_THREADS": "2"}),
    ],
    ids=["alone", "sklearn first", "runtime loaded while bound", "places", "list of CPUs"],
)
def test_bound_threads_run_on_two_cpus(cpus, first, environment):
    environment = {name: value.format(*cpus) for name, value in environment.items()}
    jobs = affinities(cpus, first, **environment)
    assert_two_threads_on_both(jobs, cpus)
    if first != SKLEARN_THEN_OUR_RUNTIME:
        assert sorted(jobs["long job"]) == [cpus[:1], cpus[1:]], "each is bound, as was asked"


@pytest.mark.skipif(SANITIZED, reason="the sanitizer must be preloaded first")
def test_bound_threads_run_on_two_cpus_under_llvm(cpus):
    if not (library := ctypes.util.find_library("omp")):
        pytest.skip("needs libomp")
    assert_two_threads_on_both(affinities(cpus, LD_PRELOAD=library, **BOUND), cpus)


@pytest.mark.parametrize("limit", ["taskset", "a later affinity", "places", "quota"])
def test_binding_lifts_no_limit(cpus, limit):
    last = cpus[1:]
    if limit == "taskset":
        jobs = affinities(last, SKLEARN, GOMP_CPU_AFFINITY=f"{cpus[1]} {cpus[0]}", **BOUND)
    elif limit == "a later affinity":
        jobs = affinities(cpus, later=f"os.sched_setaffinity(0, {last})", **BOUND)
    elif limit == "places":
        jobs = affinities(cpus, OMP_PLACES=f"{{{cpus[1]}}}", **BOUND)
    else:
        jobs = affinities(cpus, later="treecore._core.threads.cpu_quota = lambda: 1", **BOUND)
    for name, threads in jobs.items():
        assert threads == [cpus if limit == "quota" else last], name


def test_every_estimator_keeps_its_answers_and_leaves_no_worker_on_the_first_place(cpus):
    code = f"""
        import contextlib, os
        os.sched_setaffinity(0, {cpus})
        {SKLEARN_THEN_OUR_RUNTIME}
        import numpy as np
        from public import ESTIMATORS, fitted, outputs
        from treecore._core import jobs, threads
        from treecore._ext import _runtime

        # Short jobs leave their team behind, to be looked at.
        threads._WORK_PER_THREAD, jobs._LONG_JOB = 1e-3, float("inf")
        for kind in ESTIMATORS:
            _runtime.release_threads()
            before = set(os.listdir("/proc/self/task"))
            model, X, _ = fitted(kind, 300, n_jobs=2)
            answers = outputs(model, X)
            for worker in set(os.listdir("/proc/self/task")) - before:
                with contextlib.suppress(ProcessLookupError):
                    print(len(os.sched_getaffinity(int(worker))))
            np.testing.assert_equal(outputs(fitted(kind, 300, n_jobs=1)[0], X), answers)
    """
    assert set(run_python(code, **BOUND).split()) == {"2"}
