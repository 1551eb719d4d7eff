"""Targets and sample weights, from lists, arrays and the columns of any frame library."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from treecore._core.alerts import warn
from treecore._core.tables import EXACT_INTEGERS, as_objects, is_missing

# Under this mean weight, a model that counts weights as rows sees too few of them.
LIGHT = 0.2
_TEXT = {str, np.str_}


def read_y(y: Any, n_rows: int, *, several_outputs: bool = False) -> np.ndarray:
    """``y`` as an array of one dimension, or of one or two if ``several_outputs``."""
    array = _check_shape(as_array(y), n_rows, several_outputs)
    if isinstance(y, list | tuple) and array.dtype == object:
        for column in array.reshape(n_rows, -1).T:
            _spell_numbers_among_text(column)
    return array


def read_numbers(y: Any, n_rows: int, *, several_outputs: bool = False) -> np.ndarray:
    """Finite float64 regression targets, C-ordered."""
    return _finite_floats("y", _check_shape(as_array(y, numbers=True), n_rows, several_outputs))


def as_array(values: Any, name: str = "y", *, numbers: bool = False) -> np.ndarray:
    """The caller's own values, with None or NaN for a null or a masked cell.

    Columns of different types give objects, unless they are wanted as ``numbers``.
    """
    if values is None and name == "y":
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if type(values) is np.ndarray:
        return values
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse, and dense data is required. Pass {name}.toarray().")
    if isinstance(values, list | tuple) and np.ma.MaskedArray in set(map(type, values)):
        values = np.ma.stack(values)
    if np.ma.is_masked(values):
        cells = as_objects(np.asarray(values).ravel()).reshape(values.shape)
        return np.where(values.mask, np.array(None), cells)
    if isinstance(values, list | tuple):
        return _from_list(values, name)
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    if nw.dependencies.is_pandas_dataframe(values):
        columns = [_from_pandas(column) for _, column in values.items()]
    elif nw.dependencies.is_polars_lazyframe(values):
        raise TypeError(f"{name} is a lazy frame ({type(values).__name__}). Collect it first.")
    elif nw.dependencies.is_into_dataframe(values):
        columns = list(map(_from_series, nw.from_native(values, eager_only=True).iter_columns()))
    elif hasattr(values, "isna") and hasattr(values, "to_numpy"):
        return _from_pandas(values)
    elif nw.dependencies.is_into_series(values):
        return _from_series(nw.from_native(values, series_only=True))
    else:
        return np.asarray(values)
    dtypes = {column.dtype for column in columns}
    if len(dtypes) > 1 and not (numbers and all(dtype.kind in "biuf" for dtype in dtypes)):
        columns = list(map(as_objects, columns))
    return np.column_stack(columns) if columns else np.empty((len(values), 0))


def read_weights(sample_weight: Any, n_rows: int, *, signed: bool = False) -> np.ndarray | None:
    """Finite float64 weights, not all zero, and none negative unless ``signed``. Or None."""
    if sample_weight is None:
        return None
    weights = as_array(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have one entry a row, shape ({n_rows},), got {weights.shape}."
        )
    weights = _finite_floats("sample_weight", weights)
    if weights.min() < 0 and not signed:
        row = int(weights.argmin())
        raise ValueError(f"sample_weight must not be negative, got {weights[row]} in row {row}.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one must be non-zero.")
    return weights


def scale_weights(weights: np.ndarray | None) -> tuple[np.ndarray | None, float]:
    """Weights below 2, or None if all are equal, and the unit that restores them exactly."""
    if weights is None:
        return None, 1.0
    heaviest = float(weights.max())
    if weights.min() == heaviest:
        return None, heaviest
    unit = math.ldexp(1, math.frexp(heaviest)[1] - 1)
    with np.errstate(under="ignore"):
        return weights / unit, unit


def warn_if_light(weights: np.ndarray, unit: float, effect: str) -> None:
    """For a model that counts weights as rows. They are positive, and in this ``unit``."""
    if float(weights.mean()) * unit < LIGHT:
        warn(
            f"sample_weight adds up to only {weights.sum() * unit:.3g} over {len(weights):,} rows, "
            f"and a weight of 1 counts as one row, so {effect}. Scale the weights to a mean of 1."
        )


def _check_shape(y: np.ndarray, n_rows: int, several_outputs: bool) -> np.ndarray:
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers.")
    if y.ndim == 2 and y.shape[1] == 1 and not several_outputs:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        y = y[:, 0]
    if y.ndim != 1 and not (several_outputs and y.ndim == 2 and y.shape[1]):
        shapes = "(rows,) or (rows, outputs)" if several_outputs else "(rows,), a 1d array"
        raise ValueError(f"y must have shape {shapes}, got shape {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(y)}."
        )
    return y


def _from_list(values: list[Any] | tuple[Any, ...], name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length: {error}") from None
    # NumPy makes text of whatever lies beside text, even of NaN, and may round long integers.
    if array.dtype.kind in "US" or (
        array.dtype.kind == "f" and (abs(array) >= np.float64(EXACT_INTEGERS)).any()
    ):
        cells = np.array(values, dtype=object)
        return array if cells.tolist() == array.tolist() else cells
    return array


def _spell_numbers_among_text(column: np.ndarray) -> None:
    kinds = set(map(type, column))
    others = kinds - _TEXT
    are_numbers = all(issubclass(kind, int | float | np.number | np.bool_) for kind in others)
    if others and others != kinds and are_numbers and not any(map(is_missing, column)):
        warn("y mixes text and numbers, so all its labels are read as text. Give them one type.")
        column[:] = column.astype(str)


def _from_pandas(column: Any) -> np.ndarray:
    array = np.asarray(column)
    if isinstance(column.dtype, np.dtype) or not (missing := np.asarray(column.isna())).any():
        return array
    return np.where(missing, np.array(None), as_objects(array))


def _from_series(series: Any) -> np.ndarray:
    native, dtype = series.to_native(), series.dtype
    if dtype in (nw.Int128, nw.UInt128):
        return np.array(series.to_list())
    if series.null_count() or dtype == nw.Decimal or getattr(dtype, "time_zone", None):
        return as_objects(series.to_list())
    if series.implementation.is_pyarrow() and dtype == nw.Categorical and len(series):
        # Arrow cannot decode a dictionary of string views, as polars exports them.
        parts = [as_array(part.dictionary)[part.indices.to_numpy()] for part in native.chunks]
        return np.concatenate(parts)
    return np.asarray(native)


def _finite_floats(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "cMm":
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}.")
    if values.dtype == object and {np.datetime64, np.timedelta64} & set(map(type, values.flat)):
        raise ValueError(f"{name} must hold real numbers, got dates or durations.")
    try:
        floats = np.require(values, np.float64, ["C", "A", "E"])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, with none missing: {error}") from None
    if not (finite := np.isfinite(floats)).all():
        place = tuple(np.argwhere(~finite)[0])
        found, why = "infinity", ""
        if np.isnan(floats[place]):
            found, why = "NaN", " Its value is missing or masked."
        raise ValueError(
            f"Input {name} contains {found} in row {place[0]}.{why} Drop or mend that row."
        )
    return floats
