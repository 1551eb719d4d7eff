"""Trees against exhaustive search, and against scikit-learn where no two splits tie."""

import numpy as np
import pytest
from exhaustive import allowed_splits, assert_exact, leaves, rows_by_node, tree_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import needs_recent_sklearn

from treecore import CARTClassifier, CARTRegressor

CLASS_CRITERIA = ["gini", "entropy"]
CRITERIA = [*CLASS_CRITERIA, "squared_error", "absolute_error", "poisson"]


def cart(criterion, **options):
    kind = CARTClassifier if criterion in CLASS_CRITERIA else CARTRegressor
    return kind(criterion=criterion, **options)


def peer(criterion, **options):
    kind = DecisionTreeClassifier if criterion in CLASS_CRITERIA else DecisionTreeRegressor
    return kind(criterion=criterion, random_state=0, **options)


def smooth_problem(criterion, n_rows=3000, n_classes=3):
    """Values that float32 holds, far enough apart for scikit-learn's absolute tolerance."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.permutation(n_rows) / 64 for _ in range(4)])
    z = (X - X.mean()) / X.std()
    y = np.exp((z[:, 0] + z[:, 1] * z[:, 2] + rng.normal(size=n_rows)) / 2)
    if criterion in CLASS_CRITERIA:
        y = y.argsort().argsort() * n_classes // n_rows
    return X, y, rng.uniform(0.5, 2, n_rows)


LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "max_depth": st.integers(1, 4),
        "min_samples_split": st.integers(2, 8),
        "min_samples_leaf": st.integers(1, 4),
        "min_weight_fraction_leaf": st.sampled_from([0.05, 0.2]),
        "min_impurity_decrease": st.sampled_from([0.00123, 0.0321]),
    },
)


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    limits=LIMITS,
    n_values=st.sampled_from([2, 5, 1000]),
    n_targets=st.sampled_from([2, 3, 7]),
    n_outputs=st.sampled_from([1, 1, 2]),
    missing=st.sampled_from([0, 0.2]),
    weights=st.sampled_from([None, (0.3, 1, 2.5), (1, 2, 255), (1, 3, 256)]),
    layout=st.sampled_from([np.asarray, np.float32, sparse.csr_array]),
)
def test_every_split_is_the_first_of_the_best(
    criterion, seed, limits, n_values, n_targets, n_outputs, missing, weights, layout
):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(1, 25)
    X = rng.integers(n_values, size=(n_rows, 3)) - float(n_values // 2)
    X[rng.random(X.shape) < 0.2] = 0
    X[rng.random(X.shape) < missing] = np.nan
    y = rng.integers(n_targets, size=(n_rows, n_outputs))
    y[0] = 1
    w = weights and rng.choice(weights, n_rows)
    assert_exact(cart(criterion, **limits).fit(layout(X), y, w), X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@given(
    seed=st.integers(0, 2**32),
    n_levels=st.integers(2, 6),
    n_targets=st.sampled_from([2, 4]),
    missing=st.sampled_from([0, 0.2]),
    weighted=st.booleans(),
)
def test_subsets_of_levels_are_exact(criterion, seed, n_levels, n_targets, missing, weighted):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_levels, size=(24, 2)).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    X[:n_levels, 0] = range(n_levels)
    y = rng.integers(n_targets, size=24)
    w = rng.choice([0.3, 1, 2.5], 24) if weighted else None
    model = cart(criterion, categorical_features=[0], max_depth=3).fit(X, y, w)
    assert_exact(model, X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_nodes_longer_than_a_block_are_exact(simd, criterion, n_classes, weighted):
    X, y, w = smooth_problem(criterion, 150 if criterion == "absolute_error" else 530, n_classes)
    X = np.column_stack([X[:, 0], X[:, 1].round()])
    X[::7, 0] = np.nan
    w = w if weighted else None
    assert_exact(cart(criterion, max_depth=2).fit(X, y, w), X, y, w)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 5, "min_samples_leaf": 20},
        {"max_leaf_nodes": 17},
        {"min_samples_split": 0.1, "min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.03},
        {"min_impurity_decrease": 0.003, "min_samples_leaf": 20},
        {"ccp_alpha": 0.003, "min_samples_leaf": 20},
    ],
    ids=str,
)
@needs_recent_sklearn
def test_scikit_learn_grows_the_same_tree(criterion, options):
    X, y, w = smooth_problem(criterion)
    X[::9, 1] = np.nan if criterion != "absolute_error" else 0
    if criterion == "absolute_error":  # its gains tie between neighbouring cuts of deep nodes
        options = options | {"max_depth": 2}
    ours, theirs = cart(criterion, **options).fit(X, y, w), peer(criterion, **options).fit(X, y, w)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    method = "predict_proba" if criterion in CLASS_CRITERIA else "predict"
    for rows in (X, X + 0.3):
        np.testing.assert_allclose(getattr(ours, method)(rows), getattr(theirs, method)(rows))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    impurities = [np.sort(model.tree_.impurity) for model in (ours, theirs)]
    np.testing.assert_allclose(*impurities, atol=1e-12)  # theirs is not quite 0 at a pure leaf


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weights_are_those_of_scikit_learn(class_weight):
    X, y, w = smooth_problem("gini", n_classes=4)
    y = y.clip(max=2)
    options = {"class_weight": class_weight, "max_depth": 3}
    ours, theirs = cart("gini", **options).fit(X, y, w), peer("gini", **options).fit(X, y, w)
    np.testing.assert_allclose(ours.tree_.value, theirs.tree_.value)
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_the_pruning_path_is_that_of_scikit_learn(criterion):
    X, y, w = smooth_problem(criterion, 600)
    ours = cart(criterion, min_samples_leaf=15).cost_complexity_pruning_path(X, y, w)
    theirs = peer(criterion, min_samples_leaf=15).cost_complexity_pruning_path(X, y, w)
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-14)
    np.testing.assert_allclose(ours.impurities, theirs.impurities)


def test_each_alpha_of_the_path_gives_its_impurity():
    X, y, _ = smooth_problem("squared_error", 120)
    path = CARTRegressor().cost_complexity_pruning_path(X, y)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        error = np.mean((CARTRegressor(ccp_alpha=alpha).fit(X, y).predict(X) - y) ** 2)
        assert error == pytest.approx(impurity, abs=1e-12)


def test_best_first_growth_splits_the_leaf_of_largest_gain():
    X, y, w = smooth_problem("squared_error", 60)
    for n_leaves in range(2, 9):
        model = CARTRegressor(max_leaf_nodes=n_leaves).fit(X, y, w)
        rows = [np.flatnonzero(model.apply(X) == leaf) for leaf in np.unique(model.apply(X))]
        gains = [g for r in rows for g, _, _ in allowed_splits(model, X[r], y[r, None], w[r], 0)]
        larger = CARTRegressor(max_leaf_nodes=n_leaves + 1).fit(X, y, w)
        before, after = (w @ (one.predict(X) - y) ** 2 for one in (model, larger))
        assert before - after == pytest.approx(max(gains))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("max_bins", [None, 16])
def test_monotonic_constraints_hold_everywhere(criterion, splitter, max_bins):
    X, y, w = smooth_problem(criterion, 500, n_classes=2)
    options = {"splitter": splitter, "max_bins": max_bins, "random_state": 0}
    model = cart(criterion, monotonic_cst=[1, -1, 0, 0], **options).fit(X, y, w)
    predict = (lambda X: model.predict_proba(X)[:, 1]) if y.dtype.kind == "i" else model.predict
    for step in ([0.1, 0, 0, 0], [2, 0, 0, 0], [0, -0.1, 0, 0], [0, -2, 0, 0]):
        assert (predict(X + step) >= predict(X)).all()
    assert (predict(X + np.array([2, 0, 0, 0])) > predict(X)).any()


def test_monotonic_trees_are_those_of_scikit_learn():
    X, y, w = smooth_problem("squared_error")
    options = {"monotonic_cst": [1, -1, 0, 0], "max_depth": 5, "min_samples_leaf": 20}
    ours, theirs = (make("squared_error", **options).fit(X, y, w) for make in (cart, peer))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_bins_give_the_exact_tree_of_the_binned_values(criterion):
    X, y, _ = smooth_problem(criterion, 512)
    binned = cart(criterion, max_bins=8, max_depth=4).fit(X, y)
    octiles = X.argsort(axis=0).argsort(axis=0) // 64
    exact = cart(criterion, max_depth=4).fit(octiles, y)
    np.testing.assert_array_equal(binned.apply(X), exact.apply(octiles))
    roomy = cart(criterion, max_bins=512).fit(X, y)
    assert tree_bytes(roomy.tree_) == tree_bytes(cart(criterion).fit(X, y).tree_)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_features", [6, 40])
def test_a_drawn_feature_gets_its_best_cut(criterion, n_features):
    rng = np.random.default_rng(0)
    X, y = rng.integers(500, size=(90, n_features)) / 1, rng.integers(3, size=(90, 1))
    model = cart(criterion, max_features=1, random_state=0).fit(X, y)
    tree = model.tree_
    rows = rows_by_node(tree, X)
    for node in np.flatnonzero(tree.children_left >= 0):
        x, ones = X[rows[node]][:, [tree.feature[node]]], np.ones(len(rows[node]))
        best = max(gain for gain, _, _ in allowed_splits(model, x, y[rows[node]], ones, 0))
        risk = tree.impurity * tree.n_node_samples
        assert risk[node] - risk[node + 1] - risk[tree.children_right[node]] == pytest.approx(best)
    assert len(set(tree.feature)) > 5


def test_random_thresholds_are_uniform_between_the_extremes():
    X, y = np.array([[0.0], [1], [10]]), [0, 1, 2]
    stumps = (CARTRegressor(splitter="random", max_depth=1, random_state=s) for s in range(400))
    thresholds = np.sort([stump.fit(X, y).tree_.threshold[0] for stump in stumps])
    # The 99.9% point of the Kolmogorov distance is 0.097.
    assert np.abs(thresholds / 10 - np.linspace(0, 1, 400)).max() < 0.1


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("options", [{}, {"max_features": 5}, {"splitter": "random"}], ids=str)
def test_sparse_input_gives_the_dense_tree(criterion, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 60)).round(1) * (rng.random((400, 60)) < 0.05)
    y = (X @ rng.normal(size=60) > 0) + (X[:, :9].sum(axis=1) > 0).astype(int)
    models = [cart(criterion, random_state=0, **options) for _ in range(2)]
    dense, thin = models[0].fit(X, y), models[1].fit(sparse.csc_array(X), y)
    np.testing.assert_array_equal(thin.tree_.feature, dense.tree_.feature)
    np.testing.assert_array_equal(thin.tree_.threshold, dense.tree_.threshold)
    np.testing.assert_array_equal(thin.apply(sparse.coo_array(X)), leaves(dense.tree_, X))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "options",
    [{}, {"max_leaf_nodes": 50}, {"max_features": 2}, {"max_bins": 32}, {"splitter": "random"}],
    ids=str,
)
def test_the_same_bytes_for_any_number_of_threads(criterion, options):
    X, y, w = smooth_problem(criterion, 12_000)
    X[:, 2], X[::5, 1] = X[:, 2].round() % 23, np.nan
    options = options | {"categorical_features": [2], "random_state": 0}
    trees = [cart(criterion, n_jobs=n, **options).fit(X, y, w).tree_ for n in (1, 2, 3)]
    assert tree_bytes(trees[0]) == tree_bytes(trees[1]) == tree_bytes(trees[2])
