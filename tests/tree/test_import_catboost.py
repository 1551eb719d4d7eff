import numpy as np
import polars as pl
import pytest
from imported import (
    assert_close,
    assert_same_predictions,
    frame,
    library,
    numbers,
    probes,
    source_leaves,
    with_unseen,
)
from sklearn.exceptions import NotFittedError

from treecore.tree import import_trees

catboost = library("catboost")

QUIET = {"iterations": 4, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def wrapper(target, **options):
    classifies = target in ("binary", "words", "labels", "fraction")
    cls = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    return cls(**QUIET | options)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("binary", {}),
        ("binary", {"nan_mode": "Max"}),
        ("binary", {"grow_policy": "Depthwise"}),
        ("binary", {"loss_function": "Focal:focal_alpha=0.3;focal_gamma=2"}),
        ("fraction", {"loss_function": "CrossEntropy"}),
        ("words", {}),
        ("words", {"grow_policy": "Lossguide", "max_leaves": 7, "nan_mode": "Max"}),
        ("words", {"loss_function": "MultiClassOneVsAll"}),
        ("labels", {"loss_function": "MultiLogloss"}),
        ("regression", {}),
        ("regression", {"depth": 0}),
        ("regression", {"loss_function": "MultiQuantile:alpha=0.1,0.9"}),
        ("outputs", {"loss_function": "MultiRMSE"}),
        ("positive", {"loss_function": "Poisson"}),
        ("positive", {"loss_function": "Tweedie:variance_power=1.5"}),
    ],
    ids=str,
)
def test_wrappers(target, options):
    X, y = numbers(target)
    model = wrapper(target, **options).fit(X, y)
    ensemble = import_trees(model)
    rows = probes(ensemble, X)
    assert (source_leaves(ensemble, rows) == model.calc_leaf_indexes(rows)).all()
    raw = model.predict(rows, prediction_type="RawFormulaVal").reshape(len(rows), -1)
    assert_close(ensemble.predict_raw(rows), raw)
    assert_same_predictions(model, rows)


def test_a_native_model_with_scale_bias_and_early_stopping():
    X, y = numbers("binary")
    options = {"iterations": 50, "learning_rate": 1, "loss_function": "Logloss"}
    model = catboost.CatBoost(QUIET | options)
    model.fit(X[:150], y[:150], eval_set=(X[150:], y[150:]), early_stopping_rounds=2)
    model.set_scale_and_bias(0.5, 0.25)
    assert model.tree_count_ < 50
    assert_close(import_trees(model).predict_proba(X), model.predict(X, "Probability"))


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_one_hot_categories_need_their_levels(policy):
    X, y = frame(nan=False)
    options = {"cat_features": ["town", "size"], "one_hot_max_size": 100, "grow_policy": policy}
    model = wrapper("regression", iterations=10, **options).fit(X, y)
    for rows in (None, X[:2].astype({"town": str})):
        with pytest.raises(ValueError, match="only hashes of the levels of column 'town'"):
            import_trees(model, rows)
    new = with_unseen(X).dropna()
    for rows in (X, pl.DataFrame(X.to_dict("list"))):
        assert_same_predictions(model, new, ensemble=import_trees(model, rows))


def test_a_sum_of_models():
    X, y = numbers()
    parts = [wrapper("regression", depth=depth).fit(X, y) for depth in (2, 3)]
    assert_same_predictions(catboost.sum_models(parts, weights=[0.3, 0.7]), X)


def test_refusals():
    X, y = frame(nan=False)
    with pytest.raises(ValueError, match="OnlineCtr"):
        import_trees(wrapper("regression", cat_features=["town", "size"]).fit(X, y), X)
    words = wrapper("binary", text_features=["town"]).fit(
        X.astype({"town": str, "size": int}), y > 2
    )
    with pytest.raises(ValueError, match="text or embedding"):
        import_trees(words)
    with pytest.raises(ValueError, match="RMSEWithUncertainty"):
        import_trees(wrapper("regression", loss_function="RMSEWithUncertainty").fit(*numbers()))
    X, y = numbers("classes")
    with pytest.raises(ValueError, match="classes_count"):
        import_trees(wrapper("words", classes_count=5).fit(X, y))
    shifted = wrapper("binary").fit(*numbers("binary"))
    shifted.set_probability_threshold(0.7)
    with pytest.raises(ValueError, match="probability threshold"):
        import_trees(shifted)
    with pytest.raises(NotFittedError):
        import_trees(wrapper("binary"))
    with pytest.raises(TypeError, match="Pool"):
        import_trees(catboost.Pool(np.eye(2)))
