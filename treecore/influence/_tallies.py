"""What the rows of each cell add up to, for classes and for numbers.

Weights and numbers are rescaled on the way in, so that no square overflows or vanishes, and scaled
back in the nodes' statistics.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from treecore._core.memory import check_memory
from treecore._ext._nodes import CheckedTree
from treecore._ext.influence import _grid_cells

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
        values = _grid_cells.sum_weights(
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
    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # of the deviations from the mean
    exponent: int  # the numbers were multiplied by 2^exponent
    n_labels = 1
    entropy = False

    def take(self, cells: np.ndarray) -> Self:
        arrays = (self.n_rows, self.weights, self.means, self.squares)
        n_rows, weights, means, squares = (array[cells] for array in arrays)
        return replace(self, n_rows=n_rows, weights=weights, means=means, squares=squares)

    def targets(self) -> np.ndarray:
        return self.means

    def overall_target(self) -> float:
        one_group = np.zeros(len(self.means), dtype=np.int32)
        weight, mean, squares = _grid_cells.sum_moments(one_group, self.means, self.weights, 1)[0]
        # A cell that differs from the mean by rounding alone must not be split from empty cells.
        nearest = self.means[abs(self.means - mean).argmin()]
        is_same = abs(nearest - mean) <= 1e-13 * math.sqrt(squares / weight) + 2 * math.ulp(mean)
        return float(nearest if is_same else mean)

    def summarise(
        self, leaves: np.ndarray, tree: CheckedTree, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight, value and impurity of each node, given each cell's leaf."""
        moments = _grid_cells.sum_moments(leaves, self.means, self.weights, len(right))
        moments[:, 2] += np.bincount(leaves, self.squares, len(right))
        _grid_cells.merge_moments(moments, right)
        weights, means, squares = moments.T
        with np.errstate(over="ignore", under="ignore"):
            variances = np.ldexp(squares / np.where(weights > 0, weights, 1), -2 * self.exponent)
            return weights, np.ldexp(means, -self.exponent)[:, None], variances


Tally = ClassTally | NumberTally


@dataclass(frozen=True)
class Targets:
    """The rows' class indices, or their numbers if ``n_classes`` is 0, and positive weights."""

    y: np.ndarray
    n_classes: int
    weights: np.ndarray | None
    entropy: bool = False

    def tally(self, cells: np.ndarray, n_cells: int) -> Tally:
        """Total the rows by their cell."""
        if self.n_classes:
            table, weights = self._class_weights(cells, n_cells)
            return ClassTally(self._count(cells, weights), weights, table, self.entropy)
        exponent = target_exponent(max(-self.y.min(), self.y.max()))
        moments = _grid_cells.sum_moments(cells, self.y, self.weights, n_cells, 2.0**exponent)
        weights, means, squares = moments.T.copy()
        return NumberTally(self._count(cells, weights), weights, means, squares, exponent)

    def _class_weights(self, cells: np.ndarray, n_cells: int) -> tuple[Any, np.ndarray]:
        shape = (n_cells, self.n_classes)
        if n_cells * self.n_classes <= len(cells):
            table = sparse.csr_array(_grid_cells.sum_weights(cells, self.y, self.weights, *shape))
        else:
            weights = np.ones(len(cells)) if self.weights is None else self.weights
            table = sparse.csr_array((weights, (cells, self.y)), shape)
        return table, table @ np.ones(self.n_classes)

    def _count(self, cells: np.ndarray, cell_weights: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return cell_weights
        return _grid_cells.sum_weights(cells, None, None, len(cell_weights), 1)[:, 0]


def target_exponent(largest: float) -> int:
    return min(_TARGET_EXPONENT - math.frexp(largest)[1], 1023)


def _majorities(table: Any) -> np.ndarray:
    starts, labels = table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False)
    return _grid_cells.majorities(starts, labels, table.data, _TIE_TOLERANCE)
