import json
import pickle
import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imported import (
    assert_close,
    assert_same_predictions,
    frame,
    library,
    numbers,
    probes,
    release,
    retyped,
    source_leaves,
    with_unseen,
)
from scipy import sparse
from sklearn.exceptions import NotFittedError

from treecore import load, save
from treecore._ext._ubjson import decode
from treecore.hyperbolic import monotonic_tree
from treecore.tree import _missing, import_trees

xgb = library("xgboost")

# Users still have models of the kinds that XGBoost is retiring.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*`booster=(dart|gblinear)` is deprecated", "ignore:`XGBRFClassifier` is deprecated"
)

# XGBoost adds its leaves in float32.
FLOAT32 = 3e-6


def wrapper(target, **options):
    cls = xgb.XGBClassifier if target in ("binary", "classes", "labels") else xgb.XGBRegressor
    return cls(**{"n_estimators": 4, "max_depth": 4, "n_jobs": 1, "random_state": 0} | options)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("binary", {}),
        ("binary", {"objective": "binary:hinge"}),
        ("binary", {"tree_method": "exact", "gamma": 3}),
        ("binary", {"base_score": 1e-8}),
        ("binary", {"base_score": 0.99999}),
        ("classes", {}),
        ("classes", {"objective": "multi:softmax"}),
        ("classes", {"num_parallel_tree": 2, "subsample": 0.7}),
        ("classes", {"multi_strategy": "multi_output_tree"}),
        ("labels", {}),
        ("regression", {"grow_policy": "lossguide", "max_leaves": 6}),
        ("regression", {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}),
        ("regression", {"objective": "reg:absoluteerror"}),
        ("regression", {"objective": "reg:pseudohubererror"}),
        ("regression", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("regression", {"gamma": 1e9}),
        ("regression", {"objective": lambda y, raw: (raw - y, np.ones_like(y))}),
        ("outputs", {}),
        ("outputs", {"multi_strategy": "multi_output_tree"}),
        ("positive", {"objective": "count:poisson"}),
        ("positive", {"objective": "reg:gamma"}),
        ("positive", {"objective": "reg:tweedie"}),
        ("positive", {"objective": "reg:squaredlogerror"}),
        ("positive", {"objective": "survival:cox"}),
        ("fraction", {"objective": "reg:logistic"}),
        ("fraction", {"objective": "binary:logitraw"}),
    ],
    ids=lambda value: re.sub(" at 0x.*>", "", str(value)),
)
def test_wrappers(target, options):
    X, y = numbers(target)
    model = wrapper(target, **options).fit(X, y)
    ensemble = import_trees(model)
    rows = probes(ensemble, X)
    assert (source_leaves(ensemble, rows) == model.apply(rows).reshape(len(rows), -1)).all()
    margin = model.predict(rows, output_margin=True).reshape(len(rows), -1)
    assert_close(ensemble.predict_raw(rows), margin, FLOAT32)
    assert_same_predictions(model, rows, FLOAT32)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")  # older releases need booster="dart"
@pytest.mark.parametrize("dropping", [(1, 1), (1, 0), (0, 1)])
def test_dropout_in_the_tree_booster(dropping):
    X, y = numbers()
    data, booster = xgb.DMatrix(X, y), None
    for drops in dropping:
        options = {"rate_drop": drops / 2, "one_drop": drops, "nthread": 1}
        booster = xgb.train(options, data, 3, xgb_model=booster)
    assert_close(import_trees(booster).predict(X), booster.predict(data), FLOAT32)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
@pytest.mark.parametrize("options", [{"booster": "dart"}, {}], ids=str)
def test_dropout_in_a_wrapper(options):
    X, y = numbers("classes")
    model = wrapper("classes", n_estimators=8, rate_drop=0.3, **options).fit(X, y)
    assert_same_predictions(model, X, FLOAT32)


def quantiles():
    X, y = numbers()
    options = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}
    return wrapper("regression", n_estimators=10, **options).fit(X, y), X


def test_crossing_quantiles_are_sorted_if_the_release_sorts_them(tmp_path):
    model, X = quantiles()
    ensemble = import_trees(model)
    assert (np.diff(ensemble.predict_raw(X)) < -0.01).any()
    save(ensemble, tmp_path / "model")
    assert_same_predictions(model, X, FLOAT32, load(tmp_path / "model"))


