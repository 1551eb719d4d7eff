"""Input for every model: any table, as a matrix of numbers and the schema that explains it.

The matrix is float32 or float64, dense with any strides or sparse with sorted, distinct indices.
It may be the caller's own, so nothing writes to it. A model that works row by row gives the
``dtypes`` that it takes, float64 first: its matrix is C-ordered or CSR, and a dense one keeps X's
own dtype if that is listed. Booleans count as uint8, so bits are never widened.
"""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from treecore._core.options import bad_option, is_auto, is_int
from treecore._core.tables._cells import (
    Cells,
    Dates,
    Level,
    Levels,
    as_floats,
    as_levels,
    as_microseconds,
    frame_columns,
    read_array,
)
from treecore._core.tables._columns import column_names, describe_column, match_columns
from treecore._core.tables._schema import UNSEEN, Schema
from treecore._core.tables._text import parse_dates, warn_if_misread

# A dense array, or a SciPy sparse array or matrix.
Matrix = Any
Dtypes = tuple[Any, ...]

MAX_ROWS = 2**30 - 1
MAX_COLUMNS = 2**28 - 1


def learn_table(
    X: Any, categorical_features: Any = "auto", *, dtypes: Dtypes | None = None
) -> tuple[Matrix, Schema]:
    """Read training data. Without ``dtypes``, sparse input comes back by columns (CSC)."""
    names, dtype = column_names(X), dtypes and choose_dtype(X, dtypes)
    X = as_table(X)
    n_columns = X.shape[1]
    listed = _listed_columns(categorical_features, names, n_columns)
    if sparse.issparse(X):
        if listed:
            raise ValueError("categorical_features needs dense X or a data frame, got sparse X.")
        return _canonical(X, "csr" if dtypes else "csc"), Schema(n_columns, names)
    if not listed and (numbers := _plain_numbers(X, dtype)) is not None:
        return numbers, Schema(n_columns, names)

    matrix = np.empty(X.shape, order="F" if dtype is None else "C")
    levels: dict[int, list[Level]] = {}
    dates = []
    for column, cells in enumerate(_columns(X, names)):
        label = describe_column(names, column)
        if isinstance(cells, Dates):
            ticks = as_microseconds(cells.values, label)
            if column not in listed:
                matrix[:, column] = ticks
                dates.append(column)
                continue
            cells = as_levels(ticks)
        elif not isinstance(cells, Levels):
            if column not in listed:
                matrix[:, column] = as_floats(cells.values, label)
                continue
            cells = as_levels(cells.values)
        elif not cells.declared and column not in listed:
            if (parsed := parse_dates(cells)) is not None:
                matrix[:, column] = parsed
                dates.append(column)
                continue
            warn_if_misread(cells, label)
        # Sorted, so that the model does not depend on how the caller's library coded the levels.
        levels[column] = sorted(set(cells.levels))
        codes = {level: code for code, level in enumerate(levels[column])}
        matrix[:, column] = cells.spread([codes[level] for level in cells.levels])
    return matrix, Schema(n_columns, names, levels, dates)


def read_table(X: Any, schema: Schema, owner: str, *, dtypes: Dtypes | None = None) -> Matrix:
    """Read new rows as the training data was read. Sparse input comes back by rows (CSR)."""
    names, dtype = column_names(X), dtypes and choose_dtype(X, dtypes)
    X = as_table(X)
    match_columns(owner, schema.names, schema.n_columns, names, X.shape[1])
    if not schema.is_numeric and sparse.issparse(X):
        raise ValueError(f"{owner} was fitted on categories or dates, so X cannot be sparse.")
    return read_cells(X, schema, dtype)


def read_cells(X: Any, schema: Schema, dtype: Any) -> Matrix:
    """The matrix of what `as_table` gave, whose columns are known to be the schema's."""
    if sparse.issparse(X):
        return _canonical(X, "csr")
    if schema.is_numeric and (numbers := _plain_numbers(X, dtype)) is not None:
        return numbers
    matrix = np.empty(X.shape, order="F" if dtype is None else "C")
    for column, cells in enumerate(_columns(X, schema.names)):
        matrix[:, column] = schema.encode(column, cells)
    return matrix


def extend_table(X: Any, schema: Schema, owner: str) -> tuple[Matrix, Schema]:
    """Read more training data. New levels follow the known ones, which keep their codes."""
    matrix = read_table(X, schema, owner)
    if sparse.issparse(matrix):
        return matrix.tocsc(), schema
    if not any((matrix[:, column] == UNSEEN).any() for column in schema.levels):
        return matrix, schema
    levels = dict(schema.levels)
    for column, cells in enumerate(_columns(as_table(X), schema.names)):
        if column in levels:
            levels[column] += schema.unseen_levels(column, cells)
    schema = Schema(schema.n_columns, schema.names, levels, schema.dates)
    return read_table(X, schema, owner), schema


