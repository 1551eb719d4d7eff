import numpy as np
import pandas as pd
import pytest
from exhaustive import assert_exact, leaves, tree_bytes
from scipy import sparse
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import r2_score

from treecore import CARTRegressor, RandomForestClassifier, RandomForestRegressor

X, Y = make_friedman1(300, 6, noise=1, random_state=0)
LABELS = np.digitize(Y, [11, 17])


def forest_bytes(forest):
    return [tree_bytes(estimator.tree_) for estimator in forest.estimators_]


def bags(n_trees, n_rows, **options):
    """How often each tree draws each row, read from trees that give every row its own leaf."""
    ids = np.arange(n_rows)
    forest = RandomForestRegressor(n_trees, random_state=0, max_samples=options.get("max_samples"))
    forest.fit(ids[:, None], ids, options.get("sample_weight"))
    counts = np.zeros((n_trees, n_rows))
    for row, estimator in zip(counts, forest.estimators_, strict=True):
        tree = estimator.tree_
        is_leaf = tree.children_left < 0
        row[tree.value[is_leaf, 0, 0].round().astype(int)] = tree.weighted_n_node_samples[is_leaf]
    return counts


def test_each_tree_is_exact_on_its_bag():
    forest = RandomForestRegressor(3, min_samples_leaf=6, random_state=0).fit(X[:60], Y[:60])
    for estimator, counts in zip(forest.estimators_, bags(3, 60), strict=True):
        drawn = counts > 0
        assert_exact(estimator, X[:60][drawn], Y[:60][drawn], counts[drawn])


def test_rows_are_drawn_in_proportion_to_their_weights():
    counts = bags(200, 4, max_samples=100, sample_weight=[1, 0, 3, 6])
    assert (counts.sum(axis=1) == 100).all()
    np.testing.assert_allclose(counts.mean(axis=0), [10, 0, 30, 60], atol=1.5)  # 4 deviations


def test_predictions_are_the_mean_of_plain_walks(simd):
    forest = RandomForestClassifier(7, random_state=0).fit(X, LABELS)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    found = np.column_stack([leaves(tree, X + 0.01) for tree in trees])
    np.testing.assert_array_equal(forest.apply(X + 0.01), found)
    values = [tree.value[column, 0] for tree, column in zip(trees, found.T, strict=True)]
    np.testing.assert_allclose(forest.predict_proba(X + 0.01), np.mean(values, axis=0))
    paths, starts = forest.decision_path(X + 0.01)
    assert paths.toarray()[np.arange(300)[:, None], starts[:-1] + found].all()


def test_ties_between_features_are_spread_by_seed():
    forest = RandomForestRegressor(60, random_state=0).fit(X[:, [0, 0, 0]], Y)
    assert forest.feature_importances_.min() > 0.2


@pytest.mark.parametrize("max_bins", [None, 255])
def test_the_same_bytes_for_any_number_of_threads(max_bins):
    rows, y = make_classification(5000, 12, n_informative=6, n_classes=3, random_state=0)
    options = {"oob_score": True, "random_state": 0, "max_bins": max_bins}
    one, two = (RandomForestClassifier(30, n_jobs=n, **options).fit(rows, y) for n in (1, 2))
    assert forest_bytes(one) == forest_bytes(two)
    for name in ("oob_decision_function_", "oob_importances_"):
        assert getattr(one, name).tobytes() == getattr(two, name).tobytes()
    assert len({model.predict_proba(rows).tobytes() for model in [one, two] * 10}) == 1


def test_a_warm_start_ends_as_one_fit():
    whole = RandomForestRegressor(9, random_state=0).fit(X, Y)
    stepped = RandomForestRegressor(4, random_state=0, warm_start=True).fit(X, Y)
    stepped.set_params(n_estimators=9).fit(X, Y)
    assert forest_bytes(stepped) == forest_bytes(whole)
    np.testing.assert_array_equal(*(one.predict_quantiles(X, 0.3) for one in (stepped, whole)))
    with pytest.raises(ValueError, match="at least the 9 trees"):
        stepped.set_params(n_estimators=3).fit(X, Y)


