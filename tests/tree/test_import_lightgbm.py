import re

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
from scipy import sparse
from sklearn.exceptions import NotFittedError

from treecore import load, save
from treecore.tree import export_text, import_trees

lgb = library("lightgbm")

# LightGBM names the columns of an array itself, and some versions then warn about arrays.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")

QUIET = {"verbose": -1, "n_jobs": 1, "min_data_per_group": 5}


def wrapper(target, **options):
    cls = lgb.LGBMClassifier if target in ("binary", "words") else lgb.LGBMRegressor
    return cls(**QUIET | {"n_estimators": 4, "num_leaves": 12, "min_child_samples": 5} | options)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("binary", {}),
        ("binary", {"sigmoid": 0.7}),
        ("binary", {"objective": "cross_entropy"}),
        ("words", {}),
        ("words", {"objective": "multiclassova", "sigmoid": 2}),
        ("regression", {"zero_as_missing": True}),
        ("regression", {"use_missing": False}),
        ("regression", {"boosting_type": "dart", "drop_rate": 0.9, "skip_drop": 0}),
        ("regression", {"reg_sqrt": True}),
        ("regression", {"min_child_samples": 1000}),
        ("regression", {"objective": lambda y, raw: (raw - y, np.ones_like(y))}),
        *[("regression", {"objective": name}) for name in ("l1", "huber", "fair", "quantile")],
        *[("positive", {"objective": name}) for name in ("mape", "poisson", "gamma", "tweedie")],
        ("fraction", {"objective": "cross_entropy_lambda"}),
    ],
)
def test_wrappers(target, options):
    X, y = numbers(target)
    model = wrapper(target, **options).fit(X, y)
    ensemble = import_trees(model)
    rows = probes(ensemble, X)
    assert (source_leaves(ensemble, rows) == model.predict(rows, pred_leaf=True)).all()
    raw = model.predict(rows, raw_score=True).reshape(len(rows), -1)
    assert_close(ensemble.predict_raw(rows), raw)
    assert_same_predictions(model, rows)


def test_a_random_forest_is_averaged_before_the_link():
    X, y = numbers("words")
    model = wrapper("words", boosting_type="rf", subsample=0.6, subsample_freq=1).fit(X, y)
    assert_same_predictions(model, X)


@pytest.mark.parametrize("objective", ["lambdarank", "rank_xendcg"])
def test_ranking(objective):
    X, y = numbers("classes")
    model = lgb.LGBMRanker(objective=objective, n_estimators=3, **QUIET).fit(X, y, group=[100] * 3)
    assert_same_predictions(model, X)


def test_a_native_booster_stops_at_its_best_round():
    X, y = numbers("binary")
    booster = lgb.train(
        QUIET | {"objective": "binary", "learning_rate": 1},
        lgb.Dataset(X[:150], y[:150]),
        valid_sets=[lgb.Dataset(X[150:], y[150:])],
        callbacks=[lgb.early_stopping(2, verbose=False)],
        keep_training_booster=True,
    )
    ensemble = import_trees(booster)
    assert len(ensemble.trees) == booster.num_trees() - 2
    assert_close(ensemble.predict_proba(X)[:, 1], booster.predict(X))


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_sparse_rows(zero_as_missing):
    X, y = numbers()
    X = sparse.csr_matrix(np.where(abs(X) < 0.5, 0, X))
    assert_same_predictions(wrapper("regression", zero_as_missing=zero_as_missing).fit(X, y), X)


@pytest.mark.parametrize("options", [{}, {"zero_as_missing": True}], ids=str)
def test_categories_of_a_frame(options):
    X, y = frame()
    model = wrapper("regression", **options).fit(X, y)
    reloaded = lgb.Booster(model_str=model.booster_.model_to_string())
    for source in (model, reloaded):
        assert_same_predictions(source, X)
        assert_same_predictions(source, with_unseen(X))


