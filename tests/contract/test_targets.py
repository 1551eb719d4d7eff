"""Labels, targets and weights mean the same to every estimator, from any library."""

import datetime as dt
import enum
import inspect
import pickle
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from public import ESTIMATORS, assert_close, outputs, problem, small
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

import treecore
from treecore import CARTClassifier, CARTRegressor, export_text, import_trees, load, save
from treecore.hyperbolic import embed, monotonic_tree
from treecore.influence import split_gains

N = 40
X = np.column_stack([np.arange(N) / N, np.arange(N) % 5 / 5])
CODES = np.arange(N) // 20
FRAME = pd.DataFrame(X, columns=["a", "b"])
SHUFFLE = np.random.default_rng(0).permutation(N)
TOKYO = ZoneInfo("Asia/Tokyo")
DAYS = [dt.datetime(2024, 1, 1), dt.datetime(2024, 6, 1)]
DECIMALS = [Decimal("0.10"), Decimal("2.50")]


def those(test):
    kinds = [kind for kind in ESTIMATORS if test(kind())]
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def taking(argument):
    return those(lambda model: argument in inspect.signature(model.fit).parameters)


def quick(kind, **options):
    layers = [treecore.ReconstructionTrees(n_trees=2)]
    return small(kind, layers=layers, depths=(2,), hardnesses=(2,), **options)


def is_supervised(model):
    return is_classifier(model) or is_regressor(model)


def rows(pair):
    return [pair[code] for code in CODES]


def masked(values):
    return np.ma.array(values, mask=np.arange(N) == 7)


def gap(pair, missing=None):
    return [missing if row == 7 else label for row, label in enumerate(rows(pair))]


MISSING_LABELS = {
    "NaN among text": gap("ab", np.nan),
    "None among text": gap("ab"),
    "NaT": np.array(gap(DAYS), "datetime64[ns]"),
    "NaT of durations": np.array(gap([1, 2]), "timedelta64[s]"),
    "NaT with a zone": pd.Series(gap(DAYS)).dt.tz_localize(TOKYO),
    "Decimal NaN": gap(DECIMALS, Decimal("NaN")),
    "NumPy text": np.array(gap("ab"), np.dtypes.StringDType(na_object=None)),
    "masked": masked(CODES),
    "masked text": masked(rows("ab")),
    "pandas NA": pd.Series(gap([True, False]), dtype="boolean"),
    "pandas category": pd.Categorical(gap("ab")),
    "pandas dictionary": pd.arrays.ArrowExtensionArray(pa.array(gap("ab")).dictionary_encode()),
    "polars category": pl.Series(gap("ab"), dtype=pl.Categorical),
    "Arrow dictionary": pa.array(gap("ab")).dictionary_encode(),
    "Arrow null as a level": pa.array(gap("ab")).dictionary_encode("encode"),
    "Arrow chunks": pa.chunked_array([pa.array(gap([3, 4])).dictionary_encode()]),
}
MISSING_NUMBERS = [
    masked(CODES + 1.0),
    masked(CODES + 1),
    pd.Series(gap([1, 2]), dtype="Int64"),
    pl.Series(gap([1, 2])),
    pa.chunked_array([pa.array(gap([1.0, 2.0])).dictionary_encode()]),
]
LABELS = {
    "Decimal": rows(DECIMALS),
    "Fraction": rows([Fraction(1, 3), Fraction(1, 2)]),
    "UUID": rows([UUID(int=1), UUID(int=2)]),
    "long integers": rows([10**25, 10**25 + 1]),
    "integers that NumPy would round": rows([-1, 2**63 + 1]),
    "months": np.array(CODES, "timedelta64[M]"),
    "polars through Arrow": pa.table(pl.DataFrame(pl.Series("y", rows("ab"), pl.Categorical)))["y"],
    "dates": rows([day.date() for day in DAYS]),
    "times": rows([dt.time(9), dt.time(17, 30)]),
    "durations": rows([dt.timedelta(1), dt.timedelta(2, 3, 4)]),
    "nanoseconds": np.array(rows([1, 2]), "datetime64[ns]"),
    "tuples": pd.Series(rows([("a", 1), ("a", 2)])),
    "intervals": pd.cut(pd.Series(CODES), 2),
    "intervals of dates": pd.cut(pd.Series(rows(DAYS)), 2),
    "intervals of durations": pd.cut(pd.Series(pd.to_timedelta(CODES, "D")), 2),
    "periods": pd.Series(rows(DAYS)).dt.to_period("M"),
    "pandas zone": pd.Series(rows(DAYS)).dt.tz_localize(TOKYO),
    "polars zone": pl.Series(rows(DAYS)).dt.replace_time_zone("Asia/Tokyo"),
    "polars Decimal": pl.Series(rows(DECIMALS)),
    "polars Int128": pl.Series(rows([1, 10**25]), dtype=pl.Int128),
    "Arrow Decimal": pa.array(rows(DECIMALS)),
    "Arrow dictionary": pa.array(rows("ab")).dictionary_encode(),
}


