"""Which of a column's levels a cell is, however its reader typed or its writer spelt it."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.tables._cells import Distinct, plain_cells
from treecore._core.tables._values import (
    DATE,
    DURATION,
    EMPTY,
    EXACT_INTEGERS,
    FLAG,
    INSTANT,
    MONTH,
    NUMBER,
    TEXT,
    TIME,
    Meaning,
    as_float,
    as_number,
    fold,
    is_blank,
    meaning,
)

Level = str | int | float

UNSEEN = -1
_SAME_SCALE = {FLAG: NUMBER, TIME: DURATION, MONTH: DATE}


class LevelIndex:
    """Finds levels that are all text or all numbers. A level's place is its code."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.levels = levels
        self.codes: dict[Any, int] = dict(zip(levels, itertools.count()))
        self.is_text = isinstance(next(iter(levels), ""), str)

    def candidates(self, cell: Any, meant: Meaning | None = None) -> list[int]:
        """The codes that fit best: by spelling, then by loose spelling, then by value."""
        if isinstance(cell, str):
            if cell in self.codes:
                return [self.codes[cell]]
            if found := self._by_spelling.get(fold(cell)):
                return found
        kind, value = meant or meaning(cell)
        if not self.is_text and kind in (DATE, INSTANT, MONTH, DURATION, TIME):
            kind, value = NUMBER, as_number(float(value))
        elif isinstance(cell, float) and abs(cell) >= EXACT_INTEGERS:
            return self._by_value.get(("rounded", cell), [])
        if not self.is_text and kind in (NUMBER, FLAG) and value in self.codes:
            return [self.codes[value]]
        for key in _keys(kind, value):
            if key[0] != "rounded" and (found := self._by_value.get(key)):
                return found
        # Before format 3, a time or a duration among text was named by its seconds.
        names = [str(cell), str(value)] if kind in (TIME, DURATION) else [str(cell)]
        return [self.codes[name] for name in names if name in self.codes][:1]

    def holds(self, text: str) -> bool:
        """Whether this is just how a level is written."""
        return text in self.codes if self.is_text else bool(self.candidates(text))

    def could_hold(self, kind: str) -> bool:
        """Whether a cell of this kind is like some level."""
        if not self.is_text:
            return kind != TEXT
        return _SAME_SCALE.get(kind, kind) in self._kinds

    @cached_property
    def _kinds(self) -> set[str]:
        return {_SAME_SCALE.get(kind, kind) for kind, _ in self._meanings}

    @cached_property
    def has_long_numbers(self) -> bool:
        """Whether float64 rounds some level."""
        return any(kind == NUMBER and as_float(value) != value for kind, value in self._meanings)

    @cached_property
    def _meanings(self) -> list[Meaning]:
        return list(map(meaning, self.levels))

    @cached_property
    def _by_spelling(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for code, level in enumerate(self.levels):
            if isinstance(level, str):
                found[fold(level)].append(code)
        return dict(found)

    @cached_property
    def _by_value(self) -> dict[Hashable, list[int]]:
        found = defaultdict(list)
        for code, (kind, value) in enumerate(self._meanings):
            for key in _keys(kind, value):
                found[key].append(code)
        return dict(found)

    def twins(self) -> list[Level]:
        """The first levels that differ only in case, outer spaces or Unicode form."""
        if not self.is_text or len(set(map(fold, self.codes))) == len(self.codes):
            return []
        codes = next(codes for codes in self._by_spelling.values() if len(codes) > 1)
        return [self.levels[code] for code in codes]


def _keys(kind: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The value itself, and then what is left of it in a narrower type."""
    if kind in (TEXT, EMPTY):
        return
    yield _SAME_SCALE.get(kind, kind), float(value) if kind in (DATE, INSTANT) else value
    if kind == NUMBER and abs(value) >= EXACT_INTEGERS:
        yield "rounded", as_float(value)
    elif kind == NUMBER and value % 1:
        yield "float32", float(np.float32(value))


def name_levels(cells: Sequence[Any]) -> list[Level]:
    """A level for each of these plain cells: all numbers, or else all text."""
    if set(map(type, cells)) <= {str}:
        return list(cells)
    meanings = list(map(meaning, cells))
    if any(isinstance(cell, str) for cell in cells) or {DATE, INSTANT} & dict(meanings).keys():
        pairs = zip(cells, meanings, strict=True)
        return [
            str(value if kind == NUMBER and not isinstance(cell, str) else cell)
            for cell, (kind, value) in pairs
        ]
    return [as_number(value) for _, value in meanings]


def levels_of(categories: Sequence[Any]) -> list[Level]:
    """The levels that stand for another library's categories, in their order."""
    return name_levels(plain_cells(list(categories), "a column of categories"))


def find_order(column: Distinct, place: str) -> list[Level]:
    """The declared order of which those of all chunks are parts."""
    longest = max(column.orders, key=len)
    for order in column.orders:
        rest = iter(longest)
        if not all(cell in rest for cell in order):
            raise conflicting_orders("chunks", place)
    return list(dict.fromkeys(name_levels(list(itertools.filterfalse(is_blank, longest)))))


def conflicting_orders(parts: str, place: str) -> ValueError:
    return ValueError(
        f"The {parts} of X do not declare one order for {place}. Give them all the same "
        "categories, or list the column in categorical_features."
    )


def find_levels(given: Iterable[Any]) -> list[Level]:
    """Sorted, so that a model does not depend on how a library coded them."""
    cells = list(itertools.filterfalse(is_blank, given))
    levels = name_levels(cells)
    spelt = {cell for cell in cells if isinstance(cell, str)}
    if spelt and len(spelt) < len(cells):
        # A reader that types a file in pieces gives "007" in one and 7 in the next.
        index = LevelIndex(list(spelt))
        others = zip(cells, levels, strict=True)
        levels = [*spelt, *(level for cell, level in others if not index.candidates(cell))]
    return sorted(set(levels))
