"""The options that place the bins of GridCART and InfCART."""

import datetime as dt
import math
from typing import Any

import numpy as np

from treecore._core.options import bad_option, is_real
from treecore._core.tables import Schema, microseconds

MOST_BINS = 2**16


def read_bounds(bounds: Any, schema: Schema) -> np.ndarray:
    """Each feature's (low, high) in the units of the matrix, with NaN where the data decide."""
    limits = np.full((schema.n_columns, 2), np.nan)
    if bounds is None:
        return limits
    expected = (
        f"None, a pair (low, high) or {schema.n_columns} such pairs, of finite numbers, dates for "
        "date columns, or None, with low < high"
    )
    try:
        given = np.array(bounds)
        given = given.astype(object if given.dtype.kind != "M" else "datetime64[us]")
        if given.shape == (2,):
            limits[:] = [_read_limit(limit, is_date=False) for limit in given]
            limits[list(schema.dates)] = np.nan
        else:
            for column, pair in zip(range(schema.n_columns), given, strict=True):
                low, high = (_read_limit(limit, column in schema.dates) for limit in pair)
                limits[column] = low, high
    except (TypeError, ValueError, OverflowError):
        raise bad_option("bounds", bounds, expected) from None
    limits[list(schema.orders)] = np.nan
    if (limits[:, 0] >= limits[:, 1]).any():
        raise bad_option("bounds", bounds, expected)
    return limits


def _read_limit(limit: Any, is_date: bool) -> float:
    if limit is None:
        return math.nan
    if isinstance(limit, np.datetime64):
        limit = limit.astype("datetime64[us]").item()
    if is_date and isinstance(limit, dt.date):
        return microseconds(limit)
    if not is_date and is_real(limit) and math.isfinite(limit):
        return float(limit)
    raise ValueError