def find_text(X: Any, categorical_features: Any) -> tuple[set[int], set[int]]:
    """The columns that the option lists, and those whose text is neither dates nor declared."""
    names, X = column_names(X), as_table(X)
    return _listed_columns(categorical_features, names, X.shape[1]), {
        column
        for column, cells in enumerate(() if sparse.issparse(X) else _columns(X, names))
        if isinstance(cells, Levels) and not cells.declared and parse_dates(cells) is None
    }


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
    if nw.dependencies.is_pandas_like_dataframe(X):
        return X.iloc[rows]
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)[rows].to_native()
    return (X.tocsr() if sparse.issparse(X) else as_table(X))[rows]


def choose_dtype(X: Any, dtypes: Dtypes) -> Any:
    own = getattr(X, "dtype", None)
    if isinstance(X, np.ndarray):
        own = np.dtype(np.uint8) if own == np.bool_ else own
    elif _is_plain_frame(X, "biuf") and X.shape[1]:
        own = np.result_type(*set(X.dtypes))
    return own if isinstance(own, np.dtype) and own in dtypes else dtypes[0]


def _is_plain_frame(X: Any, kinds: str) -> bool:
    return nw.dependencies.is_pandas_dataframe(X) and all(
        isinstance(dtype, np.dtype) and dtype.kind in kinds for dtype in set(X.dtypes)
    )


def _from_other(X: Any) -> Any:
    if nw.dependencies.is_pandas_dataframe(X) and X.shape[1]:
        all_sparse = all(getattr(dtype, "fill_value", None) == 0 for dtype in X.dtypes)
        return X.sparse.to_coo() if all_sparse else X
    if nw.dependencies.is_into_dataframe(X):
        return X
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}). Collect it first.")
    if isinstance(X, np.ma.MaskedArray):
        return np.where(X.mask, np.nan if X.dtype.kind in "biuf" else None, X.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of X must all have the same length: {error}") from None
    # NumPy turns numbers beside text into text.
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array


def _plain_numbers(X: Any, dtype: Any) -> np.ndarray | None:
    """X without a pass over its columns, if it is all numbers: as ``dtype``, or else exactly."""
    if not isinstance(X, np.ndarray):
        if not _is_plain_frame(X, "f" if dtype is None else "biuf"):
            return None
        X = X.to_numpy(dtype)
    if X.dtype.kind not in "biuf":
        return None
    if dtype is not None:
        is_bits = X.dtype == np.bool_ and dtype == np.uint8
        return np.require(X.view(np.uint8) if is_bits else X, dtype, ["C", "A", "E"])
    if X.itemsize > 8:
        return None
    if X.dtype.kind in "iu" and X.itemsize == 8 and max(-int(X.min()), X.max()) > 2**53:
        return None
    dtype = np.promote_types(X.dtype, np.float32)
    return X if X.dtype == dtype and X.flags.aligned else X.astype(dtype)


def _columns(X: Any, names: Any) -> Iterator[Cells]:
    labels = [describe_column(names, column) for column in range(X.shape[1])]
    return map(read_array, X.T, labels) if isinstance(X, np.ndarray) else frame_columns(X, labels)


def _canonical(X: Any, layout: str) -> Any:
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
    data = X.data
    if data.dtype != np.float32 and data.size:
        data = as_floats(data, "a column" if layout == "csc" else None)
    data = np.require(data, np.promote_types(data.dtype, np.float32), ["C", "A"])
    indices, indptr = (np.ascontiguousarray(part) for part in (X.indices, X.indptr))
    return type(X)((data, indices, indptr), shape=X.shape)


def _listed_columns(option: Any, names: list[str] | None, n_columns: int) -> set[int]:
    if is_auto(option):
        return set()
    if isinstance(option, str) or not np.iterable(option):
        expected = "'auto', or a list of column names, indices or booleans"
        raise bad_option("categorical_features", option, expected)
    items = list(option)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise bad_option("categorical_features", option, f"a mask of {n_columns} booleans")
        return set(np.flatnonzero(items).tolist())
    return {find_column("categorical_features", item, names, n_columns) for item in items}


def find_column(option: str, column: Any, names: Any, n_columns: int) -> int:
    """The index of a column that an option gives by name or by index."""
    if isinstance(column, str) and names is not None and column in names:
        return int(names.index(column))
    if is_int(column) and 0 <= column < n_columns:
        return int(column)
    raise ValueError(
        f"{option} holds {column!r}, which is neither the name of a column of X nor an index "
        f"from 0 to {n_columns - 1}."
    )
