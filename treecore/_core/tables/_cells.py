"""One column of any table, as an array of one type or as its distinct cells."""

import datetime as dt
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Self
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.tables._values import (
    DATE,
    DURATION,
    EXACT_INTEGERS,
    FLAG,
    INSTANT,
    NUMBER,
    Meaning,
    meaning,
)
from treecore._ext._distinct import number_arrow_text, number_strings

_CELL_TYPES = (str, Real, Decimal, np.bool_, dt.date, dt.time, dt.timedelta, np.datetime64)
# By name, since pandas need not be installed.
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_MISSING = np.array([np.nan])
# Up to this many, listing a polars column's cells is quicker than working on its codes.
_FEW_ROWS = 2000
_LOCAL_DATE = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?")


@dataclass
class Distinct:
    """Row i holds ``cells[codes[i]]``, or nothing if its code is -1. Cells may repeat."""

    codes: np.ndarray
    cells: list[Any]
    declared: bool = False  # the column's own type says that it holds categories
    orders: Sequence[list[Any]] = ()  # all of them in order, as each chunk of such a type has them
    untyped: bool = False  # from an array of text, which cannot say what else a column is

    @cached_property
    def meanings(self) -> list[Meaning]:
        return list(map(meaning, self.cells))

    @cached_property
    def parsed(self) -> "Array | None":
        """The cells at once, if they are all numbers or all dates with no zone, as `meanings`."""
        kinds = set(map(type, self.cells))
        with suppress(ValueError, OverflowError):
            if kinds == {str} and all(map(_LOCAL_DATE.fullmatch, self.cells)):
                return Array(np.array(self.cells, dtype="datetime64[us]"))
            if kinds <= {int, float, Decimal} or kinds == {str}:
                return Array(np.fromiter(map(float, self.cells), np.float64, len(self.cells)))
        return None

    def meaning(self, at: int) -> Meaning:
        """That of one cell, without the work of all."""
        return self.meanings[at] if "meanings" in vars(self) else meaning(self.cells[at])

    def distinct(self) -> Self:
        return self

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def spread(self, per_cell: Any) -> np.ndarray:
        """One number for each of the cells, as one a row with NaN where missing."""
        return np.concatenate([per_cell, _MISSING], dtype=np.float64).take(self.codes)


@dataclass
class Array:
    """Numbers, durations or dates, as NumPy holds them. Dates that had a ``zone`` are in UTC."""

    values: np.ndarray
    zone: str | None = None

    @property
    def kind(self) -> str:
        kinds = {"b": FLAG, "m": DURATION, "M": INSTANT if self.zone else DATE}
        return kinds.get(self.values.dtype.kind, NUMBER)

    def floats(self) -> np.ndarray:
        """The numbers of `meaning`, and NaN for a missing cell."""
        if self.values.dtype.kind == "m":
            return self.values / np.timedelta64(1, "s")
        if self.values.dtype.kind != "M":
            return self.values.astype(np.float64, copy=False)
        if np.result_type(self.values, "datetime64[s]") == "datetime64[s]":
            ticks = self.values.astype("datetime64[s]").view(np.int64) * 1e6
        elif self.values.dtype == "datetime64[ms]":  # Far ones would overflow as microseconds.
            ticks = self.values.view(np.int64) * 1e3
        else:
            ticks = self.values.astype("datetime64[us]").view(np.int64).astype(np.float64)
        return np.where(np.isnat(self.values), np.nan, ticks)

    def distinct(self) -> Distinct:
        cells, codes = np.unique(self.values, return_inverse=True)
        if cells[-1] != cells[-1]:
            cells = cells[:-1]
            codes[codes == len(cells)] = -1
        if cells.dtype.kind not in "mM":
            return Distinct(codes, cells.tolist())
        distinct = Distinct(codes, list(cells))
        distinct.meanings = [(self.kind, value) for value in Array(cells).floats().tolist()]
        return distinct


Cells = Array | Distinct


