"""What each column does to the predictions, interactions included: its total Sobol index."""

import numpy as np

from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.solvers._problem import Solution

# Each measurement costs as much as predicting the rows. Beyond so many, the rest share one.
_MOST_MEASURED = 64


def measure_importances(
    kernel: MixedKernel,
    solution: Solution,
    rows: np.ndarray,
    source: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """From an even number of ``rows``, drawn at random. Feature j is of the column ``source[j]``.

    A column of a row is redrawn twice, and the two predictions are compared. Comparing with the
    row's own would credit every column with the noise that the fit has learned there.
    """
    fitted, half = kernel.prepare(solution.X, n_jobs), len(rows) // 2
    # Which columns the trees split most, for those that are not measured apart.
    n_columns, rates, squares = source.max() + 1, kernel.rates(), kernel.squares(rows)
    axis_weight = kernel.weights[: kernel.n_axis].sum()
    use = axis_weight * _shares(rates) + (1 - axis_weight) * _shares(squares)
    use = np.bincount(source[kernel.features], use, n_columns)
    order = np.argsort(-use, kind="stable")[: np.count_nonzero(use)]

    importances, donors = np.zeros(n_columns), np.roll(rows, 1, axis=0)
    for columns in np.split(order, range(1, min(len(order), _MOST_MEASURED))) if len(order) else ():
        redrawn = np.where(np.isin(source, columns), donors, np.tile(rows[:half], (2, 1)))
        scores = kernel.prepare(redrawn, n_jobs).product(fitted, solution.coefficients)
        importances[columns] = ((scores[:half] - scores[half:]) ** 2).sum() * _shares(use[columns])
    return _shares(importances)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / (amounts.sum() or 1)
