"""What the targets of a cell or of a node add up to, for classes and for numbers.

Weights and numbers are rescaled on the way in, so that no square overflows or vanishes, and scaled
back in the nodes' statistics.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from treecore._core.memory import check_memory
from treecore._ext._nodes import CheckedTree
from treecore._ext.influence import _grids
from treecore.tree import Tree, make_tree

_TIE_TOLERANCE = 1e-12
# The largest number is scaled to this power of two, which leaves the most room for small ones.
_TARGET_EXPONENT = 300


@dataclass(frozen=True)
class ClassTally:
    n_rows: np.ndarray
    weights: np.ndarray
    class_weights: Any  # CSR, cells x classes
    entropy: bool = False

    @property
    def n_labels(self) -> int:
        """For Gini, two classes are swept as the numbers 0 and 1, which halves every gain."""
        n_classes = int(self.class_weights.shape[1])
        return max(n_classes, 2) if n_classes > 2 or self.entropy else 1

    def take(self, cells: np.ndarray) -> Self:
        taken = self.n_rows[cells], self.weights[cells], self.class_weights[cells]
        return type(self)(*taken, self.entropy)

    @classmethod
    def merge(cls, parts: list[Self], cells: np.ndarray, n_cells: int) -> Self:
        """One tally of several. ``cells`` has the new number of every cell of each in turn."""
        stacked = sparse.vstack([part.class_weights for part in parts], "coo")
        shape = (n_cells, stacked.shape[1])
        table = sparse.csr_array((stacked.data, (cells[stacked.row], stacked.col)), shape)
        n_rows = np.bincount(cells, np.concatenate([part.n_rows for part in parts]), n_cells)
        return cls(n_rows, table @ np.ones(shape[1]), table, parts[0].entropy)

    @cached_property
    def targets(self) -> np.ndarray:
        """Each cell's majority class."""
        return _majorities(self.class_weights)

    def overall_target(self) -> float:
        return float(_majorities(sparse.csr_array(self.class_weights.sum(axis=0)[None]))[0])

    def summarise(
        self, leaves: np.ndarray, tree: CheckedTree, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight, value and impurity of each node, given each cell's leaf."""
        table = self.class_weights
        check_memory(16 * len(right) * table.shape[1], "The tree", "Set max_leaf_nodes.")
        values = _grids.sum_weights(
            np.repeat(leaves, np.diff(table.indptr)),
            table.indices.astype(np.int32, copy=False),
            table.data,
            len(right),
            table.shape[1],
        )
        tree.sum_leaves(values)
        weights = np.einsum("ij->i", values)
        values /= np.where(weights > 0, weights, 1)[:, None]
        if self.entropy:
            return weights, values, special.entr(values).sum(axis=1) / math.log(2)
        return weights, values, np.einsum("ij,ij->i", values, 1 - values)


@dataclass(frozen=True)
class NumberTally:
    n_rows: np.ndarray
    sums: np.ndarray  # see `sum_gaps`. Undivided, sums of whole numbers merge exactly.
    exponent: int  # the numbers were multiplied by 2^exponent
    n_labels = 1
    entropy = False

    @cached_property
    def moments(self) -> np.ndarray:
        """Rows of weights, means and sums of squared deviations."""
        return _grids.moments_of(self.sums)

    @property
    def weights(self) -> np.ndarray:
        return self.moments[0]

    def take(self, cells: np.ndarray) -> Self:
        return type(self)(self.n_rows[cells], self.sums.take(cells, axis=0), self.exponent)

    @classmethod
    def merge(cls, parts: list[Self], cells: np.ndarray, n_cells: int) -> Self:
        """As for classes. The parts must have one exponent."""
        weights, gaps, squares, origins = np.concatenate([part.sums for part in parts]).T
        first = np.full(n_cells, len(cells) - 1)
        np.minimum.at(first, cells, np.arange(len(cells)))
        shift = origins - origins[first][cells]
        shifted = gaps + weights * shift
        terms = weights, shifted, squares + shift * (gaps + shifted)
        sums = np.column_stack(
            [*(np.bincount(cells, one, n_cells) for one in terms), origins[first]]
        )
        n_rows = np.bincount(cells, np.concatenate([part.n_rows for part in parts]), n_cells)
        return cls(n_rows, sums, parts[0].exponent)

    @property
    def targets(self) -> np.ndarray:
        return self.moments[1]

    def overall_target(self) -> float:
        means = self.targets
        weight, mean, squares = self._moments_by(np.zeros(len(means), dtype=np.int32), 1)[:, 0]
        # A cell that differs from the mean by rounding alone must not be split from empty cells.
        nearest = means[abs(means - mean).argmin()]
        is_same = abs(nearest - mean) <= 1e-13 * math.sqrt(squares / weight) + 2 * math.ulp(mean)
        return float(nearest if is_same else mean)

    def summarise(
        self, leaves: np.ndarray, tree: CheckedTree, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight, value and impurity of each node, given each cell's leaf."""
        moments = self._moments_by(leaves, len(right))
        moments[2] += np.bincount(leaves, self.moments[2], len(right))
        _grids.merge_moments(moments, right)
        weights, means, squares = moments
        with np.errstate(over="ignore", under="ignore"):
            variances = np.ldexp(squares / np.where(weights > 0, weights, 1), -2 * self.exponent)
            return weights, np.ldexp(means, -self.exponent)[:, None], variances

    def _moments_by(self, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Those of the cells' means."""
        return _grids.moments_of(_grids.sum_gaps(groups, self.targets, self.weights, n_groups))


Tally = ClassTally | NumberTally


@dataclass(frozen=True)
class Targets:
    """The rows' class indices, or their numbers if ``n_classes`` is 0, and positive weights."""

    y: np.ndarray
    n_classes: int
    weights: np.ndarray | None
    entropy: bool = False
    largest: float | None = None  # sets the numbers' scale; by default their own largest size

    def tally(self, cells: np.ndarray, n_cells: int) -> Tally:
        """Total the rows by their cell."""
        if self.n_classes:
            table, weights = self._class_weights(cells, n_cells)
            return ClassTally(self._count(cells, weights), weights, table, self.entropy)
        largest = largest_size(self.y) if self.largest is None else self.largest
        exponent = min(_TARGET_EXPONENT - math.frexp(largest)[1], 1023)
        sums = _grids.sum_gaps(cells, self.y, self.weights, n_cells, 2.0**exponent)
        return NumberTally(self._count(cells, sums[:, 0]), sums, exponent)

    def _class_weights(self, cells: np.ndarray, n_cells: int) -> tuple[Any, np.ndarray]:
        shape = (n_cells, self.n_classes)
        if n_cells * self.n_classes <= len(cells):
            table = sparse.csr_array(_grids.sum_weights(cells, self.y, self.weights, *shape))
        else:
            weights = np.ones(len(cells)) if self.weights is None else self.weights
            table = sparse.csr_array((weights, (cells, self.y)), shape)
        return table, table @ np.ones(self.n_classes)

    def _count(self, cells: np.ndarray, cell_weights: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return cell_weights
        return _grids.sum_weights(cells, None, None, len(cell_weights), 1)[:, 0]


def largest_size(numbers: np.ndarray) -> float:
    return float(max(-numbers.min(), numbers.max()))


def tallied_tree(
    nodes: np.ndarray,
    sets: np.ndarray,
    n_features: int,
    tally: Tally,
    leaves: np.ndarray,
    weight_unit: float,
) -> Tree:
    """The tree of these nodes, with the statistics of cells that lie in the given leaves."""
    right = nodes["right"]
    n_rows = np.bincount(leaves, tally.n_rows, len(nodes)).astype(np.float64, copy=False)
    skeleton = CheckedTree(nodes, sets, n_features, 1, n_rows, None, None)
    skeleton.sum_leaves(n_rows[:, None])
    weights, values, impurity = tally.summarise(leaves, skeleton, right)
    if not weights.all():
        # Only a leaf can be without weight, so its parent has a value to hand down.
        parents = np.flatnonzero(right >= 0)
        for children in (parents + 1, right[parents]):
            is_empty = weights[children] == 0
            values[children[is_empty]] = values[parents[is_empty]]
    with np.errstate(over="ignore", under="ignore"):
        weights = weights * weight_unit
    return make_tree(
        n_features=n_features,
        n_values=values.shape[1],
        nodes=nodes,
        sets=sets,
        values=values,
        impurity=impurity,
        n_samples=n_rows,
        weights=weights,
    )


def _majorities(table: Any) -> np.ndarray:
    starts, labels = table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False)
    return _grids.majorities(starts, labels, table.data, _TIE_TOLERANCE)
