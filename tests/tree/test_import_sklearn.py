import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from imported import (
    assert_close,
    assert_same_predictions,
    frame,
    numbers,
    probes,
    source_leaves,
    with_unseen,
)
from scipy import sparse
from sklearn import ensemble as sk
from sklearn import tree as sk_tree
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from support import needs_recent_sklearn
from threadpoolctl import threadpool_limits

from treecore.tree import import_trees
from treecore.tree.importers._source import fold_float32, fold_strict_float32

LARGEST = float(np.finfo(np.float32).max)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


@given(st.floats(allow_nan=False) | st.floats(allow_nan=False, width=32))
@example(LARGEST)
@example(-LARGEST)
@example(-np.inf)
@example(np.inf)
@example(0.0)
@example(-1e-60)
def test_a_folded_threshold_is_the_last_float64_to_go_left(threshold):
    with np.errstate(over="ignore"):
        last = fold_float32(threshold)
        assert float(np.float32(last)) <= threshold
        assert last == np.inf or float(np.float32(np.nextafter(last, np.inf))) > threshold
        if (rounded := np.float32(threshold)) > -np.inf:
            last = fold_strict_float32(rounded)
            assert np.float32(last) < rounded <= np.float32(np.nextafter(last, np.inf))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (sk_tree.DecisionTreeClassifier(), "words"),
        (sk_tree.DecisionTreeClassifier(max_leaf_nodes=20, class_weight="balanced"), "binary"),
        (sk_tree.DecisionTreeRegressor(max_depth=6), "outputs"),
        (sk_tree.ExtraTreeRegressor(max_depth=6), "regression"),
        (sk.RandomForestClassifier(4, max_depth=5), "words"),
        (sk.RandomForestRegressor(4, max_depth=5), "regression"),
        (sk.ExtraTreesClassifier(4, max_depth=5), "binary"),
        (sk.ExtraTreesRegressor(4, max_depth=5), "outputs"),
    ],
    ids=str,
)
def test_trees_and_forests_reach_the_same_leaves(model, target):
    X, y = numbers(target)
    ensemble = import_trees(model.set_params(random_state=0).fit(X, y))
    rows = probes(ensemble, X)
    assert (source_leaves(ensemble, rows) == model.apply(rows).reshape(len(rows), -1)).all()
    assert_same_predictions(model, rows)


def test_node_statistics_are_those_of_the_source():
    X, y = numbers("classes")
    model = sk_tree.DecisionTreeClassifier(max_leaf_nodes=12).fit(X, y, sample_weight=y + 0.5)
    (tree,) = import_trees(model).trees
    assert (tree.source_ids != np.arange(tree.node_count)).any()
    for name in ("value", "impurity", "n_node_samples", "weighted_n_node_samples", "feature"):
        assert (getattr(tree, name) == getattr(model.tree_, name)[tree.source_ids]).all()


def test_several_targets_with_different_numbers_of_classes():
    X, y = numbers("classes")
    model = sk.RandomForestClassifier(3, random_state=0).fit(X, np.column_stack([y + 5, y % 2]))
    ensemble = import_trees(model)
    assert (ensemble.predict(X) == model.predict(X)).all()
    for ours, theirs in zip(ensemble.predict_proba(X), model.predict_proba(X), strict=True):
        assert_close(ours, theirs)


def test_sparse_rows_hold_zeros():
    X, y = numbers(nan=False)
    X = sparse.csr_array(np.where(X > 0, X, 0))
    assert_same_predictions(sk.RandomForestRegressor(3, random_state=0).fit(X, y), X)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (sk.GradientBoostingClassifier(), "binary"),
        (sk.GradientBoostingClassifier(loss="exponential"), "binary"),
        (sk.GradientBoostingClassifier(subsample=0.5), "words"),
        (sk.GradientBoostingClassifier(init="zero"), "classes"),
        (sk.GradientBoostingClassifier(init=DummyClassifier(strategy="uniform")), "classes"),
        (sk.GradientBoostingRegressor(loss="huber"), "regression"),
        (sk.GradientBoostingRegressor(loss="quantile", max_leaf_nodes=5), "regression"),
        (sk.GradientBoostingRegressor(n_iter_no_change=1, tol=10), "regression"),
    ],
    ids=str,
)
def test_gradient_boosting(model, target):
    X, y = numbers(target, nan=False)
    ensemble = import_trees(model.set_params(n_estimators=5, random_state=0).fit(X, y))
    rows = probes(ensemble, X, nan=False)
    assert (source_leaves(ensemble, rows) == model.apply(rows).reshape(len(rows), -1)).all()
    raw = getattr(model, "decision_function", model.predict)(rows)
    assert_close(ensemble.predict_raw(rows), raw.reshape(len(rows), -1))
    assert_same_predictions(model, rows)


