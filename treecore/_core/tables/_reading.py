"""Input for every model: any table, as a matrix of numbers and the schema that explains it.

The matrix is float32 or float64, dense with any strides or sparse with sorted, distinct indices.
It may be the caller's own, so nothing writes to it. A model that works row by row gives the
``dtypes`` that it takes, float64 first: its matrix is C-ordered or CSR, and a dense one keeps X's
own dtype if that is listed. Booleans count as uint8, so bits are never widened.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.options import bad_option, is_int
from treecore._core.tables._cells import Cells, Distinct, read_columns
from treecore._core.tables._columns import (
    Label,
    column_labels,
    describe_column,
    match_columns,
    names_of,
)
from treecore._core.tables._learning import extend_type, learn_type
from treecore._core.tables._row import read_row
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import (
    Dtypes,
    Matrix,
    as_table,
    choose_dtype,
    empty_matrix,
    plain_numbers,
    reduce_columns,
    sparse_numbers,
)
from treecore._core.tables._text import warn_if_misread, warn_of_twins
from treecore._core.tables._types import ColumnType
from treecore._core.tables._values import EMPTY

# Gets the index, type, rows of each level, declaredness and name of a column that was not listed.
Judge = Callable[[int, ColumnType, np.ndarray, bool, str], None]


def _judge(_: int, found: ColumnType, counts: np.ndarray, declared: bool, place: str) -> None:
    warn_if_misread(found, counts, declared, place)


def learn_table(
    X: Any,
    categorical_features: Any = "auto",
    *,
    dtypes: Dtypes | None = None,
    judge: Judge = _judge,
) -> tuple[Matrix, Schema]:
    """Read training data. Without ``dtypes``, sparse input comes back by columns (CSC)."""
    X = as_table(X)
    labels, n_columns, dtype = column_labels(X), X.shape[1], dtypes and choose_dtype(X, dtypes)
    listed = listed_columns(categorical_features, labels, n_columns)
    if listed and sparse.issparse(X):
        raise ValueError("categorical_features needs dense X or a data frame, got sparse X.")
    if not listed:
        numbers = sparse_numbers(X, "csr" if dtypes else "csc", exact=True)
        if numbers is not None or (numbers := plain_numbers(X, dtype, exact=True)) is not None:
            types = dict.fromkeys(_empty_columns(numbers), ColumnType(EMPTY))
            return numbers, Schema.of_types(n_columns, labels, types)

    matrix, types = empty_matrix(X, dtype), {}
    for column, cells, place in each_column(X, labels):
        found = types[column] = _learn_column(cells, place, categorical_features, column in listed)
        codes = matrix[:, column] = found.read(cells, place)
        if not found.levels:
            continue
        counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(found.levels))
        types[column] = found.counted(counts)
        if column not in listed:
            judge(column, found, counts, isinstance(cells, Distinct) and cells.declared, place)
    return matrix, Schema.of_types(n_columns, labels, types)


def read_table(
    X: Any,
    schema: Schema,
    owner: str,
    *,
    dtypes: Dtypes | None = None,
    labels: Sequence[Label] | None = None,
    needs_names: bool = True,
) -> Matrix:
    """Read new rows as the training data was read. Sparse input comes back by rows (CSR).

    ``labels`` are X's `column_labels`, if the caller has them already. Unless it ``needs_names``,
    a table without any draws no warning.
    """
    X = _matched_table(X, schema, owner, labels, needs_names)
    return read_cells(X, schema, dtypes and choose_dtype(X, dtypes))


def read_cells(X: Any, schema: Schema, dtype: Any) -> Matrix:
    """The matrix of what `as_table` gave, whose columns are known to be the schema's."""
    is_row = X.shape[0] == 1 and not isinstance(X, np.ndarray) and dtype in (None, np.float64)
    if is_row and (row := read_row(X, schema)) is not None:
        return row
    if schema.is_plain or sparse.issparse(X):
        if (numbers := sparse_numbers(X, "csr", exact=False)) is not None:
            return _blank_sparse(numbers, schema.empty) if schema.empty else numbers
        if (numbers := plain_numbers(X, dtype, exact=False)) is not None:
            if not all(_is_empty(numbers[:, column]) for column in schema.empty):
                numbers = numbers.astype(np.promote_types(numbers.dtype, np.float32))
                numbers[:, schema.empty] = np.nan
            return numbers
    matrix = empty_matrix(X, dtype)
    for column, cells, place in each_column(X, schema.labels or column_labels(X)):
        matrix[:, column] = schema.types[column].read(cells, place)
    return matrix


def extend_table(
    X: Any, schema: Schema, categorical_features: Any, owner: str
) -> tuple[Matrix, Schema]:
    """Read more training data, which may bring new levels, and values for an empty column."""
    X, gaps = _matched_table(X, schema, owner), schema.gaps
    if (schema.levels or schema.empty) and not sparse.issparse(X):
        listed = listed_columns(categorical_features, schema.labels, schema.n_columns)
        types = {
            column: _learn_column(cells, place, categorical_features, column in listed)
            if column in schema.empty
            else extend_type(schema.types[column], cells, place)
            for column, cells, place in each_column(X, schema.labels)
        }
        for column in schema.levels.keys() - listed:
            if types[column] != schema.types[column]:
                warn_of_twins(types[column], schema.describe(column))
        schema = Schema.of_types(schema.n_columns, schema.labels, types)
    matrix = read_cells(X, schema, None)
    if gaps is not None and (gaps := gaps | find_gaps(matrix)) != schema.gaps:
        schema = schema.replace(gaps=gaps)
    return matrix.tocsc() if sparse.issparse(matrix) else matrix, schema


