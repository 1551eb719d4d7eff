"""Input for models that need a plain matrix of finite numbers."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.tables._columns import (
    column_names,
    describe_column,
    match_fitted,
    record_columns,
)
from treecore._ext._runtime import find_non_finite

_LARGEST_EXACT = 2.0**53


def as_matrix(X: Any, name: str = "X", *, dtype: Any = (np.float64, np.float32)) -> np.ndarray:
    """A C-ordered, dense, finite matrix, which may be the caller's own: never write to it.

    With a tuple of dtypes, input of any other dtype is converted to the first.
    """
    names = column_names(X)
    dtypes = list(dtype) if isinstance(dtype, tuple) else [dtype]
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in dtypes):
        try:
            X = check_array(X, dtype=dtypes, ensure_all_finite=False, input_name=name)
        except ValueError:
            _refuse_text(X, name, names)
            raise
    matrix = np.require(X, requirements=["C", "A", "E"])
    if matrix.dtype.kind == "f" and any(find_non_finite(matrix.reshape(-1))):
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        found = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise ValueError(
            f"{name} contains {found} in {describe_column(names, column)} (row {row}), and this "
            "model needs finite numbers. Impute or drop such values."
        )
    return matrix


def read_matrix(
    estimator: Any, X: Any, *, reset: bool, dtype: Any = (np.float64, np.float32)
) -> np.ndarray:
    """`as_matrix` for an estimator, which records its columns (``reset``) or checks them."""
    names = column_names(X)
    if names is not None and not reset:
        match_fitted(estimator, names, len(names))
    matrix = as_matrix(X, dtype=dtype)
    if reset:
        record_columns(estimator, names, matrix.shape[1])
    elif names is None:
        match_fitted(estimator, None, matrix.shape[1])
    return matrix


def densify(matrix: Any) -> np.ndarray:
    if not sparse.issparse(matrix):
        return matrix
    n_bytes = matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize
    check_memory(n_bytes, "A dense copy of the sparse input", "Pass fewer rows.")
    return matrix.toarray(order="C")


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


def _refuse_text(X: Any, name: str, names: Sequence[str] | None) -> None:
    cells = np.asarray(X, dtype=object)
    for index, column in enumerate(cells.T if cells.ndim == 2 else ()):
        text = next((cell for cell in column if isinstance(cell, str)), None)
        if text is not None:
            raise ValueError(
                f"{name} has text in {describe_column(names, index)} ({text!r}), and this model "
                "needs numbers. Encode that column first."
            ) from None
