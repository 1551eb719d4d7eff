"""An imported model in scikit-learn's scorers, displays and inspection, against its source."""

import functools
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from imported import assert_close, library, numbers
from sklearn import ensemble as forests
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import treecore
from treecore import Tree, TreeEnsemble, import_trees, load, save

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": rng.normal(size=300),
        "town": pd.Categorical(rng.choice(["Bern", "Oslo", "Rome"], 300)),
        "age": rng.random(300),
    }
)
SCORE = (X["dose"] + 2 * (X["town"] == "Oslo") + X["age"] + rng.normal(size=300)).to_numpy()
X.loc[::9, "dose"] = np.nan
TEXT = X.astype({"town": object})
TARGETS = {"value": SCORE, "two": 1 * (SCORE > 1), "three": np.digitize(SCORE, [0, 2])}
WEIGHTS = rng.uniform(0.5, 2, 300)
# XGBoost adds in float32.
TOLERANCE = 1e-5

sources = pytest.mark.parametrize(
    "source", ["treecore", "sklearn", "xgboost", "lightgbm", "catboost"]
)
targets = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def make(source, target, **options):
    kind = "Regressor" if target == "value" else "Classifier"
    if source == "treecore":
        return getattr(treecore, f"RandomForest{kind}")(5, max_depth=4, random_state=0)
    if source == "sklearn":
        return getattr(forests, f"HistGradientBoosting{kind}")(max_iter=5, **options)
    if source == "xgboost":
        options = {"n_estimators": 5, "enable_categorical": True, "n_jobs": 1} | options
        return getattr(library(source), f"XGB{kind}")(**options)
    if source == "lightgbm":
        return getattr(library(source), f"LGBM{kind}")(n_estimators=5, verbose=-1, n_jobs=1)
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    options = {"cat_features": ["town"], "one_hot_max_size": 5} | quiet | options
    return getattr(library(source), f"CatBoost{kind}")(iterations=5, **options)


@functools.cache
def pair(source, target):
    model = make(source, target).fit(X, TARGETS[target])
    return model, import_trees(model, X), TARGETS[target]


@sources
@targets
def test_scores_are_those_of_the_sources_predictions(source, target):
    model, ensemble, y = pair(source, target)
    predicted = model.predict(X).ravel()
    assert (is_regressor(ensemble), is_classifier(ensemble)) == (
        target == "value",
        target != "value",
    )
    measure = metrics.r2_score if target == "value" else metrics.accuracy_score
    expected = measure(y, predicted, sample_weight=WEIGHTS)
    assert_close(ensemble.score(TEXT, y, WEIGHTS), expected, TOLERANCE)
    if target == "value":
        wanted = {"neg_mean_absolute_error": -abs(y - predicted).mean()}
    else:
        proba = model.predict_proba(X)
        wanted = {
            "f1_macro": metrics.f1_score(y, predicted, average="macro"),
            "neg_log_loss": np.log(proba[np.arange(len(y)), y]).mean(),
        }
        if target == "two":
            wanted["roc_auc"] = metrics.roc_auc_score(y, proba[:, 1])
    for name, value in wanted.items():
        assert_close(metrics.get_scorer(name)(ensemble, TEXT, y), value, TOLERANCE)


@sources
@targets
def test_permutation_importance_is_the_sources(source, target):
    model, ensemble, y = pair(source, target)
    ours, theirs = (
        permutation_importance(one, rows, y, n_repeats=2, random_state=0).importances
        for one, rows in ((ensemble, TEXT), (model, X))
    )
    assert_close(ours, theirs, TOLERANCE)
    assert ours[0].min() > 0


@sources
@targets
@pytest.mark.parametrize("column", ["age", "town"])
def test_partial_dependence_is_the_mean_of_the_sources_answers(source, target, column):
    model, ensemble, _ = pair(source, target)
    options = {"categorical_features": ["town"], "grid_resolution": 3}
    result = partial_dependence(ensemble, TEXT, [column], **options)
    answer = model.predict if target == "value" else model.predict_proba
    grid = result.grid_values[0]
    means = np.array([answer(TEXT.assign(**{column: x}).astype(X.dtypes)).mean(0) for x in grid])
    expected = means.reshape(3, -1).T[target == "two" :]
    assert_close(result.average, expected, TOLERANCE)
    display = PartialDependenceDisplay.from_estimator(
        ensemble, TEXT, [column], target=2 if target == "three" else None, **options
    )
    assert_close(display.pd_results[0].average, expected, TOLERANCE)


