"""A matrix goes back to the kind of table that it came from, whole or into a table's gaps."""

import datetime as dt
import pickle
import sys
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from treecore import CARTRegressor, load, save
from treecore._core.tables import Form, fill_gaps, learn_table, read_table

PARIS = ZoneInfo("Europe/Paris")
DAYS = [dt.date(2024, 3, 30), dt.date(1960, 1, 1), dt.date(2024, 7, 1)]
MOMENTS = [dt.datetime(2024, 3, 30, 12), dt.datetime(1960, 1, 1), dt.datetime(2024, 7, 1, 1, 2, 3)]
ZONED = [one.replace(tzinfo=PARIS) for one in MOMENTS]
SPANS = [dt.timedelta(hours=-1), dt.timedelta(days=3), dt.timedelta(seconds=5)]
CLOCKS = [dt.time(8), dt.time(12, 30, 5), dt.time(23, 59)]
PRICES = [Decimal("1.10"), Decimal("2.25"), Decimal("-7.00")]
TOWNS, SIZES, BYTES = ["Oslo", "Bern", "東京"], ["XS", "S", "M", "L"], [b"ab", b"\xff\xfe", b"cd"]
FLAGS, IDS = [True, False, True], [UUID(int=k << 100) for k in (10, 11, 12)]

