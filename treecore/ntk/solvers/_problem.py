"""A weighted least-squares problem with its repeated rows merged, and what a solver does with it.

Equal rows act as one row with their total weight and their mean target. Merging them is exact,
shrinks the matrix, and removes the one cause of singularity that ordinary tables have.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from treecore.ntk.kernels._base import Kernel
from treecore.ntk.solvers._rows import LocalRows, Rows

# From rows to the posterior variance of each.
Variance = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Problem:
    """Arrays with an entry for each group of equal rows, then arrays with one for each row."""

    X: Rows
    group_weights: np.ndarray
    group_targets: np.ndarray

    groups: np.ndarray
    weights: np.ndarray
    targets: np.ndarray

    @classmethod
    def merged(cls, X: np.ndarray | Rows, targets: np.ndarray, weights: np.ndarray) -> Self:
        """Groups are numbered in order of appearance. Weights must be positive."""
        rows, first, groups = (LocalRows(X) if isinstance(X, np.ndarray) else X).distinct()
        if len(rows) == len(X):
            return cls(rows, weights, targets, groups, weights, targets)
        group_weights = np.bincount(groups, weights)
        shares = weights / group_weights[groups]
        # Averaging differences keeps the mean of equal targets exact.
        group_targets = targets[first]
        for column, means in zip(targets.T, group_targets.T, strict=True):
            means += np.bincount(groups, shares * (column - means[groups]))
        return cls(rows, group_weights, group_targets, groups, weights, targets)

    def sample(self, n_groups: int) -> Self:
        """At most so many of the groups, the same ones every time."""
        chosen = np.zeros(len(self.X), dtype=bool)
        chosen[np.random.RandomState(0).permutation(len(self.X))[:n_groups]] = True
        kept = chosen[self.groups]
        return type(self)(
            LocalRows(self.X[chosen]),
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


class Solution(NamedTuple):
    """f(x) is ``K(x, X) @ coefficients``, and ``amplitude_squared * K`` the likeliest covariance.

    For the variance, an exact solver keeps the ``noise`` it used, and Nyström ``variance_factors``.
    """

    X: np.ndarray
    coefficients: np.ndarray
    amplitude_squared: np.ndarray
    noise: np.ndarray | None = None
    variance_factors: np.ndarray | None = None
    n_iter: int = 1
    residual: float | None = None
    converged: bool = True

    @classmethod
    def exact(cls, problem: Problem, coefficients: np.ndarray, noise: np.ndarray) -> Self:
        squares = np.einsum("ij,ij->j", coefficients, problem.group_targets)
        return cls(problem.X.collect(), coefficients, squares / len(noise), noise)


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """A method and its options. It keeps nothing between calls."""

    n_jobs: int | None = None
    verbose: bool = False

    def admit(self, problem: Problem) -> Problem:
        """Before any tuning, refuse a problem that is too large, or fetch what it needs."""
        return problem

    @abstractmethod
    def solve(self, kernel: Kernel, problem: Problem, penalty: float) -> Solution: ...

    @abstractmethod
    def variance(self, kernel: Kernel, solution: Solution) -> Variance:
        """The posterior variance at an amplitude of 1. What all rows share is done at once."""