@pytest.mark.skipif(release(xgb) < (3, 4), reason="it does not sort")
def test_a_disk_of_one_sorted_quantile_says_that_it_shows_the_raw_score():
    with pytest.warns(UserWarning, match="sorted link mixes its outputs"):
        monotonic_tree(quantiles()[0], output=1)


@pytest.mark.skipif(release(xgb) < (3, 3), reason="it has no expectiles")
@pytest.mark.parametrize("alpha", [0.3, [0.1, 0.5, 0.9]], ids=str)
@pytest.mark.parametrize("base_score", [None, 0.5])
def test_expectiles(alpha, base_score):
    X, y = numbers()
    options = {"objective": "reg:expectileerror", "expectile_alpha": alpha}
    model = wrapper("regression", base_score=base_score, **options).fit(X, y)
    assert_same_predictions(model, X, FLOAT32)


def test_a_regressor_under_softmax_answers_with_classes():
    X, y = numbers("classes")
    model = wrapper("regression", objective="multi:softmax", num_class=3).fit(X, y)
    assert_close(import_trees(model).predict(X), model.predict(X))


def test_a_random_forest():
    X, y = numbers("binary")
    assert_same_predictions(xgb.XGBRFClassifier(n_estimators=4, n_jobs=1).fit(X, y), X, FLOAT32)


@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg", "rank:map", "survival:aft"])
def test_native_ranking_and_survival(objective):
    X, y = numbers("binary")
    data = xgb.DMatrix(X, y, group=[100] * 3, label_lower_bound=y + 1, label_upper_bound=y + 2)
    options = {"lambdarank_unbiased": True, "lambdarank_pair_method": "topk"}
    options = options if objective == "rank:ndcg" else {}
    booster = xgb.train({"objective": objective, "nthread": 1} | options, data, 3)
    assert_close(import_trees(booster).predict(X), booster.predict(data), FLOAT32)


def test_early_stopping_follows_each_interface():
    X, y = numbers("classes")
    model = wrapper("classes", n_estimators=50, early_stopping_rounds=2, learning_rate=1)
    model.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False)
    booster = model.get_booster()
    assert len(import_trees(model).trees) == len(import_trees(booster).trees) - 6
    assert_same_predictions(model, X, FLOAT32)
    assert_close(import_trees(booster).predict_proba(X), booster.predict(xgb.DMatrix(X)), FLOAT32)


@pytest.mark.parametrize("mark", [0.0, -999.0, 0.1, np.inf, -np.inf])
def test_a_number_that_marks_missing_values(mark):
    X, y = numbers()
    X[np.isnan(X)] = mark
    model = wrapper("regression", missing=mark).fit(X, y)
    if np.isfinite(mark):
        X[:50, 0] = mark * (1 + np.linspace(-2e-7, 2e-7, 50))
    X[50:60, 0] = np.nan
    assert_same_predictions(model, X, FLOAT32)


def test_cells_that_sparse_rows_omit_are_missing(monkeypatch):
    monkeypatch.setattr(_missing, "_BLOCK_CELLS", 100)
    X, y = numbers(nan=False)
    X = sparse.csr_matrix(np.where(abs(X) > 0.5, X, 0))
    X.data[::7] = 0
    model = wrapper("regression").fit(X, y)
    assert_same_predictions(model, X, FLOAT32)
    assert_same_predictions(model, X.toarray(), FLOAT32)


@pytest.mark.filterwarnings("ignore:Sparse arrays from pandas")
@pytest.mark.parametrize("kind", retyped(numbers()[0]))
def test_frames_of_other_types(kind):
    X, y = numbers()
    X = retyped(X)[kind]
    model = wrapper("regression").fit(X, y)
    assert_same_predictions(model, X, FLOAT32)
    assert_same_predictions(model, X, FLOAT32, import_trees(model, X))


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("columns", [["size"], ["size", "town"], ["dose mg", "size"]], ids=str)
def test_integer_and_ordered_categories(columns, ordered):
    X, y = frame()
    X = X.assign(size=X["size"].cat.set_categories([20, 30, 10], ordered=ordered))[columns]
    model = wrapper("regression", enable_categorical=True).fit(X, y)
    assert_same_predictions(model, X, FLOAT32, import_trees(model, X))


