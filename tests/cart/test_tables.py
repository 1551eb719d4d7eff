"""Tables as their readers leave them."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exhaustive import tree_bytes
from scipy import sparse
from support import data_file

from treecore import CARTClassifier, CARTRegressor, RandomForestClassifier, export_text

STEPS = np.arange(40)
Y = STEPS // 20
LETTERS = list("abcd") * 10
DAYS = np.datetime64("2024-01-01") + STEPS.astype("m8[D]")


def fit(X, y=Y, **options):
    return CARTClassifier(**options).fit(X, y)


@pytest.mark.parametrize(
    "X",
    [
        *(
            pd.DataFrame({"t": pd.Series(LETTERS, dtype=dtype)})
            for dtype in (object, "string", "category", pd.ArrowDtype(pa.string()))
        ),
        pd.DataFrame({"t": pd.Categorical(LETTERS, categories=list("dbzac"))}),
        pl.DataFrame({"t": LETTERS}),
        pl.DataFrame({"t": LETTERS}, schema={"t": pl.Categorical}),
        pa.table({"t": LETTERS}),
        pa.table({"t": pa.array(LETTERS).dictionary_encode()}),
    ],
)
def test_text_gets_one_subset_split_from_any_library(X):
    model = fit(X, STEPS % 2)
    assert model.get_n_leaves() == 2
    assert model.categories_ == {0: ("a", "b", "c", "d")}
    plain = fit(pd.DataFrame({"t": LETTERS}), STEPS % 2)
    assert tree_bytes(model.tree_) == tree_bytes(plain.tree_)
    np.testing.assert_array_equal(plain.predict(X), STEPS % 2)


@pytest.mark.parametrize("model", [CARTClassifier(), RandomForestClassifier(5, random_state=0)])
@pytest.mark.parametrize("n_classes", [2, 3, 20])
def test_hundreds_of_levels(model, n_classes):
    level = np.arange(6000) % 300
    X = pd.DataFrame({"zone": [f"zone {i}" for i in level]})
    assert model.fit(X, level % n_classes).score(X, level % n_classes) == 1


def test_many_idle_levels_do_not_crowd_out_a_weak_signal():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"idle": pd.Categorical(rng.integers(300, size=1000)), "x": rng.random(1000)})
    y = (X["x"] > 0.5) ^ (rng.random(1000) < 0.35)
    assert fit(X[["idle"]], y, max_depth=1).score(X[["idle"]], y) > 0.7  # the trap
    assert fit(X, y, max_depth=1).tree_.feature[0] == 1


@pytest.mark.parametrize("heavier", [0, 1])
def test_what_training_never_saw_goes_to_the_heavier_child(heavier):
    weights = np.where(heavier == Y, 3, 1)
    text = CARTClassifier().fit(pd.DataFrame({"t": np.where(Y, "a", "b")}), Y, weights)
    assert text.predict(pd.DataFrame({"t": ["new", None]})).tolist() == [heavier] * 2
    assert CARTClassifier().fit(STEPS[:, None], Y, weights).predict([[np.nan]]) == [heavier]


GAPS = [None if i % 7 == 0 else int(i) for i in STEPS]
FLAGS = [None if i % 7 == 0 else bool(i >= 20) for i in STEPS]


@pytest.mark.parametrize(
    "X",
    [
        *(
            pd.DataFrame({"x": pd.array(GAPS, number), "b": pd.array(FLAGS, flag), "none": None})
            for number, flag in [
                ("Int64", "boolean"),
                ("Float32", object),
                (object, "bool[pyarrow]"),
                ("int64[pyarrow]", "boolean"),
            ]
        ),
        pd.DataFrame({"x": [pd.NA if x is None else x for x in GAPS], "b": FLAGS, "none": pd.NA}),
        pl.DataFrame({"x": GAPS, "b": FLAGS, "none": None}),
        pa.table({"x": GAPS, "b": FLAGS, "none": [None] * 40}),
        [[x, flag, None] for x, flag in zip(GAPS, FLAGS, strict=True)],
    ],
)
def test_nullable_columns_are_floats_with_nan(X):
    plain = np.array([GAPS, FLAGS, [None] * 40], dtype=float).T
    assert tree_bytes(fit(X, STEPS % 3).tree_) == tree_bytes(fit(plain, STEPS % 3).tree_)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        (None, DAYS.astype("datetime64[s]")),
        (None, DAYS.astype(str)),
        (None, DAYS.tolist()),
        ("UTC", [f"{day}T00:00:00Z" for day in DAYS]),
        ("UTC", pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")),
    ],
)
def test_dates_in_any_form_are_one_time_line(zone, day):
    times = pd.DatetimeIndex(DAYS.astype("datetime64[ns]"), tz=zone)
    model = fit(pd.DataFrame({"x": STEPS % 2 / 3, "day": times}))
    X = pd.DataFrame({"x": STEPS % 2 / 3, "day": day})
    for table in (X, pl.from_pandas(X), pa.table(X)):
        assert model.score(table, Y) == 1
        assert tree_bytes(fit(table).tree_) == tree_bytes(model.tree_)
    assert "2024-01-20" in export_text(model)


def test_nat_is_missing():
    X = pd.DataFrame({"day": pd.to_datetime([dt.date(2024, 1, 1)] * 20 + [None] * 20)})
    assert "is missing" in export_text(fit(X))


@pytest.mark.parametrize(
    ("columns", "named"),
    [(["b", "a"], "order"), (["a"], "missing:\n- b"), (["a", "b", "extra"], "time:\n- extra")],
)
def test_other_columns_at_prediction_are_named(columns, named):
    X = pd.DataFrame({"a": STEPS, "b": STEPS, "extra": 0})
    with pytest.raises(ValueError, match=named):
        fit(X[["a", "b"]]).predict(X[columns])


def test_a_column_that_changed_its_kind_is_named():
    with pytest.raises(ValueError, match=r"'x'.* held numbers"):
        fit(pd.DataFrame({"x": STEPS})).predict(pd.DataFrame({"x": ["many"]}))


@pytest.mark.parametrize("name", ["dose [mg], t<5", "</script>", "用量"])
def test_any_column_name(name):
    model = fit(pd.DataFrame({name: STEPS}))
    assert model.feature_names_in_.tolist() == [name]
    assert name in export_text(model)


@pytest.mark.parametrize(
    "y", [np.where(Y, "yes", "no"), 1 + 2 * Y, STEPS == 7, np.full(40, "only"), Y * 10**12]
)
def test_the_callers_labels_come_back(y):
    predicted = fit(STEPS[:, None], y).predict(STEPS[:, None])
    np.testing.assert_array_equal(predicted, y, strict=True)


def test_odd_layouts_give_the_same_tree_and_are_not_written_to(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4)).round().astype(np.float32)
    X[::9, 0] = np.nan
    y = rng.integers(3, size=200)
    np.save(tmp_path / "X.npy", X)
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    expected = fit(X, y)
    for same in (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        np.asfortranarray(X),
        X.repeat(2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        X.astype(np.float16),
        wide,
    ):
        assert tree_bytes(fit(same, y).tree_) == tree_bytes(expected.tree_)
        np.testing.assert_array_equal(expected.apply(same), expected.apply(X))


TABLES = """abalone adult banknote casp credit_g diamonds glass hypothyroid ionosphere letter magic
pendigits penguins phoneme sonar taxis titanic"""


@pytest.mark.filterwarnings("ignore:The text in column")
@pytest.mark.parametrize("name", TABLES.split())
@pytest.mark.slow
def test_public_tables_give_one_tree_from_pandas_and_polars(name):
    path = data_file(f"tables/{name}.csv.gz")
    kind = CARTRegressor if name in ("abalone", "casp", "diamonds", "taxis") else CARTClassifier
    left = pd.read_csv(path)
    right = pl.read_csv(path, infer_schema_length=None)
    from_pandas = kind().fit(left.drop(columns="target"), left["target"])
    from_polars = kind().fit(right.drop("target"), right["target"])
    assert tree_bytes(from_pandas.tree_) == tree_bytes(from_polars.tree_)
    assert from_pandas.score(right.drop("target"), left["target"]) > 0.95
