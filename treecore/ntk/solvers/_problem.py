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
        return cls._grouped(rows, first, groups, targets, weights)

    def with_rows(self, groups: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        """Other rows in the same groups, with at least one in each."""
        first = np.unique(groups, return_index=True)[1]
        return self._grouped(self.X, first, groups, targets, weights)

    @classmethod
    def _grouped(
        cls,
        X: Rows,
        first: np.ndarray,
        groups: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        group_weights = np.bincount(groups, weights)
        shares = weights / group_weights[groups]
        # Averaging differences keeps the mean of equal targets exact.
        group_targets = targets[first]
        for column, means in zip(targets.T, group_targets.T, strict=True):
            means += np.bincount(groups, shares * (column - means[groups]))
        return cls(X, group_weights, group_targets, groups, weights, targets)

    def sample(self, n_groups: int) -> Self:
        """At most so many of the groups, the same ones every time."""
        return self.take(np.sort(np.random.RandomState(0).permutation(len(self.X))[:n_groups]))

    def take(self, chosen: np.ndarray) -> Self:
        """These groups, in this order. Their rows keep their own order."""
        places = np.full(len(self.X), -1)
        places[chosen] = np.arange(len(chosen))
        kept = places[self.groups] >= 0
        return type(self)(
            LocalRows(self.X[chosen]),
            self.group_weights[chosen],
            self.group_targets[chosen],
            places[self.groups[kept]],
            self.weights[kept],
            self.targets[kept],
        )

    def left_out_residuals(self, misses: "Misses") -> np.ndarray:
        """By how much a fit to all other rows misses each row's targets.

        One row is left out, not its whole group: its equals stay, as they would for a new row.
        """
        groups = self.groups
        residuals = (self.targets - self.group_targets[groups]) + misses.residuals[groups]
        # A row has its share of its group's leverage.
        shares = self.weights / self.group_weights[groups]
        return residuals / ((1 - shares) + shares * misses.slack[groups])[:, None]

    def noise(self, penalty: float) -> np.ndarray:
        """What the penalty adds to the kernel's diagonal."""
        # At the cap a row has long had no effect, and sums of squares still cannot overflow.
        with np.errstate(over="ignore"):
            return np.minimum(penalty / self.group_weights, 1e200)

    def has_conflicts(self) -> bool:
        """Whether equal rows have different targets."""
        return bool((self.targets != self.group_targets[self.groups]).any())


class Misses(NamedTuple):
    """For some groups, their targets less the fit, and 1 less their leverage."""

    residuals: np.ndarray
    slack: np.ndarray

    @classmethod
    def exact(cls, coefficients: np.ndarray, noise: np.ndarray, inverse: np.ndarray) -> Self:
        """Those of the last groups, from their part of the diagonal of A⁻¹."""
        last = slice(len(noise) - len(inverse), None)
        return cls(noise[last, None] * coefficients[last], noise[last] * inverse)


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
    misses: Misses | None = None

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
    def solve(self, kernel: Kernel, problem: Problem, penalty: float, n_last: int = 0) -> Solution:
        """With the ``misses`` of so many last groups, if any. Those should be a random sample."""

    @abstractmethod
    def variance(self, kernel: Kernel, solution: Solution) -> Variance:
        """The posterior variance at an amplitude of 1. What all rows share is done at once."""
