"""The attributions of XGBoost, LightGBM, CatBoost and shap, and scikit-learn's dependence."""

import numpy as np
import pytest
from imported import frame, library, numbers, with_unseen
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble, inspection, tree

from treecore import explain, import_trees

xgb, lightgbm = map(library, ("xgboost", "lightgbm"))

targets = pytest.mark.parametrize("target", ["regression", "binary", "classes"])
tables = pytest.mark.parametrize("table", [numbers, frame])
FLOAT32 = 1e-5


def check_contributions(model, X, theirs, tolerance):
    """Theirs are of shape (rows, outputs, features and then the base)."""
    ours, theirs = explain.shapley_values(model, X), theirs.reshape(X.shape[0], -1, X.shape[1] + 1)
    assert abs(ours.values).max() > 0.01
    assert_allclose(ours.values, theirs[..., :-1].swapaxes(1, 2), 0, tolerance)
    assert_allclose(ours.base_values, theirs[0, :, -1], 0, tolerance)


@targets
@tables
def test_xgboost(table, target):
    X, y = table(target)
    kind = xgb.XGBRegressor if target == "regression" else xgb.XGBClassifier
    model = kind(n_estimators=5, max_depth=5, enable_categorical=True, n_jobs=1).fit(X, y)
    rows, predict = xgb.DMatrix(X[:70], enable_categorical=True), model.get_booster().predict
    check_contributions(model, X[:70], predict(rows, pred_contribs=True), FLOAT32)
    pairs = predict(rows, pred_interactions=True)[..., :-1, :-1]
    pairs = np.moveaxis(pairs.reshape(70, -1, *pairs.shape[-2:]), 1, -1)
    assert_allclose(explain.shapley_interactions(model, X[:70]), pairs, 0, FLOAT32)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_cells_that_xgboost_takes_for_missing(is_sparse):
    X, y = numbers(nan=False)
    model = xgb.XGBRegressor(n_estimators=5, missing=np.nan if is_sparse else 0, n_jobs=1)
    rows, gaps = sparse.csr_array(X) if is_sparse else X, np.where(X == 0, np.nan, X)
    predict = model.fit(rows, y).get_booster().predict
    check_contributions(model, rows, predict(xgb.DMatrix(gaps), pred_contribs=True), FLOAT32)
    assert_allclose(explain.influences(model, rows), explain.influences(model, gaps))
    curves = [explain.partial_dependence(model, one, 2, grid=[0, 1, None]) for one in (rows, gaps)]
    assert_allclose(curves[0].values[1:], curves[1].values[1:])
    at_zero, at_one, at_missing = curves[0].values[:, 0]
    assert at_zero == at_missing != at_one
    if is_sparse:
        assert 0 in explain.partial_dependence(model, rows, 2).grid[0]
        with pytest.warns(UserWarning, match="Only one of X and background is sparse"):
            explain.shapley_values(model, rows, background=X[:5])


@targets
@tables
def test_lightgbm(table, target):
    X, y = table(target)
    kind = lightgbm.LGBMRegressor if target == "regression" else lightgbm.LGBMClassifier
    model = kind(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1).fit(X, y)
    check_contributions(model, X, model.predict(X, pred_contrib=True), 1e-12)


@pytest.mark.filterwarnings("ignore:.*levels unseen in fit")
def test_lightgbm_on_unseen_levels():
    X, y = frame()
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(X, y)
    X = with_unseen(X)
    check_contributions(model, X, model.predict(X, pred_contrib=True), 1e-12)
    curve = explain.partial_dependence(model, X, "size")
    assert sorted(curve.grid[0]) == [10, 20, 30, 40]
    for level, value in zip(curve.grid[0], curve.values[:, 0], strict=True):
        changed = X.assign(size=X["size"].fillna(level).where(X.index < 0, level))
        assert value == pytest.approx(model.predict(changed).mean())


@targets
@tables
def test_catboost(table, target):
    """Symmetric trees. For others, CatBoost's own values often do not add up to its scores."""
    catboost = library("catboost")
    X, y = table(target, nan=table is numbers)
    kind = catboost.CatBoostRegressor if target == "regression" else catboost.CatBoostClassifier
    options = {"one_hot_max_size": 100, "allow_writing_files": False, "thread_count": 1}
    pool = catboost.Pool(X, y, cat_features=["town", "size"] if table is frame else None)
    model = kind(5, 0.3, 5, silent=True, **options).fit(pool)
    theirs = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    check_contributions(model, X, theirs, 1e-9)
    if table is frame:
        row = X[:1].astype({"town": str})
        against = explain.shapley_values(model, row, background=X)
        assert_allclose(against.base_values, import_trees(model, X).predict_raw(X).mean(axis=0))
        with pytest.raises(ValueError, match="must have the columns 'dose mg', 'town', 'size'"):
            explain.shapley_values(model, X.iloc[:, ::-1])
        with pytest.raises(ValueError, match=r"(?s)every level.*import_trees\(model, X_train\)"):
            explain.shapley_values(model, row)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (tree.DecisionTreeRegressor(max_depth=6), "regression"),
        (ensemble.RandomForestClassifier(5, max_depth=6, random_state=0), "classes"),
        (ensemble.GradientBoostingRegressor(n_estimators=5), "regression"),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), "regression"),
    ],
    ids=["tree", "forest", "boosting", "histograms"],
)
def test_shap_and_scikit_learn(model, target):
    shap = pytest.importorskip("shap")
    X, y = numbers(target, nan=False)
    # shap rounds thresholds to float32 against a background, so no cell may lie near one.
    X = (X / X.std(axis=0) * 8).round() * 2
    model.fit(X, y)
    X, background = X[:40] + 0.25, X[40:100] + 0.25
    for rows, tolerance in (None, 1e-12), (background, 1e-6):
        theirs, ours = (
            shap.TreeExplainer(model, rows),
            explain.shapley_values(model, X, background=rows),
        )
        assert_allclose(ours.values.squeeze(), theirs.shap_values(X), 0, tolerance)
        assert_allclose(ours.base_values, np.ravel(theirs.expected_value), 0, tolerance)
    pairs = shap.TreeExplainer(model).shap_interaction_values(X)
    assert_allclose(explain.shapley_interactions(model, X).squeeze(), pairs, 0, 1e-12)
    brute = inspection.partial_dependence(model, X, [2, 0], method="brute", grid_resolution=4)
    ours = explain.partial_dependence(import_trees(model), X, [2, 0], grid=brute["grid_values"])
    assert_allclose(np.moveaxis(ours.values, -1, 0), brute["average"], 0, 1e-12)
