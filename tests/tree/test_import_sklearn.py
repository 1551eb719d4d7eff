from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import example, given
from hypothesis import strategies as st
from imported import (
    assert_close,
    assert_same_predictions,
    frame,
    numbers,
    probes,
    release,
    retyped,
    source_leaves,
    with_unseen,
)
from scipy import sparse
from sklearn import ensemble as sk
from sklearn import tree as sk_tree
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from support import needs_recent_sklearn
from threadpoolctl import threadpool_limits

from treecore import CARTRegressor
from treecore.tree import import_trees
from treecore.tree.importers._source import fold_float32, fold_strict_float32

LARGEST = float(np.finfo(np.float32).max)
needs_tree_categories = pytest.mark.skipif(release(sklearn) < (1, 10), reason="new in 1.10")
# A forest warns of the array that it has itself made from a frame with categories.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid .* but (RandomF|ExtraTrees)")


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


@needs_tree_categories
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (sk_tree.DecisionTreeClassifier(), "binary"),
        (sk_tree.DecisionTreeRegressor(ccp_alpha=0.01), "regression"),
        (sk_tree.DecisionTreeRegressor(max_leaf_nodes=20), "regression"),
        (sk_tree.ExtraTreeClassifier(), "words"),
        (sk.RandomForestClassifier(3), "binary"),
        (sk.RandomForestRegressor(3), "regression"),
        (sk.ExtraTreesClassifier(3), "classes"),
        (sk.ExtraTreesRegressor(3), "outputs"),
    ],
    ids=str,
)
def test_trees_and_forests_on_categories(model, target):
    X, y = frame(target)
    model.set_params(categorical_features="from_dtype", max_depth=6, random_state=0).fit(X, y)
    ensemble = import_trees(model)
    assert all(tree.categories for tree in ensemble.trees)
    for rows in (X, with_unseen(X)):
        assert (source_leaves(ensemble, rows) == model.apply(rows).reshape(len(rows), -1)).all()
        assert_same_predictions(model, rows, ensemble=ensemble)


