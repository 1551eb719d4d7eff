"""The tests on the way to a node, merged into one condition for each column."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treecore._core.tables import Schema
from treecore._draw import distinct, plain
from treecore.tree._rules import Cut, Subset, bound_text, branch, column_text, describe
from treecore.tree._tree import Tree, fresh_view

_FEWEST_DIGITS = 4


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
        if merged.low is not None or merged.high < math.inf:
            low, high = self._brief_bounds(merged)
            if low and high:
                before, after = f"{low} < ", f" ≤ {high}"
            else:
                after = f" > {low}" if low else f" ≤ {high}"
        if merged.inside or merged.codes:
            after += self._brief_levels(merged, most_levels)
        return before, after, merged.missing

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

    def _brief_bounds(self, merged: Merged) -> list[str]:
        bounds = [merged.low, merged.high if merged.high < math.inf else None]
        if merged.column in self._schema.dates:
            dates = ["" if one is None else self._bound(merged.column, one) for one in bounds]
            return [date.replace("T", " ") for date in dates]
        if merged.column in self._schema.orders:
            return ["" if one is None else self._bound(merged.column, one) for one in bounds]
        given = [one for one in bounds if one is not None]
        if merged.column not in self._digits:
            self._digits[merged.column] = self._count_digits(merged.column)
        text = distinct(given, self._digits[merged.column])
        return ["" if one is None else text(one) for one in bounds]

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
            # The shorter list; it is as good for every level that training saw.
            if len(levels) - len(codes) + (1 if inside else -1) < len(codes) < len(levels):
                codes, inside = frozenset(range(len(levels))) - codes, not inside
        most += len(codes) == most + 1
        names = [plain(levels[code] if levels else code) for code in sorted(codes)[:most]]
        if len(codes) == 1:
            return f" {'=' if inside else '≠'} {names[0]}"
        more = f", and {len(codes) - most} more" if len(codes) > most else ""
        return f" {'in' if inside else 'not in'} {{{', '.join(names)}{more}}}"


def _has_or(text: str) -> bool:
    return text.endswith((" or is missing", " or is unseen"))
