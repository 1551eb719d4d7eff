"""Whatever a user gives as X, as an array, a sparse matrix or a frame; and its numbers in bulk."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from treecore._core.memory import check_memory
from treecore._core.tables._learning import warn_if_merged
from treecore._core.tables._values import EXACT_INTEGERS

# A dense array, or a SciPy sparse array or matrix.
Matrix = Any
Dtypes = tuple[Any, ...]

MAX_ROWS = 2**30 - 1
MAX_COLUMNS = 2**28 - 1
_FOLDED_CELLS = 2048


def as_table(X: Any) -> Any:
    """A non-empty 2-D array, sparse matrix or data frame."""
    if type(X) is not np.ndarray and not sparse.issparse(X):
        X = _from_other(X)
    shape = tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array or a data frame as X, got shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row."
        )
    for length, unit, most in zip(
        shape, ("sample", "feature"), (MAX_ROWS, MAX_COLUMNS), strict=True
    ):
        if length == 0:
            raise ValueError(
                f"X is empty: found 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )
        if length > most:
            raise ValueError(f"X has {length:,} {unit}s, and the limit is {most:,}.")
    return X


def select_rows(X: Any, rows: np.ndarray) -> Any:
    """Some rows of any table, as a table that is read in the same way."""
    X = as_table(X)
    if nw.dependencies.is_pandas_like_dataframe(X):
        return X.iloc[rows]
    if nw.dependencies.is_pyarrow_table(X):
        X = without_views(X, nw.dependencies.get_pyarrow())
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)[rows].to_native()
    return (X.tocsr() if sparse.issparse(X) else X)[rows]


def choose_dtype(X: Any, dtypes: Dtypes) -> Any:
    """The table's own dtype if it is listed, and else the first."""
    own = None
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        own = np.dtype(np.uint8) if X.dtype == np.bool_ else X.dtype
    elif nw.dependencies.is_pandas_dataframe(X):
        own = _common_dtype({getattr(dtype, "subtype", dtype) for dtype in _dtypes(X)})
    return own if own is not None and own in dtypes else dtypes[0]


def plain_numbers(X: Any, dtype: Any, *, exact: bool) -> np.ndarray | None:
    """A dense X in one conversion, if it holds only numbers and booleans.

    Without a ``dtype`` it is float32 or float64. If ``exact``, float64 must hold every number.
    """
    numbers = X if isinstance(X, np.ndarray) else _frame_numbers(X, dtype, exact)
    if numbers is None or numbers.dtype.kind not in "biuf":
        return None
    is_wide = numbers.dtype.kind in "iu" and numbers.itemsize == 8
    if exact and (numbers.itemsize > 8 or (is_wide and _has_long_numbers(numbers))):
        return None
    if dtype is not None:
        is_bits = numbers.dtype == np.bool_ and dtype == np.uint8
        return np.require(numbers.view(np.uint8) if is_bits else numbers, dtype, ["C", "A", "E"])
    dtype = np.promote_types(numbers.dtype, np.float32) if numbers.itemsize < 8 else np.float64
    return numbers if numbers.dtype == dtype and numbers.flags.aligned else numbers.astype(dtype)


def sparse_numbers(X: Any, layout: str, *, exact: bool) -> Matrix | None:
    """A sparse matrix, or a frame that omits only zeros, with sorted, distinct indices."""
    if sparse.issparse(X):
        return _canonical(X, layout, exact)
    if not nw.dependencies.is_pandas_dataframe(X) or not hasattr(X.dtypes.iloc[0], "fill_value"):
        return None
    dtypes = _dtypes(X)
    if not all(getattr(dtype, "fill_value", None) in (0,) for dtype in dtypes):
        return None
    if (common := _common_dtype({dtype.subtype for dtype in dtypes})) is None:
        return None
    if len(dtypes) > 1:
        X = X.astype(nw.dependencies.get_pandas().SparseDtype(common, common.type(0)))
    return _canonical(X.sparse.to_coo(), layout, exact)


def reduce_columns(function: np.ufunc, X: np.ndarray) -> np.ndarray:
    """``function.reduce(X, axis=0)``, for a function such as the minimum that ignores order."""
    # NumPy starts a loop for each row of a C-ordered array, so short rows are laid end to end.
    fold = _FOLDED_CELLS // max(X.shape[1], 1)
    if X.flags.c_contiguous and 1 < fold < len(X) and X.size:
        end = len(X) - len(X) % fold
        folded = function.reduce(X[:end].reshape(end // fold, -1), axis=0)
        X = np.vstack([folded.reshape(fold, -1), X[end:]])
    return function.reduce(X, axis=0)


def empty_matrix(X: Any, dtype: Any) -> np.ndarray:
    """Room for X as float64, by rows if the model asks for a ``dtype``."""
    check_memory(8 * X.shape[0] * X.shape[1], "X as a dense matrix", "Pass fewer rows or columns.")
    return np.empty(X.shape, order="F" if dtype is None else "C")


def _from_other(X: Any) -> Any:
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        return arrow.Table.from_batches([X])
    if nw.dependencies.is_into_dataframe(X):
        return X
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}). Collect it first.")
    if isinstance(X, list | tuple) and np.ma.MaskedArray in set(map(type, X)):
        X = np.ma.stack(X)
    if isinstance(X, np.ma.MaskedArray):
        return _unmask(X)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of X must all have the same length: {error}") from None
    if not array.ndim and not isinstance(X, np.ndarray):
        raise ValueError(
            f"Expected a 2D array or a data frame as X, got {type(X).__name__}. Reshape your data "
            "into a table, or pass the one that this was made from."
        )
    # NumPy gives all cells one type: text beside text, a date beside a date, or a rounded float.
    has_own_types = isinstance(X, list | tuple) and array.size and isinstance(X[0], list | tuple)
    kind = array.dtype.kind
    if has_own_types and (kind in "mM" or (kind == "f" and _has_long_numbers(array))):
        return np.asarray(X, dtype=object)
    return np.asarray(X, dtype=object) if kind in "US" else array