def read_columns(X: Any, places: list[str]) -> Iterator[Cells]:
    """Of a 2-D array or a frame. ``places`` are the columns' names in a message."""
    if isinstance(X, np.ndarray):
        return map(read_array, X.T, places)
    if nw.dependencies.is_pandas_like_dataframe(X):
        # By position, since pandas allows any object as a label, and the same one twice.
        return map(_read_pandas, (column for _, column in X.items()), places)
    return map(_read_series, nw.from_native(X, eager_only=True).iter_columns(), places)


def read_column(values: Any, place: str) -> Cells:
    """Of a non-empty sequence of cells, or an array or series of any library."""
    if len(shape := getattr(values, "shape", (len(values),))) != 1 or not len(values):
        raise ValueError(f"{place} must be a flat list of at least one value, got shape {shape}.")
    column = values
    if type(values) is not np.ndarray or values.dtype.kind in "US":
        column = np.fromiter(getattr(values, "to_pylist", lambda: values)(), object)
    return read_array(column, place)


def read_array(column: np.ndarray, place: str) -> Cells:
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {place} of X is {column.dtype}.")
    if column.dtype.kind == "m" and np.datetime_data(column.dtype)[0] in ("Y", "M"):
        raise ValueError(f"{place} of X is {column.dtype}, of no fixed length. Convert it to days.")
    if column.dtype.kind in "biufmM":
        return Array(column)
    cells = _read_objects(column.tolist(), place)
    if isinstance(cells, Distinct):
        cells.untyped = column.dtype.kind in "US"
    return cells


def plain_cells(cells: list[Any], place: str) -> list[Any]:
    """Cells that `meaning` takes, with None for a missing one."""
    kinds = set(map(type, cells))
    if kinds <= {str, int, bool, dt.date, dt.datetime, type(None)}:
        return cells
    if kinds <= {str, int, float, Decimal, type(None)}:
        return [cell if cell == cell else None for cell in cells]
    _check_types(kinds, place)
    return list(map(_plain_cell, cells))


def as_objects(values: Iterable[Any]) -> np.ndarray:
    """``astype`` would make integers of dates in nanoseconds, and ``array`` rows of tuples."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "Mm":
        return values.astype(object, copy=False)
    return np.fromiter(values, object)


def is_missing(cell: Any) -> bool:
    return type(cell).__name__ in _MISSING_TYPES or bool(cell != cell)


def _read_categories(array: Any, place: str) -> Distinct:
    """Those in use are the cells, however many more the type declares."""
    categories = array.categories
    codes, used = _in_use(array.codes, len(categories))
    if len(used) < len(categories):
        categories = categories.take(used)
    orders = [array.categories.tolist()] if array.ordered else []
    return _distinct(codes, categories.tolist(), place, declared=True, orders=orders)


def _in_use(codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each code's place among those that occur, and these in rising order. -1 stays."""
    codes, is_used = codes.astype(np.intp, copy=False), np.zeros(n_codes + 1, dtype=bool)
    is_used[codes] = True
    used = np.flatnonzero(is_used[:-1])
    if len(used) == n_codes:
        return codes, used
    places = np.full(n_codes + 1, -1)
    places[used] = np.arange(len(used))
    return places.take(codes), used


def _read_pandas(column: Any, place: str) -> Cells:
    if isinstance(column.dtype, np.dtype) or hasattr(column.dtype, "fill_value"):
        return read_array(np.asarray(column), place)
    if hasattr(column.dtype, "freq"):
        return Array(column.dt.to_timestamp().to_numpy())
    if column.dtype.name == "category":
        return _read_categories(column.array, place)
    is_arrow = column.dtype.kind in "OU" and getattr(column.dtype, "storage", None) == "pyarrow"
    if is_arrow and (text := number_arrow_text(column.array.__arrow_array__())):
        return Distinct(*text)
    if hasattr(column.dtype, "pyarrow_dtype"):
        arrow = nw.dependencies.get_pyarrow().table({"": column.array}).column(0)
        return _read_series(nw.from_native(arrow, series_only=True), place)
    return _read_series(nw.from_native(column, series_only=True), place)