def find_gaps(matrix: Matrix) -> set[int]:
    """The columns that have a missing cell."""
    if sparse.issparse(matrix):
        if not np.isnan(matrix.data).any():
            return set()
        cells = matrix.tocoo()
        return set(np.unique(cells.col[np.isnan(cells.data)]).tolist())
    # A minimum is NaN if any cell is.
    return set(np.flatnonzero(np.isnan(reduce_columns(np.minimum, matrix))).tolist())


def find_text(X: Any) -> set[int]:
    """The columns that would be read as levels, though no type declares them categories."""
    X = as_table(X)
    return {
        column
        for column, cells, place in (() if sparse.issparse(X) else each_column(X, column_labels(X)))
        if isinstance(cells, Distinct) and not cells.declared
        if learn_type(cells, place, exact=False).levels
    }


def distinct_cells(X: Any, columns: Collection[int]) -> dict[int, list[Any]]:
    """What `type_of_cells` needs of one part of a table."""
    X = as_table(X)
    return {
        column: cells.distinct().cells
        for column, cells, _ in each_column(X, column_labels(X))
        if column in columns
    }


def type_of_cells(cells: list[Any], place: str, *, is_listed: bool) -> ColumnType:
    """The type of a column of objects that has these cells."""
    return learn_type(Distinct(np.arange(len(cells)), cells), place, is_listed=is_listed)


def each_column(X: Any, labels: Sequence[Label] | None) -> Iterator[tuple[int, Cells, str]]:
    """Each column's index, cells, and name in a message."""
    places = [describe_column(labels, column) for column in range(X.shape[1])]
    return zip(range(len(places)), read_columns(X, places), places, strict=True)


def listed_columns(option: Any, labels: Sequence[Label] | None, n_columns: int) -> set[int]:
    """Those that ``categorical_features`` picks by name or by place."""
    if option is None or (isinstance(option, str) and option in ("auto", "from_dtype")):
        return set()
    if isinstance(option, str) or not np.iterable(option):
        expected = "'auto', 'from_dtype', None, or a list of column names, indices or booleans"
        raise bad_option("categorical_features", option, expected)
    items = list(option)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise bad_option("categorical_features", option, f"a mask of {n_columns} booleans")
        return set(np.flatnonzero(items).tolist())
    return {find_column("categorical_features", item, labels, n_columns) for item in items}


def find_column(option: str, column: Any, labels: Sequence[Label] | None, n_columns: int) -> int:
    """The index of a column that an option gives by name or by index."""
    if isinstance(column, str) and labels is not None and labels.count(column) == 1:
        return labels.index(column)
    if is_int(column) and 0 <= column < n_columns:
        return int(column)
    raise ValueError(
        f"{option} holds {column!r}, which is neither the name of a column of X nor an index "
        f"from 0 to {n_columns - 1}."
    )


def _learn_column(cells: Cells, place: str, option: Any, is_listed: bool) -> ColumnType:
    """scikit-learn's two words for ``categorical_features`` change how a category type is read."""
    if isinstance(cells, Distinct) and cells.declared:
        if isinstance(option, str) and option == "from_dtype":
            is_listed = True
        elif option is None and all(isinstance(cell, Real) for cell in cells.cells):
            cells = Distinct(cells.codes, cells.cells)
    return learn_type(cells, place, is_listed=is_listed)


def _matched_table(
    X: Any,
    schema: Schema,
    owner: str,
    labels: Sequence[Label] | None = None,
    needs_names: bool = True,
) -> Any:
    X = as_table(X)
    labels, fitted = labels or column_labels(X), schema.labels
    if (labels is None and not needs_names) or (schema.named_later and not names_of(labels)):
        fitted = None
    match_columns(owner, fitted, schema.n_columns, labels, X.shape[1])
    if not schema.is_numeric and sparse.issparse(X):
        raise ValueError(f"{owner} was fitted on categories or dates, so X cannot be sparse.")
    return X


def _empty_columns(numbers: Matrix) -> list[int]:
    if not sparse.issparse(numbers):
        gaps = np.flatnonzero(np.isnan(numbers[0])).tolist()
        return [column for column in gaps if _is_empty(numbers[:, column])]
    if not np.isnan(numbers.data).any():
        return []
    cells = numbers.tocoo()
    return np.flatnonzero(np.bincount(cells.col[np.isnan(cells.data)]) == cells.shape[0]).tolist()


def _is_empty(column: np.ndarray) -> bool:
    # A column that merely starts with a gap shows a value early.
    return bool(np.isnan(column[:256]).all() and np.isnan(column).all())


def _blank_sparse(matrix: Any, columns: list[int]) -> Any:
    blanks = sparse.csr_array(
        (np.full(len(columns), np.nan, matrix.dtype), columns, [0, len(columns)]),
        shape=(1, matrix.shape[1]),
    )
    return sparse_numbers(matrix + blanks[np.zeros(matrix.shape[0], int)], "csr", exact=False)