def without_views(table: Any, arrow: Any) -> Any:
    """polars exports text as views, from which Arrow cannot take rows."""
    plain = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    if "_view" not in "".join(map(str, set(table.schema.types))):
        return table

    def without(kind: Any) -> Any:
        if arrow.types.is_dictionary(kind):
            return arrow.dictionary(kind.index_type, without(kind.value_type), kind.ordered)
        return plain.get(str(kind), kind)

    return table.cast(arrow.schema(one.with_type(without(one.type)) for one in table.schema))


def _unmask(X: np.ma.MaskedArray) -> np.ndarray:
    if not np.ma.is_masked(X):
        return np.asarray(X.data)
    if X.dtype.kind in "fmMUS":
        missing = {"f": "nan", "m": "NaT", "M": "NaT"}.get(X.dtype.kind, "")
        return np.where(X.mask, np.array(missing).astype(X.dtype), X.data)
    is_small = X.dtype.kind in "biu" and not _has_long_numbers(X.filled(0))
    return np.where(X.mask, np.nan if is_small else None, X.data)  # type: ignore[arg-type]


def _dtypes(X: Any) -> set[Any]:
    return set(X.dtypes.tolist())


def _common_dtype(dtypes: set[Any]) -> np.dtype | None:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return np.result_type(*dtypes)
    return None


def _frame_numbers(X: Any, dtype: Any, exact: bool) -> np.ndarray | None:
    X = nw.to_native(X, pass_through=True)
    if nw.dependencies.is_pandas_dataframe(X):
        dtypes = _dtypes(X)
        # A category's kind is "O", whatever its levels are.
        if not all(one.kind in "biuf" and getattr(one, "itemsize", 8) <= 8 for one in dtypes):
            return None
        has_integers = any(one.kind in "iu" and getattr(one, "itemsize", 8) == 8 for one in dtypes)
        if (common := _common_dtype(dtypes)) is not None:
            numbers = X.to_numpy(dtype or (common if common.kind == "f" else np.float64))
        elif any(hasattr(one, "fill_value") for one in dtypes):
            return None
        elif len(X) == 1 and not any(hasattr(one, "pyarrow_dtype") for one in dtypes):
            # pandas converts nullable columns one by one, which takes longer than picking cells.
            numbers = X.iloc[0].to_numpy(np.float64, na_value=np.nan)[None]
        else:
            numbers = X.to_numpy(np.float64, na_value=np.nan)
    elif nw.dependencies.is_polars_dataframe(X):
        polars = nw.dependencies.get_polars()
        kinds: set[Any] = set(map(type, X.dtypes))
        if not all(k.is_integer() or k.is_float() or k is polars.Boolean for k in kinds):
            return None
        has_integers = any(kind.is_integer() for kind in kinds)
        # Casting costs microseconds a column, and one type needs none to be exact.
        is_ready = kinds in ({polars.Int64}, {polars.Float64})
        numbers = (
            (X if is_ready else X.cast(polars.Float64)).to_numpy().astype(np.float64, copy=False)
        )
    elif nw.dependencies.is_pyarrow_table(X):
        types, kinds = nw.dependencies.get_pyarrow().types, set(X.schema.types)
        if not all(
            types.is_integer(k) or types.is_floating(k) or types.is_boolean(k) for k in kinds
        ):
            return None
        has_integers = any(map(types.is_integer, kinds))
        numbers = np.array([column.to_numpy() for column in X.columns], dtype=np.float64).T
    else:
        return None
    return None if exact and has_integers and _has_long_numbers(numbers) else numbers


def _has_long_numbers(numbers: np.ndarray) -> bool:
    low, high = np.fmin.reduce(numbers, axis=None), np.fmax.reduce(numbers, axis=None)
    return max(-float(low), float(high)) >= EXACT_INTEGERS


def _canonical(X: Any, layout: str, exact: bool) -> Any:
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X is {X.dtype}.")
    if X.format in ("csr", "csc"):
        # SciPy trusts these arrays, and so does our compiled code. Its check may change
        # attributes, so it gets a new object around the same arrays.
        try:
            X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
    X = X.asformat(layout)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    is_narrow = X.dtype == np.float32 or (not X.data.size and X.dtype.itemsize < 4)
    data = np.require(X.data, np.float32 if is_narrow else np.float64, ["C", "A"])
    if exact and data.size:
        warn_if_merged(X.data, data, "a column")
    indices, indptr = (np.ascontiguousarray(part) for part in (X.indices, X.indptr))
    return type(X)((data, indices, indptr), shape=X.shape)
