"""What weights, constraints and warm starts do to out-of-bag results and quantiles."""

import numpy as np
import pytest
from scipy import sparse

from treecore import (
    ContextForestClassifier,
    ContextForestRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

rng = np.random.default_rng(0)
X, NOISE, WEIGHTS = rng.random((200, 3)), rng.normal(size=200), rng.uniform(0.7, 1.3, 200)
RARE = np.arange(200) % 20 == 0
regressors = pytest.mark.parametrize("kind", [RandomForestRegressor, ContextForestRegressor])
classifiers = pytest.mark.parametrize("kind", [RandomForestClassifier, ContextForestClassifier])


@classifiers
def test_heavy_classes_that_are_never_out_of_bag_are_explained(kind):
    forest = kind(30, class_weight="balanced", oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="10 times the mean, by class_weight.*balanced_subsample"):
        forest.fit(X, RARE)
    forest.set_params(class_weight="balanced_subsample").fit(X, RARE)
    assert np.isfinite(forest.oob_decision_function_).all()


@regressors
def test_other_causes_of_rows_in_every_bag_are_named(kind):
    with pytest.warns(UserWarning, match="times the mean. Even out sample_weight"):
        kind(30, oob_score=True, random_state=0).fit(X, NOISE, 1 + 20 * RARE)
    with pytest.warns(UserWarning, match="Lower max_samples"):
        kind(5, max_samples=4.0, oob_score=True, random_state=0).fit(X, NOISE)
    with pytest.warns(UserWarning, match=r"oob_score_\. Use more trees"):
        kind(2, oob_score=True, random_state=0).fit(X, NOISE, WEIGHTS)


@regressors
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("sizes", [(None, 20), (20, None)])
def test_each_tree_keeps_its_bag_when_max_samples_changes(kind, layout, sizes):
    forest = kind(20, max_samples=sizes[0], warm_start=True, random_state=0)
    forest.fit(layout(X), NOISE, WEIGHTS)
    forest.set_params(n_estimators=40, max_samples=sizes[1], oob_score=True, random_state=1)
    forest.fit(layout(X), NOISE, WEIGHTS)
    each = np.array([tree.predict(X) for tree in forest.estimators_])
    # A full tree repeats the target of just the rows that it drew.
    is_out = ~np.isclose(each, NOISE, rtol=0, atol=1e-12)
    np.testing.assert_allclose(forest.oob_prediction_, np.average(each, axis=0, weights=is_out))
    assert forest.oob_score_ < 0.1


@regressors
@pytest.mark.parametrize(
    ("options", "before"),
    [
        ({"bootstrap": False}, (X, NOISE)),
        ({}, (X, NOISE, WEIGHTS)),
        ({}, (X[::-1], NOISE[::-1])),
        ({}, (X[:150], NOISE[:150])),
    ],
    ids=["bootstrap", "weights", "order", "rows"],
)
def test_trees_with_unknown_bags_are_left_out_and_told(kind, options, before):
    forest = kind(20, warm_start=True, random_state=0, **options).fit(*before)
    forest.set_params(n_estimators=50, bootstrap=True, oob_score=True)
    with pytest.warns(UserWarning, match="20 of the 50 trees were grown before this warm_start"):
        forest.fit(X, NOISE)
    assert forest.oob_score_ < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced_subsample"},
        {"max_bins": 8},
        {"ccp_alpha": 0.01},
        {"splitter": "random"},
    ],
    ids=str,
)
def test_a_plain_warm_start_has_the_out_of_bag_results_of_one_fit(options):
    rows = np.where(X < 0.1, np.nan, (10 * X).round())
    y, options = np.column_stack([RARE, NOISE > 0]), {"categorical_features": [0]} | options
    whole = RandomForestClassifier(30, oob_score=True, random_state=0, **options).fit(rows, y)
    stepped = RandomForestClassifier(9, warm_start=True, random_state=0, **options).fit(rows, y)
    stepped.set_params(n_estimators=30, oob_score=True).fit(rows, y)
    np.testing.assert_array_equal(stepped.oob_decision_function_, whole.oob_decision_function_)
    np.testing.assert_array_equal(stepped.oob_importances_, whole.oob_importances_)


def test_quantiles_say_that_they_are_not_monotone():
    forest = RandomForestRegressor(3, monotonic_cst={0: 1}, random_state=0).fit(X, NOISE)
    for model in (forest, forest.set_params(monotonic_cst=None)):
        with pytest.warns(UserWarning, match="monotonic_cst.*not for predict_quantiles"):
            model.predict_quantiles(X, 0.5)


def test_a_constraint_that_earlier_trees_lack_is_told():
    forest = RandomForestRegressor(2, monotonic_cst=[1, -1, 0], warm_start=True).fit(X, NOISE)
    forest.set_params(n_estimators=3, monotonic_cst={0: 1}).fit(X, NOISE)
    with pytest.warns(UserWarning, match="without this monotonic_cst"):
        forest.set_params(n_estimators=4, monotonic_cst={1: -1}).fit(X, NOISE)
