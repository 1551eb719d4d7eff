"""A forest's trees, as scikit-learn's users reach them: by place, by seed and by their rows."""

import copy
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from treecore import (
    CARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
    InfCARTRegressor,
    LogisticBoostClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    load,
    save,
)
from treecore.cart._draws import Draws

FORESTS = [
    RandomForestClassifier,
    RandomForestRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
]
SAVED = Path(__file__).parents[1] / "io" / "saved"
rng = np.random.default_rng(0)
X, NOISE = rng.random((120, 5)), rng.normal(size=120)
LABELS = np.digitize(NOISE, [-1, 0.3])
WEIGHTS = {
    "none": None,
    "equal": np.full(120, 2.5),
    "mask": 1.0 * (rng.random(120) < 0.7),
    "whole": rng.integers(0, 4, 120),
    "real": rng.uniform(0.1, 3, 120),
}
forests = pytest.mark.parametrize("kind", FORESTS)
ensembles = pytest.mark.parametrize("kind", [*FORESTS, LogisticBoostClassifier])


def fitted(kind, weights=None, **options):
    model = kind(4, random_state=0, **options)
    return model.fit(X, target(model), weights)


def target(model):
    return LABELS if is_classifier(model) else NOISE


def assert_grown_on(tree, rows):
    """Every node holds just the draws, and the distinct rows, that pass it."""
    paths = tree.decision_path(X).toarray()
    np.testing.assert_array_equal(tree.tree_.weighted_n_node_samples, paths[rows].sum(axis=0))
    np.testing.assert_array_equal(tree.tree_.n_node_samples, paths[np.unique(rows)].sum(axis=0))


@ensembles
def test_an_ensemble_is_the_sequence_of_its_trees(kind):
    model = fitted(kind)
    trees = model.estimators_
    assert len(model) == len(trees) >= 4
    assert (list(model), list(reversed(model))) == (trees, trees[::-1])
    assert (model[0], model[-1], model[1:3]) == (trees[0], trees[-1], trees[1:3])
    with pytest.raises(IndexError):
        model[len(trees)]


@ensembles
def test_an_unfitted_ensemble_is_true_and_no_sequence(kind):
    model = kind()
    assert model and fitted(kind)
    assert not np.iterable(model)
    assert np.array([model, kind()], dtype=object).shape == (2,)
    for use in (len, iter, lambda one: one[0]):
        with pytest.raises(NotFittedError, match="Call fit first"):
            use(model)
    for name in ("estimator_", "estimators_samples_", "is_categorical_"):
        assert not hasattr(model, name)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_tools_take_a_forest_for_one_model(is_fitted, tmp_path):
    forest = RandomForestRegressor(4, random_state=0)
    expected = clone(forest).fit(X, NOISE).predict(X)
    if is_fitted:
        forest.fit(X, NOISE)
    search = GridSearchCV(Pipeline([("last", forest)]), {"last": [forest, forest]}, cv=2)
    assert search.fit(X, NOISE).cv_results_["param_last"].shape == (2,)
    for tool in (search, VotingRegressor([("only", forest)]).fit(X, NOISE)):
        np.testing.assert_array_equal(tool.predict(X), expected)
        assert "RandomForestRegressor" in repr(tool) and "Forest" in tool._repr_html_()
    stack = StackingRegressor([("first", forest)], forest, cv=2).fit(X, NOISE)
    np.testing.assert_array_equal(stack.transform(X)[:, 0], expected)
    joblib.dump(forest, tmp_path / "forest")
    save(InfCARTRegressor(forest), tmp_path / "student")
    for same in (joblib.load(tmp_path / "forest"), load(tmp_path / "student").oracle):
        assert (repr(same), hasattr(same, "estimators_")) == (repr(forest), is_fitted)


@forests
def test_the_template_has_the_options_of_the_trees(kind):
    forest = fitted(kind, max_depth=3, max_features=2)
    unseeded = clone(forest[0]).set_params(random_state=None, forest_key=None)
    for template in (forest.estimator_, clone(forest).estimator):
        assert (type(template), template.get_params()) == (type(unseeded), unseeded.get_params())
        assert template.max_depth == 3 and not hasattr(template, "tree_")


@forests
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("max_samples", [None, 30, 0.5, 500])
def test_samples_are_the_rows_that_each_tree_grew_on(kind, weights, max_samples):
    forest = fitted(kind, WEIGHTS[weights], max_samples=max_samples)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert rows.dtype == np.int32
        assert_grown_on(tree, rows)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0, 1: 1, 2: 3}])
def test_class_weights_shape_the_samples(class_weight):
    forest = fitted(RandomForestClassifier, WEIGHTS["whole"], class_weight=class_weight)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert_grown_on(tree, rows)


def test_balancing_each_tree_leaves_the_samples_alone():
    balanced = fitted(RandomForestClassifier, class_weight="balanced_subsample")
    np.testing.assert_array_equal(
        balanced.estimators_samples_, fitted(RandomForestClassifier).estimators_samples_
    )