@sources
@pytest.mark.parametrize("positive", [0, 1])
def test_displays_of_a_classifier_show_the_sources_curves(source, positive):
    model, ensemble, y = pair(source, "two")
    proba = model.predict_proba(X)[:, positive]
    for display, field in (
        (metrics.RocCurveDisplay, "roc_auc"),
        (metrics.PrecisionRecallDisplay, "average_precision"),
        (CalibrationDisplay, "prob_pred"),
    ):
        options = {"pos_label": positive}
        if display is CalibrationDisplay:
            options |= {"n_bins": 4, "strategy": "uniform"}
        ours = display.from_estimator(ensemble, TEXT, y, **options)
        theirs = display.from_predictions(y, proba, **options)
        assert_close(getattr(ours, field), getattr(theirs, field), TOLERANCE)


@sources
def test_displays_of_labels_and_errors_show_the_sources_predictions(source):
    model, ensemble, y = pair(source, "three")
    shown = metrics.ConfusionMatrixDisplay.from_estimator(ensemble, TEXT, y)
    assert (shown.confusion_matrix == metrics.confusion_matrix(y, model.predict(X))).all()
    model, ensemble, y = pair(source, "value")
    shown = metrics.PredictionErrorDisplay.from_estimator(ensemble, TEXT, y)
    assert_close(shown.y_pred, model.predict(X), TOLERANCE)


def test_text_labels_missing_levels_and_other_processes():
    rows, y = TEXT.copy(), np.where(SCORE > 1, "yes", "no")
    rows.loc[::7, "town"] = None
    model = make("treecore", "two").fit(rows, y)
    ours, theirs = (
        permutation_importance(one, rows, y, scoring="roc_auc", random_state=0, n_jobs=n_jobs)
        for one, n_jobs in ((import_trees(model), 2), (model, None))
    )
    assert_close(ours.importances, theirs.importances)


@pytest.mark.parametrize(
    ("source", "target"), [("xgboost", "labels"), ("treecore", "labels"), ("xgboost", "outputs")]
)
def test_several_targets_are_scored_as_the_source_is(source, target):
    rows, y = numbers(target)
    model = make(source, "value" if target == "outputs" else "two").fit(rows, y)
    ensemble = import_trees(model)
    assert_close(ensemble.score(rows, y), model.score(rows, y), TOLERANCE)
    if target == "labels":
        proba = model.predict_proba(rows)
        proba = np.array(proba)[:, :, 1].T if source == "treecore" else proba
        area = metrics.get_scorer("roc_auc")(ensemble, rows, y)
        assert_close(area, metrics.roc_auc_score(y, proba), TOLERANCE)


def test_an_ensemble_refuses_to_be_fitted_and_serves_where_nothing_is():
    rows, y = numbers("binary", nan=False)
    fitted = make_pipeline(StandardScaler(), make("treecore", "two")).fit(rows, y)
    ensemble, scaled = import_trees(fitted[-1]), fitted[0].transform(rows)
    with pytest.raises(TypeError, match=r"cannot be fitted again.*FrozenEstimator"):
        ensemble.fit(scaled, y)
    assert make_pipeline(fitted[0], ensemble).score(rows, y) == fitted.score(rows, y)
    for use in (
        lambda one: CalibratedClassifierCV(FrozenEstimator(one)).fit(scaled, y).predict_proba,
        lambda one: SelectFromModel(one, prefit=True).transform,
    ):
        assert_close(use(ensemble)(scaled), use(fitted[-1])(scaled))
    students = [
        treecore.InfCARTClassifier(oracle, n_bins=4).fit(scaled).predict_proba(scaled)
        for oracle in (ensemble, FrozenEstimator(fitted[-1]))
    ]
    assert_close(*students)


def shares(totals):
    return np.asarray(totals, dtype=float) / np.sum(totals, dtype=float)


def assert_importances(model, rows, expected, tolerance=1e-12):
    """Counting other rows, and a pickle, leave them as they are."""
    plain = import_trees(model)
    for ensemble in (plain, import_trees(model, rows[:20]), pickle.loads(pickle.dumps(plain))):
        assert_close(ensemble.feature_importances_, expected, tolerance)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (treecore.CARTRegressor(criterion="absolute_error"), "regression"),
        (treecore.RandomForestClassifier(5, criterion="entropy"), "words"),
        (treecore.LogisticBoostClassifier(5), "words"),
        (treecore.GridCARTRegressor(n_bins=3), "regression"),
        (treecore.InfCARTRegressor(n_bins=3), "regression"),
        (DecisionTreeRegressor(max_leaf_nodes=9), "outputs"),
        (forests.ExtraTreesClassifier(5), "words"),
        (forests.RandomForestRegressor(5), "regression"),
        (forests.GradientBoostingClassifier(n_estimators=5, subsample=0.6), "words"),
        (forests.GradientBoostingRegressor(n_estimators=5, loss="huber"), "regression"),
    ],
    ids=str,
)
def test_importances_are_the_sources_own(model, target):
    rows, y = numbers(target, nan=False)
    assert_importances(model, rows, model.fit(rows, y).feature_importances_)


