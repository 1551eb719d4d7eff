"""The training rows of GridCART, ready to be laid on a grid of any size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from treecore._core.tables import Matrix, Schema
from treecore.influence._cells import Cells, find_cells
from treecore.influence._grid import MOST_BINS, Grid, default_bins, lay_grid
from treecore.influence._tallies import Targets
from treecore.tree import Tree
from treecore.tree._walk import sum_values

_N_FOLDS = 5


@dataclass(frozen=True)
class GridRows:
    X: Matrix
    targets: Targets
    weight_unit: float
    schema: Schema
    spans: np.ndarray
    bounds: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.targets.y)

    @property
    def largest_target(self) -> float:
        return float(abs(self.targets.y).max())

    def default_bins(self) -> int:
        n_rows, weights = self.n_rows, self.targets.weights
        total_weight = self.weight_unit * (n_rows if weights is None else float(weights.sum()))
        return default_bins(max(total_weight, n_rows), self.X.shape[1])

    def on_grid(self, n_bins: int, n_jobs: Any) -> tuple[Grid, Cells]:
        is_sparse = not isinstance(self.X, np.ndarray)
        grid = lay_grid(self.spans, self.bounds, n_bins, self.schema, is_sparse=is_sparse)
        return grid, find_cells(self.X, grid, self.targets, n_jobs)

    def take(self, chosen: np.ndarray) -> Self:
        """Some of the rows. Their grids stay those of all the rows."""
        weights = self.targets.weights
        targets = replace(
            self.targets,
            y=self.targets.y[chosen],
            weights=None if weights is None else weights[chosen],
        )
        return replace(self, X=self.X[chosen], targets=targets)

    def error(self, tree: Tree, exponent: int, n_jobs: Any) -> float:
        """The weight of the mistakes, or the squared error in units of 2^exponent."""
        X, targets = self.X if isinstance(self.X, np.ndarray) else self.X.tocsr(), self.targets
        values = sum_values([tree._checked], X, max(targets.n_classes, 1), n_jobs)
        if targets.n_classes:
            errors = values.argmax(axis=1) != targets.y
        else:
            with np.errstate(under="ignore"):
                errors = (np.ldexp(values[:, 0], -exponent) - np.ldexp(targets.y, -exponent)) ** 2
        return float(np.sum(errors if targets.weights is None else errors * targets.weights))


def cross_validate_bins(rows: GridRows, grow: Callable[[Grid, Cells], Tree], n_jobs: Any) -> int:
    """Of the default number of bins and its two neighbours, the one of least held-out error."""
    usual = rows.default_bins()
    candidates = [n_bins for n_bins in (usual, usual - 1, usual + 1) if 2 <= n_bins <= MOST_BINS]
    if rows.n_rows < _N_FOLDS:
        return usual
    # Shuffled, as tables are often sorted. RandomState's stream is the same in every NumPy.
    folds = np.resize(np.arange(_N_FOLDS, dtype=np.int8), rows.n_rows)
    np.random.RandomState(0).shuffle(folds)
    exponent = math.frexp(rows.largest_target)[1]
    errors = np.zeros(len(candidates))
    for fold in range(_N_FOLDS):
        seen, held_out = rows.take(folds != fold), rows.take(folds == fold)
        for place, n_bins in enumerate(candidates):
            errors[place] += held_out.error(grow(*seen.on_grid(n_bins, n_jobs)), exponent, n_jobs)
    return candidates[np.flatnonzero(errors <= errors.min() * (1 + 1e-12))[0]]
