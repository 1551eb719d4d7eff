"""Quantiles of a row alone, whose shares are hashed, against a batch and against NumPy."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from treecore import RandomForestRegressor


@functools.cache
def grown(n_rows, scale, dtype):
    """Without a bootstrap, a leaf holds every row that reaches it."""
    rng = np.random.default_rng(n_rows)
    X, y = rng.random((n_rows, 3)), rng.normal(size=(n_rows, 2)).round(2)
    weights = rng.integers(1, 4, n_rows)
    options = {"bootstrap": False, "max_features": 1, "min_samples_leaf": 2 + n_rows // 2000}
    forest = RandomForestRegressor(4, random_state=0, **options).fit(X, y + X[:, :2], weights)
    samples = forest._leaf_samples
    stored = (scale * weights[samples.rows]).astype(dtype)
    forest._leaf_samples = dataclasses.replace(samples, weights=stored)
    return forest, forest.apply(X), y + X[:, :2], weights


@pytest.mark.parametrize(
    "types", [(250, 1, "u1"), (3000, 200, "u2"), (3000, 50_000, "u4"), (70_000, 0.1, "f8")], ids=str
)
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2**32))
def test_a_row_alone_has_the_quantiles_of_its_leaves(simd, types, seed):
    forest, own, y, weights = grown(*types)
    rng = np.random.default_rng(seed)
    X, levels = rng.random((1000, 3)), [0, 1, *rng.random(3)]
    batch = forest.set_params(n_jobs=1).predict_quantiles(X, levels)
    np.testing.assert_array_equal(forest.set_params(n_jobs=2).predict_quantiles(X, levels), batch)
    for n_few in (1, 3):
        np.testing.assert_array_equal(forest.predict_quantiles(X[:n_few], levels), batch[:n_few])
    in_leaf = own == forest.apply(X[:1])
    near = in_leaf.any(axis=1)
    votes = weights[near, None] * in_leaf[near]
    shares = (votes / votes.sum(axis=0)).sum(axis=1)
    expected = np.quantile(y[near], levels, axis=0, weights=shares, method="inverted_cdf")
    np.testing.assert_array_equal(batch[0], expected.T)


def test_the_index_of_leaves_follows_the_trees_and_is_not_stored():
    X, y = np.random.default_rng(0).random((2, 100, 1))
    forest = RandomForestRegressor(2, random_state=0).fit(X, y[:, 0])
    stored = pickle.dumps(forest)
    forest.predict_quantiles(X, 0.5)
    assert pickle.dumps(forest) == stored
    forest.estimators_.pop()
    with pytest.raises(ValueError, match="estimators_ has changed"):
        forest.predict_quantiles(X, 0.5)
