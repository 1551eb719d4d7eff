"""Numbers that narrowing, cancellation or an absolute tolerance would get wrong."""

import numpy as np
import pytest
from exhaustive import tree_bytes
from sklearn.datasets import load_iris

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier

STEPS = np.arange(40)
Y = STEPS // 20
IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + STEPS,
        1_700_000_000.0 + STEPS,
        STEPS * 1e-9,
        STEPS * 1e40,
        STEPS * 5e-324,
        1 + STEPS * np.finfo(float).eps,
        (STEPS - 19.5) * 9e306,
        np.append(STEPS[:-1], np.inf),
        np.where(Y, np.inf, -np.inf),
        np.where(Y, np.inf, 0),
        np.where(Y, np.nan, 5),
        np.where(Y, np.nan, np.inf),
    ],
)
@pytest.mark.parametrize(
    "model",
    [
        CARTClassifier(),
        CARTClassifier(max_bins=4),
        CARTClassifier(splitter="random", random_state=0),
        RandomForestClassifier(random_state=0),
    ],
    ids=repr,
)
def test_any_distinct_values_are_told_apart(model, x):
    assert model.fit(x[:, None], Y).score(x[:, None], Y) == 1


def test_integers_that_float64_merges_get_a_warning():
    with pytest.warns(UserWarning, match="column 1"):
        CARTClassifier().fit(np.column_stack([STEPS, 2**60 + STEPS]), Y)


def test_zero_and_minus_zero_are_one_value():
    assert CARTClassifier().fit(np.where(Y, 0.0, -0.0)[:, None], Y).get_n_leaves() == 1


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("y", [Y + 1e9, Y * 1e-9, Y * 1e200, Y * 1e-200])
def test_targets_of_any_size_are_fitted_exactly(criterion, y):
    model = CARTRegressor(criterion=criterion).fit(STEPS[:, None], y)
    assert model.get_n_leaves() == 2
    np.testing.assert_array_equal(model.predict(STEPS[:, None]), y)


def test_an_offset_does_not_change_the_impurity():
    assert CARTRegressor().fit(STEPS[:, None], Y + 1e9).tree_.impurity[0] == 0.25


@pytest.mark.parametrize("scale", [0.1, 1e-170, 1e170])
@pytest.mark.parametrize("weights", [np.ones(150), 1.0 + np.arange(150) % 3])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_the_scale_of_the_weights_does_not_matter(scale, weights, criterion):
    plain, scaled = (
        CARTClassifier(criterion=criterion).fit(*IRIS, weights * factor).tree_
        for factor in (1, scale)
    )
    np.testing.assert_array_equal(scaled.feature, plain.feature)
    np.testing.assert_array_equal(scaled.threshold, plain.threshold)


def test_rows_of_weight_zero_are_as_if_dropped():
    X, y = IRIS
    kept = np.arange(150) % 3 > 0
    weighted = CARTClassifier(min_samples_leaf=0.05).fit(X, y, kept)
    dropped = CARTClassifier(min_samples_leaf=0.05).fit(X[kept], y[kept])
    assert tree_bytes(weighted.tree_) == tree_bytes(dropped.tree_)


@pytest.mark.parametrize(("weight", "cause"), [(0, "zero"), (-1, "negative"), (np.nan, "NaN")])
def test_bad_weights_are_refused(weight, cause):
    with pytest.raises(ValueError, match=f"sample_weight.*{cause}"):
        CARTClassifier().fit(*IRIS, np.full(150, weight))


def test_iris_always_gives_one_tree_with_the_lowest_feature_first():
    trees = [CARTClassifier().fit(*IRIS).tree_ for _ in range(20)]
    assert all(tree_bytes(tree) == tree_bytes(trees[0]) for tree in trees)
    assert (trees[0].feature[0], trees[0].threshold[0]) == (2, 2.45)  # feature 3 ties with it