def _read_series(series: Any, place: str) -> Cells:
    dtype, zone = series.dtype, None
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _read_text(series, place)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128) and not series.null_count():
        return Array(series.to_numpy())
    if dtype.is_float() or dtype == nw.Boolean or (dtype.is_integer() and _is_small(series)):
        return Array(series.cast(nw.Float64).to_numpy())
    if dtype == nw.Datetime and (zone := dtype.time_zone):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return Array(series.to_numpy(), zone and str(zone))
    return _read_objects(series.to_list(), place)


def _is_small(integers: Any) -> bool:
    present = integers.drop_nulls()
    return not len(present) or max(-int(present.min()), present.max()) <= EXACT_INTEGERS


def _read_text(series: Any, place: str) -> Distinct:
    declared, native = series.dtype != nw.String, series.to_native()
    if series.implementation.is_pandas_like():
        codes, cells = native.factorize()
        return _distinct(codes, cells.tolist(), place)
    if series.implementation.is_pyarrow() and declared:
        return _read_dictionary(native, place)
    orders = [list(series.dtype.categories)] if series.dtype == nw.Enum else []
    if declared and len(series) > _FEW_ROWS:
        return Distinct(*_polars_categories(native), declared, orders)
    text = (not declared and number_arrow_text(native)) or number_strings(series.to_list())
    return Distinct(*text, declared, orders) if text else Distinct(np.full(len(series), -1), [])


def _polars_categories(series: Any) -> tuple[np.ndarray, list[str]]:
    """polars may code by a table that the whole process shares, so a row of each code names it."""
    codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
    codes, used = _in_use(codes, codes.max() + 1)
    rows = np.empty(len(used) + 1, dtype=np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, series.gather(rows[:-1]).to_list()


def _read_dictionary(column: Any, place: str) -> Distinct:
    """By chunks, since Arrow cannot join dictionaries that outgrow their indices or hold nulls."""
    parts, orders, last = [], [], None
    cells: list[Any] = []
    for chunk in column.chunks:
        if last is None or not chunk.dictionary.equals(last):
            last, first = chunk.dictionary, len(cells)
            cells += last.to_pylist()
            orders += [cells[first:]] * column.type.ordered
        parts.append(chunk.indices.cast("int64").fill_null(-1 - first).to_numpy() + first)
    codes = np.concatenate(parts)
    counts = Distinct(codes, cells).counts().tolist()
    cells = [cell if count else None for cell, count in zip(cells, counts, strict=True)]
    return _distinct(codes, cells, place, declared=True, orders=orders)


def _read_objects(cells: list[Any], place: str) -> Cells:
    if text := number_strings(cells):
        return Distinct(*text)
    kinds = set(map(type, cells))
    if kinds <= {float, type(None)}:
        return Array(np.array(cells, dtype=np.float64))
    _check_types(kinds, place)
    if type(np.ma.masked) in kinds:
        cells = [None if cell is np.ma.masked else cell for cell in cells]
    index = dict(zip(dict.fromkeys(cells), itertools.count()))
    codes = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    return _distinct(codes, list(index), place)


def _distinct(
    codes: np.ndarray, cells: list[Any], place: str, *, declared: bool = False, orders: Any = ()
) -> Distinct:
    cells = plain_cells(cells, place)
    if type(None) in set(map(type, cells)):
        is_present = np.array([cell is not None for cell in cells] + [False])
        codes = np.where(is_present, is_present.cumsum() - 1, -1)[codes]
        cells = [cell for cell in cells if cell is not None]
    orders = [[cell for cell in plain_cells(one, place) if cell is not None] for one in orders]
    return Distinct(codes, cells, declared, orders)


def _check_types(kinds: set[type], place: str) -> None:
    others = (*_MISSING_TYPES, "Interval", "Period")
    for kind in kinds:
        if not issubclass(kind, (*_CELL_TYPES, bytes, UUID)) and kind.__name__ not in others:
            raise TypeError(
                "Every cell of the X argument must be a string, a date or a real number, but "
                f"{place} holds a {kind.__name__}."
            )


def _plain_cell(cell: Any) -> Any:
    if is_missing(cell):
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell) if isinstance(cell, str | UUID) or type(cell).__name__ == "Interval" else cell