class Size(enum.Enum):
    LARGE, SMALL = "l", "s"


def as_list(y):
    return y.to_pylist() if isinstance(y, pa.Array | pa.ChunkedArray) else list(y)


@those(is_classifier)
def test_a_missing_label_is_refused(kind):
    model = quick(kind).fit(X, CODES)
    for y in MISSING_LABELS.values():
        for call in (quick(kind).fit, model.score):
            with pytest.raises(ValueError, match=r"row 7\. That is a missing label"):
                call(X, y)


@those(is_regressor)
def test_a_missing_target_is_refused(kind):
    model = quick(kind).fit(X, CODES)
    for y in MISSING_NUMBERS:
        for call in (quick(kind).fit, model.score):
            with pytest.raises(ValueError, match="y contains NaN in row 7"):
                call(X, y)


@taking("sample_weight")
def test_a_missing_weight_is_refused(kind):
    for weights in MISSING_NUMBERS:
        with pytest.raises(ValueError, match="sample_weight contains NaN in row 7"):
            quick(kind).fit(X, CODES, sample_weight=weights)


@those(lambda model: is_supervised(model) and "y_val" in inspect.signature(model.fit).parameters)
def test_validation_targets_are_read_like_y(kind):
    with pytest.raises(ValueError, match=r"row 7\..*missing"):
        quick(kind).fit(X, CODES, X_val=X, y_val=masked(CODES))
    with pytest.warns(UserWarning, match="y_val has the index of X_val in another order"):
        quick(kind).fit(FRAME, CODES, X_val=FRAME, y_val=pd.Series(CODES)[SHUFFLE])
    if is_classifier(kind()):
        y, y_val = np.array(rows(DAYS), "datetime64[ns]"), pl.Series(rows(DAYS)).dt.date()
        assert_array_equal(quick(kind).fit(X, y, X_val=X, y_val=y_val).classes_, y[[0, -1]])


@pytest.mark.parametrize("function", [import_trees, monotonic_tree, embed, split_gains])
def test_functions_read_y_as_estimators_do(function):
    def call(y, kind=CARTClassifier, fitted_on=CODES):
        model = () if function is split_gains else (kind().fit(FRAME, fitted_on),)
        return function(*model, FRAME, y)

    for y in (masked(CODES), MISSING_LABELS["NaN among text"], MISSING_LABELS["Arrow chunks"]):
        with pytest.raises(ValueError, match=r"row 7\..*missing"):
            call(y)
    if function is not import_trees:  # It reads no target of a regressor.
        with pytest.raises(ValueError, match=r"row 7\..*missing"):
            call(masked(CODES + 0.5), CARTRegressor)
    with pytest.warns(UserWarning, match="y has the index of X in another order"):
        call(pd.Series(CODES)[SHUFFLE])
    for y in (LABELS["Decimal"], LABELS["intervals"]):
        call(y, fitted_on=y)


def test_decimal_quantities_are_numbers_to_the_gains():
    prices = [Decimal(row) / 8 for row in range(N)]
    assert_array_equal(split_gains(X, prices), split_gains(X, np.arange(N) / 8))


def assert_labels_come_back(kind, y, path):
    plain, model = quick(kind).fit(X, CODES), quick(kind).fit(X, y)
    labels = as_list(y)
    expected = [labels[-code] for code in plain.predict(X)]
    save(model, path)
    for one in (model, load(path), pickle.loads(pickle.dumps(model))):
        predicted = list(one.predict(X))
        assert predicted == expected
        assert list(map(str, predicted)) == list(map(str, expected))
        assert one.score(X, y) == plain.score(X, CODES)