@pytest.mark.parametrize("kind", [xgb.XGBRegressor, xgb.Booster])
def test_a_file_from_before_levels_were_stored_needs_the_frame(kind):
    model = kind()
    model.load_model(Path(__file__).parent / "sources" / "xgboost-3.0.json")
    X = pd.DataFrame({"size": pd.Categorical([0, 1, 2, 3], categories=[3, 1, 0, 2])})
    assert import_trees(model, X).predict(X).tolist() == [20, 10, 30, 0]
    too_few = pd.DataFrame({"size": pd.Categorical([1])})
    for rows in (None, too_few, pd.DataFrame({"size": ["S", "M"]})):
        with pytest.raises(ValueError, match="only the codes of the categories of column 'size'"):
            import_trees(model, rows)
    codes = pd.DataFrame({"size": [0, 1, 2, 3]})
    assert import_trees(model, codes).predict(codes).tolist() == [0, 10, 20, 30]


@pytest.mark.parametrize("options", [{}, {"max_cat_to_onehot": 100}, {"missing": 0.0}], ids=str)
def test_categories_of_a_frame(options):
    X, y = frame()
    model = wrapper("regression", enable_categorical=True, **options).fit(X, y)
    ensemble = import_trees(model, None if release(xgb) >= (3, 1) else X)
    assert_same_predictions(model, X, FLOAT32, ensemble)
    # XGBoost refuses a frame with new levels, but takes their codes.
    new = with_unseen(X)
    codes = new.astype(object)
    for name in ("town", "size"):
        known = X[name].cat.categories.get_indexer(new[name].astype(object))
        codes[name] = np.where(new[name].isna(), np.nan, np.where(known < 0, 99, known))
    assert_close(ensemble.predict(new), model.predict(codes.to_numpy(float)), FLOAT32)


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [7, 5, 3, 1], ["a", "b", 0, 1]], ids=str)
def test_reordered_columns_are_refused_whatever_their_labels(labels):
    X, y = numbers()
    X = pd.DataFrame(X, columns=labels)
    model = wrapper("regression").fit(X, y)
    assert_same_predictions(model, X, FLOAT32)
    with pytest.raises(ValueError, match="same order"):
        import_trees(model).predict(X[labels[::-1]])


def test_categories_given_as_codes():
    X, y = numbers()
    X[:, 2] = abs(X[:, 2]) * 40
    model = wrapper("regression", enable_categorical=True, feature_types=list("qqcq")).fit(X, y)
    X[:70, 2] = [-1, -0.5, 7, 40.5, 500, 1e10, np.nan] * 10
    assert any(tree.categories for tree in import_trees(model).trees)
    assert_same_predictions(model, X, FLOAT32)


@pytest.mark.parametrize("levels", [["éa", "b", "c"], ["東京", "Zürich", "Bern"], ["a", "b", "cé"]])
def test_levels_outside_ascii_are_right_or_refused(levels):
    X = pd.DataFrame({"town": pd.Categorical(levels * 20, categories=levels)})
    model = wrapper("regression", enable_categorical=True).fit(X, [0, 5, 9] * 20)
    assert_same_predictions(model, X, FLOAT32, import_trees(model, X))
    reason = "'town' has levels outside ASCII" if release(xgb) >= (3, 1) else "only the codes"
    with pytest.raises(ValueError, match=reason):
        import_trees(model)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32", "int64"])
def test_the_binary_form_gives_the_model_of_the_text_form(monkeypatch, dtype):
    if dtype in ("uint16", "uint32") and release(xgb) < (3, 4):
        pytest.skip("it cannot fit such categories")
    X, y = frame()
    X["code"] = pd.Categorical(np.resize(np.array([1, np.iinfo(dtype).max], dtype), len(X)))
    model = wrapper("regression", enable_categorical=True).fit(X, y)
    from_binary = import_trees(model, X)
    text = json.loads(model.get_booster().save_raw("json"))
    monkeypatch.setattr("treecore.tree.importers._xgboost.decode", lambda _: text)
    assert pickle.dumps(import_trees(model, X)) == pickle.dumps(from_binary)


def encode(value):
    """Universal Binary JSON, with arrays in the types that they have."""

    def count(items):
        return b"L" + struct.pack(">q", len(items))

    if isinstance(value, dict):
        return b"{" + b"".join(encode(key)[1:] + encode(value[key]) for key in value) + b"}"
    if isinstance(value, str):
        return b"S" + count(value.encode()) + value.encode()
    if isinstance(value, np.ndarray):
        markers = {"i1": b"i", "u1": b"U", "i2": b"I", "i4": b"l", "i8": b"L", "f4": b"d"}
        return b"[$" + markers[value.dtype.str[1:]] + b"#" + count(value) + value.tobytes()
    if isinstance(value, list):
        return b"[#" + count(value) + b"".join(map(encode, value))
    return b"L" + struct.pack(">q", value)


