"""A weighted least-squares problem with its repeated rows merged.

Equal rows act as one row with their total weight and their mean target. Merging them is exact,
shrinks the matrix, and removes the one cause of singularity that ordinary tables have.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treecore._core.memory import blocks

_BLOCK_CELLS = 2**16


@dataclass(frozen=True)
class Problem:
    """Arrays with an entry for each group of equal rows, then arrays with one for each row."""

    X: np.ndarray
    group_weights: np.ndarray
    group_targets: np.ndarray

    groups: np.ndarray
    weights: np.ndarray
    targets: np.ndarray

    @classmethod
    def merged(cls, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        """Groups are numbered in order of appearance. Weights must be positive."""
        first, groups = group_rows(X)
        if len(first) == len(X):
            return cls(X, weights, targets, groups, weights, targets)
        group_weights = np.bincount(groups, weights)
        shares = weights / group_weights[groups]
        # Averaging differences keeps the mean of equal targets exact.
        group_targets = targets[first]
        for column, means in zip(targets.T, group_targets.T, strict=True):
            means += np.bincount(groups, shares * (column - means[groups]))
        return cls(X[first], group_weights, group_targets, groups, weights, targets)

    def sample(self, n_groups: int) -> Self:
        """At most so many of the groups, the same ones every time."""
        chosen = np.zeros(len(self.X), dtype=bool)
        chosen[np.random.RandomState(0).permutation(len(self.X))[:n_groups]] = True
        kept = chosen[self.groups]
        return type(self)(
            self.X[chosen],
            self.group_weights[chosen],
            self.group_targets[chosen],
            (np.cumsum(chosen) - 1)[self.groups[kept]],
            self.weights[kept],
            self.targets[kept],
        )

    def noise(self, penalty: float) -> np.ndarray:
        """What the penalty adds to the kernel's diagonal."""
        # At the cap a row has long had no effect, and sums of squares still cannot overflow.
        with np.errstate(over="ignore"):
            return np.minimum(penalty / self.group_weights, 1e200)

    def has_conflicts(self) -> bool:
        """Whether equal rows have different targets."""
        return bool((self.targets != self.group_targets[self.groups]).any())


def row_keys(X: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each row."""
    parts = blocks(len(X), max(_BLOCK_CELLS // X.shape[1], 1))
    salts = np.random.RandomState(seed).randint(2**63, size=X.shape[1], dtype=np.uint64) * 2 + 1
    keys = np.empty(len(X), np.uint64)
    for rows in parts:
        # Adding zero turns -0.0 into 0.0.
        bits = (X[rows] + 0.0).view(np.uint64)
        for _ in range(2):
            bits ^= bits >> 32
            bits *= salts
        keys[rows] = bits.sum(axis=1)
    return keys


def group_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of equal rows, and each row's group."""
    parts = blocks(len(X), max(_BLOCK_CELLS // X.shape[1], 1))
    _, first, inverse = np.unique(row_keys(X, 0), return_index=True, return_inverse=True)
    leaders = first[inverse]
    # A row that only shares its key leads a group of its own.
    for rows in parts:
        copies = rows.start + np.flatnonzero(leaders[rows] != np.arange(rows.start, rows.stop))
        strays = copies[(X[copies] != X[leaders[copies]]).any(axis=1)]
        leaders[strays] = strays
    leads = leaders == np.arange(len(X))
    return np.flatnonzero(leads), (np.cumsum(leads) - 1)[leaders]
