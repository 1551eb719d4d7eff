"""The rows of X that count, with their weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treecore._core.targets import scale_weights

# Relative to the heaviest row, so that no mass underflows.
_LEAST_WEIGHT = 1e-100


@dataclass(frozen=True)
class Rows:
    """Their weights are positive, and times ``unit`` they are the user's."""

    X: np.ndarray
    weights: np.ndarray
    unit: float

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray | None) -> Self:
        if weights is not None and not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        weights, unit = scale_weights(weights)
        return cls(X, np.ones(len(X)) if weights is None else weights.clip(_LEAST_WEIGHT), unit)

    def __len__(self) -> int:
        return len(self.X)

    @property
    def one_row(self) -> float:
        """What one more row would weigh: 1 to the user, unless the mean weight is less."""
        return min(1 / self.unit, float(self.weights.mean()))

    def at_most(self, n_rows: int, rng: np.random.Generator) -> Self:
        """All the rows, or a sample of the same total weight."""
        if len(self) <= n_rows:
            return self
        weights = np.full(n_rows, self.weights.sum() / max(n_rows, 1))
        return type(self)(self.X[draw_rows(self.weights, n_rows, rng)], weights, self.unit)


def draw_rows(weights: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Rising indices, one from each equal share of the weight."""
    ladder = np.cumsum(weights)
    places = (np.arange(n_draws) + rng.random(n_draws)) * (ladder[-1] / max(n_draws, 1))
    return np.searchsorted(ladder, places, "right").clip(max=len(weights) - 1)
