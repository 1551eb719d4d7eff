"""What a column held in ``fit``, and how any later cells are read as that.

A cell's number depends on the cell alone, never on the type that the rest of its batch gave the
column. Only whether a message comes can depend on the batch.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables._cells import Array, Cells, Distinct
from treecore._core.tables._columns import listing
from treecore._core.tables._levels import UNSEEN, Level, LevelIndex
from treecore._core.tables._values import (
    DATE,
    DURATION,
    EMPTY,
    EXACT_INTEGERS,
    FLAG,
    INSTANT,
    MISSING_MARKS,
    MONTH,
    NUMBER,
    TIME,
    as_float,
    cells_of,
)

KINDS = (NUMBER, FLAG, DATE, DURATION, TIME, EMPTY)
_WORDS = {
    NUMBER: "numbers",
    FLAG: "numbers",
    DATE: "dates",
    INSTANT: "dates",
    DURATION: "durations",
    TIME: "times of day",
}
_NUMBERS, _SECONDS, _DATES = {NUMBER, FLAG}, {DURATION, TIME}, {DATE, INSTANT, MONTH}
# Fewer rows of new levels than this are no sign that the whole column has changed.
_FEWEST_UNSEEN = 5


class ChangedColumnError(ValueError):
    """A column does not hold what the schema says. ``found`` tells what it holds, and where."""

    found: str


@dataclass(frozen=True)
class ColumnType:
    """With ``levels``, the ``kind`` is that of the cells which numeric levels stand for.

    `FLAG` is for booleans that came as text. Unless ``is_known``, a number may have been a
    duration or a time, and a date may have had a zone. New levels are to be expected in a column
    that ``is_open``. A cell outside a declared order is missing, unless it ``keeps_unseen``.
    """

    kind: str = NUMBER
    zone: str | None = None
    levels: tuple[Level, ...] | None = None
    is_ordered: bool = False
    is_known: bool = True
    is_open: bool = False
    keeps_unseen: bool = False

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels or ())

    @cached_property
    def spellings(self) -> dict[Level | None, float]:
        """The number of each cell that needs no judgement: a level of text, or None if missing."""
        spellings: dict[Any, float] = dict(self.index.codes) if self.index.is_text else {}
        return spellings if self._marks else spellings | {None: math.nan}

    def counted(self, counts: np.ndarray) -> Self:
        """With the rows of each level. By Good and Turing, lone ones foretell the unseen share."""
        n_lone = np.count_nonzero(counts == 1)
        return replace(self, is_open=True) if n_lone > max(counts.sum() / 4, 20) else self

    def read(self, cells: Cells, place: str) -> np.ndarray:
        """The column as float64. ``place`` is its name in a message."""
        if self.kind == EMPTY:
            return np.full(len(cells.values if isinstance(cells, Array) else cells.codes), np.nan)
        if self.levels is not None:
            return self._read_levels(cells.distinct(), place)
        if isinstance(cells, Distinct):
            return self._read_distinct(cells, place)
        floats = cells.floats()
        # A column with no values has whatever type its reader gave it.
        if not (cells.kind == self.kind == NUMBER or np.isnan(floats).all()):
            if (self.kind == DATE) != (cells.kind in _DATES):
                raise self._changed(place, _WORDS[cells.kind])
            self._compare_units({cells.kind}, place)
        return floats

    def restore(self, numbers: np.ndarray) -> np.ndarray:
        """Cells that `read` turns into these numbers. A code that names no level becomes None."""
        if self.levels is None:
            return cells_of(numbers, self.kind, self.zone)
        cells = np.full(len(self.levels) + 1, None)
        if self.kind in (NUMBER, EMPTY) or self.index.is_text:
            cells[:-1] = self.levels
        else:
            cells[:-1] = list(cells_of(np.array(self.levels, np.float64), self.kind, self.zone))
        is_level = (numbers >= 0) & (numbers < len(self.levels))
        return cells[np.where(is_level, numbers, -1).astype(np.intp)]

    def _read_distinct(self, column: Distinct, place: str) -> np.ndarray:
        if (parsed := column.parsed) and parsed.kind == self.kind:
            return column.spread(self.read(parsed, place))
        kinds = {kind for kind, _ in column.meanings} - {EMPTY}
        usable = _DATES if self.kind == DATE else _NUMBERS | _SECONDS
        spelt = usable if self.kind in _SECONDS else usable - _SECONDS
        odd = {}
        if not kinds <= spelt:
            for cell, (kind, _) in zip(column.cells, column.meanings, strict=True):
                if kind != EMPTY and kind not in (spelt if isinstance(cell, str) else usable):
                    odd[cell] = kind
        if odd and self.kind != FLAG:
            cell, kind = next(iter(odd.items()))
            raise self._changed(place, "text" if isinstance(cell, str) else _WORDS[kind], cell)
        if odd:
            warn(
                f"In fit, {place} held true and false, and now it holds {listing(list(odd))}. "
                "Such cells are read as missing."
            )
        self._compare_units(kinds - set(odd.values()), place)
        pairs = zip(column.cells, column.meanings, strict=True)
        return column.spread([math.nan if odd and c in odd else as_float(m[1]) for c, m in pairs])

    def _compare_units(self, kinds: set[str], place: str) -> None:
        """The numbers are usable, but may be on another scale than those of fit."""
        if not self.is_known:
            return
        if self.kind == DATE and self.zone and kinds & {DATE, MONTH}:
            warn(
                f"The model knows {place} as times in a zone ({self.zone}), and some here have "
                "no zone, so they are read as UTC. Give them their zone."
            )
        elif self.kind == DATE and not self.zone and INSTANT in kinds:
            warn(
                f"The model knows {place} as times with no zone, and some here have one, so they "
                "are read by the clock of UTC. Convert them to the zone of fit, and then drop it."
            )
        elif self.kind in _SECONDS and kinds & _NUMBERS:
            warn(
                f"The model knows {place} as {_WORDS[self.kind]}, and here it holds plain "
                f"numbers, which are read as seconds. Convert them to {_WORDS[self.kind]}."
            )
        elif self.kind in _NUMBERS and (seconds := kinds & _SECONDS):
            warn(
                f"The model knows {place} as plain numbers, and here it holds "
                f"{_WORDS[min(seconds)]}, which are read as seconds. Convert them to numbers in "
                "the unit of fit."
            )

    def _changed(self, place: str, got: str, example: Any = None) -> ValueError:
        fitted = _WORDS[self.kind]
        detail = "" if example is None else f" (such as {example!r:.60})"
        error = ChangedColumnError(
            f"In fit, {place} held {fitted}, and now it holds {got}{detail}. Convert it to "
            f"{fitted}{', or to ISO 8601 text' * (self.kind == DATE)}."
        )
        error.found = f"{got} in {place}{detail}"
        return error

    def match(self, column: Distinct, place: str) -> np.ndarray:
        """The code of each distinct cell, `UNSEEN`, or NaN if it is a mark for a missing one."""
        index = self.index
        codes, doubts, kinds = np.full(len(column.cells), float(UNSEEN)), [], set()
        if index.is_text:
            codes[:] = list(map(index.codes.get, column.cells, itertools.repeat(UNSEEN)))
        for at in np.flatnonzero(codes == UNSEEN).tolist():
            cell, meant = column.cells[at], column.meaning(at)
            kinds.add(meant[0])
            found = index.candidates(cell, meant)
            if len(found) > 1:
                doubts.append((cell, f"any of {listing([index.levels[code] for code in found])}"))
                codes[at] = index.codes.get(str(meant[1]) if index.is_text else cell, UNSEEN)
                continue
            if found or meant[0] == EMPTY:
                codes[at] = found[0] if found else math.nan
            if isinstance(cell, float) and abs(cell) >= EXACT_INTEGERS and index.has_long_numbers:
                doubts.append((cell, "any of the codes that float64 rounds to it"))
        if doubts:
            warn(
                f"In {place}, {doubts[0][0]!r} could be {doubts[0][1]}, so such rows may get the "
                "wrong answer. Read the column as text, spelt as in fit."
            )
        self._compare_units(set() if index.is_text else kinds, place)
        return codes

    def _read_levels(self, column: Distinct, place: str) -> np.ndarray:
        if None in self.spellings:
            known = list(map(self.spellings.get, column.cells))
            if None not in known:
                return column.spread(known)
        codes = self.match(column, place)
        if (is_unseen := codes == UNSEEN).any():
            self._judge_unseen(column, codes, place)
            if self.is_ordered and not self.keeps_unseen:
                codes[is_unseen] = np.nan
        if self._marks and column.codes.min() < 0 and set(column.cells).isdisjoint(self._marks):
            warn(
                f"In fit, {listing(self._marks)} was a level of {place}, which now has missing "
                "cells instead. CSV readers take such text for missing: if so, read the column "
                "as plain text (keep_default_na=False in pandas)."
            )
        return column.spread(codes)

    @cached_property
    def _marks(self) -> list[Level]:
        return sorted(MISSING_MARKS & self.index.codes.keys())

    def _judge_unseen(self, column: Distinct, codes: np.ndarray, place: str) -> None:
        counts, unseen = column.counts(), np.flatnonzero(codes == UNSEEN).tolist()
        n_unseen, n_present = counts[unseen].sum(), counts[~np.isnan(codes)].sum()
        examples, levels = listing([column.cells[at] for at in unseen]), self.index.levels
        if self.is_ordered:
            warn(
                f"The order of {place} is {listing(levels)}, which has no place for {examples}. "
                f"Such cells are read as {'unseen levels' if self.keeps_unseen else 'missing'}."
            )
        elif levels and 2 * n_unseen > n_present:
            is_retyped = not any(self.index.could_hold(column.meaning(at)[0]) for at in unseen)
            if is_retyped or (n_unseen >= _FEWEST_UNSEEN and not self.is_open):
                warn(
                    f"In {place}, {n_unseen} of {n_present} cells are levels unseen in fit: "
                    f"{examples}. The model knows {listing(levels)}. Is the column coded "
                    "otherwise than in fit?"
                )
