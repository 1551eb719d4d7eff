"""Columns of text numbered in compiled code, against a dict."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore._ext._distinct import number_arrow_text, number_strings

# Cells that agree in their first or last bytes, at lengths around those where the layouts change.
TEXTS = st.builds(
    lambda before, middle, after: "x" * before + middle + "x" * after,
    st.sampled_from([0, 7, 11, 15, 16, 23]),
    st.text("ab\0é", max_size=2),
    st.sampled_from([0, 1, 9]),
)


def numbered(cells):
    distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
    codes = {cell: code for code, cell in enumerate(distinct)}
    return [codes.get(cell, -1) for cell in cells], distinct


@given(st.lists(st.lists(st.none() | TEXTS, max_size=20), min_size=1, max_size=3), st.data())
def test_text_is_numbered_by_first_rows_in_every_layout(chunks, data):
    cells = [cell for chunk in chunks for cell in chunk]
    start = data.draw(st.integers(0, len(cells)))
    rows = slice(start, data.draw(st.integers(start, len(cells))))
    kinds = (pa.string(), pa.large_string(), pa.string_view())
    columns = [pa.chunked_array(chunks, kind) for kind in kinds]
    columns.append(pl.concat([pl.Series(chunk, dtype=pl.String) for chunk in chunks]))
    for column in columns:
        codes, distinct = number_arrow_text(column[rows])
        assert (codes.tolist(), distinct) == numbered(cells[rows])
    if found := number_strings([math.nan, *cells]):
        assert (found[0].tolist(), found[1]) == numbered([None, *cells])
    assert bool(found) == any(cell is not None for cell in cells)


def test_many_distinct_cells_outgrow_the_table():
    numbers = np.random.default_rng(0).integers(20_000, size=30_000)
    cells = [f"{number:>{number % 40}}" for number in numbers.tolist()]
    codes, distinct = number_arrow_text(pa.chunked_array([cells[:9000], cells[9000:]]))
    assert (codes.tolist(), distinct) == numbered(cells)


def test_what_is_not_plain_text_is_left_alone():
    for column in ([1], [b"a"], pa.array(["a"]).dictionary_encode()):
        assert number_arrow_text(pa.chunked_array([column])) is None
    for cell in (1.0, b"a", np.str_("a"), pd.NA):
        assert number_strings(["a", cell]) is None


def test_offsets_beyond_the_text_are_refused():
    offsets = pa.py_buffer(np.int32([0, 900, 2]))
    column = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])
    with pytest.raises(ValueError, match="not a valid Arrow array"):
        number_arrow_text(pa.chunked_array([column]))