OBJECTS = [
    *(DAYS, MOMENTS, ZONED, SPANS, CLOCKS, PRICES, TOWNS, BYTES, FLAGS, IDS),
    *([1, 2, 3], [1, "a", 2.5], [pd.Timestamp(one) for one in ZONED]),
    ["2024-03-30", "1960-01-01", "2024-07-01"],
    ["2024-03-30 12:00:00", "1960-01-01 00:00:00", "2024-07-01 01:02:03"],
    ["2024-03-30T12:00Z", "1960-01-01T00:00Z", "2024-07-01T01:02Z"],
    [f"2024-03-30T00:00:0{k}.25{k}-05:30" for k in range(3)],
    [one.replace(tzinfo=dt.timezone(SPANS[0])) for one in MOMENTS],
    ["TRUE", "FALSE", "TRUE"],
    ["true", "false", "true"],
]
PANDAS = [
    *(pd.Series([3, 0, 100], dtype=t) for t in ("i1", "u8", "f2", "f4", "Int16", "Float32")),
    *(pd.Series(FLAGS, dtype=t) for t in (bool, "boolean", "category", "Sparse[bool]")),
    *(pd.Series(TOWNS, dtype=t) for t in ("str", "string", "string[python]", "category")),
    *(pd.Series(MOMENTS, dtype=t) for t in ("M8[s]", "M8[ns]", "category")),
    *(pd.Series(ZONED, dtype=f"datetime64[ms, {z}]") for z in (PARIS, "UTC", "UTC+02:00")),
    *(pd.Series(SPANS, dtype=t) for t in ("m8[s]", "m8[ns]", "category")),
    *(pd.Series(MOMENTS).dt.to_period(freq) for freq in ("M", "W", "Q", "h")),
    *(pd.Series(cells, dtype=object) for cells in OBJECTS),
    *(pd.Series([0, 2, 3], dtype=t) for t in ("Sparse[int]", "Sparse[float]", "category")),
    pd.Series([0, 2, 3], dtype=pd.SparseDtype("f4", 0)),
    pd.Series([1, 2, 1500], dtype="m8[ns]"),
    pd.Series([2**63 - 1, -(2**63), 0]),
    pd.Series([2**62, 2**62 + 1, 7], dtype="category"),
    pd.Series(ZONED, dtype="category"),
    pd.Series(TOWNS, dtype=pd.ArrowDtype(pa.string())).astype("category"),
    pd.Series(MOMENTS).dt.to_period("Q").astype("category"),
    pd.Series(SIZES[1:], dtype=pd.CategoricalDtype(SIZES, ordered=True)),
    pd.Series(SIZES[1:], dtype=pd.CategoricalDtype(SIZES)),
    pd.Series([3, 1, 2], dtype=pd.CategoricalDtype([3, 2, 1, 0], ordered=True)),
    pd.cut(pd.Series([0.1, 0.5, 7]), [-np.inf, 0.25, 1, 2, np.inf]),
    pd.cut(pd.Series([1, 5, 7]), [0, 2, 6, 9], right=False),
    pd.cut(pd.Series(ZONED), 3),
    pd.cut(pd.Series(SPANS), 3),
    pd.Series(pd.interval_range(0, 3)),
]
POLARS = [
    *(pl.Series([3, 0, 100], dtype=t) for t in (pl.Int8, pl.UInt64, pl.Int128, pl.Float32)),
    *(pl.Series(TOWNS, dtype=t) for t in (pl.String, pl.Categorical, pl.Enum(["x", *TOWNS]))),
    *(pl.Series(cells) for cells in (DAYS, ZONED, SPANS, CLOCKS, PRICES, BYTES, FLAGS)),
    *(pl.Series(MOMENTS, dtype=pl.Datetime(unit)) for unit in ("ms", "ns")),
    pl.Series(SPANS, dtype=pl.Duration("ms")),
    pl.Series(OBJECTS[-4]),
]
ARROW = [
    *(pa.array([3, 0, 100]).cast(t) for t in ("int8", "uint64", "float32", "float16")),
    *(pa.array(TOWNS, t) for t in ("string", "large_string", "string_view")),
    *(pa.array(cells) for cells in (DAYS, ZONED, SPANS, CLOCKS, PRICES, BYTES, FLAGS, IDS)),
    *(pa.array(MOMENTS, t) for t in (pa.timestamp("s"), pa.timestamp("ns", "+02:00"))),
    *(pa.array(cells).dictionary_encode() for cells in (TOWNS, [5, 3, 4], DAYS)),
    pa.DictionaryArray.from_arrays(pa.array([3, 1, 2], "int8"), SIZES, ordered=True),
    pl.Series(TOWNS, dtype=pl.Enum(TOWNS)).to_arrow(compat_level=pl.CompatLevel.newest()),
    pa.array(DAYS, pa.date64()),
    pa.array(CLOCKS, pa.time32("s")),
    pa.array(BYTES, pa.binary(2)),
    pa.array(PRICES, pa.decimal256(50, 3)),
]
FRAMES = {
    "pandas": pd.DataFrame({f"c{at}": one for at, one in enumerate(PANDAS)}),
    "polars": pl.DataFrame({f"c{at}": one for at, one in enumerate(POLARS)}),
    "arrow": pa.table({f"c{at}": one for at, one in enumerate(ARROW)}),
}
FRAMES["pandas on Arrow"] = pd.DataFrame(
    {
        f"c{at}": pd.arrays.ArrowExtensionArray(one)
        for at, one in enumerate(ARROW)
        if "_view" not in str(one.type)  # pandas cannot hold these.
    }
)
NUMBERS = np.array([[0, 1], [1, 0], [1, 1]])
TABLES = FRAMES | {
    **{t: NUMBERS.astype(t) for t in ("?", "u1", ">i4", "f2", "f8", "g", "m8[h]", "M8[M]")},
    **{f"text {t}": np.array([TOWNS, ["1", "2.5", "1"], OBJECTS[-2]], t).T for t in ("U9", "T")},
    "bytes": np.array([BYTES]).T,
    "objects": np.array(OBJECTS, object).T,
    "nanoseconds": np.array([MOMENTS], "M8[ns]").T,
    "masked": np.ma.masked_array(NUMBERS, np.zeros((3, 2))),
    "batch": pa.record_batch({"a": TOWNS, "b": DAYS}),
    "csr": sparse.csr_array(NUMBERS),
    "coo": sparse.coo_matrix(NUMBERS.astype("f4")),
    "lil": sparse.lil_array(NUMBERS.astype(bool)),
}