def altered(monkeypatch, path, value):
    """A fitted wrapper that saves ``value`` at ``path``, or lacks that field if it is None."""
    X, y = frame()
    model = wrapper("regression", enable_categorical=True).fit(X, y)
    document = record = decode(model.get_booster().save_raw("ubj"))
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        record = record[step]
    record[last] = value
    if value is None:
        del record[last]
    monkeypatch.setattr(xgb.Booster, "save_raw", lambda *_: encode(document))
    return model, X


FOREST = "learner.gradient_booster.model"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("novel", 1, "field 'novel'"),
        ("learner.novel", 1, "field 'learner.novel'"),
        ("learner.learner_model_param.novel", "1", "learner_model_param.novel'"),
        ("learner.objective.name", "reg:novel", "objective 'reg:novel'"),
        ("learner.objective.novel_param", {}, "objective.novel_param'"),
        ("learner.objective.reg_loss_param.novel", "1", "reg_loss_param.novel'"),
        ("learner.gradient_booster.name", "novel", "booster 'novel'"),
        ("learner.gradient_booster.novel", [], "gradient_booster.novel'"),
        (f"{FOREST}.novel", [], "model.novel'"),
        (f"{FOREST}.trees.3.novel", [], "trees.novel'"),
        (f"{FOREST}.trees.3.tree_param.novel", "1", "tree_param.novel'"),
        (f"{FOREST}.trees.3.split_type.0", 2, "split_type 2"),
        (f"{FOREST}.trees.3.default_left", None, "lacks the field 'default_left'"),
        (f"{FOREST}.cats", "packed", "model.cats' has a form not known"),
        (f"{FOREST}.cats", np.ones(2, "u1"), "model.cats' has a form not known"),
        (f"{FOREST}.cats", {"enc": [{"novel": 1}]}, "enc.novel'"),
        (f"{FOREST}.cats", {"enc": [{"type": 99, "values": []}]}, "type of levels 99"),
    ],
    ids=str,
)
def test_what_is_not_known_is_refused_by_name(monkeypatch, path, value, message):
    with pytest.raises(ValueError, match=message):
        import_trees(*altered(monkeypatch, path, value))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"{i\x01a[$m#i\x00}", "the marker 'm'"),
        (b"{i\x01a[]}", "a list with no count"),
        (b"{i\x01a[#i\xff}", "a length of -1"),
        (b"{i\x01aSi\xfa}", "a length of -6"),
        (b"{i\x01aSi\x09b}", "an early end"),
        (b"{}{}", "bytes after its end"),
    ],
)
def test_a_saved_form_that_is_not_known_is_refused(monkeypatch, saved, message):
    model = wrapper("regression").fit(*numbers("regression"))
    monkeypatch.setattr(xgb.Booster, "save_raw", lambda *_: saved)
    with pytest.raises(ValueError, match=f"cannot be imported: its saved form .*{message}"):
        import_trees(model)


def test_a_users_own_attribute_is_no_obstacle(monkeypatch):
    model, X = altered(monkeypatch, "learner.attributes.author", "me")
    assert_same_predictions(model, X, FLOAT32, import_trees(model, X))


def test_refusals():
    X, y = numbers("binary")
    with pytest.raises(ValueError, match="gblinear"):
        import_trees(xgb.XGBRegressor(booster="gblinear", n_estimators=1, n_jobs=1).fit(X, y))
    with pytest.raises(ValueError, match="binary:logitraw, gives no probabilities"):
        import_trees(wrapper("binary", objective="binary:logitraw").fit(X, y))
    with pytest.raises(ValueError, match="base_score"):
        import_trees(wrapper("positive", objective="count:poisson", base_score=0).fit(X, 0 * y))
    with pytest.raises(ValueError, match="no trees"):
        import_trees(wrapper("binary", n_estimators=0).fit(X, y))
    with pytest.raises(NotFittedError):
        import_trees(wrapper("binary"))
    with pytest.raises(TypeError, match="DMatrix"):
        import_trees(xgb.DMatrix(X))
