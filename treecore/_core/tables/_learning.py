"""The type of a column, from its cells in ``fit``."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables._cells import Array, Cells, Distinct
from treecore._core.tables._levels import UNSEEN, Level, conflicting_orders, find_levels, find_order
from treecore._core.tables._types import ColumnType
from treecore._core.tables._values import (
    DATE,
    DURATION,
    EMPTY,
    EXACT_INTEGERS,
    FLAG,
    INSTANT,
    NUMBER,
    TIME,
    as_float,
    as_number,
    is_blank,
    meaning,
    zone_of,
)


def learn_type(
    cells: Cells, place: str, *, is_listed: bool = False, exact: bool = True
) -> ColumnType:
    """``is_listed`` makes it a column of unordered levels. If ``exact``, merged values are told."""
    if isinstance(cells, Array):
        floats = cells.floats()
        if np.isnan(floats[0]) and np.isnan(floats).all():
            return ColumnType(EMPTY)
        scalar = ColumnType({FLAG: NUMBER, INSTANT: DATE}.get(cells.kind, cells.kind), cells.zone)
        if exact and not (is_listed and scalar.kind == NUMBER):
            warn_if_merged(cells.values, floats, place)
        return _with_levels(scalar, cells.distinct()) if is_listed else scalar

    if all(map(is_blank, cells.cells)):
        return ColumnType(EMPTY)
    found = _scalar_type(cells, is_listed)
    if cells.orders and not is_listed:
        order = tuple(find_order(cells, place))
        known = ColumnType() if found is None or isinstance(order[0], str) else found
        return replace(known, levels=order, is_ordered=True)
    if found is None:
        return ColumnType(levels=tuple(find_levels(cells.cells)))
    if is_listed or cells.declared:
        found = _with_levels(found, cells)
    if exact and found.kind == NUMBER and _merges(cells, found.levels):
        _warn_of_merging(place)
    return found


def join_types(parts: Sequence[ColumnType], place: str) -> ColumnType:
    """The type of a column, from those of its parts that have values, which are of one kind."""
    if not parts:
        return ColumnType(EMPTY)
    first = min(parts, key=lambda part: part.zone is None)
    if any(part.is_ordered for part in parts):
        if len({(part.is_ordered, part.levels) for part in parts}) > 1:
            raise conflicting_orders("partitions", place)
    elif first.levels is not None:
        cells = list({level for part in parts for level in part.index.levels})
        levels = tuple(find_levels(cells))
        return (
            ColumnType(levels=levels)
            if isinstance(levels[0], str)
            else replace(first, levels=levels, is_open=False)
        )
    return first


def extend_type(known: ColumnType, cells: Cells, place: str) -> ColumnType:
    """With the new levels of more training data. Known ones keep their codes."""
    if known.levels is None or known.is_ordered:
        return known
    column = cells.distinct()
    if known.index.is_text:
        # Text is a level of its own however like another, as in a first fit.
        typed = [cell for cell in column.cells if not isinstance(cell, str)]
        new = [cell for cell in column.cells if isinstance(cell, str)]
        new += [cell for cell in typed if not known.index.candidates(cell)]
        levels = set(map(str, find_levels(new))).difference(known.levels)
        return replace(known, levels=(*known.levels, *sorted(levels)))
    unseen = np.flatnonzero(known.match(column, place) == UNSEEN).tolist()
    values = {column.meaning(at)[1] for at in unseen}
    if not all(isinstance(value, int | float) for value in values):
        raise ValueError(f"The levels of {place} are numbers, and now it holds text. Convert it.")
    return replace(known, levels=(*known.levels, *sorted(map(as_number, values), key=str)))


def warn_if_merged(values: np.ndarray, floats: np.ndarray, place: str) -> None:
    """If ``floats`` makes different values equal."""
    kind = values.dtype.kind
    if kind == "M":
        may_merge = np.result_type(values, "datetime64[us]") != "datetime64[us]"
    elif kind == "m":
        # Seconds in float64 tell nanoseconds apart for seven weeks.
        may_merge = np.fmax.reduce(abs(floats)) > 2**22
    elif kind in "iu":
        may_merge = max(-int(values.min()), values.max()) > EXACT_INTEGERS
    else:
        may_merge = values.itemsize > 8
    if may_merge and len(np.unique(floats)) < len(np.unique(values)):
        _warn_of_merging(place, are_dates=kind == "M")


def _merges(column: Distinct, levels: Sequence[Level] | None) -> bool:
    """Python compares its numbers exactly, whatever the platform's widest float."""
    parsed = column.parsed or Array(np.array([as_float(value) for _, value in column.meanings]))
    if not column.untyped:
        numbers = set(itertools.filterfalse(is_blank, column.cells))
    elif (abs(parsed.values) >= EXACT_INTEGERS).any():
        numbers = {value for kind, value in column.meanings if kind != EMPTY}
    else:
        return False
    return len(levels or np.unique(parsed.values[~np.isnan(parsed.values)])) < len(numbers)


def _warn_of_merging(place: str, *, are_dates: bool = False) -> None:
    advice = "float64. Subtract a constant first"
    if are_dates:
        advice = "microseconds. Pass a count of nanoseconds instead"
    warn(f"Different values in {place} of X become equal in {advice}.")


def _scalar_type(column: Distinct, is_listed: bool) -> ColumnType | None:
    """The type of a column whose cells all lie on one scale, or None if they are only names."""
    has_text = any(isinstance(cell, str) and cell.strip() for cell in column.cells)
    # Digits as text are often codes, so only what is plainly no code is parsed.
    allowed = {NUMBER, FLAG, DURATION, TIME, DATE, INSTANT}
    if has_text:
        allowed = set() if column.declared or is_listed else {FLAG, DATE, INSTANT, EMPTY}
        allowed |= {NUMBER, EMPTY} if column.untyped else set()
    elif column.declared:
        allowed -= {DATE, INSTANT}
    if next((kind for kind, _ in map(meaning, column.cells) if kind != EMPTY), None) not in allowed:
        return None
    if column.parsed:
        return ColumnType(column.parsed.kind)
    present = [at for at, cell in enumerate(column.cells) if not is_blank(cell)]
    kinds = {column.meanings[at][0] for at in present}
    if not kinds <= allowed:
        return None
    kinds -= {EMPTY}
    if kinds <= {DATE, INSTANT}:
        zoned = (column.cells[at] for at in present if column.meanings[at][0] == INSTANT)
        return ColumnType(DATE, next(map(zone_of, zoned), None))
    if kinds & {DATE, INSTANT}:
        return None
    if kinds == {FLAG} and has_text:
        return ColumnType(FLAG)
    return ColumnType(min(kinds - {NUMBER, FLAG}, default=NUMBER))


def _with_levels(scalar: ColumnType, column: Distinct) -> ColumnType:
    values = (value for kind, value in column.meanings if kind != EMPTY)
    numbers = map(as_number, values if scalar.kind == NUMBER else map(float, values))
    return replace(scalar, levels=tuple(sorted(set(numbers))))