def dense(matrix):
    return np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def learn(X, listed="auto"):
    matrix, schema = learn_table(X, listed)
    return dense(matrix), schema, Form.of(X, schema)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(got, expected, check_exact=True)
        got, expected = (X.select_dtypes(object, "str").to_numpy() for X in (got, expected))
    elif isinstance(expected, pl.DataFrame | pa.Table | pa.RecordBatch):
        assert got.schema == expected.schema
        assert got.equals(expected)
        return
    elif sparse.issparse(expected):
        got, expected = got.toarray(), expected.toarray()
    assert got.dtype == expected.dtype
    assert repr(got.tolist()) == repr(expected.tolist())


def fill(fitted, X, values, listed="auto"):
    """With its missing cells filled from the rows of a table."""
    schema = learn_table(fitted, listed)[1]
    gaps = np.isnan(dense(read_table(X, schema, "model")))
    return fill_gaps(X, schema, gaps, dense(read_table(values, schema, "model")))


@pytest.mark.parametrize("name", TABLES)
def test_a_table_comes_back_from_its_matrix(name):
    matrix, schema, form = learn(X := TABLES[name])
    assert_same(pickle.loads(pickle.dumps(form)).write(matrix, schema), X)
    assert form.write(matrix[:0], schema).shape == (0, form.n_columns)


@pytest.mark.parametrize("name", TABLES)
def test_cells_filled_with_their_own_values_change_nothing(name):
    matrix, schema, _ = learn(X := TABLES[name])
    gaps = np.indices(matrix.shape).sum(axis=0) % 3 > 0
    assert_same(fill_gaps(X, schema, gaps, matrix), X)


@pytest.mark.parametrize("name", [*FRAMES, "u1", "objects", "nanoseconds"])
def test_columns_listed_as_categories_come_back(name):
    X = TABLES[name]
    matrix, schema, form = learn(X, range(X.shape[1]))
    assert_same(form.write(matrix, schema), X)


@pytest.mark.parametrize("name", TABLES)
def test_missing_cells_are_written_and_filled(name):
    matrix, schema, form = learn(TABLES[name])
    for gaps in (np.indices(matrix.shape).sum(axis=0) % 3 == 0, np.ones(matrix.shape, bool)):
        X = form.write(holed := np.where(gaps, np.nan, matrix), schema)
        np.testing.assert_array_equal(dense(read_table(X, schema, "model")), holed)
        filled = fill_gaps(X, schema, gaps, matrix)
        np.testing.assert_array_equal(dense(read_table(filled, schema, "model")), matrix)
        np.testing.assert_array_equal(dense(read_table(X, schema, "model")), holed)
        if isinstance(X, pd.DataFrame):
            assert filled.dtypes.tolist() == X.dtypes.tolist()
        elif name in FRAMES:
            assert filled.schema == X.schema


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(2),
        pd.Index([7, 7], name="twice"),
        pd.Index(["age", 0.5]),
        pd.Index([("a", 1), "b"], tupleize_cols=False),
        pd.DatetimeIndex(ZONED[:2]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["x", None]),
    ],
)
def test_labels_and_the_index_are_kept(labels):
    X = pd.DataFrame([[1, "a"], [2, "b"]], columns=labels, index=["r", "r"])
    matrix, schema, form = learn(X)
    assert_same(form.write(matrix, schema), X.reset_index(drop=True))
    assert_same(fill_gaps(X, schema, np.eye(2, dtype=bool), matrix), X)


def test_columns_with_no_values_keep_their_types():
    for X in (
        pd.DataFrame({t: pd.Series([None], dtype=t) for t in ("f4", "O", "Int8", "category")}),
        pl.DataFrame([[None] * 3], {"a": pl.Null, "b": pl.String, "c": pl.Date}, orient="row"),
        pa.table({"a": pa.nulls(1), "b": pa.nulls(1, pa.dictionary(pa.int8(), pa.string()))}),
    ):
        matrix, schema, form = learn(X)
        assert_same(form.write(matrix, schema), X)
        assert_same(fill_gaps(X, schema, np.isnan(matrix), matrix), X)


def test_written_numbers_are_rounded_to_their_type():
    X = pl.DataFrame({"n": [1, 5, 9], "price": PRICES, "day": DAYS})
    matrix, schema, form = learn(X)
    assert_same(form.write(matrix - [1e-9, 1e-3, 1e3], schema), X)