def test_inner_values_of_boosted_trees_are_the_weighted_mean_of_their_leaves():
    X, y = numbers("binary", nan=False)
    for tree in import_trees(sk.GradientBoostingClassifier(n_estimators=3).fit(X, y)).trees:
        paths = tree.decision_path(X).toarray()
        assert_close(tree.value[:, 0, 0], tree.value[tree.apply(X), 0, 0] @ paths / paths.sum(0))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (sk.HistGradientBoostingClassifier(), "binary"),
        (sk.HistGradientBoostingClassifier(), "words"),
        (sk.HistGradientBoostingRegressor(loss="absolute_error"), "regression"),
        (sk.HistGradientBoostingRegressor(loss="poisson"), "positive"),
        (sk.HistGradientBoostingRegressor(loss="gamma"), "positive"),
        (sk.HistGradientBoostingRegressor(early_stopping=True, n_iter_no_change=1), "regression"),
        (sk.HistGradientBoostingRegressor(min_samples_leaf=1000), "regression"),
    ],
    ids=str,
)
def test_histogram_boosting(model, target):
    X, y = numbers(target)
    model.set_params(max_iter=5, random_state=0).fit(X, y)
    assert_same_predictions(model, probes(import_trees(model), X))


@pytest.mark.parametrize("target", ["regression", "classes"])
def test_histogram_boosting_on_categories(target):
    X, y = frame(target)
    kind = "Regressor" if target == "regression" else "Classifier"
    model = getattr(sk, f"HistGradientBoosting{kind}")(max_iter=5).fit(X, y)
    assert_same_predictions(model, X)
    assert_same_predictions(model, with_unseen(X))


def test_histogram_boosting_on_listed_columns_of_an_array():
    X, y = numbers()
    X[:, 2] = 3 * abs(X[:, 2])
    model = sk.HistGradientBoostingRegressor(max_iter=5, categorical_features=[2]).fit(X, y)
    X[::3, 2], X[::5, 2] = 4, np.nan
    assert_same_predictions(model, X)


@needs_recent_sklearn
def test_histogram_boosting_on_polars_nulls():
    X, y = frame()
    towns = [town if isinstance(town, str) else None for town in X["town"]]
    X = pl.DataFrame({"x": X["dose mg"].to_numpy(), "town": pl.Series(towns, dtype=pl.Categorical)})
    assert_same_predictions(sk.HistGradientBoostingRegressor(max_iter=5).fit(X, y), X)


def test_histogram_boosting_on_other_kinds_of_level():
    X, y = frame()
    model = sk.HistGradientBoostingRegressor(max_iter=3)
    for levels in (pd.cut(y, 4), y > 2, (y // 2) / 7):
        X["size"] = pd.Categorical(levels)
        assert_same_predictions(model.fit(X, y), X)
    X["size"] = pd.Categorical(pd.to_datetime(y // 2, unit="D"))
    with pytest.raises(ValueError, match="categories are dates"):
        import_trees(model.fit(X, y))


def test_a_booster_of_one_class_is_refused():
    model = sk.HistGradientBoostingClassifier(max_iter=1).fit([[0], [1]], ["a", "a"])
    with pytest.raises(ValueError, match="one class only"):
        import_trees(model)


def test_a_change_in_private_attributes_is_reported():
    model = sk.HistGradientBoostingRegressor(max_iter=1).fit(*numbers())
    del model._predictors
    with pytest.raises(ValueError, match=r"private form.*_predictors"):
        import_trees(model)


def test_an_initial_model_is_refused():
    model = sk.GradientBoostingRegressor(n_estimators=1, init=LinearRegression())
    with pytest.raises(ValueError, match="init=LinearRegression"):
        import_trees(model.fit(*numbers(nan=False)))


@pytest.mark.parametrize(
    "model",
    [sk.AdaBoostRegressor(), sk.IsolationForest(), make_pipeline(LinearRegression()), "text"],
    ids=lambda model: type(model).__name__,
)
def test_other_models_are_refused_by_name(model):
    with pytest.raises(TypeError, match=f"from {type(model).__name__}"):
        import_trees(model)


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        import_trees(sk.RandomForestClassifier())