@those(is_classifier)
def test_every_classifier_returns_the_callers_labels(kind, tmp_path):
    for name in ("Decimal", "intervals", "nanoseconds", "polars zone"):
        assert_labels_come_back(kind, LABELS[name], tmp_path / "model")


@pytest.mark.parametrize("name", LABELS)
def test_every_type_of_label_comes_back(name, tmp_path):
    y = LABELS[name]
    assert_labels_come_back(CARTClassifier, y, tmp_path / "model")
    model = CARTClassifier(class_weight={as_list(y)[0]: 3}).fit(X, y)
    assert model.tree_.weighted_n_node_samples[0] == 2 * N
    assert monotonic_tree(model, X, y).score(X, y) == 1
    assert export_text(model).count("p = 1 (20 rows)") == 2


def test_a_label_with_no_plain_form_pickles_and_is_not_saved(tmp_path):
    y = rows([Size.SMALL, Size.LARGE])
    model = pickle.loads(pickle.dumps(CARTClassifier().fit(X, y)))
    assert model.predict(X).tolist() == y
    assert (model.score(X, y), model.score(X[:1], y[-1:])) == (1, 0)
    with pytest.raises(TypeError, match=r"classes_ holds a Size.*pickle"):
        save(model, tmp_path / "model")


@those(lambda model: is_classifier(model) and get_tags(model).target_tags.multi_output)
def test_each_output_keeps_its_type(kind, tmp_path):
    columns = {"text": rows("ab"), "count": rows([7, 10]), "price": rows(DECIMALS)}
    expected = list(map(list, zip(*columns.values(), strict=True)))
    for y in (expected, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        save(small(kind, bootstrap=False).fit(X, y), tmp_path / "model")
        model = load(tmp_path / "model")
        models = [model, import_trees(model)] if hasattr(model, "apply") else [model]
        for one in models:
            assert repr(one.predict(X[[0, -1]]).tolist()) == repr([expected[0], expected[-1]])
        assert model.score(X, y) > 0.9


def test_an_oracle_may_answer_in_any_labels():
    def fit(answer):
        return treecore.InfCARTClassifier(answer, random_state=0).fit(X)

    model = fit(lambda X: [DECIMALS[int(x >= 0.5)] for x in X[:, 0]])
    assert model.predict(X[[0, -1]]).tolist() == DECIMALS
    with pytest.raises(ValueError, match=r"answered nan.*none missing"):
        fit(lambda X: ["a" if x < 0.5 else np.nan for x in X[:, 0]])
    with pytest.raises(ValueError, match="none missing"):
        fit(lambda X: np.ma.array(X[:, 0] < 0.2, mask=X[:, 0] > 0.5))


def test_text_and_numbers_in_one_column_are_told():
    with pytest.warns(UserWarning, match="mixes text and numbers"):
        model = CARTClassifier().fit(X, rows(["a", 1]))
    assert model.classes_.tolist() == ["1", "a"]
    with pytest.raises(ValueError, match="of one kind"):
        CARTClassifier().fit(X, pd.Series(rows(["a", 1])))
    with pytest.raises(ValueError, match="labels of another kind"):
        model.score(X, CODES)


def test_dates_beside_numbers_are_no_regression_target():
    with pytest.raises(ValueError, match="real numbers, got dates"):
        CARTRegressor().fit(X, pd.DataFrame({"day": gap(DAYS), "count": CODES}))


def test_reconstructed_targets_are_read_like_y():
    def fit(targets):
        return small(treecore.ReconstructionTrees).fit(FRAME, targets=targets)

    for given, meant in ((masked(CODES + 5.0), gap([5.0, 6.0])), (gap("ab", np.nan), gap("ab"))):
        assert_array_equal(fit(given).reconstruct(FRAME), fit(meant).reconstruct(FRAME))
    with pytest.warns(UserWarning, match="targets has the index of X in another order"):
        fit(pd.Series(CODES)[SHUFFLE])


@those(is_supervised)
def test_a_reordered_y_is_matched_by_position_and_told(kind):
    y = pd.Series(CODES, index=SHUFFLE)
    with pytest.warns(UserWarning, match="y has the index of X in another order") as caught:
        model = quick(kind).fit(FRAME, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(outputs(model, FRAME), outputs(quick(kind).fit(FRAME, CODES), FRAME))
    with pytest.warns(UserWarning, match="y has the index"):
        assert model.score(FRAME, y) == model.score(FRAME, CODES)
    with pytest.warns(UserWarning, match="sample_weight has the index"):
        model.score(FRAME, CODES, y + 1)


@taking("sample_weight")
def test_reordered_weights_are_told(kind):
    with pytest.warns(UserWarning, match="sample_weight has the index of X in another order"):
        quick(kind).fit(FRAME, CODES, sample_weight=pd.Series(CODES + 1, index=SHUFFLE))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(N),
        pd.Index(np.arange(N) // 2 - 5),
        pd.Index([f"row {row}" for row in range(N)]),
        pd.Index([None, "a", *range(N - 2)]),
        pd.Index([(row, "a") for row in range(N)], tupleize_cols=False),
        pd.date_range("2024", periods=N, tz=TOKYO),
        pd.MultiIndex.from_product([range(N // 2), ["a", "b"]]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_only_a_reordering_is_told(index):
    frame, y = FRAME.set_axis(index), pd.Series(CODES, index)
    for pair in ((frame.iloc[SHUFFLE], y), (frame, y.iloc[SHUFFLE].to_frame())):
        with pytest.warns(UserWarning, match="another order"):
            CARTRegressor().fit(*pair)
    part = SHUFFLE[:30]
    for other in (y.iloc[part], y.iloc[part].reset_index(drop=True), y.iloc[SHUFFLE[10:]]):
        CARTRegressor().fit(frame.iloc[part], other)  # A warning would fail the test.


@taking("sample_weight")
def test_the_scale_of_the_weights_changes_nothing_or_is_told(kind):
    X, y = problem(kind(), 64)
    weights = np.resize([0.5, 1.0, 1.5, 1.0], 64)
    if kind is treecore.TreeMKLClassifier:
        with pytest.warns(UserWarning, match="sample_weight adds up to only 1 over 64 rows"):
            small(kind).fit(X, y, sample_weight=weights / 64)
        return
    expected = outputs(quick(kind).fit(X, y, sample_weight=weights), X)
    for unit in (2.0**-6, 2.0**-100):
        assert_close(outputs(quick(kind).fit(X, y, sample_weight=unit * weights), X), expected)


@those(lambda model: {"ridge", "solver"} <= set(vars(model)) or hasattr(model, "max_samples"))
@pytest.mark.parametrize("total", [1, 40])
def test_light_weights_are_told_where_an_option_counts_them(kind, total):
    model, (X, y) = quick(kind, ridge=0.1, max_samples=0.5), problem(kind(), 400)
    with pytest.warns(UserWarning, match="Scale the weights|scale sample_weight"):
        model.fit(X, y, sample_weight=np.full(400, total / 400))
    model.fit(X, y, sample_weight=np.random.default_rng(0).random(400))


DAYS = pd.date_range("2024-01-01", periods=4, unit="ns")


@pytest.mark.parametrize(
    ("ours", "theirs"), [(DAYS, DAYS[::-1].as_unit("s")), (range(4), [3.0, 2.0, 1.0, 0.0])]
)
def test_a_reordered_index_of_another_type_is_told(ours, theirs):
    with pytest.warns(UserWarning, match="in another order"):
        CARTClassifier().fit(pd.DataFrame({"x": range(4)}, ours), pd.Series([0, 0, 1, 1], theirs))


@pytest.mark.parametrize("labels", [["a", "f\udce9"], [[1], [2]]])
def test_an_index_that_pandas_cannot_hash_stops_no_fit(labels):
    ours, theirs = (pd.Index(pd.Series(one, dtype=object)) for one in (labels, labels[::-1]))
    X = pd.DataFrame({"x": [0, 1]}, ours)
    assert CARTClassifier().fit(X, pd.Series([0, 1], theirs)).predict(X).tolist() == [0, 1]


def test_score_takes_negative_weights_as_scikit_learn_does():
    model = CARTClassifier().fit([[0], [1]], [0, 1])
    assert model.score([[0], [1], [1]], [0, 1, 0], [2, 1, -1]) == 1.5


def test_masked_rows_of_a_list_are_missing():
    y = np.ma.masked_equal([[1, 2], [3, 4]], 4)
    with pytest.raises(ValueError, match="row 1"):
        CARTClassifier().fit([[0], [1]], list(y))
