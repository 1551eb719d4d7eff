"""How each column of a table maps to the numbers that a tree sees."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from treecore._core.options import check_choice, check_int
from treecore._core.state import Record, Stored, migration, stored_as
from treecore._core.tables._columns import Label, Names, describe_column, names_of
from treecore._core.tables._levels import Level
from treecore._core.tables._types import KINDS, ColumnType
from treecore._core.tables._values import DATE, DURATION, EMPTY, NUMBER, TIME


@stored_as("Schema")
class Schema(Stored):
    """The columns that a model was fitted on.

    An unordered category is its place in ``levels[column]``, or `UNSEEN`. An ordered one is a
    number: its place in ``orders[column]``. One of ``dates`` is microseconds since 1970. Every
    other column is a number, and a missing cell of any column is NaN.

    ``labels`` are a frame's, where they are not all text and so no ``names``. ``kinds`` and
    ``zones`` are those of `ColumnType`, for the columns that are not plain numbers or text.
    Unless ``is_known``, nobody recorded those two. ``open_ended`` columns had many rare levels.
    ``gaps`` have missing cells or unseen levels in the rows that trees count; None if not recorded.
    If ``named_later``, the fit had no names, so a table without any is as it should be.
    """

    def __init__(
        self,
        n_columns: int,
        names: Sequence[str] | None = None,
        levels: Mapping[int, Sequence[Level]] | None = None,
        dates: Iterable[int] = (),
        *,
        labels: Sequence[Label] | None = None,
        orders: Mapping[int, Sequence[Level]] | None = None,
        kinds: Mapping[int, str] | None = None,
        zones: Mapping[int, str] | None = None,
        open_ended: Iterable[int] = (),
        is_known: bool = True,
        gaps: Iterable[int] | None = None,
        named_later: bool = False,
    ) -> None:
        self.n_columns = check_int("The number of columns", n_columns, 1)
        self.names: tuple[str, ...] | None = None if names is None else Names(map(str, names))
        self.labels: tuple[Label, ...] | None = self.names or (
            None if labels is None else tuple(labels)
        )
        self.levels = {column: tuple(values) for column, values in (levels or {}).items()}
        self.orders = {column: tuple(values) for column, values in (orders or {}).items()}
        self.dates = frozenset(dates)
        self.kinds = dict(kinds or {}) | dict.fromkeys(self.dates, DATE)
        self.zones, self.is_known = dict(zones or {}), bool(is_known)
        self.open_ended = frozenset(open_ended)
        self.gaps = None if gaps is None else frozenset(gaps)
        self.named_later = bool(named_later)
        self._check()

    @classmethod
    def of_types(
        cls, n_columns: int, labels: Sequence[Label] | None, types: Mapping[int, ColumnType]
    ) -> Self:
        """A column that ``types`` leaves out holds plain numbers."""
        levels = {column: one.levels for column, one in types.items() if one.levels is not None}
        kinds = {column: one.kind for column, one in types.items() if one.kind != NUMBER}
        return cls(
            n_columns,
            names_of(labels),
            {column: values for column, values in levels.items() if not types[column].is_ordered},
            [column for column, kind in kinds.items() if kind == DATE and column not in levels],
            labels=labels,
            orders={
                column: values for column, values in levels.items() if types[column].is_ordered
            },
            kinds=kinds,
            zones={column: one.zone for column, one in types.items() if one.zone},
            open_ended=[column for column, one in types.items() if one.is_open],
            is_known=all(one.is_known for one in types.values()),
        )

    def replace(self, **changes: Any) -> Self:
        return self._from_state(self._to_state() | changes)

    def keeping_unseen(self) -> Self:
        """A copy for reading, under which a cell outside a declared order is `UNSEEN`."""
        copy = self.replace()
        copy.types = [replace(one, keeps_unseen=True) for one in self.types]
        return copy

    @property
    def is_numeric(self) -> bool:
        return not (self.levels or self.orders or self.dates)

    @cached_property
    def is_plain(self) -> bool:
        """Whether plain numbers need no reading, but for those in an `empty` column."""
        return self.is_numeric and {DURATION, TIME}.isdisjoint(self.kinds.values())

    @cached_property
    def empty(self) -> list[int]:
        """The columns that had no values, and are missing whatever they hold later."""
        return [column for column, kind in self.kinds.items() if kind == EMPTY]

    @property
    def n_levels(self) -> np.ndarray:
        """For each column, its number of unordered levels, or 0."""
        counts = np.zeros(self.n_columns, dtype=np.int32)
        counts[list(self.levels)] = [len(values) for values in self.levels.values()]
        return counts

    @cached_property
    def types(self) -> list[ColumnType]:
        types = [ColumnType(is_known=self.is_known)] * self.n_columns
        for column in {*self.levels, *self.orders, *self.kinds}:
            types[column] = ColumnType(
                self.kinds.get(column, NUMBER),
                self.zones.get(column),
                self.orders.get(column, self.levels.get(column)),
                column in self.orders,
                self.is_known,
                column in self.open_ended,
            )
        return types

    @cached_property
    def spellings(self) -> dict[int, dict[Level | None, float]] | None:
        """`ColumnType.spellings` of each column of text, if all others are plain numbers."""
        coded = {column: self.types[column] for column in (*self.levels, *self.orders)}
        if set(self.kinds.values()) - {EMPTY} or not all(t.index.is_text for t in coded.values()):
            return None
        return {column: one.spellings for column, one in coded.items()}

    def may_be_missing(self, column: int) -> bool:
        return self.gaps is None or column in self.gaps

    def describe(self, column: int) -> str:
        return describe_column(self.labels, column)

    def _check(self) -> None:
        for labels in (self.names, self.labels):
            if labels is not None and len(labels) != self.n_columns:
                raise ValueError(f"There are {len(labels)} names for {self.n_columns} columns.")
        if not self.names and not set(map(type, self.labels or ())) <= {str, int}:
            raise ValueError("The labels of columns must be text or integers.")
        for column in (*self.levels, *self.orders, *self.kinds, *self.zones, *self.open_ended):
            check_int("The index of a category or date column", column, 0, self.n_columns - 1)
        for column in self.gaps or ():
            check_int("The index of a column with missing cells", column, 0, self.n_columns - 1)
        for column, kind in self.kinds.items():
            check_choice(f"The kind of {self.describe(column)}", kind, KINDS)
        if not set(map(type, self.zones.values())) <= {str}:
            raise ValueError("The zones of columns must be text.")
        if self.levels.keys() & self.orders.keys() or not all(self.orders.values()):
            raise ValueError("An ordered column must have levels, and no unordered ones.")
        for column, values in (self.levels | self.orders).items():
            kinds = set(map(type, values))
            if not (kinds <= {str} or kinds <= {int, float}) or len(set(values)) < len(values):
                raise ValueError(
                    f"The levels of {self.describe(column)} must be distinct, and all text or all "
                    "numbers."
                )

    def _to_state(self) -> dict[str, Any]:
        return {
            "n_columns": self.n_columns,
            "names": self.names and tuple(self.names),
            "levels": self.levels,
            "dates": tuple(sorted(self.dates)),
            "labels": None if self.names else self.labels,
            "orders": self.orders,
            "kinds": dict(sorted(self.kinds.items())),
            "zones": self.zones,
            "open_ended": tuple(sorted(self.open_ended)),
            "is_known": self.is_known,
            "gaps": None if self.gaps is None else tuple(sorted(self.gaps)),
            "named_later": self.named_later,
        }


@migration("Schema", to=3)
def _mark_as_unknown(record: Record) -> None:
    """Zones and durations were not recorded, so no later table can be said to differ in them."""
    record["state"]["is_known"] = False