@needs_tree_categories
@pytest.mark.parametrize("kind", [sk.RandomForestRegressor, sk.ExtraTreesRegressor])
def test_forests_on_other_kinds_of_level(kind):
    X, y = frame()
    model = kind(2, max_depth=5, categorical_features=[1], random_state=0)
    towns = [town if isinstance(town, str) else None for town in X["town"]]
    ordered = pd.cut(y, 3, labels=["S", "M", "L"])
    for levels in (pd.Series(towns, dtype=object), pd.cut(y, 4), ordered, y > 2, (y // 2) / 7):
        rows = pd.DataFrame({"x": X["dose mg"], "kind": levels})
        assert_same_predictions(model.fit(rows, y), rows)
    rows = pl.DataFrame({"x": X["dose mg"].to_numpy(), "town": towns})
    assert_same_predictions(model.fit(rows, y), rows)


@needs_tree_categories
def test_a_random_split_of_more_levels_than_a_bitset_holds():
    X = 3.0 * np.arange(700)[:, None]
    model = sk_tree.ExtraTreeRegressor(max_depth=4, categorical_features=[0], random_state=0)
    assert_same_predictions(model.fit(X, np.sin(X[:, 0])), np.vstack([X, X + 1, [np.nan]]))


@needs_tree_categories
@pytest.mark.parametrize("kind", [sk.RandomForestRegressor, sk.ExtraTreesRegressor])
def test_a_member_of_a_forest_takes_codes(kind):
    X, y = frame()
    X = np.column_stack([X["dose mg"], X["size"].cat.codes]).astype(np.float32)
    (member,) = kind(1, max_depth=5, categorical_features=[1], random_state=0).fit(X, y)
    assert_close(import_trees(member).predict(X), member.predict(X, check_input=False))


@pytest.mark.filterwarnings("ignore:pandas.DataFrame with sparse columns")
@pytest.mark.parametrize("kind", ["partly sparse", "nullable"])
def test_frames_of_other_types(kind):
    X, y = numbers()
    X = retyped(X)[kind]
    for model in (sk.RandomForestRegressor(2), sk.HistGradientBoostingRegressor(max_iter=3)):
        assert_same_predictions(model.set_params(random_state=0).fit(X, y), X)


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
    model = sk.RandomForestRegressor(3, random_state=0)
    for rows in (X, retyped(X.toarray())["sparse"]):
        assert_same_predictions(model.fit(rows, y), rows)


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


@pytest.mark.parametrize("kind", [sk.GradientBoostingClassifier, sk.HistGradientBoostingClassifier])
def test_a_tie_goes_the_way_of_the_source(kind):
    X, y = np.zeros((4, 1)), ["a", "b"] * 2
    model = kind().fit(X, y)
    assert not model.decision_function(X).any()
    assert_same_predictions(model, X)


@pytest.mark.parametrize(
    ("model", "target", "loss"),
    [
        (sk.GradientBoostingClassifier(n_estimators=2), "binary", "exponential"),
        (sk.HistGradientBoostingRegressor(max_iter=2), "positive", "poisson"),
    ],
    ids=str,
)
def test_the_fitted_loss_decides_and_not_a_later_option(model, target, loss):
    X, y = numbers(target, nan=False)
    assert_same_predictions(model.fit(X, y).set_params(loss=loss), X)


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
        (sk.HistGradientBoostingRegressor(loss="quantile", quantile=0.2), "regression"),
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


def with_nodes(tree, nodes, **fields):
    """A stand-in for a compiled tree, as a later release might have it."""
    public = {name: getattr(tree, name) for name in dir(tree) if not name.startswith("_")}
    state = tree.__getstate__() | {"nodes": nodes} | fields
    return SimpleNamespace(**public, __getstate__=lambda: state)


def with_novel_field(nodes):
    return np.zeros(
        len(nodes), [*((name, nodes.dtype[name]) for name in nodes.dtype.names), ("novel", "u1")]
    )


@pytest.mark.parametrize("kind", [sk.RandomForestRegressor, sk.GradientBoostingRegressor])
def test_an_unknown_field_of_a_tree_is_refused_by_name(kind):
    model = kind(n_estimators=2).fit(*numbers(nan=False))
    member = np.ravel(model.estimators_)[1]
    tree, nodes = member.tree_, member.tree_.__getstate__()["nodes"]
    member.tree_ = with_nodes(tree, with_novel_field(nodes))
    with pytest.raises(ValueError, match="node field 'novel'"):
        import_trees(model)
    member.tree_ = with_nodes(tree, nodes, novel=1)
    with pytest.raises(ValueError, match="tree field 'novel'"):
        import_trees(model)


@needs_tree_categories
def test_an_unknown_kind_of_split_is_refused_by_name():
    model = sk_tree.DecisionTreeRegressor(max_depth=2).fit(*numbers())
    model.tree_.split_kind[0] = 3
    with pytest.raises(ValueError, match="split_kind 3"):
        import_trees(model)


def test_an_unknown_field_of_histogram_boosting_is_refused_by_name():
    model = sk.HistGradientBoostingRegressor(max_iter=2).fit(*numbers())
    (predictor,) = model._predictors[1]
    predictor.nodes = with_novel_field(predictor.nodes)
    with pytest.raises(ValueError, match="node field 'novel'"):
        import_trees(model)
    predictor.novel = 1
    with pytest.raises(ValueError, match="tree field 'novel'"):
        import_trees(model)


@pytest.mark.parametrize("kind", [sk.GradientBoostingRegressor, sk.HistGradientBoostingRegressor])
def test_an_unknown_loss_is_refused_by_name(kind):
    X, y = numbers(nan=False)
    model = kind().fit(X[:5], y[:5])
    model._loss = type("NovelLoss", (type(model._loss),), {})()
    with pytest.raises(ValueError, match=r"loss .*NovelLoss"):
        import_trees(model)
    with pytest.raises(ValueError, match="loss 'novel'"):
        import_trees(model.set_params(loss="novel"))


def test_a_new_attribute_is_refused_only_if_prediction_reads_it():
    class Later(sk_tree.DecisionTreeRegressor):
        __module__ = "sklearn.tree"

        def __init__(self, patience=3, ceiling=1.0):
            super().__init__()
            self.patience, self.ceiling = patience, ceiling

        def predict(self, X):
            return self._finish(super().predict(X))

        def _finish(self, values):
            return np.minimum(values + getattr(self, "offset_", 0), self.ceiling)

    model = Later().fit(*numbers())
    model.offset_ = model.history_ = 1.0
    with pytest.raises(ValueError, match="its attribute 'ceiling', 'offset_', which"):
        import_trees(model)


def test_a_users_notes_and_training_are_no_obstacle():
    class Noted(sk.RandomForestRegressor):
        def fit(self, X, y):
            self.X, self.shape, self.fitted_on_ = X, X.shape, "Monday"
            return super().fit(X, y)

    X, y = numbers()
    assert_same_predictions(Noted(2).fit(X, y), X)


@pytest.mark.parametrize("base", [sk_tree.DecisionTreeRegressor, CARTRegressor])
def test_a_subclass_that_predicts_in_its_own_way_is_told(base):
    class Doubled(base):
        def predict(self, X):
            return 2 * super().predict(X)

    X, y = numbers()
    model = Doubled().fit(X, y)
    with pytest.warns(UserWarning, match="Doubled overrides predict"):
        assert_close(2 * import_trees(model).predict(X), model.predict(X))


def test_an_initial_constant_that_predicts_in_its_own_way_is_refused():
    class Sloped(DummyRegressor):
        def predict(self, X):
            return super().predict(X) + X[:, 0]

    model = sk.GradientBoostingRegressor(n_estimators=1, init=Sloped())
    with pytest.raises(ValueError, match="init=Sloped"):
        import_trees(model.fit(*numbers(nan=False)))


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
