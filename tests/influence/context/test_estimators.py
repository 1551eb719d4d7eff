"""Context CART and its forests as estimators: conventions, hard inputs, and what they are for."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from support import assert_interruptible, data_file

import treecore
from treecore.influence import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
)

MODELS = [
    ContextCARTClassifier(),
    ContextCARTRegressor(order=2),
    ContextForestClassifier(4, order=2, random_state=0),
    ContextForestRegressor(4, random_state=0),
]


def parity(X, order=2):
    return (X[:, :order] >= 0.5).sum(axis=1) % 2


def checkerboard(X):
    return (4 * X[:, :2]).astype(int).sum(axis=1) % 2


def noisy(target, n_features, n_rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    return X, target(X) ^ (rng.random(n_rows) < 0.1), rng.random((10_000, n_features))


@pytest.mark.parametrize(
    ("target", "n_features", "order", "n_leaves", "least"),
    [
        (parity, 50, 1, 4, 0.99),
        (lambda X: parity(X, 3), 20, 2, 8, 0.99),
        (checkerboard, 10, 1, 16, 0.98),
    ],
)
def test_interactions_are_found_among_idle_features(target, n_features, order, n_leaves, least):
    for seed in range(3):
        X, y, T = noisy(target, n_features, seed=seed)
        model = ContextCARTClassifier(order=order, max_leaf_nodes=n_leaves).fit(X, y)
        assert model.score(T, target(T)) > least


@pytest.mark.parametrize("n_levels", [2, 4, 16, 100])
@pytest.mark.parametrize("max_features", [None, 3])
def test_a_text_column_interacts_with_missingness(n_levels, max_features):
    rng = np.random.default_rng(0)
    level, is_missing = np.arange(4000) // 2 % n_levels, np.arange(4000) % 2 == 0
    table = pd.DataFrame(rng.random((4000, 10))).add_prefix("x")
    table = table.assign(text=[f"l{code:03}" for code in level], x3=table["x3"].mask(is_missing))
    y = level % 2 ^ is_missing
    if max_features is None:
        model = ContextCARTClassifier(max_leaf_nodes=4).fit(table, y)
    else:
        model = ContextForestClassifier(20, max_features=max_features, random_state=0)
        model.fit(table[:2000], y[:2000])
    assert model.score(table[2000:], y[2000:]) > (0.95 if max_features else 0.99)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9), (1e-9, 0)])
def test_the_scale_of_features_targets_and_weights_does_not_matter(order, scale, shift):
    X, y, _ = noisy(lambda X: parity(X, order + 1), 6, 600)
    weights = 1.0 + (X[:, 5] > 0.3)
    model = ContextCARTRegressor(order=order, max_leaf_nodes=2 ** (order + 1))
    expected = model.fit(X, y, weights).apply(X)
    scaled = np.where(X.max(axis=0) == X, np.inf, X * scale + shift)
    assert np.array_equal(
        model.fit(scaled, y * scale + shift, weights * scale).apply(scaled), expected
    )


def test_rows_of_no_weight_sparse_input_and_layout_change_nothing():
    X, y, _ = noisy(parity, 6, 600)
    X[X < 0.4] = 0
    model = ContextCARTClassifier(max_leaf_nodes=8)
    expected = pickle.dumps(model.fit(X[::2], y[::2]).tree_)
    assert model.score(X, parity(X)) > 0.95
    for table in (X, sparse.csr_array(X), np.asfortranarray(X)):
        assert pickle.dumps(model.fit(table, y, np.arange(600) % 2 == 0).tree_) == expected


def test_limits_hold_for_conditional_cuts():
    X, y, _ = noisy(lambda X: (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5), 5, 1000)
    weights = np.where(X[:, :2].max(axis=1) < 0.5, 2.0, 1.0)
    tree = ContextCARTClassifier(min_weight_fraction_leaf=0.45).fit(X, y, weights).tree_
    assert tree.weighted_n_node_samples.min() >= 0.45 * weights.sum()
    assert ContextCARTClassifier(min_impurity_decrease=0.05).fit(X, y).get_n_leaves() == 4
    assert ContextCARTClassifier(ccp_alpha=0.01).fit(X, y).get_n_leaves() == 4


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("max_leaf_nodes", [None, 30])
def test_threads_do_not_change_a_byte(model, max_leaf_nodes):
    X, y, _ = noisy(parity, 12, 3000)
    X[:, 2], X[:, 3] = np.floor(20 * X[:, 2]), np.where(X[:, 3] < 0.2, np.nan, X[:, 3])
    model = clone(model).set_params(categorical_features=[2], max_leaf_nodes=max_leaf_nodes)
    fits = (model.set_params(n_jobs=n).fit(X, y + (X[:, 4] > 0.9), X[:, 5]) for n in (1, 2, 3))
    assert len({pickle.dumps(fit._trees()) for fit in fits}) == 1


@pytest.mark.slow
def test_a_forest_solves_what_a_random_forest_cannot_and_keeps_its_features():
    X, y, T = noisy(parity, 50, 1000)
    assert treecore.RandomForestClassifier(random_state=0).fit(X, y).score(T, parity(T)) < 0.7
    forest = ContextForestClassifier(20, warm_start=True, random_state=0).fit(X, y)
    forest.set_params(n_estimators=40, oob_score=True).fit(X, y)
    assert forest.score(T, parity(T)) > 0.97
    assert set(forest.oob_importances_.argsort()[-2:]) == {0, 1}
    assert isinstance(forest.estimators_[0], ContextCARTClassifier)
    cold = ContextForestClassifier(40, random_state=0).fit(X, y)
    assert np.array_equal(cold.predict_proba(T), forest.predict_proba(T))
    forest = ContextForestRegressor(10, min_samples_leaf=20, random_state=0).fit(X, y)
    assert (forest.predict_quantiles(T, 0.5) == parity(T)).mean() > 0.97


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_models_are_saved_and_imported(model, tmp_path):
    X, y, _ = noisy(parity, 4, 200)
    model = clone(model).fit(X, y)
    treecore.save(model, tmp_path / "model")
    for copy in (treecore.load(tmp_path / "model"), treecore.import_trees(model)):
        assert np.array_equal(copy.predict(X), model.predict(X))


@pytest.mark.parametrize(
    "model", [ContextCARTRegressor(order=2), ContextForestRegressor()], ids=str
)
def test_ctrl_c_leaves_nothing_fitted(model):
    X = np.random.default_rng(0).random((2000, 1000))
    assert_interruptible(lambda: model.fit(X, X.sum(axis=1)))
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_job_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="lower order"):
        ContextCARTClassifier(order=2).fit(np.zeros((2, 10**6), np.float32), [0, 1])
    with pytest.raises(MemoryError, match="order=0"):
        ContextCARTClassifier().fit(sparse.eye_array(10**6, format="csc"), np.arange(10**6) % 2)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("order", [-1, 3, 1.0, None])
def test_a_bad_order_is_named(model, order):
    with pytest.raises(ValueError, match=r"^order must be"):
        clone(model).set_params(order=order).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("name", ["magic", "phoneme", "banknote"])
def test_real_tables_lose_little_against_cart(name):
    table = pd.read_csv(data_file(f"tables/{name}.csv.gz"))
    X, y, folds = table.drop(columns="target"), table["target"], KFold(shuffle=True, random_state=0)
    ours, cart = (
        cross_val_score(kind(max_leaf_nodes=32), X, y, cv=folds).mean()
        for kind in (ContextCARTClassifier, treecore.CARTClassifier)
    )
    assert ours > cart - 0.02
