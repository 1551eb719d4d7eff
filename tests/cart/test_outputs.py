"""Many outputs in one pass, against exhaustive search and against scikit-learn."""

import numpy as np
import pytest
from exhaustive import assert_exact, tree_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from treecore import CARTClassifier, CARTRegressor


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from([CARTClassifier, CARTRegressor]),
    n_outputs=st.sampled_from([2, 3, 4, 5, 8, 9, 17]),
    n_targets=st.sampled_from([2, 3, 5]),
    missing=st.sampled_from([0, 0.2]),
    weighted=st.booleans(),
)
def test_every_split_is_the_first_of_the_best(
    simd, seed, kind, n_outputs, n_targets, missing, weighted
):
    rng = np.random.default_rng(seed)
    X = rng.integers([2, 4, 1000], size=(19, 3)).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    y = rng.integers(rng.integers(1, n_targets + 1, n_outputs), size=(19, n_outputs))
    w = rng.choice([0.3, 1, 2.5], 19) if weighted else None
    assert_exact(kind(max_depth=3).fit(X, y, w), X, y, w)


def long_problem(n_rows, n_outputs):
    rng = np.random.default_rng(n_outputs)
    X = np.column_stack([rng.permutation(n_rows) // step for step in (1, 1, 1, 1, 8, 64)])
    z = X / X.max(axis=0) - 0.5
    y = z @ rng.normal(size=(6, n_outputs)) + rng.normal(size=(n_rows, n_outputs))
    return X, y, rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("n_outputs", [2, 7, 33])
@pytest.mark.parametrize("edges", [None, [0], [-1, 0, 1]], ids=str)
def test_nodes_longer_than_a_block_are_split_as_by_scikit_learn(simd, n_outputs, edges):
    X, y, w = long_problem(1100, n_outputs)
    kinds = CARTRegressor, DecisionTreeRegressor
    if edges:
        y, kinds = np.digitize(y, edges), (CARTClassifier, DecisionTreeClassifier)
    ours, theirs = (kind(max_depth=4, min_samples_leaf=9).fit(X, y, w) for kind in kinds)
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    np.testing.assert_allclose(ours.tree_.impurity, theirs.tree_.impurity)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


def test_large_offsets_and_constant_outputs_are_exact(simd):
    X, y, _ = long_problem(600, 5)
    y = y.round()
    y[:, 1] = 0
    offsets = np.array([2.0**52, 0.1, 0, -(2.0**45), 3])
    plain, shifted = (CARTRegressor(max_depth=5).fit(X, one) for one in (y, y + offsets))
    np.testing.assert_array_equal(shifted.apply(X), plain.apply(X))
    assert (shifted.predict(X)[:, 1] == 0.1).all()


@pytest.mark.parametrize("kind", [CARTClassifier, CARTRegressor])
def test_any_number_of_threads_gives_the_same_bytes(kind):
    X, y, w = long_problem(6000, 18)
    one, two = (tree_bytes(kind(n_jobs=n).fit(X, y > 0, w).tree_) for n in (1, 2))
    assert one == two
