"""Teams shrink on busy cores, and grow again."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from public import outputs
from sklearn.base import clone
from support import run_python

import treecore
from treecore._core import threads
from treecore._core.jobs import Job
from treecore._ext import _runtime

pytestmark = pytest.mark.skipif(not _runtime.OPENMP_VERSION, reason="needs OpenMP")

ROLL_CALLS = 125  # in a second


def simulate(wanted, free_cores, idle_elsewhere=0):
    """The team's size at each roll call, given how many cores are free at each."""
    limit, sizes = _runtime.TeamLimit(), []
    for call, free in enumerate(free_cores):
        sizes.append(min(wanted, limit.most))
        spare = int(free - sizes[-1])
        # A thread that shares its core gets half of it.
        limit.review(wanted, max(-spare, 0) / 2, spare + idle_elsewhere, call / ROLL_CALLS)
    return np.array(sizes)


@given(st.integers(2, 128), st.floats(0, 0.99), st.sampled_from([0, 200, -200]))
def test_a_team_follows_the_free_cores(wanted, share, idle_elsewhere):
    free = max(1, math.floor(share * wanted))
    spells = np.repeat([wanted, free, free, wanted], 8 * ROLL_CALLS)
    quiet, _, busy, quiet_again = simulate(wanted, spells, idle_elsewhere).reshape(4, -1)
    assert (quiet == wanted).all()
    assert busy.min() == free
    assert np.mean(busy > free) < 0.05
    assert (quiet_again[5 * ROLL_CALLS :] == wanted).all()


def test_a_team_stays_small_while_no_core_is_idle():
    assert simulate(2, [1] * 2 * ROLL_CALLS).tolist() == [2, 2] + [1] * (2 * ROLL_CALLS - 2)


def test_a_moment_of_other_work_costs_only_a_moment():
    sizes = simulate(2, ([1, 1] + [2] * (ROLL_CALLS - 2)) * 10)
    assert 0.95 < np.mean(sizes == 2) < 1
    assert (simulate(2, [1, 2, 2] * 10) == 2).all()


def test_work_that_comes_after_a_rest_gets_all_the_idle_cores():
    limit = _runtime.TeamLimit()
    for call in range(2):
        limit.review(2, 0.5, 0, call / ROLL_CALLS)
    assert limit.most == 1
    limit.review(64, 0, 63, 60)
    assert limit.most == 64


def test_a_short_job_gets_the_team_that_is_free(force_team_sizes):
    force_team_sizes([3, 1, 2, 9])
    assert [Job(1e6, 4).run(lambda n_threads, _: n_threads) for _ in range(4)] == [3, 1, 2, 4]


def test_a_long_loop_gets_every_thread(force_team_sizes):
    force_team_sizes([1])
    assert [_runtime.count_team(4, work) for work in (1e6, 1e9)] == [1, 4]


def test_a_shrunken_team_asks_again_between_subtrees(monkeypatch, force_team_sizes):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    X, y = np.hsplit(np.random.default_rng(0).random((20_000, 5)), [4])
    n_asked, thresholds = {}, set()
    for size in (1, 2, 3):
        force_team_sizes([size])
        model = treecore.CARTRegressor(n_jobs=3, random_state=0).fit(X, y[:, 0])
        n_asked[size] = force_team_sizes([])
        thresholds.add(model.tree_.threshold.tobytes())
    assert n_asked[1] > n_asked[2] > n_asked[3]
    assert len(thresholds) == 1


@pytest.mark.parametrize(
    ("model", "n_rows"),
    [
        (treecore.SoftTreeEnsembleClassifier(n_epochs=1, batch_size=16), 400),
        (treecore.RestrictedBoltzmannForest(n_epochs=1, batch_size=20, method="pcd"), 400),
        (treecore.RestrictedBoltzmannForest(n_epochs=1, batch_size=20, method="exact"), 400),
        (treecore.ReconstructionTrees(n_trees=5), 400),
        (treecore.CARTClassifier(max_leaf_nodes=40), 30_000),
        (treecore.ContextCARTClassifier(max_leaf_nodes=20), 30_000),
        (treecore.LogisticBoostClassifier(10), 5000),
    ],
    ids=repr,
)
def test_a_loop_asks_for_its_team_as_it_goes(model, n_rows, monkeypatch, force_team_sizes):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1e-3)
    X = np.random.default_rng(0).random((n_rows, 8))
    y = X.sum(axis=1) > 4
    model = clone(model).set_params(random_state=0)
    alone = outputs(clone(model).set_params(n_jobs=1).fit(X, y), X[:100])
    force_team_sizes([2, 1, 3, 3, 1])
    model.set_params(n_jobs=3).fit(X, y)
    assert force_team_sizes([]) >= 20
    np.testing.assert_equal(outputs(model, X[:100]), alone)


def tells_of_waiting():
    path = Path("/proc/thread-self/schedstat")
    return path.exists() and path.read_text().split() != ["0", "0", "0"]


@pytest.mark.slow
@pytest.mark.skipif(not tells_of_waiting(), reason="needs Linux's scheduler statistics")
def test_threads_that_share_a_core_notice():
    run_python("""
        import hashlib, os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        from treecore._ext import _runtime

        block = bytes(2_000_000)  # hashed without the GIL
        for _ in range(2000):
            if _runtime.count_team(4) < 4:
                break
            _runtime.run_in_team(4, lambda: hashlib.sha256(block))
        else:
            raise AssertionError("The team never shrank.")
    """)


@pytest.mark.slow
@pytest.mark.skipif(not tells_of_waiting(), reason="needs Linux's scheduler statistics")
def test_new_threads_may_share_a_core_at_first():
    """Each small fit starts a team, whose threads do that on an idle machine too."""
    run_python("""
        import hashlib, os, threading, time
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        from treecore._ext import _runtime

        block, sizes = bytes(8_000_000), []

        def small_job():
            for _ in range(2):
                _runtime.run_in_team(4, lambda: hashlib.sha256(block))
                time.sleep(0.01)
                sizes.append(_runtime.count_team(4))

        for _ in range(10):
            thread = threading.Thread(target=small_job)
            thread.start()
            thread.join()
        assert sizes == [4] * 20, sizes
    """)