@pytest.mark.parametrize("options", [{}, {"zero_as_missing": True}], ids=str)
def test_ordered_categories_need_the_frame(options):
    X, y = frame()
    X["town"] = X["town"].cat.as_ordered()
    model = wrapper("regression", **options).fit(X, y)
    with pytest.raises(ValueError, match="Pass the training frame as X"):
        import_trees(model)
    assert_same_predictions(model, with_unseen(X), ensemble=import_trees(model, X))


def test_levels_are_not_given_to_a_column_of_codes():
    X, y = frame(nan=False)
    X["town"] = X["town"].cat.codes
    model = wrapper("regression").fit(X, y, categorical_feature=["town"])
    with pytest.raises(ValueError, match="Pass the training frame as X"):
        import_trees(model)
    assert_same_predictions(model, X, ensemble=import_trees(model, X))


@pytest.mark.parametrize("options", [{}, {"zero_as_missing": True}], ids=str)
@pytest.mark.parametrize("levels", [[30, 10, 20], [2, 0, 1], ["S", "M", "L"]], ids=str)
def test_an_ordered_category_beside_a_listed_column_of_codes(levels, options, tmp_path):
    size, shop = np.random.default_rng(0).integers(3, size=(2, 300))
    X = pd.DataFrame({"size": pd.Categorical.from_codes(size, levels, ordered=True), "shop": shop})
    y = 3.0 * size + (shop == 1)
    X.loc[::7, "size"], y[::7] = np.nan, 9
    model = wrapper("regression", **options).fit(X, y, categorical_feature=["shop"])
    new = X.assign(size=X["size"].cat.rename_categories({levels[1]: levels[0] * 9}))
    save(import_trees(model), tmp_path / "model")
    for ensemble in (import_trees(model), load(tmp_path / "model"), import_trees(model, X)):
        for rows in (X, new):
            assert_same_predictions(model, rows, ensemble=ensemble)
    assert "is a guess" in export_text(model)
    assert "is a guess" not in export_text(import_trees(model, X))


def test_a_guess_that_the_rows_cannot_confirm_is_told():
    size, flag = np.random.default_rng(0).integers([[3], [2]], size=(2, 300))
    X = pd.DataFrame({"size": pd.Categorical.from_codes(size, [30, 10, 20]), "flag": flag})
    model = wrapper("regression").fit(X, size + flag)
    assert_same_predictions(model, X)
    plain = pl.DataFrame(X.to_dict("list"))
    with pytest.warns(UserWarning, match="column 'size' is taken for one"):
        assert_close(import_trees(model).predict(plain), model.predict(X))
    assert_close(import_trees(model, X).predict(plain), model.predict(X))


@pytest.mark.parametrize("kind", retyped(numbers()[0]))
def test_frames_of_other_types(kind):
    X, y = numbers()
    X = retyped(X)[kind]
    assert_same_predictions(wrapper("regression").fit(X, y), X)


STOPPING = {"pred_early_stop": True, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.1}


@pytest.mark.parametrize("target", ["binary", "words"])
def test_prediction_that_stops_early_is_refused(target):
    X, y = numbers(target)
    model = wrapper(target, **STOPPING).fit(X, y)
    stopped = model.predict_proba(X)
    with pytest.raises(ValueError, match="pred_early_stop"):
        import_trees(model)
    assert_same_predictions(model.set_params(pred_early_stop=False), X)
    assert not np.allclose(model.predict_proba(X), stopped)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("regression", STOPPING),
        ("binary", STOPPING | {"pred_early_stop_freq": 4}),
        ("binary", STOPPING | {"pred_early_stop_margin": 100}),
        ("binary", {"start_iteration_predict": 1, "num_iteration_predict": 2}),
        ("binary", {"predict_raw_score": True, "predict_disable_shape_check": True}),
        ("binary", {"predict_leaf_index": True, "predict_contrib": True}),
        ("binary", {"novel_option_of_training": 1}),
    ],
    ids=str,
)
def test_options_that_leave_prediction_as_it_is(target, options):
    X, y = numbers(target)
    assert_same_predictions(wrapper(target, **options).fit(X, y), X)


