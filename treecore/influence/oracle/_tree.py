"""From InfCART's branches to a `Tree`: thresholds in the user's units, and the leaves' values."""

from dataclasses import replace
from typing import Any

import numpy as np

from treecore._core.memory import blocks
from treecore.influence._tallies import tallied_tree
from treecore.influence.oracle._growth import LEFT, RIGHT, UNDECIDED, Branch, Explorer
from treecore.influence.oracle._marginals import halfway
from treecore.tree import Tree, arrays_of

_CUTS_AT_ONCE = 256
_DRAWS_PER_LINE = 8
_CELLS_AT_ONCE = 2**16
_VALUES_AT_ONCE = 2**20
_LEAST_MASS = 1e-280
_COARSE_LINES, _COARSE_ROUNDS = 64, 8
_FINE_LINES, _FINE_ROUNDS = 2, 64
_LOW_BITS = np.int64(2**63 - 1)


def build_tree(
    explorer: Explorer,
    branches: list[Branch],
    X: np.ndarray,
    *,
    refine: bool,
    values_from_rows: bool,
    n_jobs: Any,
) -> Tree:
    skeleton = _skeleton(explorer, branches, refine)
    leaves = np.flatnonzero(skeleton.children_left < 0).astype(np.int32)

    def leaf_of(points: np.ndarray) -> np.ndarray:
        return np.searchsorted(leaves, skeleton.apply(points, n_jobs=n_jobs)).astype(np.int32)

    if explorer.M:
        ends = [branches[index] for index in skeleton.source_ids[leaves]]
        answers, groups, weights = _draw_leaves(explorer, ends)
    else:
        answers, weights = explorer.grid_answers, explorer.cell_masses()
        parts = blocks(len(answers), _CELLS_AT_ONCE)
        groups = np.concatenate([leaf_of(explorer.cells(some)) for some in parts])
    weights, unit, own = weights.clip(min=_LEAST_MASS), len(X), leaf_of(X)
    if values_from_rows:
        # A leaf's draws weigh as one more row, so a leaf without rows still has a value.
        weights = np.append(weights / np.bincount(groups, weights)[groups], np.ones(len(X)))
        unit = 1
        at_rows = explorer.oracle.ask(len(X), lambda rows: X[rows].astype(np.float64))
        answers, groups = np.vstack([answers, at_rows]), np.append(groups, own)
    tally = explorer.oracle.tally(answers, groups, weights)
    tally = replace(tally, n_rows=np.bincount(own, minlength=len(leaves)))
    arrays = arrays_of(skeleton)
    return tallied_tree(arrays.nodes, arrays.sets, X.shape[1], tally, leaves, unit)


def _skeleton(explorer: Explorer, branches: list[Branch], refine: bool) -> Tree:
    marginals = explorer.marginals
    thresholds = np.full(len(branches), np.inf)
    missing_left = np.zeros(len(branches), dtype=bool)
    categories, gaps = {}, {}
    for index, branch in enumerate(branches):
        if branch.left < 0:
            continue
        first, sides = marginals.offsets[branch.feature], branch.sides[:-1]
        missing = branch.sides[-1]
        missing_left[index] = (branch.heavier if missing == UNDECIDED else missing) == LEFT
        if marginals.is_category[branch.feature]:
            lighter = np.flatnonzero(sides == 1 - branch.heavier)
            categories[index] = marginals.values[first + lighter].astype(np.int64)
        elif (branch.box[first : first + len(sides)] & (sides == RIGHT)).any():
            gaps[index] = first + np.count_nonzero(sides == LEFT) - 1
    cuts, last_left = np.array(list(gaps), np.intp), np.array(list(gaps.values()), np.intp)
    thresholds[cuts] = marginals.edges[last_left]
    for some in blocks(len(cuts) if refine else 0, _CUTS_AT_ONCE):
        thresholds[cuts[some]] = _refine_cuts(
            explorer, [branches[i] for i in cuts[some]], last_left[some]
        )
    left = np.array([branch.left for branch in branches])
    return Tree(
        children_left=left,
        children_right=np.where(left < 0, -1, left + 1),
        feature=[branch.feature for branch in branches],
        threshold=thresholds,
        value=np.zeros(len(branches)),
        n_features=len(marginals.n_bins),
        missing_go_to_left=missing_left,
        categories=categories,
        categories_go_left=[branch.heavier == RIGHT for branch in branches],
    )


def _draw_leaves(
    explorer: Explorer, leaves: list[Branch]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Answers at fresh points of every leaf, with the leaf and the weight of each."""
    n_draws = _DRAWS_PER_LINE * explorer.M
    at_once = max(_VALUES_AT_ONCE // n_draws // len(explorer.influences), 1)

    def ask(some: list[Branch]) -> np.ndarray:
        points = np.vstack(
            [explorer.marginals.draw(one.box, n_draws, explorer.rng) for one in some]
        )
        return explorer.oracle.ask(len(points), lambda rows: points[rows])

    answers = [ask(leaves[some]) for some in blocks(len(leaves), at_once)]
    weights = np.array([2**leaf.log_mass / n_draws for leaf in leaves])
    groups = np.repeat(np.arange(len(leaves), dtype=np.int32), n_draws)
    return np.vstack(answers), groups, weights[groups]


def _refine_cuts(explorer: Explorer, branches: list[Branch], last_left: np.ndarray) -> np.ndarray:
    """The thresholds of cuts that follow these bins: where in the gap the answers change.

    Any threshold in the gap parts the bins alike, so the tree's shape stays. Many lines first agree
    on a small part of the gap. Then the few that change most within it find a step to the last bit.
    """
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

        def make_points(some: slice) -> np.ndarray:
            points, owners = self._bases[lines[some]], self.owners[lines[some]]
            points[np.arange(len(points)), self._features[owners]] = values[owners]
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
