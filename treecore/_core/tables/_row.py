"""A frame of one row, read cell by cell: a column costs far more to set up than a cell to read.

Only cells that can draw no message are read here. Any other sends the row down the usual way.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.tables._schema import Schema

_NUMBERS = {bool, int, float, type(None), *(np.dtype(code).type for code in "?bBhHiIlLqQefd")}


def read_row(X: Any, schema: Schema) -> np.ndarray | None:
    """As float64, if the row has only numbers for numbers, and levels spelt as in ``fit``."""
    if schema.spellings is None:
        return None
    try:
        if (cells := _cells(X, schema)) is None:
            return None
        for column, codes in schema.spellings.items():
            if type(cell := cells[column]) is str:
                cells[column] = codes[cell]
            elif cell is None or (type(cell) is float and cell != cell):
                cells[column] = codes[None]
            else:
                return None
        if not set(map(type, cells)) <= _NUMBERS:
            return None
        row = np.array([cells], dtype=np.float64)
    except (KeyError, ValueError, OverflowError):
        return None
    if schema.empty:
        row[:, schema.empty] = np.nan
    return row


def _cells(X: Any, schema: Schema) -> list[Any] | None:
    if nw.dependencies.is_polars_dataframe(X):
        # polars panics at a date that Python cannot hold.
        kinds: set[Any] = set(map(type, X.dtypes))
        has_dates = any(kind.is_temporal() or kind.is_nested() for kind in kinds)
        return None if has_dates else list(X.row(0))
    if nw.dependencies.is_pyarrow_table(X):
        (batch,) = (batch for batch in X.to_batches() if len(batch))
        return [column.to_pylist()[0] for column in batch.columns]
    # A pandas frame of plain numbers is converted quicker as a whole.
    if schema.is_plain or not nw.dependencies.is_pandas_dataframe(X):
        return None
    pandas = nw.dependencies.get_pandas()
    # pandas cannot make objects of all Arrow's types, and warns as it joins sparse cells.
    if {pandas.ArrowDtype, pandas.SparseDtype} & set(map(type, X.dtypes.tolist())):
        return None
    return [None if cell is pandas.NA else cell for cell in X.iloc[0].tolist()]
