"""The predictors on ranks give the bytes of the plain walk, whatever the trees and the rows."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from exhaustive import leaves
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_trees import AWKWARD, random_tree, with_random_values
from scipy import sparse

from treecore import RandomForestClassifier, RandomForestRegressor, import_trees
from treecore._ext._nodes import Walk
from treecore._ext._runtime import Monitor
from treecore.tree import arrays_of, sum_values, with_values
from treecore.tree._tree import tree_of, vote


def walk(trees, X, method, n_threads=1, width=None, offsets=None):
    """The leaves, or with a width the sums; and the predictor that found them."""
    job = Walk([arrays_of(tree).checked for tree in trees], X.shape[0], method)
    if width is None:
        job.into_leaves(out := np.empty((X.shape[0], len(trees)), dtype=np.int32))
    else:
        offsets = np.zeros(len(trees)) if offsets is None else offsets
        job.into_sums(out := np.zeros((X.shape[0], width)), offsets.astype(np.int32))
    if sparse.issparse(X):
        job.sparse(X.data, X.indices, X.indptr, X.shape[1], n_threads, Monitor())
    else:
        job.dense(X, n_threads, Monitor())
    return out, job.method


@pytest.mark.parametrize(
    ("method", "sizes"), [("masks", [0, 1, 7, 60, 255]), ("links", [0, 1, 60, 256, 700])]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_ranks_lead_to_the_leaves_and_sums_of_the_plain_walk(simd, method, sizes, seed):
    rng = np.random.default_rng(seed)
    n_features, n_rows = rng.choice([1, 2, 5, 16, 17]), rng.choice([1, 31, 256, 257, 1500])
    thresholds = AWKWARD if rng.random() < 0.4 else rng.uniform(-9, 140, 900)
    codes = [[0, 1, 2, 52], [0, 1, 52, 53, 70, 2**31 - 2], np.arange(140)][rng.integers(3)]
    set_share, chain, widest = rng.choice([0, 0, 0.3]), rng.random() < 0.2, rng.integers(1, 7)
    trees = [
        random_tree(rng, n_splits, n_features, thresholds, codes, set_share, chain)
        for n_splits in rng.choice(sizes, rng.choice([1, 4, 9]))
    ]
    alike = rng.random() < 0.6
    widths = np.full(len(trees), widest) if alike else rng.integers(1, widest + 1, len(trees))
    offsets = np.ones(len(trees)) if alike else rng.integers(3, size=len(trees))
    trees = [
        with_random_values(rng, tree, width, rng.random() < 0.5)
        for tree, width in zip(trees, widths, strict=True)
    ]
    with np.errstate(over="ignore"):
        cells = np.concatenate([thresholds, np.nextafter(thresholds, np.inf), codes, AWKWARD])
        X = rng.choice(cells, (n_rows, n_features)).astype(rng.choice([np.float32, np.float64]))
    X[rng.random(X.shape) < rng.choice([0, 0.001, 0.2])] = np.nan
    X = [X, np.asfortranarray(X), X[::-1], sparse.csr_array(X)][rng.integers(4)]

    for results in ({}, {"width": widest + 2, "offsets": offsets}):
        found, used = walk(trees, X, method, rng.integers(1, 4), **results)
        assert used == method
        assert found.tobytes() == walk(trees, X, "plain", **results)[0].tobytes()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 5))
    X[:, 0] = rng.integers(70, size=len(X))
    y = (X[:, 0] % 3 + X[:, 1] + rng.normal(size=len(X))).round()
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def trees_of(forest):
    return [one.tree_ for one in forest.estimators_]


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize(("max_depth", "method"), [(6, "masks"), (None, "links")])
def test_a_forest_gets_the_predictor_for_its_shape(simd, table, kind, max_depth, method):
    X, y = table
    options = {"max_depth": max_depth, "categorical_features": [0], "random_state": 0}
    forest = kind(10, **options).fit(X[:2000], y[:2000])
    trees, stored = trees_of(forest), pickle.dumps(forest)
    assert walk(trees, X[:10], None)[1] == "plain"
    found, used = walk(trees, X, None)
    assert used == method
    np.testing.assert_array_equal(found, np.transpose([leaves(tree, X) for tree in trees]))
    few_at_a_time = [forest.predict(rows) for rows in np.split(X[:200], 20)]
    np.testing.assert_array_equal(forest.predict(X)[:200], np.concatenate(few_at_a_time))
    assert pickle.dumps(forest) == stored


def test_many_small_calls_pay_for_a_predictor(table):
    X, y = table
    trees = trees_of(RandomForestRegressor(20, max_depth=7, random_state=0).fit(X[:999], y[:999]))
    used = [walk(trees, X[:30], None)[1] for _ in range(100)]
    assert (used[0], used[-1]) == ("plain", "masks")


def test_a_predictor_serves_only_the_trees_it_was_made_for(table):
    X, y = table
    trees = trees_of(RandomForestRegressor(6, max_depth=5, random_state=0).fit(X[:999], y[:999]))
    for kept in (trees, trees[:4], trees[:1] + trees[:0:-1], trees):
        found, used = walk(kept, X, None, width=1)
        assert used == "masks"
        np.testing.assert_array_equal(found, walk(kept, X, "plain", width=1)[0])
    for shift in range(5):  # New trees may get the addresses of those just freed.
        kept = [trees[0], *(with_values(tree, tree.value + shift) for tree in trees[1:])]
        np.testing.assert_array_equal(sum_values(kept, X, 1, 1), walk(kept, X, "plain", 1, 1)[0])
        del kept
        gc.collect(0)


def test_a_tree_is_kept_in_one_predictor_at_most(table):
    X, y = table
    trees = trees_of(RandomForestRegressor(20, max_depth=7, random_state=0).fit(X[:999], y[:999]))
    for earlier, later in ((trees, trees[1:]), (trees[2:], trees)):
        assert walk(earlier, X, None)[1] == walk(earlier, X[:30], None)[1] == "masks"
        assert walk(later, X, None)[1] == "masks"
        assert walk(earlier, X[:30], None)[1] == "plain"


def test_threads_may_prepare_one_predictor_at_once(table):
    X, y = table
    forest = RandomForestRegressor(10, n_jobs=1, random_state=0).fit(X[:2000], y[:2000])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(forest.predict, [X] * 8))
    expected = walk(trees_of(forest), X, "plain", width=1)[0][:, 0] / 10
    np.testing.assert_array_equal(results, [expected] * 8)


@pytest.mark.parametrize("method", ["masks", "links"])
def test_a_column_that_a_leaf_repeats_is_added_each_time(method):
    stump = random_tree(np.random.default_rng(0), 1, 1, [0], [0], 0)
    entries = {
        "values": np.array([1e16, 1, 1, 1e16, 1, 1]),
        "value_starts": np.array([0, 0, 3, 6], dtype=np.int32),
        "value_columns": np.zeros(6, dtype=np.int32),
    }
    trees = [with_values(stump, np.full(3, -1e16)), tree_of(replace(arrays_of(stump), **entries))]
    sums, used = walk(trees, np.array([[-1.0], [1.0]]), method, width=1)
    assert (sums.tolist(), used) == ([[2], [2]], method)


def test_sets_among_very_many_categories_are_walked_plainly():
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 99, 1, rng.random(9999), [0, 1], 0.5) for _ in range(99)]
    assert walk(trees, rng.random((9, 1)), "masks")[1] == "plain"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_the_vote_goes_to_the_first_class_with_the_highest_mean(simd, seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([1, 2, 5, 8, 9, 40], rng.integers(1, 3))
    trees = [random_tree(rng, 9, 2, [0.3, 0.5, 0.7], [0], 0) for _ in range(rng.choice([1, 3, 7]))]
    # Sums of tenths tie, or miss by a rounding that the mean may undo.
    shape = (19, len(counts), max(counts))
    trees = [with_values(tree, rng.integers(-1, 4, shape) / 10) for tree in trees]
    X = rng.random((rng.choice([1, 3000]), 2))
    means = sum_values(trees, X, shape[1] * shape[2], 1).reshape(-1, *shape[1:]) / len(trees)
    expected = [means[:, output, :count].argmax(axis=1) for output, count in enumerate(counts)]
    np.testing.assert_array_equal(vote(trees, X, counts, 2).T, expected)


def test_imported_forests_vote_without_a_table_of_rows_by_classes():
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 2))
    forest = RandomForestClassifier(3, random_state=0).fit(X[:2000], np.arange(2000) // 4)
    ensemble = import_trees(forest)
    tracemalloc.start()
    labels = ensemble.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * 500 / 10
    np.testing.assert_array_equal(labels[:999], ensemble.predict_proba(X[:999]).argmax(axis=1))
