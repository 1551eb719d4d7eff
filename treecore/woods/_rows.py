"""Input for Boltzmann forests: bits, or fractions that stand for the means of bits."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from treecore._core.memory import check_memory
from treecore._core.options import check_real
from treecore._core.tables import (
    Schema,
    column_names,
    describe_column,
    match_fitted,
    read_matrix,
    read_table,
    record_columns,
)
from treecore._ext.woods._boltzmann import Rows

# What stands for a missing cell in compiled code.
_GAP = -1.0


def read_threshold(binarize: Any) -> float | None:
    return None if binarize is None else check_real("binarize", binarize, alternatives="None")


def read_numbers(model: Any, X: Any, *, reset: bool) -> Any:
    """A finite C-ordered array or canonical CSR matrix. Bytes are not widened."""
    if not sparse.issparse(X):
        if type(X) is np.ndarray and X.dtype == np.bool_:
            X = X.view(np.uint8)
        return read_matrix(model, X, reset=reset, dtype=(np.float64, np.float32, np.uint8))
    matrix = read_table(X, Schema(max(1, X.shape[-1])), type(model).__name__)
    if not (finite := np.isfinite(matrix.data)).all():
        raise ValueError(
            f"X contains NaN or infinity in column {matrix.indices[finite.argmin()]}, and this "
            "model needs finite numbers. Impute or drop such values."
        )
    if reset:
        record_columns(model, None, matrix.shape[1])
    else:
        match_fitted(model, None, matrix.shape[1])
    return matrix


def read_rows(model: Any, X: Any, *, reset: bool, name: str = "X") -> Rows:
    """Check X. Nothing is thresholded until a tile is loaded."""
    threshold = read_threshold(model.binarize)
    matrix = read_numbers(model, X, reset=reset)
    if threshold is None:
        _check_unit_interval(matrix, column_names(X), name)
    return Rows(matrix, threshold)


def read_gaps(model: Any, X: Any) -> np.ndarray:
    """A float64 copy of the values that the model sees, negative where X is missing."""
    threshold, names = read_threshold(model.binarize), column_names(X)
    if sparse.issparse(X):
        X = densify(read_table(X, Schema(max(1, X.shape[-1])), type(model).__name__))
    gaps = check_array(X, dtype=np.float64, order="C", copy=True, ensure_all_finite="allow-nan")
    match_fitted(model, names, gaps.shape[1])
    missing = np.isnan(gaps)
    gaps[missing] = 0
    if threshold is None:
        _check_unit_interval(gaps, names, "X")
    return np.where(missing, _GAP, gaps if threshold is None else gaps > threshold)


def densify(matrix: Any) -> np.ndarray:
    if not sparse.issparse(matrix):
        return matrix
    n_bytes = matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize
    check_memory(n_bytes, "A dense copy of the sparse input", "Pass fewer rows.")
    return matrix.toarray(order="C")


def take_rows(rows: Rows, index: Any) -> Rows:
    taken = rows.array[index]
    return Rows(taken if sparse.issparse(taken) else np.ascontiguousarray(taken), rows.threshold)


def spread_rows(rows: Rows, most: int) -> Rows:
    """At most this many rows, evenly spaced."""
    return take_rows(rows, slice(None, None, -(-rows.n_rows // most)))


def values_of(rows: Rows) -> np.ndarray:
    """The dense values that compiled code sees, which compares in float64."""
    matrix = densify(rows.array)
    return matrix if rows.threshold is None else (matrix > np.float64(rows.threshold)).view("u1")


def is_in_unit_interval(matrix: Any) -> bool:
    cells = matrix.data if sparse.issparse(matrix) else matrix
    # As unsigned integers, floats keep their order and negative ones come last, so one pass
    # decides. Only -0.0 needs the second look.
    unsigned = f"u{cells.itemsize}"
    if cells.view(unsigned).max(initial=0) <= np.ones((), cells.dtype).view(unsigned):
        return True
    return bool(cells.min() >= 0 and cells.max() <= 1)


def _check_unit_interval(matrix: Any, names: list[str] | None, name: str) -> None:
    if not is_in_unit_interval(matrix):
        row, column = divmod(int(((matrix < 0) + (matrix > 1)).argmax()), matrix.shape[1])
        raise ValueError(
            f"{name} must hold values in [0, 1], got {matrix[row, column]} in "
            f"{describe_column(names, column)} (row {row}). Scale {name} to that range, or set "
            "binarize to a threshold."
        )
