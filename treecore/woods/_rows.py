"""Input for Boltzmann forests: bits, or fractions that stand for the means of bits."""

from typing import Any

import numpy as np

from treecore._core.columns import column_names, describe_column
from treecore._core.matrix import read_matrix
from treecore._core.options import check_real
from treecore._ext.woods._boltzmann import Rows


def read_threshold(binarize: Any) -> float | None:
    return None if binarize is None else check_real("binarize", binarize, alternatives="None")


def read_rows(model: Any, X: Any, *, reset: bool) -> Rows:
    """Check X. Bytes are not widened and nothing is thresholded until a tile is loaded."""
    threshold = read_threshold(model.binarize)
    if type(X) is np.ndarray and X.dtype == np.bool_:
        X = X.view(np.uint8)
    matrix = read_matrix(model, X, reset=reset, dtype=(np.float64, np.float32, np.uint8))
    if threshold is None and not _is_in_unit_interval(matrix):
        row, column = divmod(int(np.argmax((matrix < 0) | (matrix > 1))), matrix.shape[1])
        raise ValueError(
            f"X must hold values in [0, 1], got {matrix[row, column]} in "
            f"{describe_column(column_names(X), column)} (row {row}). Scale X to that range, or "
            "set binarize to a threshold."
        )
    return Rows(matrix, threshold)


def as_values(matrix: np.ndarray, threshold: float | None) -> np.ndarray:
    """The values that compiled code sees, which compares in float64."""
    return matrix if threshold is None else matrix > np.float64(threshold)


def _is_in_unit_interval(matrix: np.ndarray) -> bool:
    # As unsigned integers, floats keep their order and negative ones come last, so one pass
    # decides. Only -0.0 needs the second look.
    unsigned = f"u{matrix.itemsize}"
    if matrix.view(unsigned).max() <= np.ones((), matrix.dtype).view(unsigned):
        return True
    return bool(matrix.min() >= 0 and matrix.max() <= 1)
