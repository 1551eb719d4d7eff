"""The few things that writing does to a column, as each library does them."""

import importlib
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.tables import _dtypes
from treecore._core.tables._cells import Cells, as_objects, read_array, read_columns
from treecore._core.tables._sources import without_views

# Whether a category type is ordered, and in Arrow the type of its codes.
CategoryType = tuple[bool, str]

_OBJECT, _TEXT = np.dtype(object), np.dtype(str)


class NumPy:
    """Columns are 1-D arrays. The other libraries' methods mean what these do."""

    name = "numpy"
    describe, _make = staticmethod(_dtypes.describe_numpy), staticmethod(_dtypes.numpy_dtype)
    # The type that can hold any cell, and what the library raises when another cannot.
    widest: _dtypes.Spec = ("named", "O")
    errors: tuple[type[Exception], ...] = (ValueError, TypeError, ArithmeticError, LookupError)

    def __init__(self) -> None:
        self.module: Any = importlib.import_module(self.name)

    def make(self, spec: _dtypes.Spec) -> Any:
        return self._make(self.module, *spec)

    def dtype(self, column: Any) -> Any:
        return column.dtype

    def carrier(self, dtype: Any) -> np.dtype:
        """The NumPy type of the values from which to build such a column."""
        return _TEXT if dtype.kind in "UT" else _OBJECT if dtype.kind == "S" else dtype

    def build(self, values: np.ndarray, dtype: Any, like: Any = None) -> Any:
        """With no ``dtype``, the values' own, as nullable as the type ``like``. Dates are UTC."""
        if dtype is not None and dtype.kind in "US":
            values = values.astype(dtype.kind)
            dtype = np.promote_types(dtype, values.dtype)
        return values if dtype is None else values.astype(dtype)

    def cast(self, column: Any, dtype: Any) -> Any:
        return as_objects(column) if dtype == _OBJECT else self.build(column, dtype)

    def equal(self, column: Any, other: Any) -> bool:
        return bool(((column == other) | (column != column)).all())

    def join(self, column: Any, other: Any) -> Any:
        return np.concatenate([column, other])

    def take(self, column: Any, rows: np.ndarray) -> Any:
        """Row -1 is a missing cell."""
        if (rows < 0).any():
            blanks = {"O": None, "m": "NaT", "M": "NaT", "U": "", "S": "", "T": ""}
            dtype = np.float64 if column.dtype.kind in "biu" else column.dtype
            column = np.append(column, np.array([blanks.get(column.dtype.kind, np.nan)], dtype))
        return column[rows]

    def cells(self, column: Any) -> list[Any]:
        return as_objects(column).tolist()

    def read(self, column: Any) -> Cells:
        return read_array(column, "a column")

    def split(self, column: Any) -> tuple[Any, np.ndarray, CategoryType] | None:
        """The categories, codes and coding of a column that declares its categories."""
        return None

    def unite(self, categories: Any, codes: np.ndarray, coding: CategoryType) -> Any:
        raise ValueError("NumPy has no categories")


