"""Cells that are read in bulk, against the same cells read one by one."""

import datetime as dt

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treecore._core.tables._cells import Distinct
from treecore._core.tables._values import EMPTY, as_float, meaning

MOMENTS = st.datetimes(dt.datetime(1000, 1, 1))
COLUMNS = [
    st.floats(allow_nan=False) | st.integers() | st.decimals(allow_nan=False),
    st.floats().map(str) | st.integers().map(" {:03}".format) | st.sampled_from(["1e3", "-Inf"]),
    MOMENTS.map(str)
    | MOMENTS.map(lambda moment: moment.isoformat(timespec="minutes"))
    | MOMENTS.map(lambda moment: moment.isoformat(timespec="microseconds") + "999")
    | MOMENTS.map(lambda moment: str(moment.date())),
]


@given(st.one_of(st.lists(cells, min_size=1, max_size=8) for cells in COLUMNS))
def test_a_column_in_bulk_means_what_its_cells_do(cells):
    parsed = Distinct(np.arange(len(cells)), cells).parsed
    kinds, values = zip(*map(meaning, cells), strict=True)
    assert set(kinds) - {EMPTY} <= {parsed.kind}
    np.testing.assert_array_equal(parsed.floats(), list(map(as_float, values)))


def test_what_only_numpy_would_parse_is_left_alone():
    for cell in ("today", "2024-02-30", "2024-01-01T10:00+09:00"):
        assert Distinct(np.zeros(1, int), [cell]).parsed is None
