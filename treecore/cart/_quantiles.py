"""The training targets in a forest's leaves, and their quantiles."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.jobs import Job
from treecore._core.state import Stored, stored_as
from treecore._ext.cart._cart import leaf_quantiles
from treecore.tree import COUNT_TYPES, Tree, arrays_of, narrow


@stored_as("LeafSamples")
@dataclass(frozen=True, eq=False)
class LeafSamples(Stored):
    """The rows of every tree, leaf after leaf, as indices into ``targets`` (outputs, rows)."""

    targets: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        targets = expect_array("The forest's targets", self.targets, np.float64, (None, None))
        rows = expect_array("The forest's leaf rows", self.rows, COUNT_TYPES[:-1], (None,))
        weights = expect_array("The forest's leaf weights", self.weights, COUNT_TYPES, rows.shape)
        if not rows.size or rows.max() >= targets.shape[1]:
            raise ValueError("The forest's leaf rows have an index out of range.")
        if not (np.isfinite(targets).all() and 0 < weights.min() <= weights.max() < 2.0**900):
            raise ValueError("The forest's targets must be finite, and their weights positive.")
        for name, array in (("targets", targets), ("rows", rows), ("weights", weights)):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def gather(
        cls, earlier: Self | None, targets: np.ndarray, bags: list[tuple[np.ndarray, np.ndarray]]
    ) -> Self:
        """From each new tree's (rows, weights), after those of a warm start."""
        rows, weights = map(np.concatenate, zip(*bags, strict=True))
        if earlier is None:
            return cls(targets.copy(), narrow(rows), weights)
        shared = np.array_equal(earlier.targets[:, -targets.shape[1] :], targets)
        joined = earlier.targets if shared else np.hstack([earlier.targets, targets])
        rows = np.append(earlier.rows, rows.astype(np.uint32) + joined.shape[1] - targets.shape[1])
        return cls(joined, narrow(rows), np.append(earlier.weights, weights))

    def leaf_starts(self, trees: list[Tree]) -> np.ndarray:
        """Where each node's entries start, over the nodes of all trees. Inner nodes have none."""
        is_leaf = ~np.concatenate([arrays_of(tree).is_inner() for tree in trees])
        sizes = np.concatenate([arrays_of(tree).leaf_sizes() for tree in trees])
        if (
            not 1 <= sizes.min() <= sizes.max() <= len(self.rows)
            or sizes.astype(np.int64).sum() != len(self.rows)
            or any(tree.n_outputs != len(self.targets) for tree in trees)
        ):
            raise ValueError("Quantiles need the trees that fit grew, and estimators_ has changed.")
        starts = np.zeros(len(is_leaf) + 1, dtype=np.int64)
        starts[1:][is_leaf] = sizes
        return starts.cumsum(out=starts)

    def quantiles(
        self, trees: list[Tree], leaves: np.ndarray, levels: np.ndarray, n_jobs: Any
    ) -> np.ndarray:
        """Of shape (rows, outputs, levels), for the rows that fall in ``leaves``."""
        first_node, starts = self._index(trees)
        rising, place = np.unique(levels, return_inverse=True)
        out = np.empty((len(leaves), len(self.targets), len(rising)))
        work = 40.0 * leaves.size * len(self.targets) * len(self.rows) / len(starts)
        arrays = leaves, first_node, starts, self.rows, self.weights, self.targets, rising, out
        Job(work, n_jobs).run(partial(leaf_quantiles, *arrays))
        return out[:, :, place]

    def _index(self, trees: list[Tree]) -> tuple[np.ndarray, np.ndarray]:
        """Each tree's first node, and `leaf_starts`: kept for as long as the trees are the same."""
        indexed, arrays = vars(self).get("_indexed", (None, None))
        if indexed != trees:
            first_node = np.cumsum([0, *(tree.node_count for tree in trees)], dtype=np.int64)
            arrays = first_node, self.leaf_starts(trees)
            vars(self)["_indexed"] = list(trees), arrays
        return arrays