def test_a_warm_start_learns_new_levels_and_keeps_the_old():
    forest = RandomForestRegressor(1, bootstrap=False, warm_start=True)
    forest.fit(pd.DataFrame({"t": ["b", "c", "c"]}), [2, 3, 3])
    later = pd.DataFrame({"t": ["a", "b", "c"]})
    forest.set_params(n_estimators=2).fit(later, [1, 2, 3])
    assert forest.predict(later).tolist() == [2, 2, 3]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_out_of_bag_predictions_come_from_the_trees_that_left_the_row_out(layout):
    forest = RandomForestRegressor(40, oob_score=True, random_state=0).fit(layout(X), Y)
    each = np.array([estimator.predict(X) for estimator in forest.estimators_])
    expected = np.average(each, axis=0, weights=bags(40, 300) == 0)
    np.testing.assert_allclose(forest.oob_prediction_, expected)
    assert forest.oob_score_ == pytest.approx(r2_score(Y, expected))
    assert forest.oob_importances_.argmin() == 5  # the one idle feature


def test_rows_never_out_of_bag_are_left_out():
    x = np.arange(200)
    with pytest.warns(UserWarning, match="never out of bag"):
        forest = RandomForestRegressor(5, oob_score=True, random_state=0).fit(x[:, None], 100 + x)
    assert forest.oob_score_ > 0.99
    np.testing.assert_array_equal(np.isnan(forest.oob_prediction_), bags(5, 200).all(axis=0))


def test_out_of_bag_importance_is_not_fooled_by_noise():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    rows = np.column_stack([y ^ (rng.random(3000) < 0.25), rng.random(3000)])
    forest = RandomForestClassifier(oob_score=True, random_state=0).fit(rows, y)
    assert forest.feature_importances_[1] > 0.5
    assert abs(forest.oob_importances_[1]) < 0.02
    assert forest.oob_importances_[0] > 0.1


def test_quantiles_are_those_of_the_weighted_leaf_targets():
    forest = RandomForestRegressor(5, min_samples_leaf=7, random_state=0).fit(X, Y)
    levels = [0.9, 0.123, 0.567]
    own, new = forest.apply(X), forest.apply(X[:40] + 0.05)
    for found, predicted in zip(new, forest.predict_quantiles(X[:40] + 0.05, levels), strict=True):
        votes = bags(5, 300) * (own == found).T
        weights = (votes / votes.sum(axis=1, keepdims=True)).sum(axis=0)
        expected = np.quantile(Y, levels, weights=weights, method="inverted_cdf")
        np.testing.assert_array_equal(predicted, expected)


def test_quantiles_cover_fresh_rows_and_follow_the_noise():
    rng = np.random.default_rng(0)
    x, fresh = rng.random((2, 4000, 1))
    forest = RandomForestRegressor(min_samples_leaf=20, random_state=0)
    forest.fit(x, x[:, 0] * rng.normal(size=4000))
    low, high = forest.predict_quantiles(fresh, [0.05, 0.95]).T
    y = fresh[:, 0] * rng.normal(size=4000)
    assert 0.85 <= np.mean((low <= y) & (y <= high)) <= 0.95
    assert np.corrcoef(fresh[:, 0], high - low)[0, 1] > 0.9


def test_each_bag_is_balanced_on_request():
    forest = RandomForestClassifier(3, class_weight="balanced_subsample", random_state=0)
    for estimator in forest.fit(X, LABELS).estimators_:
        np.testing.assert_allclose(estimator.tree_.value[0, 0], 1 / 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_estimators": 0}, "n_estimators"),
        ({"max_samples": 0}, "max_samples"),
        ({"bootstrap": False, "oob_score": True}, "oob_score needs bootstrap"),
        ({"bootstrap": False, "max_samples": 5}, "max_samples needs bootstrap"),
    ],
)
def test_bad_sampling_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        RandomForestRegressor(**options).fit(X, Y)


def test_a_forest_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="lower n_estimators"):
        RandomForestRegressor(10**12).fit(X, Y)


def test_quantiles_refuse_bad_levels_and_foreign_trees():
    forest = RandomForestRegressor(2, random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="quantiles"):
        forest.predict_quantiles(X, [5, 95])
    forest.estimators_[0] = CARTRegressor().fit(X, Y)
    with pytest.raises(ValueError, match="estimators_ has changed"):
        forest.predict_quantiles(X, 0.5)
