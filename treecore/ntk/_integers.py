"""A warning for integers that float64 cannot hold."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables import column_names, describe_column

_LARGEST_EXACT = 2.0**53


def warn_of_rounded_integers(given: Any, matrix: np.ndarray, name: str) -> None:
    """Name the first column of ``given`` whose integers changed on their way into ``matrix``."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "f":
        return
    if max(matrix.max(), -matrix.min()) < _LARGEST_EXACT:
        return
    if nw.dependencies.is_into_dataframe(given):
        columns = [column.to_numpy() for column in nw.from_native(given).iter_columns()]
    else:
        columns = list(np.asarray(given, dtype=None if hasattr(given, "dtype") else object).T)
    for index, (column, floats) in enumerate(zip(columns, matrix.T, strict=True)):
        large = np.abs(floats) >= _LARGEST_EXACT
        pairs = zip(column[large].tolist(), floats[large].tolist(), strict=True)
        if any(isinstance(cell, int) and cell != rounded for cell, rounded in pairs):
            place = describe_column(column_names(given), index)
            warn(
                f"{name} has integers in {place} that float64 cannot hold exactly, so they were "
                "rounded. Subtract an offset from that column.",
            )
            return