@targets
@pytest.mark.parametrize("options", [{}, {"tree_method": "exact", "gamma": 3}], ids=str)
def test_xgboosts_importances_are_its_total_gain(target, options):
    rows = X.drop(columns="town") if options else X
    model = make("xgboost", target, importance_type="total_gain", **options)
    assert_importances(
        model, rows, model.fit(rows, TARGETS[target]).feature_importances_, TOLERANCE
    )


@targets
def test_lightgbms_importances_are_its_gain(target):
    model = pair("lightgbm", target)[0]
    # Its text has six digits of each gain.
    assert_importances(model, X, shares(model.booster_.feature_importance("gain")), TOLERANCE)


def test_histogram_boostings_importances_are_its_drops_in_squared_error():
    model = make("sklearn", "value", learning_rate=1.0, max_depth=1).fit(X, SCORE)
    stages = [SCORE.mean(), *model.staged_predict(X)]
    drops = -np.diff([np.square(SCORE - stage).sum() for stage in stages])
    columns = [tree.feature[0] for tree in import_trees(model).trees]
    assert {0, 1} <= set(columns)
    assert_importances(model, X, shares(np.bincount(columns, drops, 3)), TOLERANCE)


@targets
def test_catboosts_importances_are_the_variance_that_splits_explain(target):
    _, ensemble, _ = pair("catboost", target)
    totals = np.zeros(3)
    for tree, leaves in zip(ensemble.trees, ensemble.apply(X).T, strict=True):
        values = tree.value[leaves, :, 0]

        def spread(node, tree=tree, leaves=leaves, values=values):
            last = node
            while tree.children_right[last] >= 0:
                last = tree.children_right[last]
            own = values[(node <= leaves) & (leaves <= last)]
            return np.square(own - own.mean(axis=0)).sum() if len(own) else 0

        for node in np.flatnonzero(tree.children_left >= 0):
            below = spread(tree.children_left[node]) + spread(tree.children_right[node])
            totals[tree.feature[node]] += spread(node) - below
    assert_close(ensemble.feature_importances_, shares(totals), 1e-9)


def test_catboosts_stumps_have_its_own_importances():
    model = make("catboost", "value", depth=1).fit(X, SCORE)
    assert_close(
        import_trees(model, X).feature_importances_, model.feature_importances_ / 100, 1e-6
    )


@pytest.mark.parametrize("scale", [1, 1e200])
def test_a_bare_tree_weighs_its_leaves_equally(scale):
    tree = Tree(
        children_left=[1, 2, -1, -1, -1],
        children_right=[4, 3, -1, -1, -1],
        feature=[0, 2, 0, 0, 0],
        threshold=np.zeros(5),
        value=scale * np.array([0, 0, 0, 2, 4]),
    )
    assert_close(import_trees(tree).feature_importances_, [6 / 8, 0, 2 / 8])


@sources
def test_a_model_that_never_splits_has_no_importance(source):
    options = {"gamma": 1e9} if source == "xgboost" else {}
    if source == "catboost":
        model = make(source, "value", depth=0).fit(X, SCORE)
    else:
        model = make(source, "value", **options).fit(X, np.ones(300))
    assert import_trees(model, X).feature_importances_.tolist() == [0, 0, 0]


def test_files_keep_importances_and_old_ones_derive_them(tmp_path):
    ensemble = pair("sklearn", "three")[1]
    save(ensemble, tmp_path / "model")
    assert_close(load(tmp_path / "model").feature_importances_, ensemble.feature_importances_, 0)
    for version in ("v1", "v2", "v3"):
        old = load(Path(__file__).parents[1] / "io" / "saved" / version / "TreeEnsemble.treecore")
        assert_close(old.feature_importances_.sum(), 1)


@pytest.mark.parametrize("gains", [[1.0], {3: 1.0}, {"a": 1.0}, {0: -1.0}, {0: np.nan}])
def test_damaged_gains_are_refused(gains):
    with pytest.raises(ValueError, match="gain"):
        TreeEnsemble._from_state(pair("treecore", "two")[1]._to_state() | {"gains": gains})
