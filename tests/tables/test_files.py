"""Rows that went through a file keep their answers, whoever wrote it and whoever reads it."""

import datetime as dt
import io
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import csv, parquet

from treecore import CARTRegressor, TreeNTKRegressor

N_ROWS = 60
START = pd.Timestamp("2024-03-30")


def choose(*cells, dtype=None):
    return lambda rng: pd.Series(
        [cells[i] for i in rng.integers(len(cells), size=N_ROWS)], dtype=dtype
    )


def hours(rng):
    return pd.Series(pd.to_timedelta(rng.integers(100, size=N_ROWS), unit="h"))


# Every reader must get these right, however it types a slice.
PLAIN = {
    "float": lambda rng: pd.Series(rng.normal(size=N_ROWS).round(6)),
    "float32": choose(0.25, -1.5, 8, dtype="float32"),
    "integer": choose(-3, 0, 7, 10**12, dtype="Int64"),
    "flag": choose(True, False, dtype="boolean"),
    "object flag": choose(True, False, dtype=object),
    "decimal": choose(Decimal("1.10"), Decimal("2.25"), Decimal("-7.00")),
    "town": choose("Bern", "São Paulo", 'a "b", c', "東京"),
    "postcode": choose("00120", "00870", "K1A0B1", "9000", "1e3", "2.50"),
    "answer": choose("TRUE", "false", "maybe"),
    "due": choose("2024-01-05", "2024-03-01", "never", "soon", "later"),
    "slot": choose("08:00", "12:30", "open"),
    "code": choose(10, 20, 35, dtype="category"),
    "grade": choose(0.1, 0.2, 2.0, dtype="category"),
    "size": choose("S", "M", "10", dtype=pd.CategoricalDtype(["S", "10", "M", "L"], ordered=True)),
    "day": lambda rng: (START + 24 * hours(rng)).dt.date,
    "text day": lambda rng: (START + 24 * hours(rng)).dt.strftime("%Y-%m-%d"),
    "moment": lambda rng: START + hours(rng),
    "zoned": lambda rng: (START + hours(rng)).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "clock": choose(dt.time(8), dt.time(12, 30, 5), dt.time(23, 59)),
    "empty": lambda rng: pd.Series([None] * N_ROWS),
}
# A file, or its reader, can lose what these mean.
LOSSY = {
    "twin codes": choose("0120", "120", "x", "y"),
    "region": choose("NA", "EU", "None"),
    "serial": choose(str(2**62), str(2**62 + 1), "x", "y"),
    "band": lambda rng: pd.Series(pd.cut(rng.random(N_ROWS), [0, 0.5, 1]).rename_categories(str)),
    "month": lambda rng: (START + 240 * hours(rng)).dt.to_period("M"),
    "wait": hours,
}
READERS = {
    "pandas": (pd.read_csv, pd.read_parquet),
    "pandas on Arrow": (
        lambda file: pd.read_csv(file, dtype_backend="pyarrow"),
        lambda file: pd.read_parquet(file, dtype_backend="numpy_nullable"),
    ),
    "polars": (pl.read_csv, lambda file: pa.table(pl.read_parquet(file))),
    "polars with dates": (lambda file: pl.read_csv(file, try_parse_dates=True), pl.read_parquet),
    "Arrow": (csv.read_csv, parquet.read_table),
}


def through_files(X):
    """X as each reader gives it from each format."""
    text, binary = X.to_csv(index=False).encode(), X.to_parquet(index=False)
    for name, (read_csv, read_parquet) in READERS.items():
        for read, data in ((read_csv, text), (read_parquet, binary)):
            with warnings.catch_warnings(action="ignore"):  # polars, of pandas' own types
                table = read(io.BytesIO(data))
            yield name, table


def random_table(seed, names):
    rng = np.random.default_rng(seed)
    columns = {name: (PLAIN | LOSSY)[name](rng) for name in names}
    X = pd.DataFrame(columns).mask(rng.random((N_ROWS, len(names))) < rng.choice([0, 0.2]))
    # A CSV line with one empty cell is a blank line, which readers skip.
    return X.assign(anchor=rng.integers(2, size=N_ROWS)), rng.normal(size=N_ROWS)


def answer_or_message(model, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return model.predict(X), " ".join(str(one.message) for one in caught)
        except (TypeError, ValueError) as error:
            return None, str(error)


def tables(columns):
    return given(
        seed=st.integers(0, 2**32),
        names=st.lists(st.sampled_from(list(columns)), min_size=1, max_size=5, unique=True),
        start=st.integers(0, N_ROWS - 1),
        length=st.sampled_from([1, 1, 2, 3, 10, N_ROWS]),
    )


# In a kernel every cell moves the answer, so none can be misread unnoticed.
on_models = pytest.mark.parametrize(
    "kind", [pytest.param(CARTRegressor, marks=pytest.mark.slow), TreeNTKRegressor]
)


@on_models
@tables(PLAIN)
def test_a_slice_of_plain_columns_gets_its_answers_in_silence(kind, seed, names, start, length):
    X, y = random_table(seed, names)
    model, rows = kind().fit(X, y), slice(start, start + length)
    expected = model.predict(X)[rows]
    for reader, table in through_files(X[rows]):
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-7, err_msg=reader)


@on_models
@tables([*PLAIN, *LOSSY, *LOSSY])
def test_any_slice_gets_its_answers_or_a_message_with_the_column(kind, seed, names, start, length):
    X, y = random_table(seed, names)
    model, rows = kind().fit(X, y), slice(start, start + length)
    expected = model.predict(X)[rows]
    for reader, table in through_files(X[rows]):
        answers, message = answer_or_message(model, table)
        if answers is None or not np.allclose(answers, expected, atol=1e-7):
            assert any(f"column {name!r}" in message for name in LOSSY), (reader, message)


@pytest.mark.slow
@settings(max_examples=25)
@tables(PLAIN)
def test_a_model_of_one_readers_table_takes_the_others_slices(seed, names, start, length):
    X, y = random_table(seed, names)
    rows = slice(start, start + length)
    slices = list(through_files(X[rows]))
    for trainer, whole in through_files(X):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = TreeNTKRegressor().fit(whole, y)
        expected = model.predict(whole)[rows]
        for reader, table in slices:
            answers, message = answer_or_message(model, table)
            if answers is None or not np.allclose(answers, expected, atol=1e-7):
                message += " ".join(str(one.message) for one in caught)
                assert any(f"column {name!r}" in message for name in names), (trainer, reader)
