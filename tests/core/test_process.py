"""How the library behaves in its process: import, threads and fork."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_python
from threadpoolctl import threadpool_info, threadpool_limits

import treecore
from treecore._core.extras import import_extra
from treecore._core.threads import count_threads, one_blas_thread
from treecore._ext import _runtime

needs_openmp = pytest.mark.skipif(not _runtime.OPENMP_VERSION, reason="built without OpenMP")


@pytest.mark.slow
def test_import_loads_no_extra_and_keeps_subnormals():
    loaded = run_python("""
        import sys, treecore
        assert sys.float_info.min / 2 > 0
        print(*sys.modules)
    """)
    assert not {"matplotlib", "dask", "xgboost", "lightgbm", "catboost"} & set(loaded.split())


def test_a_missing_extra_is_named():
    with pytest.raises(ImportError, match=r"no_such_package.*\.\[plot\]"):
        import_extra("no_such_package.pyplot", "plot")


def test_the_unbuilt_source_says_what_to_do():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-S", "-E", "-c", "import treecore"]
    assert "pip install ." in subprocess.run(command, cwd=root, capture_output=True).stderr.decode()


def test_show_versions_tells_the_state_in_use(simd, capsys):
    with threadpool_limits(1):
        treecore.show_versions()
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    lines = {name.strip(): text.strip() for name, text in lines.items()}
    assert lines["SIMD"].startswith(simd)
    assert lines["threads"] == "1"
    assert lines["OpenMP"].startswith("yes") == bool(_runtime.OPENMP_VERSION)


@needs_openmp
def test_threads_follow_limits_and_the_size_of_the_job():
    with threadpool_limits(1):
        assert (count_threads(None), count_threads(2)) == (1, 2)
    assert count_threads(2, work=1000) == 1
    assert count_threads(-(10**6)) == 1


@needs_openmp
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_long_job_does_not_run_beside_the_callers_idle_team():
    printed = run_python("""
        import os, pathlib, time
        import numpy as np
        from treecore import ntk
        from treecore._core.jobs import Job

        def threads():
            return set(os.listdir("/proc/self/task"))

        def count_team(n_threads, monitor):
            # An ended thread stays listed for a moment.
            deadline = time.monotonic() + 5
            while team & threads() and time.monotonic() < deadline:
                time.sleep(0.01)
            return len(team & threads())

        before = threads()
        ntk.tree_ntk(np.random.default_rng(0).random((1500, 4)), n_jobs=2)
        team = threads() - before
        print("libomp" in pathlib.Path("/proc/self/maps").read_text())
        print(len(team), Job(1e9).run(count_team))
    """)
    is_llvm, *counts = printed.split()
    if is_llvm == "True":
        pytest.skip("LLVM's OpenMP puts its threads to sleep, and keeps them")
    assert counts == ["1", "0"]


def test_blas_gets_its_threads_back_after_the_last_of_overlapping_calls():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_fit_without_chance_leaves_the_global_generator_alone():
    before = np.random.get_state()[1:3]  # noqa: NPY002
    treecore.CARTRegressor().fit([[0], [1]], [0, 1])
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="become equal") as caught:
        treecore.CARTRegressor().fit(2**60 + np.arange(2)[:, None], [0, 1])
    assert caught[0].filename == __file__


def test_the_compiled_version_is_that_of_the_package():
    assert treecore.__version__ == importlib.metadata.version("treecore")
