"""The cells that a column's numbers stand for, in the column's own type or else a wider one.

Types are tried from the column's own to the widest. The first wins whose cells are read back as
the numbers, and to which the cells that the column has already can be cast without loss.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from treecore._core.tables._cells import Array, Cells, as_objects
from treecore._core.tables._libraries import CategoryType, NumPy
from treecore._core.tables._schema import Schema
from treecore._core.tables._spelling import finest, respell, spell, unpack
from treecore._core.tables._types import ColumnType
from treecore._core.tables._values import DATE, DURATION, EMPTY, FLAG, NUMBER, TIME, as_float

_NATURAL = {NUMBER: "float64", FLAG: "bool", DATE: "datetime64[us]", DURATION: "timedelta64[us]"}
# What float rounding may have done to a number that was meant to be on a column's grid.
_is_close = partial(np.isclose, rtol=1e-15, atol=1e-12, equal_nan=True)


def check_codes(numbers: np.ndarray, schema: Schema, at: int) -> np.ndarray:
    """The numbers of a column, unless one should be a level's code and is not."""
    if (levels := schema.types[at].levels) is None:
        return numbers
    codes = np.rint(numbers)
    if (odd := (codes < 0) | (codes >= len(levels)) | (abs(codes - numbers) > 1e-9)).any():
        raise ValueError(f"{numbers[odd][0]} is the code of no level of {schema.describe(at)}.")
    return codes


