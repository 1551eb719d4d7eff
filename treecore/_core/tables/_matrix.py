"""Input for models that need plain numbers: the same reader, under a schema of numbers alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.alerts import warn
from treecore._core.memory import check_memory
from treecore._core.state import Record, migration
from treecore._core.tables._columns import (
    Label,
    column_labels,
    describe_column,
    listing,
    match_columns,
    misplaced,
    record_columns,
)
from treecore._core.tables._learning import learn_type
from treecore._core.tables._reading import each_column, read_cells
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import (
    Matrix,
    as_table,
    choose_dtype,
    empty_matrix,
    plain_numbers,
    sparse_numbers,
)
from treecore._core.tables._types import ChangedColumnError, ColumnType
from treecore._core.tables._values import DURATION, EXACT_INTEGERS, NUMBER, TIME, as_float
from treecore._ext._runtime import find_non_finite

_FLOATS = (np.float64, np.float32)


def as_matrix(X: Any, name: str = "X", *, dtype: Any = _FLOATS) -> np.ndarray:
    """A C-ordered, dense, finite matrix, which may be the caller's own: never write to it.

    With a tuple of dtypes, input of any other dtype is converted to the first.
    """
    return _dense_numbers(X, name, dtype)[0]


def as_matrices(X: Any, Y: Any, *, dtype: Any = _FLOATS) -> tuple[np.ndarray, np.ndarray]:
    """`as_matrix` of two tables of the same columns. Y is X if it is None."""
    left, schema = _dense_numbers(X, "X", dtype)
    _warn_if_rounded(X, left, "X")
    if Y is None or Y is X:
        return left, left
    right, other = _dense_numbers(Y, "Y", dtype)
    _warn_if_rounded(Y, right, "Y")
    if left.shape[1] != right.shape[1]:
        raise ValueError(
            f"X and Y must have the same number of features, got {left.shape[1]} and "
            f"{right.shape[1]}."
        )
    if schema.labels and other.labels and (moved := misplaced(other.labels, schema.labels)):
        raise ValueError(
            f"The columns of X and Y must be in the same order. Out of place: {listing(moved)}."
        )
    for column in sorted(schema.kinds.keys() ^ other.kinds.keys()):
        warn(
            f"Of X and Y, one holds plain numbers in {schema.describe(column)}, and the other "
            "durations or times, which are read as seconds. Convert both alike."
        )
    return left, right


def read_numeric(
    estimator: Any, X: Any, name: str = "X", *, reset: bool, dtype: Any, checked: bool = False
) -> Matrix:
    """Numbers for an estimator, which records their columns (``reset``) or matches them.

    If ``checked``, they are those of `as_matrix`. Otherwise they may be CSR, NaN or infinite.
    """
    if checked:
        _refuse_sparse(X, name)
    if reset:
        matrix, schema = _learn_numbers(X, name, dtype, exact=True)
        record_numeric(estimator, schema)
    else:
        schema, owner = numeric_schema(estimator), type(estimator).__name__
        with _reading(name):
            X = as_table(X)
        match_columns(owner, schema.labels, schema.n_columns, column_labels(X), X.shape[1])
        with _reading(name):
            matrix = read_cells(X, schema, choose_dtype(X, _as_tuple(dtype)))
    return check_finite(densify(matrix), schema.labels, name) if checked else matrix


def record_numeric(estimator: Any, schema: Schema) -> None:
    estimator._schema = schema
    record_columns(estimator, schema.names, schema.n_columns)


def numeric_schema(estimator: Any) -> Schema:
    schema = vars(estimator).get("_schema")
    if not isinstance(schema, Schema) or schema.n_columns != estimator.n_features_in_:
        raise ValueError("The model's _schema does not agree with n_features_in_.")
    return schema


@migration("KernelGradientDescent", "RestrictedBoltzmannForest", to=3)
def _add_schema(record: Record) -> None:
    if "n_features_in_" in (state := record["attributes"]):
        names = state.get("feature_names_in_")
        state["_schema"] = Schema(state["n_features_in_"], names, is_known=False)


def is_finite(matrix: Matrix) -> bool:
    """Of a C-ordered or CSR matrix."""
    cells = matrix.reshape(-1) if isinstance(matrix, np.ndarray) else matrix.data
    return cells.dtype.kind != "f" or not any(find_non_finite(cells))


def check_finite(matrix: Matrix, labels: Sequence[Label] | None, name: str) -> Matrix:
    if is_finite(matrix):
        return matrix
    if sparse.issparse(matrix):
        column = matrix.indices[np.isfinite(matrix.data).argmin()]
        found = f"NaN or infinity in {describe_column(labels, column)}"
    else:
        row, column = np.argwhere(~np.isfinite(matrix))[0].tolist()
        kind = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        found = f"{kind} in {describe_column(labels, column)} (row {row})"
    raise ValueError(
        f"{name} contains {found}, and this model needs finite numbers. Impute or drop such values."
    )


def densify(matrix: Any) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return matrix
    n_bytes = matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize
    check_memory(n_bytes, "A dense copy of the sparse input", "Pass fewer rows.")
    return matrix.toarray(order="C")


def _dense_numbers(X: Any, name: str, dtype: Any) -> tuple[np.ndarray, Schema]:
    _refuse_sparse(X, name)
    matrix, schema = _learn_numbers(X, name, dtype, exact=False)
    return check_finite(densify(matrix), schema.labels, name), schema


def _learn_numbers(X: Any, name: str, dtypes: Any, *, exact: bool) -> tuple[Matrix, Schema]:
    """If ``exact``, warn of values that float64 merges."""
    with _reading(name):
        X = as_table(X)
        labels, dtype, types = column_labels(X), choose_dtype(X, _as_tuple(dtypes)), {}
        matrix = sparse_numbers(X, "csr", exact=exact)
        if matrix is None and (matrix := plain_numbers(X, dtype, exact=exact)) is None:
            matrix = empty_matrix(X, dtype)
            for column, cells, place in each_column(X, labels):
                if (kind := learn_type(cells, place, exact=exact).kind) in (DURATION, TIME):
                    types[column] = ColumnType(kind)
                matrix[:, column] = types.get(column, ColumnType()).read(cells, place)
    return matrix, Schema.of_types(X.shape[1], labels, types)


def _warn_if_rounded(given: Any, matrix: np.ndarray, name: str) -> None:
    """Name the first column of ``given`` whose integers changed on their way into ``matrix``."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "f":
        return
    if max(matrix.max(), -matrix.min()) < EXACT_INTEGERS:
        return
    table = as_table(np.array(given, object) if isinstance(given, list | tuple) else given)
    for _, cells, place in each_column(table, column_labels(table)):
        meanings = cells.distinct().meanings
        if any(kind == NUMBER and as_float(value) != value for kind, value in meanings):
            warn(
                f"{name} has integers in {place} that float64 cannot hold exactly, so they were "
                "rounded. Subtract an offset from that column."
            )
            return


def _refuse_sparse(X: Any, name: str) -> None:
    if sparse.issparse(X):
        raise TypeError(f"{name} is sparse, and dense data is required. Pass {name}.toarray().")


def _as_tuple(dtype: Any) -> tuple[Any, ...]:
    return dtype if isinstance(dtype, tuple) else (dtype,)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ChangedColumnError as error:
        raise ValueError(
            f"{name} has {error.found}, and this model needs numbers. Encode that column first."
        ) from None
    except (TypeError, ValueError) as error:
        if name != "X":
            error.args = (f"In {name}: {error}",)
        raise