@pytest.mark.parametrize(
    "cells",
    [
        [MOMENTS[0], "2020-01-03"],
        ["2020-01-01 00:00:00+01:00", "2020-07-01 00:00:00,25+02:00"],
        ["9999-12-31 23:59:59", "0001-01-01"],
        [Decimal("1E+3"), Decimal("0.001")],
        [np.inf, 1, 2.5],
    ],
)
def test_cells_of_mixed_styles_keep_their_values(cells):
    matrix, schema, form = learn(pd.DataFrame({"x": pd.Series(cells, dtype=object)}))
    np.testing.assert_array_equal(read_table(form.write(matrix, schema), schema, "model"), matrix)


def test_a_list_of_rows_comes_back_as_an_array():
    rows = [[1, "a", 2], [2, "b", 2.5]]
    matrix, schema, form = learn(rows)
    assert form.write(matrix, schema).tolist() == rows
    assert fill(rows, [[None, "c", 2**60 + 1]], rows[:1]).tolist() == [[1, "c", 2**60 + 1]]


def column(cells, dtype=None):
    return pd.DataFrame({"x": pd.Series(cells, dtype=dtype)})


def polars(cells, dtype=None):
    return pl.DataFrame({"x": pl.Series(cells, dtype=dtype)})


def arrow(cells, dtype=None):
    return pa.table({"x": pa.array(cells, dtype)})


def ordered(*levels):
    return pd.CategoricalDtype(levels, ordered=True)