def cast_numbers(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded to the nearest of a NumPy type, or OverflowError if they are beyond it."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = numbers.astype(dtype)
        if (np.isinf(values) != np.isinf(numbers)).any():
            raise OverflowError
        return values
    if dtype.kind in "mM":
        if np.datetime_data(dtype)[0] in "YM":  # These have no fixed length.
            return cast_numbers(numbers, np.dtype("datetime64[D]")).astype(dtype)
        tick = np.ones((), dtype.str.replace("M8", "m8"))
        one = np.timedelta64(1, "us") if dtype.kind == "M" else np.timedelta64(1, "s")
        if tick < one and dtype.kind == "M":  # A float has too few digits for nanoseconds.
            cast_numbers(numbers * (one / tick), np.dtype(np.int64))
            return cast_numbers(numbers, np.dtype("datetime64[us]")).astype(dtype)
        ticks = numbers * (one / tick) if tick < one else numbers / (tick / one)
        return cast_numbers(ticks, np.dtype(np.int64)).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    whole = np.rint(numbers)
    if not ((whole >= low) & (whole <= float(high))).all():
        raise OverflowError
    is_top = whole == float(high)  # As a float, the largest integer of 64 bits is one too large.
    values = np.where(is_top, 0, whole).astype(dtype)
    values[is_top] = high
    return values


def narrowest(numbers: np.ndarray, dtype: np.dtype, *, rounds: bool = False) -> np.ndarray:
    """In a NumPy type of numbers, or in the least wider one that holds them."""
    for wider in _wider(dtype):
        with suppress(OverflowError):
            values = cast_numbers(numbers, wider)
            if rounds or wider.kind == "f" or _is_close(values, numbers).all():
                return values
    return numbers


def examples_of(library: NumPy, column: Any, found: ColumnType) -> list[Any]:
    """What its type does not say of how a column is spelt: its levels, or its finest cell."""
    if not len(column) or _is_typed(library.carrier(library.dtype(column)), found):
        return []
    distinct = library.read(column).distinct()
    rows = np.empty(len(distinct.cells) + 1, np.intp)
    rows[distinct.codes] = np.arange(len(column))
    if found.levels is None:
        rows = rows[:-1][~np.isnan(_numbers_of(distinct, found)[rows[:-1]])]
        cells = library.cells(library.take(column, rows))
        # Text among typed cells says nothing of how fine those are.
        return [finest(cells)] if len({isinstance(cell, str) for cell in cells}) == 1 else []
    cells = library.cells(library.take(column, rows[:-1]))
    if all(isinstance(cell, str) for cell in cells):
        return cells[:1]
    return cells


def write_cells(
    library: NumPy,
    column: Any,
    found: ColumnType,
    numbers: np.ndarray,
    examples: list[Any],
    *,
    rounds: bool = False,
) -> tuple[Any, np.ndarray]:
    """The column with new cells at its end, and the row there of each number, or -1 for NaN.

    If it ``rounds``, a quantity becomes the nearest that the column's own type has.
    """
    is_present, rows = ~np.isnan(numbers), np.full(len(numbers), -1)
    numbers = numbers[is_present]
    if not len(numbers):
        return column, rows
    if found.kind == FLAG and found.levels is None:
        numbers = np.where(rounds | _is_close(numbers, np.rint(numbers)), np.rint(numbers), numbers)
    if found.levels is None and _is_typed(library.carrier(library.dtype(column)), found):
        places = np.arange(len(numbers))
    elif found.levels is None:
        numbers, places = np.unique(numbers, return_inverse=True)
    else:
        is_used = np.bincount(codes := numbers.astype(np.intp)) > 0
        numbers, places = np.flatnonzero(is_used) * 1.0, (is_used.cumsum() - 1)[codes]
    rows[is_present] = len(column) + places
    return _extend(library, column, found, numbers, examples, rounds), rows


def write_categories(
    library: NumPy, categories: Any, coding: CategoryType, found: ColumnType, numbers: np.ndarray
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The categories with any that they lack, the new code of each old one, and of each number."""
    known = _numbers_of(library.read(categories), found) if len(categories) else np.empty(0)
    n_old, new = len(known), np.setdiff1d(numbers[~np.isnan(numbers)], known)
    order = np.arange(n_old + len(new))
    if len(new):
        examples = examples_of(library, categories, found)
        categories = _extend(library, categories, found, new, examples, False)
        if coding[0]:  # Each goes before the first that outranks it.
            places = np.fmax.accumulate(np.nan_to_num(known, nan=-np.inf)).searchsorted(new)
            order = np.insert(order[:n_old], places, order[n_old:])
            categories = library.take(categories, order)
    ranks = np.append(known, new)[order]
    # Of two spellings of a level, that of fit comes first.
    is_odd = np.array([cell not in found.index.codes for cell in library.cells(categories)])
    by_rank = np.lexsort((is_odd, ranks))
    codes = np.append(by_rank, -1)[ranks[by_rank].searchsorted(numbers)]
    return (
        categories,
        np.append(order.argsort()[:n_old], -1),
        np.where(np.isnan(numbers), -1, codes),
    )


def _wider(dtype: np.dtype) -> list[np.dtype]:
    if dtype.kind in "mM":
        return [dtype, np.dtype(f"{dtype.kind}8[us]"), np.dtype(f"{dtype.kind}8[ns]")]
    others = map(np.dtype, ("i1", "i2", "i4", "i8", "f8"))
    return [dtype, *(other for other in others if other != dtype and np.can_cast(dtype, other))]


def _is_typed(carrier: np.dtype, found: ColumnType) -> bool:
    """Whether the cells can be made from floats by a cast."""
    return carrier.kind in "biufmM" and not _has_names(found)


def _has_names(found: ColumnType) -> bool:
    """Whether it has levels that are no floats."""
    return bool(found.levels) and (found.index.is_text or found.index.has_long_numbers)


def _numbers_of(cells: Cells, found: ColumnType) -> np.ndarray:
    """As `ColumnType.read`, but in silence, and with NaN for whatever is in doubt."""
    if found.levels is None and isinstance(cells, Array):
        return cells.floats()
    cells = cells.distinct()
    if found.levels is not None:
        fits = (found.index.candidates(c, cells.meaning(at)) for at, c in enumerate(cells.cells))
        return cells.spread([codes[0] if len(codes) == 1 else np.nan for codes in fits])
    if cells.parsed:
        return cells.spread(cells.parsed.floats())
    values = (value for _, value in cells.meanings)
    return cells.spread([as_float(v) if isinstance(v, int | float) else np.nan for v in values])


def _extend(
    library: NumPy,
    column: Any,
    found: ColumnType,
    numbers: np.ndarray,
    examples: list[Any],
    rounds: bool,
) -> Any:
    own, is_void = library.dtype(column), not (rounds or examples)
    if is_void and len(column):
        cells = library.read(column)
        is_void = not (
            (~np.isnan(cells.floats())).any() if isinstance(cells, Array) else cells.cells
        )
    is_quantity = found.levels is None
    rounds |= str(own).startswith("period[")  # A date stands for the period that it falls in.
    # Dates and durations are told apart down to a microsecond.
    slack = {DATE: 0.5, DURATION: 5e-7, TIME: 5e-7}.get(found.kind, 0) if is_quantity else 0
    for attempt in _attempts(library, own, found, numbers, examples, is_void):
        with suppress(*library.errors), np.errstate(invalid="ignore"):
            new = attempt()
            dtype, read = library.dtype(new), _numbers_of(library.read(new), found)
            is_right = _is_close(read, numbers) | (abs(read - numbers) <= slack)
            if is_quantity and ((rounds and dtype == own) or library.carrier(dtype).kind == "f"):
                is_right = ~np.isnan(read)
            if not is_right.all():
                continue
            if not len(column):
                return new
            if dtype == own:
                return library.join(column, new)
            if is_void:
                return library.take(new, np.r_[np.full(len(column), -1), : len(new)])
            old = library.cast(column, dtype)
            is_safe = dtype == library.make(library.widest) or library.carrier(own).kind == "f"
            if is_safe or library.equal(library.cast(old, own), column):
                return library.join(old, new)
    raise ValueError(f"No type holds both the cells of a column of {own} and its new values.")


def _attempts(
    library: NumPy,
    own: Any,
    found: ColumnType,
    numbers: np.ndarray,
    examples: list[Any],
    is_void: bool,
) -> Iterator[Callable[[], Any]]:
    """Ways to make the new cells, best first. ``is_void`` if the column has no values."""
    carrier, is_named = library.carrier(own), _has_names(found)
    levels = [found.levels[code] for code in numbers.astype(int)] if found.levels else []
    values = np.array(levels, float) if levels and not is_named else numbers
    is_number = found.kind == EMPTY or (found.kind == FLAG and not np.isin(values, (0, 1)).all())
    kind = NUMBER if is_number else found.kind
    natural = np.dtype(object if is_named else _NATURAL.get(kind, object))

    def typed(carrier: np.dtype, dtype: Any = None, zone: Any = None) -> Any:
        if zone and carrier.kind == "M":
            dtype = library.make(("datetime", np.datetime_data(carrier)[0], str(zone)))
        return library.build(cast_numbers(values, carrier), dtype, None if is_void else own)

    def boxed(cells: list[Any], dtype: Any = None) -> Any:
        return library.build(as_objects(cells), dtype)

    def parsed(name: str) -> Any:
        return boxed([unpack(name, text, "") for text in texts], own)

    # A reader gives any type to a column with no values; polars' gives it that of text.
    is_guess = carrier.kind in "biufmM" or (str(own) == "String" and natural.kind == "f")
    is_alike = carrier.kind == natural.kind or {carrier.kind, natural.kind} <= set("biuf")
    is_stray = is_void and is_guess and not is_alike
    if _is_typed(carrier, found) and not is_stray:
        yield partial(typed, carrier, own)
        zone = getattr(own, "tz", getattr(own, "time_zone", None))
        yield from (partial(typed, wider, None, zone) for wider in _wider(carrier)[1:])

    if examples:
        example = finest(examples)
        zone = getattr(example, "tzinfo", None)
        texts = list(map(str, levels)) if is_named else spell(values, kind, example, zone)
        cells = respell(texts, example)
        if levels and not all(isinstance(cell, str) for cell in examples):
            codes = _numbers_of(NumPy().read(as_objects(examples)), found).tolist()
            cells = list(map(dict(zip(codes, examples, strict=True)).get, numbers.tolist(), cells))
        yield partial(boxed, cells, own)

    texts = list(map(str, levels)) if is_named else spell(values, kind, zone=found.zone)
    cells = levels if is_named else ColumnType(kind, found.zone).restore(values).tolist()
    if carrier.kind == "U" and not is_stray:
        yield partial(boxed, texts, own)
    if carrier.kind == "O":
        yield partial(boxed, cells, own)
        # A column with no values has no example of its cells.
        names = ("Decimal", "int", "bytes", "UUID", "Interval") if is_void else ()
        yield from (partial(parsed, name) for name in names)
    if is_void and natural.kind != "O":
        yield from (partial(typed, natural, None, z) for z in (found.zone, found.zone and "UTC"))
    if natural.kind == "f" and carrier.kind != "f" and library.name in ("polars", "pyarrow"):
        decimals = list(map(Decimal, texts))
        scale = max(getattr(own, "scale", 0), *(len(f"{x:f}".partition(".")[2]) for x in decimals))
        yield lambda: boxed(decimals, library.make(("decimal", 38, scale, 128)))
    if is_void or (carrier.kind == "O" and library.name == "pyarrow"):
        yield partial(boxed, cells)
    yield from (partial(boxed, one, library.make(library.widest)) for one in (cells, texts))
