"""What each column does to the predictions, interactions included: its total Sobol index."""

import numpy as np

from treecore.ntk.infinite._kernel import LARGEST_ENTRY, MixedKernel
from treecore.ntk.solvers._problem import Solution

# A measurement predicts twice so many rows. Beyond so many, the other columns share one.
_ROWS, _MOST_MEASURED = 256, 64


class Probe:
    """Rows drawn by weight from the encoded X, whose feature j is of the column ``source[j]``."""

    def __init__(
        self, X: np.ndarray, weights: np.ndarray, source: np.ndarray, random: np.random.Generator
    ) -> None:
        self._X, self._chances, self._source, self._random = X, _shares(weights), source, random
        self.rows = X[self._draw(self._chances)]

    def importances(
        self, kernel: MixedKernel, solution: Solution, n_jobs: int | None
    ) -> np.ndarray:
        """A column of a row is redrawn twice, and the two predictions are compared.

        Comparing with the row's own would credit every column with the noise that the fit has
        learned there.
        """
        fitted, source = kernel.prepare(solution.X, n_jobs), self._source
        # Which columns the trees split most, for those that are not measured apart.
        axis = kernel.weights[: kernel.n_axis].sum()
        use = axis * _shares(kernel.rates()) + (1 - axis) * _shares(kernel.squares(self.rows))
        use = np.bincount(source[kernel.features], use, source.max() + 1)
        order = np.argsort(-use, kind="stable")[: np.count_nonzero(use)]
        groups = np.split(order, range(1, min(len(order), _MOST_MEASURED))) if len(order) else []

        importances, texts = np.zeros(len(use)), kernel.features[len(kernel.knots) :]
        for columns in groups:
            features = np.isin(source, columns)
            # One draw favours rare values, which so few rows would miss. Dividing undoes that.
            favour = self._favour(np.flatnonzero(source == columns[0]), texts)
            donors = np.concatenate([self._draw(self._chances * favour), self._draw(self._chances)])
            redrawn = np.where(features, self._X[donors], np.tile(self.rows, (2, 1)))
            scores = kernel.prepare(redrawn, n_jobs).product(fitted, solution.coefficients)
            moves = ((scores[:_ROWS] - scores[_ROWS:]) ** 2).sum(axis=1)
            moves /= favour[donors].reshape(2, -1).sum(axis=0)
            importances[columns] = moves.sum() * _shares(use[columns])
        return _shares(importances)

    def _favour(self, features: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """For each row, a factor with a mean of 1 that is large for a far value or a rare level."""
        favour = np.ones(len(self._X))
        for feature in features:
            values = self._X[:, feature].clip(-LARGEST_ENTRY, LARGEST_ENTRY)
            if feature in texts:
                codes = values.astype(np.intp)
                rarity = 1 / np.maximum(np.bincount(codes, self._chances)[codes], 1e-100)
            else:
                rarity = values**2
            favour += rarity / max(self._chances @ rarity, 1e-100)
        return favour / (self._chances @ favour)

    def _draw(self, chances: np.ndarray) -> np.ndarray:
        """One from each equal stretch of the chances, so that no likely row is missed."""
        steps = (self._random.permutation(_ROWS) + self._random.random(_ROWS)) / _ROWS
        return np.cumsum(chances).searchsorted(steps).clip(max=len(chances) - 1)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / (amounts.sum() or 1)
