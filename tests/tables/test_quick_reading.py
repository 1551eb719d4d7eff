"""The quick ways to read a frame, against the same cells as an array of Python objects."""

import datetime as dt
import itertools
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treecore._core.tables import Schema, _cells, as_table, learn_table, read_table
from treecore._core.tables._row import read_row

NAMES = ["whole", "real", "flag", "town", "size", "mark", "void"]
SCHEMA = Schema(
    7,
    NAMES,
    {3: ["Bern", "Oslo", "7"], 5: ["NA", "EU"]},
    orders={4: ["S", "M"]},
    kinds={6: "empty"},
)
COLUMNS = {
    "whole": st.none() | st.integers(-(2**63), 2**63 - 1),
    "real": st.none() | st.floats(width=32),
    "flag": st.none() | st.booleans(),
    "town": st.sampled_from(["Bern", "Oslo", "7", None, " oslo", "Rome", "null"]),
    "size": st.sampled_from(["S", "M", "M", None, "XL"]),
    "mark": st.sampled_from(["NA", "EU", "EU", None]),
    "void": st.none() | st.floats(),
}
TYPES = [pa.int64(), pa.float32(), pa.bool_(), *[pa.string()] * 3, pa.float64()]


def frames(rows, names, *, wrapped=True):
    """The same table from each library, in each of its types: Arrow's in pandas if ``wrapped``."""
    schema = pa.schema((name, TYPES[NAMES.index(name)]) for name in names)
    table = pa.Table.from_pylist(rows, schema)
    text = [one.name for one in schema if one.type == pa.string()]
    polars, pandas = pl.from_arrow(table), table.to_pandas()
    yield from (table, table.to_batches()[0], polars, pandas, polars.to_arrow())
    yield polars.cast(dict.fromkeys(text, pl.Categorical))
    if wrapped:
        yield table.to_pandas(types_mapper=pd.ArrowDtype)
        yield polars.to_arrow(compat_level=pl.CompatLevel.newest()).to_pandas(
            types_mapper=pd.ArrowDtype
        )
    nullable = [pd.Int64Dtype(), pd.Float32Dtype(), pd.BooleanDtype(), pd.StringDtype("python")]
    yield table.to_pandas(types_mapper=dict(zip(TYPES, nullable, strict=False)).get)
    yield pandas.astype(dict.fromkeys(text, object))
    spare = ["unused", "Bern", "Oslo", "7", " oslo", "Rome", "null", "S", "M", "XL", "NA", "EU"]
    yield pandas.astype(dict.fromkeys(text, pd.CategoricalDtype(spare)))


def reading(X, schema):
    """The matrix, and each warning up to its examples, whose order is the reader's."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        matrix = read_table(X, schema, "The model")
    return matrix, [str(one.message)[:30] for one in caught if "feature names" not in str(one)]


@settings(max_examples=60)
@given(st.lists(st.fixed_dictionaries(COLUMNS), min_size=1, max_size=3), st.booleans())
def test_frames_are_read_as_their_cells_are(rows, is_plain):
    schema = Schema(3, NAMES[:3]) if is_plain else SCHEMA
    for some in (rows, rows[:1]):
        objects = np.array([[row[name] for name in schema.names] for row in some], dtype=object)
        expected, messages = reading(objects, schema)
        for X in frames(some, schema.names):
            matrix, given = reading(X, schema)
            np.testing.assert_array_equal(matrix, expected)
            assert given == messages


def test_a_plain_row_is_read_cell_by_cell():
    row = dict(zip(NAMES, [3, None, True, None, "M", "NA", 1.0], strict=True))
    for X in frames([row], NAMES, wrapped=False):
        expected = [[3, np.nan, 1, np.nan, 1, 0, np.nan]]
        np.testing.assert_array_equal(read_row(as_table(X), SCHEMA), expected)


def test_a_row_of_nullable_numbers_keeps_each_cell_whatever_their_common_type():
    cells = {"Int8": -128, "UInt8": 255, "Int32": 2**24 + 1, "UInt64": 2**64 - 1, "boolean": True}
    cells |= {"Float32": 0.5, "Float64": 0.1, "int64": -(2**40) - 1, "bool": True, "float32": 1.5}
    for nullable, other in itertools.product(list(cells)[:7], cells):
        for first in (cells[nullable], None):
            X = pd.DataFrame(
                {"a": pd.array([first], nullable), "b": pd.array([cells[other]], other)}
            )
            expected = np.array([[first, cells[other]]], dtype=float)
            np.testing.assert_array_equal(read_table(X, Schema(2, ["a", "b"]), "It"), expected)


def test_a_row_of_sparse_columns_with_several_fill_values_draws_no_warning():
    columns = {"a": [0, 3, 0, 1], "b": [np.nan, 1, 2, np.nan], "c": list("xyxy")}
    X = pd.DataFrame({name: pd.arrays.SparseArray(cells) for name, cells in columns.items()})
    matrix, schema = learn_table(X)
    np.testing.assert_array_equal(read_table(X[:1], schema, "It"), matrix[:1])


def test_a_row_of_the_wrong_kind_is_refused_by_name():
    far = pl.DataFrame({"a": pl.Series([2**30]).cast(pl.Date)})
    others = (pl.DataFrame({"a": [cell]}) for cell in ("x", dt.date(2024, 1, 1)))
    for X in (far, *others):
        for table in (X, X.to_arrow()):
            with pytest.raises(ValueError, match="column 'a' held numbers"):
                read_table(table, Schema(1, ["a"]), "The model")


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["c", "unused", "b", "a"])], ids=str)
def test_long_polars_categories_are_read_by_their_codes(kind):
    cells = np.random.default_rng(0).choice(["a", "b", "c", None], _cells._FEW_ROWS + 1).tolist()
    X = pl.DataFrame(
        {"a": pl.Series(["other" if kind == pl.Categorical else "a", *cells], dtype=kind)}
    )[1:]
    (matrix, schema), (head, short) = learn_table(X), learn_table(X[:100])
    assert schema.types[0] == short.types[0]
    np.testing.assert_array_equal(matrix[:100], head)
    np.testing.assert_array_equal(matrix, read_table(X.cast(pl.String), schema, "The model"))


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
def test_a_lone_time_in_pandas_is_not_taken_for_its_count(dtype):
    X = pd.DataFrame({"a": np.array([5], dtype)})
    for frame in (X, X.astype("category")):
        assert read_row(frame, Schema(1, ["a"], kinds={0: "empty"})) is None
        assert read_row(frame.assign(b="x"), Schema(2, ["a", "b"], {1: ["x"]})) is None


def test_a_row_may_follow_an_empty_chunk():
    table = pa.table({"a": pa.chunked_array([[], [2.0], []], pa.float64()), "b": [3]})
    np.testing.assert_array_equal(read_row(table, Schema(2)), [[2, 3]])
