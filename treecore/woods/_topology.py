"""How the hidden units of a Boltzmann forest hang together.

Unit ``u`` has two outcomes: "on" has index ``u``, and "off" has index ``n_units + u``. A unit is
reached when the outcome that owns it is picked, and outcome ``2 * n_units`` owns the roots. An
outcome that owns nothing ends a path, and is one of its tree's clusters.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array

# Outcomes are numbered in int32.
MOST_UNITS = 2**30 - 1


@dataclass(frozen=True)
class Topology:
    """Complete binary trees, one after another, each in heap order with the "on" child first."""

    n_trees: int
    depth: int

    @classmethod
    def from_arrays(cls, unit_tree: Any, unit_parent: Any) -> "Topology":
        tree = expect_array("unit_tree_", unit_tree, (np.int32, np.int64), (None,))
        parent = expect_array("unit_parent_", unit_parent, (np.int32, np.int64), (None,))
        n_trees = int(np.count_nonzero(parent == -1))
        if 0 < n_trees <= len(tree) <= MOST_UNITS:
            topology = cls(n_trees, (len(tree) // n_trees).bit_length() - 1)
            if np.array_equal(tree, topology.tree) and np.array_equal(parent, topology.parent):
                return topology
        raise ValueError(
            "unit_tree_ and unit_parent_ must describe complete binary trees of one depth, each in "
            "heap order, as fit leaves them."
        )

    @property
    def clusters_per_tree(self) -> int:
        return 2 << self.depth

    @property
    def units_per_tree(self) -> int:
        return self.clusters_per_tree - 1

    @property
    def n_units(self) -> int:
        return self.n_trees * self.units_per_tree

    @property
    def state_bits(self) -> int:
        """The base-2 logarithm of the number of legal hidden states."""
        return self.n_trees * (self.depth + 1)

    @cached_property
    def tree(self) -> np.ndarray:
        return np.arange(self.n_units, dtype=np.int32) // self.units_per_tree

    @cached_property
    def node(self) -> np.ndarray:
        """Each unit's number within its tree."""
        return np.arange(self.n_units, dtype=np.int32) % self.units_per_tree

    @cached_property
    def roots(self) -> np.ndarray:
        return np.arange(0, self.n_units, self.units_per_tree, dtype=np.int32)

    @cached_property
    def parent(self) -> np.ndarray:
        return np.where(self.node == 0, -1, self.roots[self.tree] + (self.node - 1) // 2)

    @cached_property
    def owner(self) -> np.ndarray:
        outcome = np.where(self.node % 2, self.parent, self.n_units + self.parent)
        return np.where(self.node == 0, 2 * self.n_units, outcome)

    @cached_property
    def clusters(self) -> np.ndarray:
        """The outcomes that end a path, tree by tree and from left to right."""
        leaves = np.flatnonzero(self.node >= self.units_per_tree // 2).astype(np.int32)
        return np.column_stack([leaves, self.n_units + leaves]).ravel()

    @cached_property
    def successor(self) -> np.ndarray:
        """For each outcome, the unit that it reaches, or ``~cluster`` (counted within the tree)."""
        successor = np.empty(2 * self.n_units + 1, np.int32)
        successor[self.owner] = np.arange(self.n_units)
        successor[self.clusters] = ~(np.arange(len(self.clusters)) % self.clusters_per_tree)
        return successor

    def outcomes(self, output: str) -> np.ndarray:
        """The outcomes whose probabilities are the columns of this kind of output."""
        if output == "marginals":
            return np.arange(self.n_units, dtype=np.int32)
        return self.owner if output == "reach" else self.clusters

    def path_sums(self, values: np.ndarray) -> np.ndarray:
        """For each tree and cluster, the sum of ``values[unit]`` over the units that are on."""
        by_tree = values.reshape(self.n_trees, self.units_per_tree, -1)
        sums = np.zeros_like(by_tree[:, :1])
        for level in range(self.depth + 1):
            sums = sums.repeat(2, axis=1)
            sums[:, ::2] += by_tree[:, 2**level - 1 : 2 ** (level + 1) - 1]
        return sums
