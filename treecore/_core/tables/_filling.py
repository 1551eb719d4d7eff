"""A copy of a table with some cells replaced, and all the others exactly as they were given."""

from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.tables._libraries import NumPy, as_frame, as_series, column_of, stack
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import as_table
from treecore._core.tables._writing import (
    check_codes,
    examples_of,
    narrowest,
    write_categories,
    write_cells,
)


def fill_gaps(X: Any, schema: Schema, gaps: np.ndarray, matrix: np.ndarray) -> Any:
    """X, with the cells that ``matrix`` codes wherever ``gaps`` is true and it is not NaN.

    X is any table that `read_table` reads by this schema. A column keeps its type if that holds
    the new cells, and otherwise gets the least wider one that holds them and the old.
    """
    table = as_table(X)
    if not tuple(table.shape) == gaps.shape == matrix.shape == (len(gaps), schema.n_columns):
        raise ValueError(
            f"X, its gaps and their values must have one shape, of {schema.n_columns} columns, "
            f"got {table.shape}, {gaps.shape} and {matrix.shape}."
        )
    gaps = gaps & ~np.isnan(matrix)
    if sparse.issparse(table):
        return _fill_sparse(table, gaps, matrix)
    if not isinstance(table, np.ndarray):
        frame = _fill_frame(*as_frame(table), schema, gaps, matrix)
        return (
            frame.combine_chunks().to_batches()[0] if type(X).__name__ == "RecordBatch" else frame
        )
    if not np.ma.isMaskedArray(X):
        return _fill_array(table, schema, gaps, matrix)
    filled = _fill_array(X.filled(0) if X.dtype.kind in "biu" else table, schema, gaps, matrix)
    fill_value = X.fill_value if filled.dtype == X.dtype else None
    return np.ma.MaskedArray(filled, np.ma.getmaskarray(X) & ~gaps, fill_value=fill_value)


def _fill_column(
    library: NumPy, column: Any, schema: Schema, at: int, gaps: np.ndarray, matrix: np.ndarray
) -> Any:
    found, is_gap = schema.types[at], gaps[:, at]
    numbers = check_codes(matrix[is_gap, at], schema, at)
    if parts := library.split(column):
        categories, codes, coding = parts
        categories, moved, new = write_categories(library, categories, coding, found, numbers)
        codes = moved[codes]
        codes[is_gap] = new
        return library.unite(categories, codes, coding)
    rows, examples = np.arange(len(column)), examples_of(library, column, found)
    column, rows[is_gap] = write_cells(library, column, found, numbers, examples)
    return library.take(column, rows)


def _fill_frame(X: Any, name: str, schema: Schema, gaps: np.ndarray, matrix: np.ndarray) -> Any:
    filled = X.copy() if name == "pandas" else X.clone() if name == "polars" else X.slice()
    for at in np.flatnonzero(gaps.any(axis=0)).tolist():
        column = _fill_column(*column_of(X, name, at), schema, at, gaps, matrix)
        if name == "pandas":
            filled.isetitem(at, as_series(column).set_axis(X.index))
        elif name == "polars":
            filled.replace_column(at, column.alias(X.columns[at]))
        else:
            filled = filled.set_column(at, X.field(at).with_type(column.type), column)
    if name == "pyarrow" and filled.schema != X.schema and (notes := X.schema.metadata):
        # pandas would cast a widened column back to the type that it noted.
        return filled.replace_schema_metadata({k: v for k, v in notes.items() if k != b"pandas"})
    return filled


def _fill_array(X: np.ndarray, schema: Schema, gaps: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if X.dtype.kind in "biuf" and schema.is_numeric:
        values = narrowest(matrix[gaps], X.dtype)
        if _is_lossless(X, values.dtype):
            filled = X.astype(values.dtype)
            filled[gaps] = values
            return filled
    columns = list(X.T)
    for at in np.flatnonzero(gaps.any(axis=0)).tolist():
        columns[at] = _fill_column(NumPy(), columns[at], schema, at, gaps, matrix)
    return stack(columns)


def _fill_sparse(X: Any, gaps: np.ndarray, matrix: np.ndarray) -> Any:
    if not gaps.any():
        return X.copy()
    cells, values = X.tocoo(), narrowest(matrix[gaps], X.dtype)
    is_kept, is_stored = ~gaps[cells.row, cells.col], values != 0
    if not _is_lossless(cells.data[is_kept], values.dtype):
        raise ValueError(
            "X has integers that float64 cannot hold, and fractions to go beside them. Pass a "
            "dense array or a data frame."
        )
    old, new = (cells.data, cells.row, cells.col), (values, *np.nonzero(gaps))
    data, *places = (np.append(a[is_kept], b[is_stored]) for a, b in zip(old, new, strict=True))
    filled = type(cells)((data, tuple(places)), shape=X.shape)
    return filled.tobsr(X.blocksize) if X.format == "bsr" else filled.asformat(X.format)


def _is_lossless(numbers: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(invalid="ignore"):
        return dtype == numbers.dtype or NumPy().equal(
            numbers, numbers.astype(dtype).astype(numbers.dtype)
        )
