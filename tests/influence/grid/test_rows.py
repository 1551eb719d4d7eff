"""GridCART on another source of rows: a table in parts, against the same table whole."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

from treecore._core.tables import ValueCounts
from treecore.influence import (
    Cells,
    GridCARTClassifier,
    GridCARTRegressor,
    GridRows,
    LocalRows,
    RowSource,
)


@dataclass
class InThirds(RowSource):
    X: object

    def survey(self, *given):
        return Thirds(LocalRows.read(self.X, *given, n_jobs=1))


class Thirds(GridRows):
    def __init__(self, whole):
        self.whole, self.survey = whole, whole.survey
        third = 3 * np.arange(len(whole.y)) // len(whole.y)
        self.parts = [whole.take(third == part) for part in range(3)]

    def count_cells(self, grid):
        return Cells.merge([part.count_cells(grid) for part in self.parts]).in_order(grid)

    def take(self, chosen):
        return Thirds(self.whole.take(chosen))

    def list_values(self, columns):
        return ValueCounts.merge(
            *(ValueCounts.of(part.X, part.weights, columns) for part in self.parts)
        )

    def error(self, tree):
        return sum(part.error(tree) for part in self.parts)


@pytest.mark.parametrize("estimator", [GridCARTClassifier, GridCARTRegressor])
@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
# At 8 bins the whole table is counted on the whole grid, and its parts are not.
@pytest.mark.parametrize("n_bins", [2, 8, 30, "cv"])
def test_whole_numbers_in_parts_give_the_same_bytes(estimator, as_table, n_bins):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1, 1, (600, 3)).clip(min=-0.5) + 0.5, rng.integers(4, size=600)
    y = (X[:, 0] > 0.6) * 2 + (X[:, 1] > 0.3) + rng.integers(2, size=600)
    model = estimator(n_bins=n_bins, max_leaf_nodes=40)
    expected = pickle.dumps(model.fit(as_table(X), y, weights))
    assert model.get_n_leaves() > 3
    assert pickle.dumps(model.fit(InThirds(as_table(X)), y, weights)) == expected


@pytest.mark.parametrize("draw", ["lognormal", "poisson"])
def test_one_far_cell_is_told_among_more_rows_than_the_sample(draw):
    X = getattr(np.random.default_rng(0), draw)(0.05, size=(50_000, 2)).astype(float)
    y = X[:, 0] > 0.5
    GridCARTClassifier().fit(X, y)
    X[123, 1] = 999999
    with pytest.warns(UserWarning, match="in column 1, 999999 leaves"):
        GridCARTClassifier().fit(X, y)