class Pandas(NumPy):
    """Columns are series, whose index is ignored. Those of an ``ArrowDtype`` are `Arrow`'s."""

    name = "pandas"
    describe, _make = staticmethod(_dtypes.describe_pandas), staticmethod(_dtypes.pandas_dtype)
    widest = ("named", "object")

    def carrier(self, dtype: Any) -> np.dtype:
        if isinstance(dtype, self.module.SparseDtype):
            return dtype.subtype
        if isinstance(dtype, self.module.DatetimeTZDtype):
            return np.dtype(f"datetime64[{dtype.unit}]")
        if isinstance(dtype, self.module.StringDtype):
            return _TEXT
        return dtype if isinstance(dtype, np.dtype) else getattr(dtype, "numpy_dtype", _OBJECT)

    def build(self, values: np.ndarray, dtype: Any, like: Any = None) -> Any:
        pd = self.module
        if dtype is None and isinstance(like, pd.SparseDtype):
            dtype = pd.SparseDtype(values.dtype, values.dtype.type(like.fill_value))
        elif dtype is None and hasattr(like, "numpy_dtype") and values.dtype.kind in "biuf":
            dtype = pd.array(values[:0]).dtype
        if values.dtype.kind == "M" and getattr(dtype, "tz", None):
            return pd.Series(values).dt.tz_localize("UTC").astype(dtype)
        return pd.Series(values, dtype=dtype)

    def cast(self, column: Any, dtype: Any) -> Any:
        return column.astype(dtype)

    def equal(self, column: Any, other: Any) -> bool:
        return bool(column.equals(other))

    def join(self, column: Any, other: Any) -> Any:
        return self.module.concat([column, other], ignore_index=True)

    def take(self, column: Any, rows: np.ndarray) -> Any:
        if column.dtype == _OBJECT:
            return self.module.Series(super().take(column.to_numpy(), rows), dtype=object)
        return self.module.Series(column.array.take(rows, allow_fill=True))

    def cells(self, column: Any) -> list[Any]:
        return column.tolist()

    def read(self, column: Any) -> Cells:
        if hasattr(column.dtype, "freq"):  # A level can be a period's name, which a date lacks.
            column = column.astype("category")
        return next(read_columns(column.to_frame(), ["a column"]))

    def split(self, column: Any) -> tuple[Any, np.ndarray, CategoryType] | None:
        if column.dtype.name != "category":
            return None
        array = column.array
        categories = self.module.Series(array.categories, dtype=array.categories.dtype)
        return categories, array.codes, (bool(array.ordered), "")

    def unite(self, categories: Any, codes: np.ndarray, coding: CategoryType) -> Any:
        pd = self.module
        index = pd.Index(categories.array, dtype=categories.dtype)
        return pd.Series(pd.Categorical.from_codes(codes, index, coding[0]))


class Polars(Pandas):
    """A ``Categorical`` takes any text, so only an ``Enum`` declares its categories."""

    name = "polars"
    describe, _make = staticmethod(_dtypes.describe_polars), staticmethod(_dtypes.polars_dtype)
    widest = ("named", "String")

    def __init__(self) -> None:
        super().__init__()
        self.errors = (*self.errors, self.module.exceptions.PolarsError)

    def carrier(self, dtype: Any) -> np.dtype:
        pl = self.module
        if dtype in (pl.String, pl.Categorical):
            return _TEXT
        is_typed = dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean
        if not is_typed or str(dtype).endswith("128"):
            return _OBJECT
        return pl.Series(dtype=dtype).to_numpy().dtype

    def build(self, values: np.ndarray, dtype: Any, like: Any = None) -> Any:
        if values.dtype == _OBJECT:
            return self.module.Series(values.tolist(), dtype=dtype)
        column = self.module.Series(values)
        return column if dtype is None else column.cast(dtype)

    def cast(self, column: Any, dtype: Any) -> Any:
        return column.cast(dtype)

    def join(self, column: Any, other: Any) -> Any:
        return self.module.concat([column, other])

    def take(self, column: Any, rows: np.ndarray) -> Any:
        return (column.extend_constant(None, 1) if -1 in rows else column).gather(rows)

    def cells(self, column: Any) -> list[Any]:
        return column.to_list()

    def split(self, column: Any) -> tuple[Any, np.ndarray, CategoryType] | None:
        if column.dtype != self.module.Enum:
            return None
        codes = column.to_physical().cast(int).fill_null(-1).to_numpy()
        return column.dtype.categories, codes, (True, "")

    def unite(self, categories: Any, codes: np.ndarray, coding: CategoryType) -> Any:
        return self.take(categories.cast(self.module.Enum(categories)), codes)


