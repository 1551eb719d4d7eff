"""What kind of table a model was fitted on, so that it can write new rows as such a table."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from treecore._core.options import check_choice, check_int
from treecore._core.state import Stored, stored_as
from treecore._core.tables._cells import as_objects
from treecore._core.tables._dtypes import Spec, describe_numpy, is_spec
from treecore._core.tables._libraries import (
    LIBRARIES,
    CategoryType,
    NumPy,
    as_frame,
    as_series,
    column_of,
    stack,
)
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import as_table
from treecore._core.tables._spelling import PARSERS, Packed, pack, unpack
from treecore._core.tables._writing import (
    check_codes,
    examples_of,
    narrowest,
    write_categories,
    write_cells,
)

# Its library and type; then its examples and None, or its categories and their coding.
Column = tuple[str, Spec, tuple[Packed, ...], CategoryType | None]

_SPARSE = {
    name: getattr(sparse, name)
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for name in (f"{layout}_array", f"{layout}_matrix")
}
# The libraries that write the columns of each kind of table, its own first.
_KINDS = dict.fromkeys(("array", "masked", *_SPARSE), ("numpy",)) | {
    "pandas": ("pandas", "pyarrow"),
    "polars": ("polars",),
    "pyarrow": ("pyarrow",),
    "RecordBatch": ("pyarrow",),
}


@stored_as("TableForm")
class Form(Stored):
    """The ``kind`` of a table, its labels and its column types, as plain data.

    An array of plain numbers has one of ``columns`` for all. A frame's ``labels`` have a row for
    each level of its header: the name of that level, and then the label of each column.
    """

    def __init__(
        self,
        kind: str,
        n_columns: int,
        columns: tuple[Column, ...],
        labels: tuple[tuple[Packed, ...], ...] = (),
    ) -> None:
        self.kind = check_choice("The kind of table", kind, tuple(_KINDS))
        self.n_columns = check_int("The number of columns", n_columns, 1)
        self.columns, self.labels = columns, labels
        try:
            is_whole = self._is_whole()
        except (TypeError, ValueError, LookupError):
            is_whole = False
        if not is_whole:
            raise ValueError("The labels or the column types of the table's form are damaged.")

    @classmethod
    def of(cls, X: Any, schema: Schema) -> Self:
        """Of the table from which `learn_table` made this schema."""
        table, n_columns = as_table(X), schema.n_columns
        labels: list[list[Any]] = []
        if sparse.issparse(table):
            name, kind = "numpy", f"{X.format}_{'matrix' if sparse.isspmatrix(X) else 'array'}"
        elif isinstance(table, np.ndarray):
            name, kind = "numpy", "masked" if np.ma.isMaskedArray(X) else "array"
            table = X.filled(0) if kind == "masked" and X.dtype.kind in "biu" else table
        else:
            table, name = as_frame(table)
            kind = "RecordBatch" if type(X).__name__ == "RecordBatch" else name
            if name == "pandas":
                levels = map(table.columns.get_level_values, range(table.columns.nlevels))
                labels = [[level.name, *level] for level in levels]
            else:
                labels = [[None, *(table.columns if name == "polars" else table.column_names)]]
        if name == "numpy" and table.dtype.kind in "biuf" and schema.is_numeric:
            return cls(kind, n_columns, ((name, describe_numpy(table.dtype), (), None),))
        columns = []
        for at, found in enumerate(schema.types):
            library, column = column_of(table, name, at)
            column, _, coding = library.split(column) or (column, None, None)
            cells = library.cells(column) if coding else examples_of(library, column, found)
            spec = library.describe(library.dtype(column))
            columns.append((library.name, spec, tuple(map(pack, cells)), coding))
        return cls(kind, n_columns, tuple(columns), tuple(tuple(map(pack, row)) for row in labels))

    def write(self, matrix: np.ndarray, schema: Schema) -> Any:
        """The table that `read_table` reads as this matrix, rounded to each column's type."""
        if matrix.shape[1:] != (self.n_columns,) or schema.n_columns != self.n_columns:
            raise ValueError(f"Expected {self.n_columns} columns, got shape {matrix.shape}.")
        matrix = np.asfortranarray(matrix) if self.labels else matrix
        names = sorted({_KINDS[self.kind][0], *(column[0] for column in self.columns)})
        libraries = {name: _library(name) for name in names}
        library = libraries[_KINDS[self.kind][0]]
        try:
            starts = [_start(libraries[column[0]], *column[1:]) for column in self.columns]
            labels = [[unpack(*label) for label in row] for row in self.labels]
        except tuple(error for one in libraries.values() for error in one.errors) as error:
            raise ValueError(f"A stored label or column type cannot be made: {error}.") from None
        if library.name == "numpy" and starts[0][0].dtype.kind in "biuf" and schema.is_numeric:
            numbers = np.where(np.isnan(matrix), 0, matrix) if self.kind == "masked" else matrix
            return self._array(narrowest(numbers, starts[0][0].dtype, rounds=True), matrix)
        if len(self.columns) != self.n_columns:
            raise ValueError("The table's form does not agree with its schema.")

        columns = []
        for at, (name, _, _, coding) in enumerate(self.columns):
            writer, found, (column, examples) = libraries[name], schema.types[at], starts[at]
            numbers = check_codes(matrix[:, at], schema, at)
            if self.kind == "masked" and column.dtype.kind in "biu":
                numbers = np.nan_to_num(numbers)
            if coding:
                column, _, codes = write_categories(writer, column, coding, found, numbers)
                columns.append(writer.unite(column, codes, coding))
            else:
                written = write_cells(writer, column, found, numbers, examples, rounds=True)
                columns.append(writer.take(*written))
        if library.name == "numpy":
            return self._array(stack(columns), matrix)
        return self._frame(library.module, columns, labels)

    def _array(self, array: np.ndarray, matrix: np.ndarray) -> Any:
        if self.kind == "masked":
            return np.ma.MaskedArray(array, np.isnan(matrix))
        return _SPARSE[self.kind](array) if self.kind in _SPARSE else array

    def _frame(self, module: Any, columns: list[Any], labels: list[list[Any]]) -> Any:
        if self.kind == "pandas":
            frame = module.DataFrame(dict(enumerate(map(as_series, columns))), copy=False)
            levels = [module.Index(row[1:], name=row[0], tupleize_cols=False) for row in labels]
            frame.columns = module.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
            return frame
        named = dict(zip(labels[0][1:], columns, strict=True))
        if self.kind == "RecordBatch":
            return module.record_batch({key: one.combine_chunks() for key, one in named.items()})
        return module.DataFrame(named) if self.kind == "polars" else module.table(named)

    def _is_whole(self) -> bool:
        names, cells = _KINDS[self.kind], [cell for row in self.labels for cell in row]
        for name, spec, packed, coding in self.columns:
            is_coding = coding is None or list(map(type, coding)) == [bool, str]
            if name not in names or not is_spec(spec) or not is_coding:
                return False
            if name == "numpy" and (NumPy().make(spec) is None or coding):
                return False
            cells += packed
        is_array = "numpy" in names
        if self.kind != "pandas" and any(len(set(row)) < len(row) for row in self.labels):
            return False
        return (
            all(list(map(type, cell)) == [str] * 3 and cell[0] in PARSERS for cell in cells)
            and len(self.columns) in (self.n_columns, 1 if is_array else None)
            and {len(row) - 1 for row in self.labels} == (set() if is_array else {self.n_columns})
        )


def _library(name: str) -> NumPy:
    try:
        return LIBRARIES[name]()
    except ImportError as error:
        raise ImportError(
            f"The model was fitted on a table of {name}, and needs it to write one. Install {name}."
        ) from error


def _start(
    library: NumPy, spec: Spec, packed: tuple[Packed, ...], coding: CategoryType | None
) -> tuple[Any, list[Any]]:
    """A column's categories or else none of its rows, and its cells."""
    cells = [unpack(*cell) for cell in packed]
    return library.build(as_objects(cells if coding else []), library.make(spec)), cells
