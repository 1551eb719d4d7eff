"""One column of any table, read as numbers, dates or levels, whatever library holds it."""

import contextlib
import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.alerts import warn

Level = str | int | float

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_EXACT_INTEGERS = 2**53


@dataclass
class Numbers:
    values: np.ndarray


@dataclass
class Dates:
    """``values`` are datetime64, in UTC if the column had a time zone."""

    values: np.ndarray


@dataclass
class Levels:
    """Row i holds ``levels[codes[i]]``, or nothing if its code is -1. Levels are in no order."""

    codes: np.ndarray
    levels: list[Level]
    declared: bool = False  # the column's own type says that it holds categories

    def spread(self, per_level: Any) -> np.ndarray:
        """One number a level, as one a row with NaN where missing."""
        return np.append(np.asarray(per_level, dtype=np.float64), np.nan)[self.codes]


Cells = Numbers | Dates | Levels


def frame_columns(frame: Any, labels: list[str]) -> Iterator[Cells]:
    if nw.dependencies.is_pandas_like_dataframe(frame):
        # By position, since pandas allows any object as a name, and the same one twice.
        columns = (nw.from_native(column, series_only=True) for _, column in frame.items())
    else:
        columns = (column for column in nw.from_native(frame, eager_only=True).iter_columns())
    return map(_read_series, columns, labels)


def read_array(column: np.ndarray, label: str) -> Cells:
    kind = column.dtype.kind
    if kind in "biuf":
        return Numbers(column)
    if kind == "M":
        return Dates(column)
    if kind == "m":
        return Numbers(column / np.timedelta64(1, "s"))
    if kind == "c":
        raise ValueError(f"Complex data not supported: {label} of X is {column.dtype}.")
    if kind in "US":
        column = column.astype(str)
        # Such an array has one type for all columns, so it cannot tell which ones are numbers.
        with contextlib.suppress(ValueError):
            return Numbers(column.astype(np.float64))
    return _read_objects(column.tolist(), label)


def as_floats(values: np.ndarray, label: str | None) -> np.ndarray:
    """float64 values. Given a label, warn if that makes different numbers equal."""
    floats = values.astype(np.float64, copy=False)
    large = values.dtype.kind in "iu" and max(-int(values.min()), values.max()) > _EXACT_INTEGERS
    if label is not None and (large or values.dtype.itemsize > 8):
        _warn_if_merged(values, floats, label, "float64. Subtract a constant first")
    return floats


def as_microseconds(dates: np.ndarray, label: str | None) -> np.ndarray:
    """Dates as float64 microseconds since 1970, with NaN for NaT."""
    floats = dates.astype("datetime64[us]").view(np.int64).astype(np.float64)
    floats[np.isnat(dates)] = np.nan
    if label is not None and np.result_type(dates, "datetime64[us]") != "datetime64[us]":
        _warn_if_merged(dates, floats, label, "microseconds. Pass a count of nanoseconds instead")
    return floats


def microseconds(date: dt.date) -> int:
    if not isinstance(date, dt.datetime):
        date = dt.datetime(date.year, date.month, date.day)
    return ((date if date.tzinfo else date.replace(tzinfo=dt.UTC)) - _EPOCH) // _MICROSECOND


def as_levels(values: np.ndarray) -> Levels:
    distinct, codes = np.unique(values, return_inverse=True)
    if distinct[-1] != distinct[-1]:
        distinct = distinct[:-1]
        codes[codes == len(distinct)] = -1
    return Levels(codes, [_as_level(value) for value in distinct.tolist()], declared=True)


def _warn_if_merged(values: np.ndarray, floats: np.ndarray, label: str, advice: str) -> None:
    if len(np.unique(floats)) < len(np.unique(values)):
        warn(f"Different values in {label} of X become equal in {advice}.")


def _read_series(series: Any, label: str) -> Cells:
    native = series.to_native()
    is_pandas = series.implementation.is_pandas_like()
    if is_pandas and isinstance(native.dtype, np.dtype):
        return read_array(native.to_numpy(), label)
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _read_levels(series, declared=dtype != nw.String)
    if dtype.is_integer() and not series.null_count():
        return Numbers(series.to_numpy())
    if dtype.is_integer() and max(-(series.min() or 0), series.max() or 0) > _EXACT_INTEGERS:
        return _read_objects(series.to_list(), label)
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        return Numbers(series.cast(nw.Float64).to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return read_array(series.to_numpy(), label)
    return _read_objects(series.to_list(), label)


def _read_levels(series: Any, *, declared: bool) -> Levels:
    if series.implementation.is_pandas_like():
        # narwhals would recode through a join, which takes ten times as long.
        codes, distinct = series.to_native().factorize()
        return _with_one_type(codes, distinct.tolist(), declared)
    if series.implementation.is_pyarrow() and declared:
        native = series.to_native()
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    elif declared:
        series = series.cast(nw.String)
    distinct = series.drop_nulls().unique().to_list()
    if not distinct:
        return Levels(np.full(len(series), -1), [], declared)
    codes = series.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int32)
    return _with_one_type(codes.fill_null(-1).to_numpy(), distinct, declared)


def _read_objects(cells: list[Any], label: str) -> Cells:
    kinds = set(map(type, cells))
    for kind in kinds:
        if not issubclass(kind, _CELL_TYPES) and kind.__name__ not in _MISSING_TYPES:
            raise TypeError(
                "Every cell of the X argument must be a string, a date or a real number, but "
                f"{label} holds a {kind.__name__}."
            )
    if kinds <= {float, type(None)}:
        return Numbers(np.array(cells, dtype=np.float64))
    index = dict.fromkeys(cells, -1)
    present = [cell for cell in index if not _is_missing(cell)]
    index.update(zip(present, range(len(present)), strict=True))
    codes = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    if present and all(isinstance(cell, dt.date | np.datetime64) for cell in present):
        ticks = [microseconds(cell) if isinstance(cell, dt.date) else cell for cell in present]
        return Dates(np.array([*ticks, "NaT"], dtype="datetime64[us]")[codes])
    levels = _with_one_type(codes, present, declared=False)
    if present and isinstance(levels.levels[0], str):
        return levels
    # The extra precision lets `as_floats` see which large integers it merges.
    large = any(abs(float(level)) > _EXACT_INTEGERS for level in levels.levels)
    return Numbers(np.array([*levels.levels, np.nan], np.longdouble if large else float)[codes])


_NUMBER_TYPES = (Real, Decimal, np.bool_)
_CELL_TYPES = (str, bytes, dt.date, dt.time, dt.timedelta, np.datetime64, *_NUMBER_TYPES)
# By name, since pandas need not be installed.
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")


def _is_missing(cell: Any) -> bool:
    return type(cell).__name__ in _MISSING_TYPES or bool(cell != cell)


def _as_level(cell: Any) -> Level:
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, dt.time):
        return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6
    if isinstance(cell, _NUMBER_TYPES):
        whole = isinstance(cell, Integral | np.bool_) or float(cell).is_integer()
        return int(cell) if whole else float(cell)  # type: ignore[arg-type]
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _with_one_type(codes: np.ndarray, distinct: list[Any], declared: bool) -> Levels:
    """Levels that are all text or all numbers. Two may come out equal."""
    if set(map(type, distinct)) == {str}:
        return Levels(codes, distinct, declared)
    levels = [_as_level(cell) for cell in distinct]
    if any(isinstance(level, str) for level in levels):
        levels = [str(level) for level in levels]
    return Levels(codes, levels, declared)