class Arrow(NumPy):
    """Columns are chunked arrays."""

    name = "pyarrow"
    describe, _make = staticmethod(_dtypes.describe_arrow), staticmethod(_dtypes.arrow_dtype)
    widest = ("named", "string")
    errors = (*NumPy.errors, NotImplementedError)

    def dtype(self, column: Any) -> Any:
        return column.type

    def carrier(self, dtype: Any) -> np.dtype:
        pa = self.module
        if "string" in str(dtype):
            return _TEXT
        if pa.types.is_date(dtype):
            return np.dtype("datetime64[D]")
        if not pa.types.is_primitive(dtype) or pa.types.is_time(dtype):
            return _OBJECT
        return pa.array([], dtype).to_numpy(zero_copy_only=False).dtype

    def build(self, values: np.ndarray, dtype: Any, like: Any = None) -> Any:
        pa = self.module
        if values.dtype == _OBJECT:
            return pa.chunked_array([pa.array(values.tolist(), dtype)])
        column = pa.chunked_array([pa.array(values)])
        return column if dtype is None else column.cast(dtype)

    def cast(self, column: Any, dtype: Any) -> Any:
        return column.cast(dtype)

    def equal(self, column: Any, other: Any) -> bool:
        return bool(column.equals(other))

    def join(self, column: Any, other: Any) -> Any:
        return self.module.chunked_array(column.chunks + other.chunks, column.type)

    def take(self, column: Any, rows: np.ndarray) -> Any:
        taken = self._plain(column).take(self.module.array(rows, mask=rows < 0))
        return taken.cast(column.type)

    def cells(self, column: Any) -> list[Any]:
        return column.to_pylist()

    def read(self, column: Any) -> Cells:
        return next(read_columns(self.module.table({"": column}), ["a column"]))

    def split(self, column: Any) -> tuple[Any, np.ndarray, CategoryType] | None:
        pa, dtype = self.module, column.type
        if not pa.types.is_dictionary(dtype):
            return None
        column, compute = self._plain(column), importlib.import_module("pyarrow.compute")
        # The longest dictionary has the order of which those of the other chunks are parts.
        parts = sorted((chunk.dictionary for chunk in column.chunks), key=len, reverse=True)
        categories = pa.chunked_array(parts).unique().drop_null()
        codes = compute.index_in(column.cast(categories.type), categories).fill_null(-1)
        categories = pa.chunked_array([categories.cast(dtype.value_type)])
        return categories, codes.to_numpy(), (bool(dtype.ordered), str(dtype.index_type))

    def unite(self, categories: Any, codes: np.ndarray, coding: CategoryType) -> Any:
        pa, index = self.module, self.carrier(self.make(("named", coding[1])))
        while np.iinfo(index).max < len(categories) - 1:
            index = np.dtype(f"{index.kind}{2 * index.itemsize}")
        indices, values = pa.array(codes.astype(index), mask=codes < 0), categories.combine_chunks()
        return pa.chunked_array(
            [pa.DictionaryArray.from_arrays(indices, values, ordered=coding[0])]
        )

    def _plain(self, column: Any) -> Any:
        return without_views(self.module.table({"": column}), self.module).column(0)


LIBRARIES = {library.name: library for library in (NumPy, Pandas, Polars, Arrow)}


def as_frame(X: Any) -> tuple[Any, str]:
    """A frame from `as_table`, and its library. That of any other library becomes pandas'."""
    if nw.dependencies.is_polars_dataframe(X):
        return X, "polars"
    if nw.dependencies.is_pyarrow_table(X):
        return X, "pyarrow"
    return X if nw.dependencies.is_pandas_dataframe(X) else nw.from_native(X).to_pandas(), "pandas"


def column_of(X: Any, name: str, at: int) -> tuple[NumPy, Any]:
    """A column of a table of this library, and the library that can write it."""
    if name == "pyarrow" and str(X.field(at).type).startswith("run_end"):  # It has no `take`.
        return Arrow(), importlib.import_module("pyarrow.compute").run_end_decode(X.column(at))
    if name != "pandas":
        return LIBRARIES[name](), X.column(at) if name == "pyarrow" else X[:, at]
    column = X.iloc[:, at]
    if hasattr(column.dtype, "pyarrow_dtype"):
        return Arrow(), column.array.__arrow_array__()
    return Pandas(), column


def as_series(column: Any) -> Any:
    """A column of a pandas frame, from either library that writes them."""
    pd = nw.dependencies.get_pandas()
    is_series = isinstance(column, pd.Series)
    return column if is_series else pd.Series(pd.arrays.ArrowExtensionArray(column))


def stack(columns: list[np.ndarray]) -> np.ndarray:
    """As one array, of objects unless a common type changes no cell."""
    kinds, library = {column.dtype.kind for column in columns}, NumPy()
    if len(kinds) == 1 or kinds <= set("biuf"):
        table = np.stack(columns, axis=1)
        with np.errstate(invalid="ignore"):
            pairs = zip(table.T, columns, strict=True)
            if all(
                library.equal(old, new.astype(old.dtype))
                for new, old in pairs
                if old.dtype != table.dtype
            ):
                return table
    return np.stack(list(map(as_objects, columns)), axis=1)
