"""Input for models that need plain numbers: the same reader, under a schema of numbers alone."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.tables._columns import (
    column_names,
    describe_column,
    match_fitted,
    record_columns,
)
from treecore._core.tables._reading import Matrix, as_table, choose_dtype, read_cells
from treecore._core.tables._schema import ChangedColumnError, Schema
from treecore._ext._runtime import find_non_finite

_FLOATS = (np.float64, np.float32)
_LARGEST_EXACT = 2.0**53


def as_matrix(X: Any, name: str = "X", *, dtype: Any = _FLOATS) -> np.ndarray:
    """A C-ordered, dense, finite matrix, which may be the caller's own: never write to it.

    With a tuple of dtypes, input of any other dtype is converted to the first.
    """
    if sparse.issparse(X):
        raise TypeError(f"{name} is sparse, and dense data is required. Pass {name}.toarray().")
    names = column_names(X)
    return check_finite(densify(_read_numbers(X, names, name, dtype)), names, name)


def read_numeric(
    estimator: Any, X: Any, name: str = "X", *, reset: bool, dtype: Any, checked: bool = False
) -> Matrix:
    """Numbers for an estimator, which records their columns (``reset``) or matches them.

    If ``checked``, they are those of `as_matrix`. Otherwise they may be CSR, NaN or infinite.
    """
    names = column_names(X)
    if names is not None and not reset:
        match_fitted(estimator, names, len(names))
    matrix = as_matrix(X, name, dtype=dtype) if checked else _read_numbers(X, names, name, dtype)
    if reset:
        record_columns(estimator, names, matrix.shape[1])
    elif names is None:
        match_fitted(estimator, None, matrix.shape[1])
    return matrix


def is_finite(matrix: Matrix) -> bool:
    """Of a C-ordered or CSR matrix."""
    cells = matrix.reshape(-1) if isinstance(matrix, np.ndarray) else matrix.data
    return cells.dtype.kind != "f" or not any(find_non_finite(cells))


def check_finite(matrix: Matrix, names: Sequence[str] | None, name: str) -> Matrix:
    if is_finite(matrix):
        return matrix
    if sparse.issparse(matrix):
        column = matrix.indices[np.isfinite(matrix.data).argmin()]
        found = f"NaN or infinity in {describe_column(names, column)}"
    else:
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        kind = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        found = f"{kind} in {describe_column(names, column)} (row {row})"
    raise ValueError(
        f"{name} contains {found}, and this model needs finite numbers. Impute or drop such values."
    )


def densify(matrix: Any) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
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
                "rounded. Subtract an offset from that column."
            )
            return


def _read_numbers(X: Any, names: list[str] | None, name: str, dtype: Any) -> Matrix:
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in dtypes:
        return np.require(X, requirements=["C", "A", "E"])
    try:
        table = as_table(X)
        return read_cells(table, Schema(table.shape[1], names), choose_dtype(X, dtypes))
    except ChangedColumnError as error:
        raise ValueError(
            f"{name} has {error.found}, and this model needs numbers. Encode that column first."
        ) from None
    except (TypeError, ValueError) as error:
        if name != "X":
            error.args = (f"In {name}: {error}",)
        raise
