import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imported import (
    assert_close,
    assert_same_predictions,
    frame,
    library,
    numbers,
    probes,
    retyped,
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


@pytest.mark.parametrize(
    "loss",
    [
        *["MAE", "MAPE", "Quantile", "LogLinQuantile", "LogCosh", "Cox"],
        *["Lq:q=3", "Huber:delta=1", "Expectile:alpha=0.3"],
    ],
)
def test_other_losses_of_regression(loss):
    X, y = numbers("positive")
    assert_same_predictions(wrapper("positive", loss_function=loss).fit(X, y), X)


@pytest.mark.parametrize(
    ("loss", "target"),
    [("MultiRMSEWithMissingValues", "outputs"), ("MultiCrossEntropy", "labels")],
)
def test_other_losses_of_several_targets(loss, target):
    X, y = numbers(target)
    assert_same_predictions(wrapper(target, loss_function=loss).fit(X, y), X)


@pytest.mark.parametrize(
    "loss",
    [
        *["YetiRank", "YetiRankPairwise", "PairLogit", "PairLogitPairwise", "QueryRMSE"],
        *["QuerySoftMax", "LambdaMart", "StochasticFilter", "StochasticRank:metric=NDCG"],
    ],
)
def test_ranking(loss):
    X, y = numbers("binary")
    model = catboost.CatBoostRanker(loss_function=loss, **QUIET)
    assert_same_predictions(model.fit(X, y, group_id=np.arange(len(y)) // 10), X)


@pytest.mark.parametrize("file_format", ["cbm", "json"])
@pytest.mark.parametrize(
    ("target", "loss", "kind"),
    [
        ("positive", "Poisson", "Regressor"),
        ("positive", "Poisson", "Ranker"),
        ("binary", "Logloss", "Regressor"),
        ("labels", "MultiLogloss", "Regressor"),
        ("words", "MultiClass", "Classifier"),
    ],
)
def test_a_file_answers_as_the_class_that_loaded_it(target, loss, kind, file_format, tmp_path):
    X, y = numbers(target)
    wrapper(target, objective=loss).fit(X, y).save_model(str(tmp_path / "m"), file_format)
    model = getattr(catboost, f"CatBoost{kind}")().load_model(str(tmp_path / "m"), file_format)
    assert_same_predictions(model, X)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("words", {"class_names": ["mid", "low", "high"]}),
        ("binary", {"class_names": [1, 0]}),
        ("positive", {"objective": "Poisson"}),
    ],
    ids=str,
)
def test_options_that_bear_on_the_answer(target, options):
    X, y = numbers(target)
    assert_same_predictions(wrapper(target, **options).fit(X, y), X)


@pytest.mark.parametrize("kind", ["sparse", "sparse NaN", "partly sparse"])
def test_frames_of_other_types(kind):
    X, y = numbers()
    X = retyped(X)[kind]
    assert_same_predictions(wrapper("regression").fit(X, y), X)


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize("levels", [[True, False], [7, -3], ["007", "7"], ["é", "nan"]], ids=str)
def test_kinds_of_level(levels, dtype):
    X = pd.DataFrame({"kind": pd.Series(levels * 20, dtype=dtype)})
    model = wrapper("regression", cat_features=["kind"]).fit(X, [0, 1] * 20)
    assert_same_predictions(model, X, ensemble=import_trees(model, X))


def altered(monkeypatch, path, value):
    """A fitted wrapper whose JSON has ``value`` at ``path``."""
    policy = "Depthwise" if path.startswith("trees") else "SymmetricTree"
    model = wrapper("binary", grow_policy=policy).fit(*numbers("binary"))
    save_model = model.save_model

    def save_altered(file, **options):
        save_model(file, **options)
        document = record = json.loads(Path(file).read_bytes())
        *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
        for step in parents:
            record = record[step]
        record[last] = value
        Path(file).write_text(json.dumps(document))

    monkeypatch.setattr(model, "save_model", save_altered)
    return model


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("novel", "field 'novel'"),
        ("features_info.novel", "field 'features_info.novel'"),
        ("features_info.float_features.1.novel", "float_features.novel'"),
        ("features_info.float_features.1.nan_value_treatment", "nan_value_treatment 'novel'"),
        ("model_info.class_params.novel", "class_params.novel'"),
        ("oblivious_trees.3.novel", "field 'oblivious_trees.novel'"),
        ("oblivious_trees.3.splits.0.novel", "field 'split.novel'"),
        ("oblivious_trees.3.splits.0.split_type", "split_type 'novel'"),
        ("trees.3.left.novel", "field 'trees.novel'"),
        ("trees.3.split.split_type", "split_type 'novel'"),
    ],
)
def test_what_is_not_known_is_refused_by_name(monkeypatch, path, message):
    with pytest.raises(ValueError, match=message):
        import_trees(altered(monkeypatch, path, "novel"))


def test_an_unknown_loss_is_refused_by_name(monkeypatch):
    model = wrapper("regression").fit(*numbers())
    monkeypatch.setattr(model, "get_all_params", lambda: {"loss_function": "Novel:power=2"})
    with pytest.raises(ValueError, match="loss 'Novel'"):
        import_trees(model)


@pytest.mark.parametrize("path", ["model_info.author", "model_info.params.boosting_options.novel"])
def test_notes_and_options_of_training_are_no_obstacle(monkeypatch, path):
    assert_same_predictions(altered(monkeypatch, path, "novel"), numbers()[0])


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
