"""Bisect the gap between the two values beside each cut, for the place where the answers change.

Any threshold in the gap parts the bins alike, so the tree's shape stays. Many lines first agree on
a small part of the gap. Then the few that change most within it find a step to the last bit.
"""

from typing import Any

import numpy as np

from treecore.influence._marginals import halfway
from treecore.influence._oracle_growth import Branch, Explorer

_COARSE_LINES, _COARSE_ROUNDS = 64, 8
_FINE_LINES, _FINE_ROUNDS = 2, 64
_LOW_BITS = np.int64(2**63 - 1)


def refine_cuts(explorer: Explorer, branches: list[Branch], last_left: np.ndarray) -> np.ndarray:
    """The thresholds of cuts that follow these bins."""
    edges = explorer.marginals.edges[last_left]
    gaps = _Gaps(explorer, branches, last_left)
    lines = gaps.bisect(np.arange(len(gaps.owners)), _COARSE_LINES, _COARSE_ROUNDS, by_value=True)
    gaps.bisect(lines, _FINE_LINES, _FINE_ROUNDS, by_value=False)
    is_refined = np.bincount(gaps.owners[lines], minlength=len(branches)) > 0
    return np.where(is_refined, gaps.halfway(), edges)


class _Gaps:
    """Each cut's gap, from position ``low`` to ``high``, and the lines across it."""

    def __init__(self, explorer: Explorer, branches: list[Branch], last_left: np.ndarray) -> None:
        marginals, self._oracle = explorer.marginals, explorer.oracle
        self._features = marginals.feature_of_bin[last_left]
        self._supports = [marginals.supports[feature] for feature in self._features]
        self.low, self.high = (
            _positions(marginals.values[last_left + end], self._supports) for end in (0, 1)
        )
        wide = np.flatnonzero(self.low + 1 < self.high)
        self.owners = np.repeat(wide, _COARSE_LINES)
        bases = [marginals.draw(branches[cut].box, _COARSE_LINES, explorer.rng) for cut in wide]
        self._bases = np.reshape(bases, (len(self.owners), len(marginals.n_bins)))

    def halfway(self) -> np.ndarray:
        return halfway(_values(self.low, self._supports), _values(self.high, self._supports))

    def bisect(self, lines: np.ndarray, most: int, n_rounds: int, *, by_value: bool) -> np.ndarray:
        """Narrow each gap on the ``most`` lines that change most across it, and return those.

        A trial counts as left if, summed over them, its answers are nearer to the left end's.
        """
        lines = lines[self._is_open(lines)]
        if not len(lines):
            return lines
        at_low, at_high = self._ask(lines, self.low), self._ask(lines, self.high)
        changes = self._distances(at_low, at_high)
        order = np.lexsort((-changes, self.owners[lines]))
        owners = self.owners[lines[order]]
        ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
        active = chosen = order[(ranks < most) & (changes[order] > 0)]
        for _ in range(n_rounds):
            if not len(active := active[self._is_open(lines[active])]):
                break
            low, high = self.low, self.high
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            if by_value:
                middle = _positions(self.halfway(), self._supports).clip(low + 1, high - 1)
            answers, owners = self._ask(lines[active], middle), self.owners[lines[active]]
            to_low, to_high = (self._distances(answers, end[active]) for end in (at_low, at_high))
            is_left = np.bincount(owners, to_high - to_low, len(low)) >= 0
            self.low[owners] = np.where(is_left, middle, low)[owners]
            self.high[owners] = np.where(is_left, high, middle)[owners]
        return lines[chosen]

    def _is_open(self, lines: np.ndarray) -> np.ndarray:
        return (self.low + 1 < self.high)[self.owners[lines]]

    def _ask(self, lines: np.ndarray, positions: np.ndarray) -> np.ndarray:
        values = _values(positions, self._supports)

        def make_points(start: int, stop: int) -> np.ndarray:
            points, owners = self._bases[lines[start:stop]], self.owners[lines[start:stop]]
            points[np.arange(stop - start), self._features[owners]] = values[owners]
            return points

        return self._oracle.ask(len(lines), make_points)

    def _distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self._oracle.n_labels:
            return (first != second)[:, 0].astype(np.float64)
        unit = self._oracle.magnitude
        with np.errstate(under="ignore"):
            return ((first / unit - second / unit) ** 2).sum(axis=1)


def _positions(values: np.ndarray, supports: list[Any]) -> np.ndarray:
    """Integers in the order of the values: a place in the support, or among all floats."""
    positions = _in_order(values.view(np.int64))
    for cut, support in enumerate(supports):
        if support is not None:
            positions[cut] = np.searchsorted(support, values[cut])
    return positions


def _values(positions: np.ndarray, supports: list[Any]) -> np.ndarray:
    values = _in_order(positions).view(np.float64)
    for cut, support in enumerate(supports):
        if support is not None:
            values[cut] = support[positions[cut]]
    return values


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that sort as the floats do, or back."""
    return np.where(bits < 0, bits ^ _LOW_BITS, bits)
