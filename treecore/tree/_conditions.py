"""The tests on the way to a node, merged into one condition for each column."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treecore._core.tables import DURATION, FLAG, NUMBER, TIME, Schema
from treecore._draw import plain
from treecore.tree._rules import Cut, Subset, bound_text, branch, column_text, describe, number_text
from treecore.tree._tree import Tree, fresh_view

_FEWEST_DIGITS = 4
# A bound is written whole if so many digits give it, but for the noise of a cast to float32.
_WHOLE_DIGITS, _NOISE = 6, 2.0**-23
# LightGBM's cuts at 0 are this far from it.
_NEARLY_ZERO = float(np.float32(1e-35))


@dataclass(frozen=True)
class Merged:
    """``low < x <= high``, with x among the ``codes`` if ``inside`` and else not among them.

    A missing cell passes if ``missing``.
    """

    column: int
    low: float | None = None
    high: float = math.inf
    codes: frozenset[int] = frozenset()
    inside: bool = False
    missing: bool = True

    def also(self, test: Cut | Subset) -> "Merged":
        low, high, codes, inside = self.low, self.high, self.codes, self.inside
        if isinstance(test, Cut):
            if test.below:
                high = min(high, test.threshold)
            else:
                low = test.threshold if low is None else max(low, test.threshold)
        elif test.inside:
            codes = codes.intersection(test.codes) if inside else frozenset(test.codes) - codes
            inside = True
        else:
            codes = codes.difference(test.codes) if inside else codes.union(test.codes)
        return Merged(self.column, low, high, codes, inside, self.missing and test.missing)

    def spans(self, value: float) -> bool:
        return (self.low is None or self.low < value) and value <= self.high

    @property
    def bounds(self) -> list[float]:
        """Those of ``low`` and ``high`` that limit it."""
        return [one for one in (self.low, self.high) if one is not None and one < math.inf]

    @property
    def takes_no_value(self) -> bool:
        return (self.inside and not self.codes) or (self.low is not None and self.low >= self.high)

    @property
    def takes_every_value(self) -> bool:
        return self.low is None and self.high == math.inf and not (self.inside or self.codes)


# By column, in the order of their first tests.
Conditions = dict[int, Merged]


class Paths:
    """The conditions of a tree's nodes, and their words."""

    def __init__(self, tree: Tree, schema: Schema) -> None:
        self._tree, self._schema = fresh_view(tree), schema
        self._exact: dict[Merged, str] = {}
        self._digits: dict[int, int] = {}

    def conditions(self, nodes: Iterable[int]) -> Iterator[Conditions]:
        """Of each node in turn. Rising node numbers share their walks, and take linear time."""
        tree = self._tree
        right = tree.children_right
        # The nodes of the current path, each with the end of its subtree.
        path: list[tuple[int, int, Conditions]] = [(0, tree.node_count, {})]
        for target in nodes:
            while not path[-1][0] <= target < path[-1][1]:
                path.pop()
            while path[-1][0] != target:
                node, end, merged = path[-1]
                other = int(right[node])
                test = branch(tree, node, left=target < other)
                before = merged.get(test.column) or Merged(test.column)
                child = (node + 1, other) if target < other else (other, end)
                path.append((*child, merged | {test.column: before.also(test)}))
            yield path[-1][2]

    def exact(self, conditions: Conditions) -> str:
        """Words that a row meets if and only if it reaches the node."""
        for merged in conditions.values():
            if merged not in self._exact:
                self._exact[merged] = self._describe(merged)
        parts = [text for merged in conditions.values() if (text := self._exact[merged])]
        if len(parts) > 1:
            parts = [f"({text})" if _has_or(text) else text for text in parts]
        return " and ".join(parts) or "always"

    def name(self, column: int) -> str:
        names = self._schema.names
        return f"x[{column}]" if names is None else plain(names[column])

    def brief(self, merged: Merged, most_levels: int) -> tuple[str, str, bool]:
        """Rounded words before and after the column's name, and whether to add "or missing"."""
        if merged.takes_no_value:
            return "", " is missing" if merged.missing else " has no possible value", False
        if merged.takes_every_value:
            return "", " is anything" if merged.missing else " is not missing", False
        before = after = ""
        if self._schema.kinds.get(merged.column) == FLAG and merged.spans(0) != merged.spans(1):
            return "", f" = {merged.spans(1)}", merged.missing
        if bounds := self._brief_bounds(merged):
            # Rounding up must not bring the cells at that number to the other side.
            (first, first_is_up), (last, last_is_up) = bounds[0], bounds[-1]
            if merged.high == math.inf:
                after = f" {'≥' if first_is_up else '>'} {first}"
            else:
                after = f" {'<' if last_is_up else '≤'} {last}"
                before = f"{first} {'≤' if first_is_up else '<'} " * (len(bounds) > 1)
        if merged.inside or merged.codes:
            after += self._brief_levels(merged, most_levels)
        return before, after, merged.missing

    def is_rounded(self, merged: Merged) -> bool:
        """Whether `brief` leaves out digits of a bound."""
        column, schema = merged.column, self._schema
        if column in schema.dates or column in schema.orders:
            return False
        return not all(map(_is_close, self._round(merged), merged.bounds))

    @cached_property
    def columns_with_gaps(self) -> frozenset[int]:
        """Those in which a counted row may have a missing cell."""
        return frozenset(filter(self._schema.may_be_missing, range(self._schema.n_columns)))

    def _describe(self, merged: Merged) -> str:
        column, schema = merged.column, self._schema
        name = column_text(column, schema)
        if merged.takes_no_value:
            return f"{name} is missing" if merged.missing else "never"
        if merged.takes_every_value:
            return "" if merged.missing else f"{name} is not missing"
        tests = []
        if merged.high < math.inf:
            below = f"{name} <= {self._bound(column, merged.high)}"
            has_low = merged.low is not None
            tests.append(f"{self._bound(column, merged.low)} < {below}" if has_low else below)
        elif merged.low is not None:
            tests.append(f"{name} > {self._bound(column, merged.low)}")
        if merged.inside or merged.codes:
            subset = Subset(column, tuple(sorted(merged.codes)), merged.inside, False)
            text = describe(subset, schema)
            tests.append(f"({text})" if tests and _has_or(text) else text)
        return " and ".join(tests) + (" or is missing" if merged.missing else "")

    def _bound(self, column: int, threshold: float | None) -> str:
        assert threshold is not None
        return bound_text(column, threshold, self._schema)

    def _brief_bounds(self, merged: Merged) -> list[tuple[str, bool]]:
        """Each bound's text, and whether that is above it."""
        column, schema = merged.column, self._schema
        if column in schema.dates:
            zone = " UTC" * (column in schema.zones)
            dates = (self._bound(column, one).replace("T", " ") for one in merged.bounds)
            return [(date + zone, False) for date in dates]
        if column in schema.orders:
            last = len(schema.orders[column]) - 1
            codes = [int(np.clip(one, 0, last)) for one in merged.bounds]
            names = self._level_names(column, codes)
            return [(name, one < 0) for name, one in zip(names, merged.bounds, strict=True)]
        write = _seconds if schema.kinds.get(column) in (DURATION, TIME) else _shortest
        pairs = zip(self._round(merged), merged.bounds, strict=True)
        return [(write(rounded), rounded > bound) for rounded, bound in pairs]

    def _round(self, merged: Merged) -> list[float]:
        """To the column's digits, or to as many more as keep the bounds apart."""
        if merged.column not in self._digits:
            self._digits[merged.column] = self._count_digits(merged.column)
        for digits in range(self._digits[merged.column], 17):
            rounded = [_round(one, digits) for one in merged.bounds]
            if len(set(rounded)) == len(rounded):
                return rounded
        return merged.bounds

    def _count_digits(self, column: int) -> int:
        """Enough for a thousandth of the span of the column's cuts, and for a half beyond that."""
        tree = self._tree
        is_cut = (tree.feature == column) & (abs(tree.threshold) < 1e300)
        is_cut[list(tree.categories)] = False
        cuts = tree.threshold[is_cut]
        if not cuts.any():
            return _FEWEST_DIGITS
        size, span = math.log10(abs(cuts).max()), np.ptp(cuts)
        for_span = _FEWEST_DIGITS + math.floor(size - math.log10(span)) if span else 6
        return max(_FEWEST_DIGITS, for_span, math.floor(size) + 2 if size < 15 else 0)

    def _brief_levels(self, merged: Merged, most: int) -> str:
        levels = self._schema.levels.get(merged.column)
        codes, inside = merged.codes, merged.inside
        if levels is not None:
            codes = frozenset(code for code in codes if code < len(levels))
            # The shorter list is as good, if every counted row is known to hold one of the levels.
            n_others = len(levels) - len(codes)
            is_shorter = n_others and n_others + (1 if inside else -1) < len(codes)
            if is_shorter and not self._schema.may_be_missing(merged.column):
                codes, inside = frozenset(range(len(levels))) - codes, not inside
        most += len(codes) == most + 1
        names = self._level_names(merged.column, sorted(codes)[:most])
        if len(codes) == 1:
            return f" {'=' if inside else '≠'} {names[0]}"
        names = [f"“{name}”" if "," in name else name for name in names]
        more = f", and {len(codes) - most} more" if len(codes) > most else ""
        return f" {'in' if inside else 'not in'} {{{', '.join(names)}{more}}}"

    def _level_names(self, column: int, codes: list[int]) -> list[str]:
        found = self._schema.types[column]
        if found.levels is None:
            return list(map(str, codes))
        if found.kind == NUMBER:
            return [plain(found.levels[code]) for code in codes]
        return list(map(plain, found.restore(np.array(codes))))


def _round(bound: float, digits: int) -> float:
    if math.isclose(abs(bound), _NEARLY_ZERO):
        return 0.0
    whole = float(f"{bound:.{max(digits, _WHOLE_DIGITS)}g}")
    return whole if _is_close(whole, bound) else float(f"{bound:.{digits}g}")


def _is_close(rounded: float, bound: float) -> bool:
    return math.isclose(rounded, bound, rel_tol=_NOISE, abs_tol=2 * _NEARLY_ZERO * (not rounded))


def _shortest(value: float) -> str:
    return number_text(value).replace("-", "−").replace("inf", "∞")


def _seconds(value: float) -> str:
    """As on a clock, where that is exact."""
    if not (1 <= abs(value) < 1e13 and value == round(value, 6)):
        return f"{_shortest(value)} s"
    clock = str(dt.timedelta(seconds=abs(value)))
    return "−" * (value < 0) + (clock.rstrip("0") if "." in clock else clock)


def _has_or(text: str) -> bool:
    return text.endswith((" or is missing", " or is unseen"))
