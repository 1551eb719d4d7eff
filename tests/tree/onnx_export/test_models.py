"""Every estimator and every importer."""

import numpy as np
import pytest
from exported import assert_same_answers, feed, open_session
from imported import assert_close, frame, library, numbers, probes, with_unseen
from onnx.reference import ReferenceEvaluator
from public import every_estimator, fitted, small
from sklearn import ensemble, linear_model, tree
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from treecore import (
    CARTClassifier,
    LogisticBoostClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    export_onnx,
    import_trees,
)
from treecore.hyperbolic import monotonic_tree
from treecore.tree import TreeModel
from treecore.tree._onnx import _sums

QUIET = {
    "xgboost": {"n_estimators": 3, "max_depth": 3, "n_jobs": 1},
    "lightgbm": {"n_estimators": 3, "num_leaves": 8, "n_jobs": 1, "verbose": -1},
    "catboost": {"iterations": 3, "depth": 3, "verbose": 0, "allow_writing_files": False},
}


def booster(name, kind, **options):
    return getattr(library(name), kind)(**QUIET[name] | options)


def assert_answers_as_its_source(model, X, tolerance, trees=None):
    session = open_session(trees or model)
    outputs = session.run(None, feed(session, X))
    assert_close(outputs[-1], getattr(model, "predict_proba", model.predict)(X), tolerance)
    if len(outputs) > 1:
        assert outputs[0].ravel().tolist() == model.predict(X).ravel().tolist()


@every_estimator
def test_every_estimator_is_exported_or_refused_by_name(kind):
    if not issubclass(kind, TreeModel):
        with pytest.raises(TypeError, match=f"A {kind.__name__} cannot be exported.*save"):
            export_onnx(kind())
        return
    model, X, _ = fitted(kind)
    far = [[np.inf] * 3, [-np.inf] * 3]
    assert_same_answers(model, np.vstack([probes(import_trees(model), X), far]))
    X, y = frame("binary" if is_classifier(model) else "regression")
    assert_same_answers(small(kind).fit(X[:300], y[:300]), with_unseen(X))


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (RandomForestRegressor, "outputs"),
        (RandomForestClassifier, "labels"),
        (LogisticBoostClassifier, "words"),
    ],
)
def test_several_outputs(kind, target):
    X, y = frame(target)
    assert_same_answers(small(kind, min_samples_leaf=5).fit(X, y), with_unseen(X))


@pytest.mark.parametrize("kind", [CARTClassifier, RandomForestRegressor, LogisticBoostClassifier])
def test_a_monotonic_model_gives_its_own_answers_and_not_its_sources(kind):
    X, y = frame("binary")
    source = small(kind).fit(X, np.where(np.arange(len(y)) % 5, y, 1 - y))
    monotonic = monotonic_tree(source)
    method = "predict_proba" if is_classifier(source) else "predict"
    assert not np.allclose(getattr(monotonic, method)(X), getattr(source, method)(X))
    assert_same_answers(monotonic, with_unseen(X))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (tree.DecisionTreeClassifier(max_depth=4), "words"),
        (ensemble.RandomForestRegressor(3, max_depth=3), "outputs"),
        (ensemble.ExtraTreesClassifier(3, max_depth=3), "binary"),
        (ensemble.GradientBoostingClassifier(n_estimators=3, loss="exponential"), "binary"),
        (ensemble.HistGradientBoostingClassifier(max_iter=2), "classes"),
        (ensemble.HistGradientBoostingRegressor(max_iter=2, loss="poisson"), "positive"),
    ],
)
def test_scikit_learn(model, target):
    nan = not isinstance(model, ensemble.GradientBoostingClassifier)
    X, y = numbers(target, nan=nan)
    model.set_params(random_state=0).fit(X, y)
    assert_answers_as_its_source(model, probes(import_trees(model), X, nan=nan), 1e-12)


@pytest.mark.parametrize(
    ("name", "kind", "target", "options"),
    [
        ("xgboost", "XGBClassifier", "classes", {}),
        ("xgboost", "XGBClassifier", "labels", {}),
        ("xgboost", "XGBRegressor", "regression", {"missing": 1.0}),
        ("xgboost", "XGBRegressor", "outputs", {"multi_strategy": "multi_output_tree"}),
        ("lightgbm", "LGBMClassifier", "binary", {"zero_as_missing": True, "sigmoid": 0.7}),
        ("lightgbm", "LGBMClassifier", "words", {"objective": "multiclassova"}),
        ("lightgbm", "LGBMRegressor", "regression", {"reg_sqrt": True}),
        ("catboost", "CatBoostClassifier", "words", {}),
        ("catboost", "CatBoostRegressor", "regression", {}),
    ],
)
# LightGBM 4.6 makes up names in fit, and then misses them.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")
def test_boosters(name, kind, target, options):
    X, y = numbers(target)
    model = booster(name, kind, **options).fit(X, y)
    rows = probes(import_trees(model), X)
    assert_answers_as_its_source(model, rows, 1e-5 if name == "xgboost" else 1e-12)
    assert_same_answers(import_trees(model), rows)


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("xgboost", "XGBRegressor", {"enable_categorical": True}),
        ("lightgbm", "LGBMRegressor", {}),
        ("catboost", "CatBoostRegressor", {"cat_features": [1, 2], "one_hot_max_size": 99}),
    ],
)
def test_boosters_with_categories(name, kind, options):
    X, y = frame(nan=name != "catboost")
    model = booster(name, kind, **options).fit(X, y)
    trees = import_trees(model, X)
    assert_answers_as_its_source(model, X, 1e-5, trees)
    assert_same_answers(trees, with_unseen(X))


@pytest.mark.parametrize("scores_per_entry", [0, 32], ids=["layers", "table"])
def test_onnxs_reference_evaluator_agrees(monkeypatch, scores_per_entry):
    monkeypatch.setattr(_sums, "_SCORES_PER_ENTRY", scores_per_entry)
    X, y = frame("classes")
    X.loc[::7, "size"] = np.nan
    forest = RandomForestClassifier(3, min_samples_leaf=5, random_state=0).fit(X, y)
    X = with_unseen(X)[:200]
    inputs = feed(open_session(forest), X)
    _, probabilities = ReferenceEvaluator(export_onnx(forest)).run(None, inputs)
    assert_close(probabilities, forest.predict_proba(X))


def test_lightgbms_guessed_columns_are_refused():
    X, y = frame()
    X["dose mg"] = (X["dose mg"] > 0).astype(int)
    model = booster("lightgbm", "LGBMRegressor").fit(X, y)
    with pytest.raises(ValueError, match=r"Export import_trees\(model, X\)"):
        export_onnx(model)
    assert_answers_as_its_source(model, X, 1e-12, import_trees(model, X))


def test_what_has_no_trees_is_refused():
    with pytest.raises(NotFittedError):
        export_onnx(CARTClassifier())
    with pytest.raises(TypeError, match="Cannot read trees from Ridge"):
        export_onnx(linear_model.Ridge().fit([[0], [1]], [0, 1]))
