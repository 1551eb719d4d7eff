"""InfCART's growth: ask the oracle along lines, and split the leaf of greatest gain."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from treecore._core.jobs import Bar, Job
from treecore._ext.influence import _grids
from treecore.influence.oracle._marginals import Marginals
from treecore.influence.oracle._oracle import Oracle

LEFT, RIGHT, UNDECIDED = range(3)


@dataclass
class Branch:
    box: np.ndarray
    depth: int = 0
    log_mass: float = 0.0  # to base 2, since a mass could underflow
    feature: int = -1
    sides: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each bin, and of missing
    heavier: int = RIGHT
    left: int = -1  # the right child is the next branch


class Explorer:
    """The oracle over boxes. With M = 0 it is asked every cell of the grid, once."""

    def __init__(
        self, oracle: Oracle, marginals: Marginals, M: int, rng: np.random.Generator
    ) -> None:
        self.oracle, self.marginals, self.M, self.rng = oracle, marginals, M, rng
        self.influences = np.zeros(len(marginals.n_bins))
        self._search = _grids.OracleSearch(
            marginals.offsets, marginals.n_bins, marginals.is_category, marginals.masses
        )
        if not M:
            n_cells = math.prod(np.diff(marginals.offsets).tolist())
            self.grid_answers = oracle.ask(n_cells, self.cells)

    def cells(self, some: slice) -> np.ndarray:
        """The points of some cells of the grid, which are numbered in C order."""
        numbers = np.arange(some.start, some.stop, dtype=np.int32)
        return self.marginals.values[_grids.bins_at(numbers, self.marginals.offsets)]

    def cell_masses(self, without: int = -1) -> np.ndarray:
        """The mass of every cell, or of every line along one feature, in C order."""
        masses = np.ones(1)
        for feature, own in enumerate(
            np.split(self.marginals.masses, self.marginals.offsets[1:-1])
        ):
            if feature != without and len(own) > 1:
                masses = np.outer(masses, own).reshape(-1)
        return masses

    def find_cut(self, branch: Branch) -> float:
        """Note the best cut in the branch, and return log2 of its gain; -inf if there is none."""
        bins = self.marginals.varying(branch.box)
        if not len(bins):
            return -math.inf
        answers = self._ask_lines(branch.box, bins) if self.M else self.grid_answers
        if branch.depth == 0:
            for feature, lines, weights in self._root_lines(answers, bins):
                self.influences[feature] = self._mean_impurity(feature, lines, weights)
        box, oracle = branch.box.view(np.uint8), self.oracle
        share = 1 if self.M else len(self.influences) * 2**branch.log_mass
        cut = Job(10 * answers.size * share).run(
            lambda _, monitor: self._search.search(
                box, answers, oracle.n_labels, self.M, oracle.magnitude, monitor
            )
        )
        if cut is None:
            return -math.inf
        log_gain, branch.feature, branch.sides = cut
        return float(log_gain) + branch.log_mass

    def _ask_lines(self, box: np.ndarray, bins: np.ndarray) -> np.ndarray:
        bases = self.marginals.draw(box, self.M, self.rng)
        features, values = self.marginals.feature_of_bin[bins], self.marginals.values[bins]

        def make_points(some: slice) -> np.ndarray:
            lines, steps = np.divmod(np.arange(some.start, some.stop), len(bins))
            points = bases.take(lines, axis=0)
            points[np.arange(len(points)), features[steps]] = values[steps]
            return points

        return self.oracle.ask(self.M * len(bins), make_points)

    def _root_lines(
        self, answers: np.ndarray, bins: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each varying feature, its answers of shape (lines, bins, width), and the lines' mass."""
        sizes, width = np.diff(self.marginals.offsets), answers.shape[1]
        starts = np.searchsorted(bins, self.marginals.offsets)
        for feature in np.flatnonzero(sizes > 1).tolist():
            if self.M:
                lines = answers.reshape(self.M, -1, width)
                weights = np.full(self.M, 1 / self.M)
                yield feature, lines[:, starts[feature] : starts[feature + 1]], weights
            else:
                blocks = answers.reshape(sizes[:feature].prod(), sizes[feature], -1, width)
                lines = blocks.swapaxes(1, 2).reshape(-1, sizes[feature], width)
                yield feature, lines, self.cell_masses(without=feature)

    def _mean_impurity(self, feature: int, lines: np.ndarray, weights: np.ndarray) -> float:
        offsets = self.marginals.offsets
        masses = self.marginals.masses[offsets[feature] : offsets[feature + 1]]
        mixed = (lines != lines[:, :1]).any(axis=(1, 2))
        lines, weights = lines[mixed], weights[mixed]
        if n_labels := self.oracle.n_labels:
            keys = lines[:, :, 0].astype(np.int64) + n_labels * np.arange(len(lines))[:, None]
            keys, places = np.unique(keys, return_inverse=True)
            shares = np.bincount(places.reshape(-1), np.tile(masses, len(lines)))
            return float(np.sum(weights[keys // n_labels] * shares * (1 - shares)))
        with np.errstate(over="ignore", under="ignore"):
            gaps = lines - np.einsum("lbk,b->lk", lines, masses)[:, None]
            return float(np.einsum("lbk,b,l->", gaps * gaps, masses, weights))


def grow_branches(
    explorer: Explorer, max_depth: int, max_leaves: int, min_gain: float, bar: Bar
) -> list[Branch]:
    marginals = explorer.marginals
    branches = [Branch(np.ones(len(marginals.masses), dtype=bool))]
    least = math.log2(min_gain) - 1e-12 if min_gain else -math.inf
    waiting: list[tuple[float, int]] = []
    fresh = 0
    while (len(branches) + 1) // 2 < max_leaves:
        for index, branch in enumerate(branches[fresh:], fresh):
            if branch.depth < max_depth and (gain := explorer.find_cut(branch)) > least:
                # Rounded, so that of tied leaves the older is split first.
                heapq.heappush(waiting, (-round(gain, 10), index))
        if not waiting:
            break
        parent = branches[heapq.heappop(waiting)[1]]
        fresh = parent.left = len(branches)
        branches += _children(parent, marginals)
        bar.advance()
    return branches


def _children(parent: Branch, marginals: Marginals) -> list[Branch]:
    own = slice(*marginals.offsets[parent.feature : parent.feature + 2])
    masses, children = marginals.masses[own], []
    whole = masses[parent.box[own]].sum()
    for side in (LEFT, RIGHT):
        box = parent.box.copy()
        box[own] &= parent.sides[: own.stop - own.start] == side
        share = masses[box[own]].sum() / whole
        children.append(Branch(box, parent.depth + 1, parent.log_mass + math.log2(share)))
    parent.heavier = LEFT if children[0].log_mass > children[1].log_mass + 1e-12 else RIGHT
    return children