LONG, FINE = 2**60 + 1, pd.Timestamp("2024-01-01 00:00:00.000000001")
CODES, HALF = ["00120", "00870", "K1A0B1"], Decimal("2.5")
# The cells of fit; a later table whose last cell is missing; its value; and the result.
FILLINGS = [
    ([1, 2], column([1, None], "Int8"), 2.5, column([1, 2.5], "Float64")),
    ([1, 2], column([1, None], "Int8"), 300, column([1, 300], "Int16")),
    ([1, 2], column([1, None], "Int8"), 3 + 4e-16, column([1, 3], "Int8")),
    ([1, 2], column([1, None], "int8[pyarrow]"), 2.5, column([1, 2.5], "double[pyarrow]")),
    ([1, 2], column([1, None], "f4"), 0.1, column([1, 0.1], "f4")),
    ([1, 2], column([1, None], "f4"), 1e300, column([1, 1e300])),
    ([1, 2], column([True, None], "boolean"), 0.5, column([1, 0.5], "Float64")),
    ([1, 2], column([LONG, None], "Int64"), 2, column([LONG, 2], "Int64")),
    ([1, 2], column([LONG, None], "Int64"), 2.5, column([LONG, 2.5], object)),
    ([1, 2], column([1, None], object), 2.5, column([1, 2.5], object)),
    ([1, 2], column([" 1.0", "NA"]), 2.5, column([" 1.0", "2.5"])),
    ([1, 2], column([3, None], ordered(1, 3)), 2.5, column([3, 2.5], ordered(1, 2.5, 3))),
    ([1, 2], polars([1, None]), 2.5, polars([1.0, 2.5])),
    ([1, 2], polars([LONG, None]), 2.5, polars([Decimal(LONG), HALF], pl.Decimal(38, 1))),
    ([1, 2], polars([None], pl.String), 2.5, polars([2.5])),
    ([1, 2], polars([HALF, None]), 0.125, polars([HALF, Decimal("0.125")], pl.Decimal(38, 3))),
    ([1, 2], arrow([LONG, None]), 2.5, arrow([LONG, HALF], pa.decimal128(38, 1))),
    ([1, 2], arrow([None]), 2.5, arrow([2.5])),
    (TOWNS, column([" BERN", "Rome", " "]), "Bern", column([" BERN", "Rome", "Bern"])),
    (TOWNS, column([np.nan]), "Bern", column(["Bern"])),
    (
        TOWNS,
        column([None], ordered()),
        "Bern",
        column(["Bern"], pd.CategoricalDtype(pd.Index(["Bern"], object), True)),
    ),
    (TOWNS, column(["BERN", None], "category"), "Bern", column(["BERN"] * 2, "category")),
    (TOWNS, column(["Bern", None], "category"), "Oslo", column(["Bern", "Oslo"], "category")),
    (
        TOWNS,
        column(["BERN", "Bern", None], "category"),
        "Bern",
        column(["BERN", "Bern", "Bern"], "category"),
    ),
    (TOWNS, polars([None]), "Bern", polars(["Bern"])),
    (TOWNS, arrow([None]), "Bern", arrow(["Bern"])),
    (CODES, column([120, None]), "00870", column([120.0, 870.0])),
    (CODES, column([np.nan]), "00870", column(["00870"])),
    (CODES, column([120, None], "Int64"), "K1A0B1", column([120, "K1A0B1"])),
    (CODES, polars([120, None]), "00870", polars([120, 870])),
    (CODES, polars([120, None]), "K1A0B1", polars(["120", "K1A0B1"])),
    (CODES, arrow([120, None]), "K1A0B1", arrow(["120", "K1A0B1"])),
    (["0120", "120", "x", "y", "7"], polars([7, None]), "0120", polars(["7", "0120"])),
    (DAYS, column(["2024-01-01", "NA"]), DAYS[0], column(["2024-01-01", "2024-03-30"])),
    (DAYS, column(["2024-01-01", ""]), MOMENTS[0], column(["2024-01-01", "2024-03-30 12:00:00"])),
    (DAYS, column([np.nan]), DAYS[0], column(DAYS[:1], "M8[us]")),
    (DAYS, column([FINE, None]), MOMENTS[0], column([FINE, MOMENTS[0]])),
    (DAYS, polars([DAYS[1], None]), MOMENTS[0], polars([MOMENTS[1], MOMENTS[0]])),
    (DAYS, arrow([DAYS[1], None]), MOMENTS[0], arrow([MOMENTS[1], MOMENTS[0]])),
    (["2024-01-01"], polars([DAYS[1], None]), "2024-03-30", polars([DAYS[1], DAYS[0]])),
    (ZONED, polars([None]), ZONED[0], polars(ZONED[:1])),
    (["2024-01-01 00:00+02:00"], polars([None]), ZONED[0], polars([ZONED[0].astimezone(dt.UTC)])),
    (SPANS, column([np.nan]), SPANS[0], column(SPANS[:1], "m8[us]")),
    (SPANS, column(["1 days", None]), SPANS[0], column(["1 days", "-1 days 23:00:00"])),
    (CLOCKS, arrow([None]), CLOCKS[0], arrow(CLOCKS[:1])),
    (["true", "false"], column([True, None]), 0.5, column([True, 0.5])),
    (["true", "false"], column(["true", None]), 1e-16, column(["true", "false"])),
    (
        CLOCKS,
        arrow([CLOCKS[0], None], pa.time32("s")),
        dt.time(0, 0, 0, 5),
        arrow([CLOCKS[0], dt.time(0, 0, 0, 5)]),
    ),
    (
        ZONED,
        column([ZONED[1], None], f"datetime64[s, {PARIS}]"),
        "2024-01-01 00:00:00.5Z",
        column([ZONED[1], dt.datetime(2024, 1, 1, 1, 0, 0, 500000, PARIS)]),
    ),
    (["true", "false"], polars([None]), "true", polars([True])),
    (["true", "false"], column(["true", "NA"]), 0.5, column(["true", "0.5"])),
]


@pytest.mark.parametrize(("fitted", "X", "value", "expected"), FILLINGS)
def test_a_column_is_widened_by_the_least(fitted, X, value, expected):
    assert_same(fill(column(fitted), X, column([value] * len(X))), expected)


def test_a_new_category_takes_its_place_in_the_order():
    fitted = column(SIZES, ordered(*SIZES))
    for make, kind in ((column, ordered), (polars, lambda *levels: pl.Enum(levels))):
        filled = fill(fitted, make(["L", None, None], kind("S", "L")), column(["L", "XS", "M"]))
        assert_same(filled, make(["L", "XS", "M"], kind(*SIZES)))


