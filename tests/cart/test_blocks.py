"""Small subtrees, grown within a block, against best-first growth, which never uses blocks."""

import numpy as np
import pytest
from exhaustive import tree_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, RandomForestRegressor

OPTIONS = st.fixed_dictionaries(
    {"max_features": st.sampled_from([None, None, 1, 3])},
    optional={
        "max_depth": st.integers(3, 8),
        "min_samples_split": st.integers(2, 8),
        "min_samples_leaf": st.sampled_from([1, 2, 5, 16]),
        "min_weight_fraction_leaf": st.just(0.0123),
        "min_impurity_decrease": st.just(0.00123),
        "max_bins": st.just(7),
    },
)


def random_table(rng, n_rows, n_features, n_classes):
    """Columns from constant to all distinct, some with gaps. The first two can be categorical."""
    n_values = rng.choice([1, 2, 5, 100, 10**6], n_features)
    n_values[:2] = rng.choice([2, 6, 30], 2)[:n_features]
    X = rng.integers(n_values, size=(n_rows, n_features)).astype(float)
    X[rng.random(X.shape) < rng.choice([0, 0, 0.3], n_features)] = np.nan
    y = rng.integers(n_classes, size=n_rows) if n_classes else 1e6 + rng.normal(size=n_rows)
    return X, y


def assert_same(tree, plain):
    for name in ("children_right", "feature", "threshold", "missing_go_to_left", "n_node_samples"):
        np.testing.assert_array_equal(getattr(tree, name), getattr(plain, name))
    assert tree_bytes(tree)[1] == tree_bytes(plain)[1]
    np.testing.assert_allclose(tree.value, plain.value, rtol=1e-14)
    np.testing.assert_allclose(tree.impurity, plain.impurity, rtol=1e-11)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([2, 17, 63, 64, 65, 101, 400]),
    n_features=st.sampled_from([1, 4, 40]),
    n_classes=st.sampled_from([0, 0, 2, 3, 20, 1000]),
    categorical=st.booleans(),
    bagging=st.sampled_from([None, "bootstrap", "weights"]),
    options=OPTIONS,
)
@pytest.mark.filterwarnings("ignore:.*classes")
def test_blocks_give_the_plain_tree(
    simd, seed, n_rows, n_features, n_classes, categorical, bagging, options
):
    rng = np.random.default_rng(seed)
    X, y = random_table(rng, n_rows, n_features, n_classes)
    weights = rng.uniform(0.1, 3, n_rows) if bagging == "weights" else None
    if bagging:
        forest = RandomForestClassifier if n_classes else RandomForestRegressor
        model = forest(2, bootstrap=bagging == "bootstrap")
    else:
        model = CARTClassifier() if n_classes else CARTRegressor()
    model.set_params(
        categorical_features=[0, 1][: n_features * categorical], random_state=0, **options
    )

    def grow(max_leaf_nodes):
        model.set_params(max_leaf_nodes=max_leaf_nodes).fit(X, y, weights)
        return [one.tree_ for one in getattr(model, "estimators_", [model])]

    for tree, plain in zip(grow(None), grow(10**6), strict=True):
        assert_same(tree, plain)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), n_classes=st.sampled_from([0, 2]), n_drawn=st.integers(1, 4))
def test_blocks_order_levels_as_the_plain_search_does(simd, seed, n_classes, n_drawn):
    rng = np.random.default_rng(seed)
    X = rng.integers([2, 7, 40, 3], size=(150, 4)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.integers(n_classes or 9, size=150)
    forest = RandomForestClassifier if n_classes else RandomForestRegressor
    model = forest(1, max_features=n_drawn, categorical_features=[0, 1, 2], random_state=0)
    model.set_params(min_impurity_decrease=0.00123 * (seed % 2))
    fits = (model.set_params(max_leaf_nodes=limit).fit(X, y) for limit in (None, 10**6))
    assert_same(*(fit.estimators_[0].tree_ for fit in fits))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), n_classes=st.sampled_from([0, 2, 5]), bootstrap=st.booleans())
def test_large_nodes_get_the_cuts_of_a_sparse_table(simd, seed, n_classes, bootstrap):
    """A sparse table's entries are summed one by one, with none of the dense vector code."""
    rng = np.random.default_rng(seed)
    X, y = random_table(rng, rng.integers(300, 1200), 5, n_classes)
    forest = RandomForestClassifier if n_classes else RandomForestRegressor
    model = forest(1, max_depth=4, max_features=None, bootstrap=bootstrap, random_state=0)
    weights = rng.uniform(0.1, 3, len(y)) if seed % 2 else None
    trees = [model.fit(A, y, weights).estimators_[0].tree_ for A in (X, sparse.csc_array(X))]
    assert_same(*trees)


@pytest.mark.parametrize("n_classes", [0, 2, 7])
def test_blocks_give_the_same_bytes_on_two_threads(n_classes):
    # With so few rows, the threads' subtrees would be smaller than a block.
    X, y = random_table(np.random.default_rng(0), 500, 400, n_classes)
    cart = CARTClassifier if n_classes else CARTRegressor
    one, two = (cart(n_jobs=n, categorical_features=[0]).fit(X, y).tree_ for n in (1, 2))
    assert tree_bytes(one) == tree_bytes(two)