def test_without_a_bootstrap_every_tree_has_every_row():
    forest = fitted(RandomForestRegressor, WEIGHTS["real"], bootstrap=False)
    forest.estimators_samples_[0][:] = 0
    np.testing.assert_array_equal(forest.estimators_samples_, [np.arange(120)] * 4)


def test_the_samples_give_the_out_of_bag_predictions():
    forest = RandomForestRegressor(40, oob_score=True, random_state=0)
    forest.fit(sparse.csr_array(X), NOISE, WEIGHTS["mask"])
    is_out = [~np.isin(np.arange(120), rows) for rows in forest.estimators_samples_]
    expected = np.average([tree.predict(X) for tree in forest], axis=0, weights=is_out)
    np.testing.assert_allclose(forest.oob_prediction_, expected)


@forests
def test_each_tree_keeps_its_sample_through_warm_starts_edits_and_storage(kind, tmp_path):
    forest = fitted(kind, bootstrap=False, warm_start=True)
    y = target(forest)
    forest.set_params(n_estimators=6, bootstrap=True).fit(X, y, WEIGHTS["real"])
    forest.set_params(n_estimators=8, max_samples=20, random_state=None).fit(X[:70], y[:70])
    forest.set_params(bootstrap=False, max_samples=None)
    forest.estimators_ = forest[:2:-1] + fitted(kind, WEIGHTS["whole"])[:1]
    save(forest, tmp_path / "forest")
    copies = load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest)), copy.deepcopy(forest)
    for same in (forest, *copies):
        assert same[2]._draws is same[3]._draws
        for tree, rows in zip(same, same.estimators_samples_, strict=True):
            assert_grown_on(tree, rows)


def test_samples_do_not_follow_the_callers_weights():
    weights = WEIGHTS["real"].copy()
    forest = fitted(RandomForestRegressor, weights)
    weights[::2] = 0
    assert_grown_on(forest[0], forest.estimators_samples_[0])


def test_a_changed_tree_has_no_known_sample():
    forest = fitted(RandomForestRegressor)
    forest[1].tree_ = CARTRegressor().fit(X, NOISE).tree_
    with pytest.raises(ValueError, match="tree 1 cannot be drawn again"):
        _ = forest.estimators_samples_
    # Neither draws the samples.
    assert "estimators_" in dir(forest) and "RandomForestRegressor" in forest._repr_html_()
    forest[1].fit(X, NOISE)
    with pytest.raises(AttributeError, match=r"tree 1 .* fitted outside the forest"):
        _ = forest.estimators_samples_


@forests
@pytest.mark.parametrize("path", ["v2/{}.treecore", "v1-547ebd3/{}.pickle"])
def test_an_old_forest_has_todays_seeds_and_says_that_its_samples_are_unknown(kind, path):
    path = SAVED / path.format(kind.__name__)
    old = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else load(path)
    seeds = [[(t.random_state, t.forest_key) for t in f] for f in (old, clone(old).fit(X, LABELS))]
    assert seeds[0] == seeds[1]
    with pytest.raises(AttributeError, match="did not record how it drew its rows"):
        _ = old.estimators_samples_


@pytest.mark.parametrize(
    "state",
    [
        (0, 1, None),
        (3, 0, None),
        (3, 3, np.ones(2)),
        (2, 3, np.zeros(2)),
        (2, 3, np.array([1, -1.0])),
        (2, 3, np.array([1, np.nan])),
        (2, 3, np.array([1, np.inf])),
    ],
)
def test_a_damaged_record_of_draws_is_refused(state):
    with pytest.raises(ValueError, match="A forest's"):
        Draws(*state)


@forests
@pytest.mark.parametrize("max_features", [2, None])
def test_a_clone_of_a_tree_grows_the_same_tree_from_its_sample(kind, max_features):
    forest = fitted(kind, max_features=max_features)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        np.random.RandomState(tree.random_state)
        again = clone(tree).fit(X, target(forest), np.bincount(rows, minlength=120)).tree_
        np.testing.assert_array_equal(again.feature, tree.tree_.feature)
        np.testing.assert_array_equal(again.threshold, tree.tree_.threshold)
        np.testing.assert_allclose(again.value, tree.tree_.value)


def test_both_halves_of_a_trees_seed_count():
    tree = fitted(RandomForestRegressor, max_features=1)[0]
    changes = [{}, {"random_state": 1}, {"forest_key": 1}]
    grown = [clone(tree).set_params(**one).fit(X, NOISE).tree_.feature for one in changes]
    assert len({features.tobytes() for features in grown}) == 3
    for bad in (-1, 2**32, 0.5):
        with pytest.raises(ValueError, match="forest_key must be"):
            CARTRegressor(forest_key=bad).fit(X, NOISE)
