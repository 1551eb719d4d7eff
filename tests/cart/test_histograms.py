"""Bounds only spare work: a tree is the same bytes without them. Tallies agree to rounding."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from exhaustive import rows_by_node, tree_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from treecore import CARTClassifier, CARTRegressor, RandomForestRegressor
from treecore._ext.cart._cart import force_histograms
from treecore.cart import LogisticBoostClassifier

NEVER = 2**40


@contextmanager
def histograms_from(n_rows):
    force_histograms(n_rows)
    try:
        yield
    finally:
        force_histograms(0)


def fitted_bytes(model, fewest_rows, *data):
    with histograms_from(fewest_rows):
        model.fit(*data)
    return [tree_bytes(one.tree_) for one in getattr(model, "estimators_", [model])]


def table(rng, n_rows, n_features, missing=0.0):
    """Columns of 2 to 400 values, the last of them a copy, and a noisy score."""
    X = rng.integers(rng.choice([2, 5, 30, 256, 400], n_features), size=(n_rows, n_features)) * 1.0
    z = X / (1 + X.max(axis=0))
    score = np.sin(9 * z) @ rng.normal(size=n_features) + rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing * rng.integers(2, size=n_features)] = np.nan
    X[:, -1] = X[:, 0]
    return X, score


WEIGHTS = {
    "none": lambda rng, score: None,
    "counts": lambda rng, score: rng.integers(4, size=len(score)) * 0.1,
    "uneven": lambda rng, score: rng.exponential(size=len(score)),
    "of every size": lambda rng, score: 10 ** rng.uniform(-150, 0, len(score)),
    "a light half": lambda rng, score: np.where(score < 0, 1e-17, 1) * rng.random(len(score)),
    "a few heavy": lambda rng, score: np.where(rng.random(len(score)) < 0.01, 1, 1e-13),
}
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "max_leaf_nodes": st.sampled_from([5, 400]),
        "max_depth": st.just(4),
        "min_samples_leaf": st.sampled_from([3, 40]),
        "min_weight_fraction_leaf": st.just(0.02),
        "max_features": st.just(0.5),
        "max_bins": st.sampled_from([4, 255, 256]),
        "categorical_features": st.sampled_from([[0], [1, 2]]),
    },
)


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    options=OPTIONS,
    n_features=st.sampled_from([3, 8, 13]),
    n_classes=st.sampled_from([2, 2, 3, 8]),
    missing=st.sampled_from([0, 0.2]),
    weights=st.sampled_from(list(WEIGHTS)),
    fewest_rows=st.sampled_from([2, 150]),
)
def test_trees_are_the_same_without_histograms(
    simd, criterion, seed, options, n_features, n_classes, missing, weights, fewest_rows
):
    rng = np.random.default_rng(seed)
    X, score = table(rng, 1200, n_features, missing)
    if criterion == "squared_error":
        model = CARTRegressor(random_state=0, **options)
        y = [score, score + 1e12, score + 1e9 * (X[:, 1] > 0), np.exp(5 * score)][seed % 4]
    else:
        model = CARTClassifier(criterion=criterion, random_state=0, **options)
        y = (score.argsort().argsort() / len(X)) ** (1 + seed % 3) * n_classes // 1
        if (criterion, n_classes) == ("entropy", 2):
            model.set_params(max_leaf_nodes=None)  # which would make its histograms tallies
    data = X, y, WEIGHTS[weights](rng, score)
    assert fitted_bytes(model, fewest_rows, *data) == fitted_bytes(model, NEVER, *data)


@pytest.mark.parametrize("model", [CARTClassifier(max_depth=2), LogisticBoostClassifier(1)])
def test_histograms_of_a_short_wide_table_do_not_dwarf_it(model):
    X = np.random.default_rng(0).random((250, 6000), dtype=np.float32)
    tracemalloc.start()
    try:
        model.set_params(n_jobs=1).fit(X, X[:, 0] + X[:, 1] > 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * X.size


def entropy_gain(tree, node):
    losses = tree.impurity * tree.weighted_n_node_samples
    if tree.children_left[node] < 0:
        return 0
    return losses[node] - losses[tree.children_left[node]] - losses[tree.children_right[node]]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    fewest=st.sampled_from([1, 1, 7, 40]),
    categorical=st.sampled_from([[], [1, 2]]),
    missing=st.sampled_from([0, 0.2]),
    weights=st.sampled_from(list(WEIGHTS)[2:]),
)
def test_tallies_find_the_best_split_under_any_weights(
    simd, seed, fewest, categorical, missing, weights
):
    rng = np.random.default_rng(seed)
    X, score = table(rng, 900, 10, missing)
    X[:, categorical] %= 9
    y, w = score + rng.normal(size=len(X)) > np.median(score), WEIGHTS[weights](rng, score)
    model = CARTClassifier(
        criterion="entropy", min_samples_leaf=fewest, categorical_features=categorical
    )
    with histograms_from(2):
        tree = model.set_params(max_leaf_nodes=14).fit(X, y, w).tree_
    model.set_params(max_leaf_nodes=None, max_depth=1)
    for node, rows in rows_by_node(tree, X).items():
        assert tree.n_node_samples[node] == len(rows) >= fewest
        with histograms_from(NEVER):
            stump = model.fit(X[rows], y[rows], w[rows]).tree_
        assert tree.impurity[node] == pytest.approx(stump.impurity[0], abs=1e-12)
        if tree.children_left[node] >= 0:
            gains = entropy_gain(tree, node), entropy_gain(stump, 0)
            assert gains[0] == pytest.approx(gains[1], rel=0, abs=1e-11 * w[rows].sum())


@pytest.mark.parametrize("learning_rate", [1, 30])
def test_boosting_on_tallies_is_the_same_on_any_threads(learning_rate):
    X, score = table(np.random.default_rng(0), 14_000, 40, 0.1)
    model = LogisticBoostClassifier(
        4, max_bins=255, learning_rate=learning_rate, categorical_features=[1]
    )
    X[:, 1] %= 30
    one, two = (fitted_bytes(model.set_params(n_jobs=n), 0, X, score > 0) for n in (1, 2))
    assert one == two
    if learning_rate == 1:
        scores = model.decision_function(X)
        fitted_bytes(model, NEVER, X, score > 0)
        np.testing.assert_array_equal(model.decision_function(X), scores)


@pytest.mark.parametrize(
    "model",
    [
        CARTClassifier(max_bins=255),
        CARTRegressor(max_bins=32, min_samples_leaf=20, monotonic_cst=[1, -1] + [0] * 38),
        RandomForestRegressor(2, max_bins=255, max_depth=7, random_state=0),
        LogisticBoostClassifier(3, max_leaf_nodes=None, max_depth=6, max_bins=255),
    ],
    ids=lambda model: type(model).__name__,
)
def test_threads_that_share_histograms_change_nothing(model):
    X, score = table(np.random.default_rng(0), 14_000, 40, 0.1)
    plain = fitted_bytes(model.set_params(n_jobs=1), NEVER, X, score > 0)
    for n_jobs in (1, 2):
        assert fitted_bytes(model.set_params(n_jobs=n_jobs), 0, X, score > 0) == plain
