"""How each column of a table maps to the numbers that a tree sees."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._core.tables._cells import (
    Cells,
    Dates,
    Level,
    Levels,
    as_floats,
    as_levels,
    as_microseconds,
)
from treecore._core.tables._columns import describe_column
from treecore._core.tables._text import parse_date

UNSEEN = -1


class ChangedColumnError(ValueError):
    """A column does not hold what the schema says. ``found`` tells what it holds, and where."""

    found: str


@stored_as("Schema")
class Schema(Stored):
    """The columns that a model was fitted on.

    A category is its position in ``levels[column]``, or `UNSEEN`. A date is microseconds since
    1970. Every other column is a number, and a missing cell of any column is NaN.
    """

    def __init__(
        self,
        n_columns: int,
        names: Sequence[str] | None = None,
        levels: Mapping[int, Sequence[Level]] | None = None,
        dates: Iterable[int] = (),
    ) -> None:
        self.n_columns = check_int("The number of columns", n_columns, 1)
        self.names = None if names is None else tuple(map(str, names))
        self.levels = {column: tuple(values) for column, values in (levels or {}).items()}
        self.dates = frozenset(dates)
        if self.names is not None and len(self.names) != n_columns:
            raise ValueError(f"There are {len(self.names)} names for {n_columns} columns.")
        for column in (*self.levels, *self.dates):
            check_int("The index of a category or date column", column, 0, n_columns - 1)
        for column, values in self.levels.items():
            kinds = set(map(type, values))
            if not (kinds <= {str} or kinds <= {int, float}) or len(set(values)) < len(values):
                raise ValueError(
                    f"The levels of {self.describe(column)} must be distinct, and all text or all "
                    "numbers."
                )

    @property
    def is_numeric(self) -> bool:
        return not self.levels and not self.dates

    @property
    def n_levels(self) -> np.ndarray:
        """For each column, its number of levels, or 0 if it is not categorical."""
        counts = np.zeros(self.n_columns, dtype=np.int32)
        counts[list(self.levels)] = [len(values) for values in self.levels.values()]
        return counts

    def describe(self, column: int) -> str:
        return describe_column(self.names, column)

    def encode(self, column: int, cells: Cells) -> np.ndarray:
        """A column of new rows as float64."""
        if column in self.levels:
            cells, codes = self._read_levels(column, cells), self._codes[column]
            return cells.spread([codes.get(level, UNSEEN) for level in cells.levels])
        is_date = column in self.dates
        if isinstance(cells, Levels):
            try:
                return cells.spread(list(map(parse_date if is_date else float, cells.levels)))
            except ValueError as error:
                raise self._changed(column, "text", f" ({error})") from None
        if isinstance(cells, Dates):
            floats, got = as_microseconds(cells.values, None), "dates"
        else:
            floats, got = as_floats(cells.values, None), "numbers"
        # A column with no values has whatever type its reader gave it.
        if is_date != isinstance(cells, Dates) and not np.isnan(floats).all():
            raise self._changed(column, got)
        return floats

    def unseen_levels(self, column: int, cells: Cells) -> tuple[Level, ...]:
        found = set(self._read_levels(column, cells).levels)
        return tuple(sorted(found - self._codes[column].keys(), key=str))

    def _read_levels(self, column: int, cells: Cells) -> Levels:
        if isinstance(cells, Dates):
            cells = as_levels(as_microseconds(cells.values, None))
        elif not isinstance(cells, Levels):
            cells = as_levels(cells.values)
        # A reader types each batch anew: the level "7" may come as 7, and 7 as "7".
        convert = str if isinstance(next(iter(self.levels[column]), ""), str) else _as_number
        return Levels(cells.codes, list(map(convert, cells.levels)))

    def _changed(self, column: int, got: str, detail: str = "") -> ValueError:
        fitted = "dates" if column in self.dates else "numbers"
        error = ChangedColumnError(
            f"In fit, {self.describe(column)} held {fitted}, and now it holds {got}{detail}. "
            f"Convert it to {fitted}."
        )
        error.found = f"{got} in {self.describe(column)}{detail}"
        return error

    @cached_property
    def _codes(self) -> dict[int, dict[Level, int]]:
        return {
            column: {level: code for code, level in enumerate(values)}
            for column, values in self.levels.items()
        }

    def _to_state(self) -> dict[str, Any]:
        return {
            "n_columns": self.n_columns,
            "names": self.names,
            "levels": self.levels,
            "dates": tuple(sorted(self.dates)),
        }


def _as_number(level: Level) -> Level:
    if isinstance(level, str):
        for parse in (int, float):
            try:
                return parse(level)
            except ValueError:
                continue
    return level
