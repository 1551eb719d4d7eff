"""Every estimator among threads, signals, forks and limits on memory."""

import ctypes
import ctypes.util
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from public import ESTIMATORS, assert_close, every_estimator, fitted, outputs, problem, small
from support import SANITIZED, assert_interruptible, run_python

from treecore._core import threads
from treecore._ext import _runtime

needs_glibc = pytest.mark.skipif(
    sys.platform != "linux" or SANITIZED, reason="needs Linux, with glibc's own allocator"
)


@pytest.mark.slow
@every_estimator
def test_the_same_bytes_for_any_number_of_threads(kind, monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)  # so that even small jobs are shared
    X, y = problem(small(kind), 700, 5)
    one, *others = (outputs(small(kind, n_jobs=n).fit(X, y), X) for n in (1, 2, 3))
    for other in others:
        assert [a.tobytes() for a in other.values()] == [a.tobytes() for a in one.values()]


@every_estimator
def test_the_same_bytes_if_the_team_changes_in_mid_fit(kind, monkeypatch, force_team_sizes):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    X, y = problem(small(kind), 300, 5)
    one = outputs(small(kind, n_jobs=1).fit(X, y), X)
    force_team_sizes([2, 1, 3, 3, 1, 1, 2])
    other = outputs(small(kind, n_jobs=3).fit(X, y), X)
    assert [a.tobytes() for a in other.values()] == [a.tobytes() for a in one.values()]


@every_estimator
def test_every_simd_level_agrees_with_the_portable_code(kind, simd):
    model, X, _ = fitted(kind, 150)
    results = outputs(model, X)
    _runtime.set_simd("baseline")
    assert_close(outputs(model, X), results)
    if kind.__name__ == "TableBoltzmannForest":
        # It trains on float32 draws, which rounding can flip.
        assert fitted(kind, 150)[0].score(X) == pytest.approx(model.score(X), abs=0.01)
        return
    # The infinite forest learns its kernel in float32, and only then goes on in float64.
    dtype = np.float32 if kind.__name__.startswith("InfiniteForest") else None
    assert_close(outputs(fitted(kind, 150)[0], X), results, dtype)


@every_estimator
def test_several_python_threads_predict_at_once(kind):
    model, X, _ = fitted(kind)
    batches = [np.roll(X, shift, axis=0).repeat(30, axis=0) for shift in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda rows: outputs(model, rows), batches))
    np.testing.assert_equal(together, [outputs(model, rows) for rows in batches])


def forever(call):
    while True:
        call()


@pytest.mark.skipif(SANITIZED, reason="the checks slow it many times over")
@every_estimator
def test_ctrl_c_stops_a_fit_and_keeps_the_last_model(kind):
    model, X, _ = fitted(kind)
    before = outputs(model, X)
    n_rows = 8000 if kind.__name__.startswith(("TreeNTK", "TreeMKL")) else 200_000
    # One eigendecomposition cannot be stopped.
    many, y = problem(model, 500 if "kernel" in model.get_params() else n_rows, 20)
    assert_interruptible(lambda: forever(lambda: model.fit(many, y)))
    if model.n_features_in_ == 3:
        np.testing.assert_equal(outputs(model, X), before)
    else:  # it was quick enough to finish in between
        outputs(model, many[:9])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["as built", "LLVM"])
def test_a_forked_child_fits_as_its_parent_did(runtime):
    environment = {}
    if runtime == "LLVM":
        # It can stand in for GNU's without a rebuild.
        if sys.platform != "linux" or not (library := ctypes.util.find_library("omp")):
            pytest.skip("needs Linux, with libomp")
        environment["LD_PRELOAD"] = library
    code = """
        import os, signal, numpy as np
        from public import ESTIMATORS, fitted, outputs
        from treecore._core import threads
        threads._WORK_PER_THREAD = 1e-3
        for kind in ESTIMATORS:
            model, X, _ = fitted(kind, 300, n_jobs=2)
            before = outputs(model, X)
            if os.fork() == 0:
                signal.alarm(60)
                np.testing.assert_equal(outputs(fitted(kind, 300, n_jobs=2)[0], X), before)
                os._exit(0)
            if os.wait()[1]:
                print(kind)
                break
    """
    assert not run_python(code, **environment)


class _Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def bytes_in_use():
    gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # it keeps names alive
    report = ctypes.CDLL(None).mallinfo2
    report.restype = _Heap
    counts = report().counts
    return counts[4] + counts[7] + 64 * sys.getallocatedblocks()  # mapped, in the heap, Python's


@pytest.fixture
def quick_collections():
    """Spare the collector the million objects of the libraries and the other tests."""
    gc.freeze()
    yield
    gc.unfreeze()


@needs_glibc
@every_estimator
def test_fits_leak_nothing(kind, quick_collections):
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    n_fits = int(os.environ.get("TREECORE_LEAK_FITS", "20"))
    model, X, y = fitted(kind, 30)
    growth = []
    # Caches fill in the first rounds, but a leak shows in every one.
    while len(growth) < 8 and min(growth, default=np.inf) > 16 * n_fits:
        before = bytes_in_use()
        for _ in range(n_fits):
            outputs(model.fit(X, y), X)
        growth.append(bytes_in_use() - before)
    assert min(growth) <= 16 * n_fits


@needs_glibc
@pytest.mark.slow
def test_running_out_of_memory_is_a_memory_error():
    printed = run_python(
        """
        import resource
        from public import ESTIMATORS, fitted, outputs, problem
        for kind in ESTIMATORS:
            model, X, _ = fitted(kind, 400, n_jobs=1)
            many, y = problem(model, 300_000, 20)
            for spare in (1, 4, 16):
                in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (in_use + spare * 2**20, -1))
                try:
                    model.fit(many, y)
                except MemoryError:
                    print(kind.__name__)
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            outputs(model, many[:9, : model.n_features_in_])
        """,
        MALLOC_ARENA_MAX="1",
        MALLOC_MMAP_THRESHOLD_="65536",
    )
    assert set(printed.split()) == {kind.__name__ for kind in ESTIMATORS}
