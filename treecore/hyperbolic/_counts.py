"""Class weights that stay in a tree's sparse leaves, and the probabilities that come of them.

With many classes, a row for each node would be hundreds of times as large as the tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.memory import by_row_blocks, check_memory
from treecore._core.tables import Matrix
from treecore.tree import EnsembleParts, Leaders, Tree, arrays_of

# Up to here, dense rows are small enough, and quicker.
_FEW_CLASSES = 16


class LeafCounts:
    """Stands in for the array of (nodes, classes) weights whose root adds up to ``total``."""

    def __init__(self, tree: Tree, total: float) -> None:
        self.tree, self._arrays = tree, arrays_of(tree)
        self.shape = (tree.node_count, self._arrays.width)
        self._amounts = self._arrays.amounts() / (self._arrays.node_weights()[0] / total)
        columns = np.asarray(self._arrays.value_columns)
        self.root = np.bincount(columns, self._amounts, self._arrays.width)

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        size = 16 * len(nodes) * self.shape[1]
        check_memory(size, "A value for each node and class", "Use fewer or smaller trees.")
        return self.entries(nodes).toarray()

    def entries(self, nodes: np.ndarray) -> Any:
        """Those rows as a CSR array."""
        return self._arrays.branch_sums(self._amounts, nodes)[nodes]

    def leaders(self, start: np.ndarray | float) -> Leaders:
        """Of ``row + start``, for every node."""
        return self._arrays.leaders(self._amounts, np.zeros(self.shape[1]) + start)


NodeValues = np.ndarray | LeafCounts


def has_sparse_counts(tree: Tree) -> bool:
    """Whether `LeafCounts` can take it, and is worth it."""
    arrays = arrays_of(tree)
    if arrays.value_starts is None or arrays.width <= _FEW_CLASSES:
        return False
    return bool(0 < arrays.node_weights()[0] < np.inf and (arrays.values >= 0).all())


def root_of(values: NodeValues) -> np.ndarray:
    return values.root if isinstance(values, LeafCounts) else values[0]


def entries_of(values: NodeValues, nodes: np.ndarray) -> Any:
    """The rows of these nodes as a CSR array."""
    if isinstance(values, LeafCounts):
        return values.entries(nodes)
    return sparse.csr_array(values[nodes])


@dataclass(frozen=True)
class Member:
    """A tree's kept nodes: their CSR class weights, and which one answers for each source node."""

    counts: Any
    anchor: np.ndarray
    smoothing: np.ndarray


class SparseMean:
    """Predicts the mean of the members' (counts + smoothing) / total, the two parts apart."""

    def __init__(self, source: EnsembleParts, members: Sequence[Member]) -> None:
        self._source, self._members = source, members
        totals = [one.counts.sum(axis=1) + one.smoothing.sum() for one in members]
        self._firsts = np.cumsum([0, *map(len, totals[:-1])])
        self._totals = np.concatenate(totals)
        self._shares = sparse.vstack([one.counts for one in members], format="csr")
        self._shares.data /= self._totals.repeat(np.diff(self._shares.indptr))
        # Trees that are smoothed alike add their parts as one.
        smoothings = [one.smoothing for one in members]
        self._smoothings, self._kinds = np.unique(smoothings, axis=0, return_inverse=True)

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        def best(rows: Matrix) -> np.ndarray:
            return self._mean(rows, n_jobs).argmax(axis=1)

        return self._source.link.label([by_row_blocks(best, self._source.read(X), self._width)])

    def predict_proba(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        matrix = self._source.read(X)
        size = 16 * matrix.shape[0] * self._shares.shape[1]
        check_memory(size, "The prediction", "Pass fewer rows at a time.")
        return by_row_blocks(lambda rows: self._mean(rows, n_jobs), matrix, self._width)

    @property
    def _width(self) -> int:
        return self._shares.shape[1] + len(self._members)

    def _mean(self, rows: Matrix, n_jobs: int | None) -> np.ndarray:
        leaves = self._source.leaves(rows, self._source.trees, n_jobs)
        anchors = [one.anchor[ends] for one, ends in zip(self._members, leaves.T, strict=True)]
        nodes = (np.column_stack(anchors) + self._firsts).ravel()
        n_rows, n_trees = leaves.shape
        starts = np.arange(n_rows + 1) * n_trees
        picks = sparse.csr_array((np.ones(len(nodes)), nodes, starts), (n_rows, len(self._totals)))
        entries = 1 / self._totals[nodes], np.tile(self._kinds.ravel(), n_rows), starts.copy()
        rest = sparse.csr_array(entries, (n_rows, len(self._smoothings)))
        rest.sum_duplicates()
        result = rest @ self._smoothings
        found = (picks @ self._shares).tocoo()
        result[found.row, found.col] += found.data
        result /= n_trees
        return result
