"""Quantiles of a new row's target: its prediction, plus its spread times a quantile of residuals.

The log of the spread is a second kernel ridge, on the sizes of the leave-one-out residuals. Each of
those is then divided by the spread that the other rows give it. So a new row's ratio is nearly one
more draw from the same distribution, as conformal prediction would ask exactly.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_finite
from treecore._core.state import Stored, stored_as
from treecore._core.tables import weighted_moments
from treecore.ntk.infinite._forest import LeftOut
from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.infinite._search import count_effective
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._leave_one_out import LeaveOneOut

# This share of the mean size is added before the log, which residuals near 0 would rule otherwise.
_FLOOR = 0.1
_MOST_RATIOS = 2000
# The few rows of a rare level have mirrored residuals, so each would give away the other's size.
_LEAST_LEVEL_ROWS = 10


@stored_as("ResidualSpread")
@dataclass(frozen=True, eq=False)
class Spread(Stored):
    """The spread is ``exp(kernel(x, X) @ coefficients)``, within ``bounds``, for each output.

    The m ``ratios`` of an output rise, and are its quantiles at 1, 2, ... m over m + 1.
    """

    kernel: MixedKernel
    X: np.ndarray
    coefficients: np.ndarray
    bounds: np.ndarray
    ratios: np.ndarray

    @classmethod
    def learn(cls, kernel: MixedKernel, left_out: LeftOut, n_jobs: int | None) -> Self:
        sample, residuals, weights, unit = left_out
        kernel = kernel.ignoring_rare_levels(sample.X[sample.groups], _LEAST_LEVEL_ROWS)
        sizes = np.abs(residuals)
        logs = np.log(sizes + _FLOOR * np.average(sizes, 0, weights) + 1e-100)
        logs -= weighted_moments(logs, weights)[0]
        problem = sample.with_rows(sample.groups, logs, sample.weights)
        bounds = np.array([logs.min(axis=0), logs.max(axis=0)])
        trial = LeaveOneOut(kernel, problem, n_jobs).best_trial(float(sample.weights.mean()), 0)
        solution = Cholesky(n_jobs=n_jobs).solve(kernel, problem, trial.penalty)
        expected = logs - problem.left_out_residuals(trial.misses)
        ratios = residuals / np.exp(np.clip(expected, *bounds)) * unit

        n_ratios = min(round(count_effective(weights)), _MOST_RATIOS)
        wanted, kept = (np.arange(n_ratios) + 0.5) / n_ratios * weights.sum(), []
        for column in ratios.T:
            order = column.argsort(kind="stable")
            kept.append(
                np.interp(wanted, weights[order].cumsum() - weights[order] / 2, column[order])
            )
        return cls(kernel, solution.X, solution.coefficients, bounds, np.column_stack(kept))

    @property
    def finest_level(self) -> float:
        return 1 / (len(self.ratios) + 1)

    def at(self, logs: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(logs, *self.bounds))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Those of the ratios, as (outputs, levels)."""
        known = np.arange(1, len(self.ratios) + 1) * self.finest_level
        return np.array([np.interp(levels, known, column) for column in self.ratios.T])

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        def array(name: str, *shape: int | None) -> np.ndarray:
            return expect_finite(f"The spread's {name}", state[name], np.float64, shape)

        coefficients = array("coefficients", None, None)
        n_rows, n_outputs = coefficients.shape
        bounds, ratios = array("bounds", 2, n_outputs), array("ratios", None, n_outputs)
        if (np.diff(ratios, axis=0) < 0).any() or bounds.max() > 700:
            raise ValueError("The spread's ratios must rise, and its bounds not overflow.")
        if not isinstance(kernel := state["kernel"], MixedKernel):
            raise ValueError("The spread's kernel must be a mix.")
        return cls(kernel, array("X", n_rows, kernel.n_features), coefficients, bounds, ratios)