def test_an_unknown_option_of_prediction_is_refused_by_name():
    with pytest.raises(ValueError, match="option 'predict_novel'"):
        import_trees(wrapper("binary", predict_novel=True).fit(*numbers("binary")))


def altered(monkeypatch, pattern, replacement):
    model = wrapper("binary").fit(*numbers("binary"))
    text, count = re.subn(pattern, replacement, model.booster_.model_to_string(), count=1)
    assert count
    monkeypatch.setattr(lgb.Booster, "model_to_string", lambda _: text)
    return model


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("label_index", "novel=1\nlabel_index", "field 'novel'"),
        ("label_index", "novel\nlabel_index", "field 'novel'"),
        ("version=v.", "version=v9", "version 'v9'"),
        ("objective=binary", "objective=novel", "objective 'novel'"),
        ("objective=binary", "objective=binary novel:2", "option 'novel'"),
        ("Tree=3", "Tree=3\nnovel=1 2", "field 'Tree.novel'"),
        (r"decision_type=\d+", "decision_type=18", "decision_type 18"),
        (r"decision_type=\d+", "decision_type=12", "decision_type 12"),
    ],
)
def test_what_is_not_known_is_refused_by_name(monkeypatch, pattern, replacement, message):
    with pytest.raises(ValueError, match=message):
        import_trees(altered(monkeypatch, pattern, replacement))


def test_a_new_option_of_training_is_no_obstacle(monkeypatch):
    model = altered(monkeypatch, "parameters:", "parameters:\n[novel: 1]")
    assert_same_predictions(model, numbers()[0])


def test_categories_given_as_codes():
    X, y = numbers()
    X[:, 2] = abs(X[:, 2]) * 40
    model = wrapper("regression").fit(X, y, categorical_feature=[2])
    X[:50, 2] = [-1, 7, 40.5, 500, np.nan] * 10
    assert any(tree.categories for tree in import_trees(model).trees)
    assert_same_predictions(model, X)


def test_a_frame_gives_back_the_spaces_in_names():
    X, y = frame()
    model = wrapper("regression").fit(X, y)
    assert "dose_mg <=" in export_text(model)
    assert "'dose mg' <=" in export_text(import_trees(model, X))
    with pytest.raises(ValueError, match="dose kg"):
        import_trees(model).predict(X.rename(columns={"dose mg": "dose kg"}))


def test_refusals():
    X, y = numbers("binary")
    with pytest.raises(ValueError, match="linear_tree"):
        import_trees(wrapper("binary", linear_tree=True).fit(X, y))
    with pytest.raises(ValueError, match="regression, gives no probabilities"):
        import_trees(wrapper("binary", objective="l2").fit(X, y))
    first = wrapper("binary", zero_as_missing=True).fit(X, y)
    with pytest.raises(ValueError, match="zero_as_missing"):
        import_trees(wrapper("binary").fit(X, y, init_model=first))
    with pytest.raises(NotFittedError):
        import_trees(wrapper("binary"))
    with pytest.raises(TypeError, match="Dataset"):
        import_trees(lgb.Dataset(X))


def test_text_levels_never_move_to_a_column_of_numbers():
    codes, flags = np.random.default_rng(0).integers(4, size=(2, 300))
    X = pd.DataFrame({"k": pd.Categorical.from_codes(codes, list("dbac")), "j": flags})
    model = lgb.LGBMRegressor(n_estimators=5, verbose=-1).fit(X, 2.0 * codes + 3 * (flags == 1))
    retyped = X.astype({"k": str, "j": "category"})
    assert_close(import_trees(model).predict(retyped), model.predict(X))