def test_an_arrow_dictionary_outgrows_its_codes():
    fitted = column([f"level {k}" for k in range(200)], "category")
    X = arrow(["level 0"] + [None] * 199, pa.dictionary(pa.int8(), pa.string()))
    filled = fill(fitted, X, fitted)["x"]
    assert filled.type.index_type == pa.int16()
    assert filled.to_pylist() == fitted["x"].tolist()


def test_arrays_are_widened_as_a_whole():
    masked = np.ma.masked_equal([[1, 9], [9, 2]], 9)
    assert_same(fill(NUMBERS, masked, NUMBERS[:2]), np.ma.masked_array([[1, 1], [1, 2]]))
    assert fill(NUMBERS, masked, NUMBERS[:2] / 2).tolist() == [[1, 0.5], [0.5, 2]]
    masked[0, 0] = LONG
    assert fill(NUMBERS, masked, NUMBERS[:2] / 2).tolist() == [[LONG, 0.5], [0.5, 2]]
    assert fill([["a"], ["long"]], np.array([["a"], [""]]), [["long"]] * 2)[1, 0] == "long"
    rows = [[1.5, "a"]]
    assert fill(rows, np.array([[2.5, np.nan]]), rows).tolist() == [[2.5, "a"]]


def test_a_code_of_no_level_is_refused():
    matrix, schema, form = learn(column(TOWNS))
    with pytest.raises(ValueError, match="no level of column 'x'"):
        form.write(matrix - 1, schema)


def test_a_form_survives_a_file(tmp_path):
    model = CARTRegressor()
    model._forms = [learn(X)[1:] for X in FRAMES.values()]
    save(model, path := tmp_path / "model.treecore")
    for (schema, form), X in zip(load(path)._forms, FRAMES.values(), strict=True):
        assert_same(form.write(read_table(X, schema, "model"), schema), X)


def test_a_form_needs_its_library_only_to_write(monkeypatch):
    matrix, schema, form = learn(FRAMES["pandas"])
    stored = pickle.dumps(form)
    for name in ("pandas", "polars", "pyarrow"):
        monkeypatch.setitem(sys.modules, name, None)
    form = pickle.loads(stored)
    with pytest.raises(ImportError, match="Install pandas"):
        form.write(matrix, schema)


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "os"},
        {"kind": "array"},
        {"n_columns": 2},
        {"labels": ()},
        {"columns": None},
        {"columns": (("os", ("named", "Int8"), (), None),)},
        {"columns": (("polars", ("named", 3), (), None),)},
        {"columns": (("polars", ("named", "read_csv"), (), None),)},
        {"columns": (("polars", ("named", "String"), (("eval", "1", ""),), None),)},
        {"columns": (("polars", ("named", "Date"), (("date", "x", ""),), None),)},
    ],
)
def test_a_damaged_form_is_refused(damage):
    matrix, schema, form = learn(polars([1]))
    with pytest.raises(ValueError, match=r"form|stored|kind of table"):
        Form._from_state(form._to_state() | damage).write(matrix, schema)


CELLS = (
    st.integers(-(2**53), 2**53),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
    st.sampled_from(TOWNS),
    st.dates(),
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
    st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
    st.times(),
    st.decimals(-(10**9), 10**9, places=3),
    st.dates().map(str),
)
MAKERS = st.sampled_from([column, lambda cells: column(cells, object), polars, arrow])


@settings(max_examples=60)
@given(
    st.one_of(*(st.lists(one, min_size=1, max_size=4) for one in CELLS)), MAKERS, MAKERS, st.data()
)
def test_any_column_is_written_and_filled_whoever_holds_it(cells, make, make_later, data):
    matrix, schema, form = learn(make(cells))
    np.testing.assert_array_equal(read_table(form.write(matrix, schema), schema, "model"), matrix)
    gaps = np.array([[data.draw(st.booleans())] for _ in cells])
    X = make_later([None if gap else cell for cell, (gap,) in zip(cells, gaps, strict=True)])
    filled = fill_gaps(X, schema, gaps, matrix)
    np.testing.assert_array_equal(read_table(filled, schema, "model"), matrix)
