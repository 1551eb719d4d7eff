"""The ridge penalty with the least leave-one-out error.

A candidate costs one Cholesky factorisation and the diagonal of the inverse. The few that a
downhill walk needs are cheaper than one eigendecomposition, share out among threads, and can be
interrupted.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from treecore._core.threads import one_blas_thread
from treecore.ntk.kernels._base import Kernel
from treecore.ntk.solvers._cholesky import CholeskyFactor
from treecore.ntk.solvers._problem import Misses, Problem

# Powers of ten of the penalty, in units of the mean diagonal times the mean weight.
FIRST, _LOWEST, _HIGHEST = -1, -8, 3
# A step of a factor of ten that gains a smaller share of the error ends the walk.
_LEAST_GAIN = 1e-3


class Trial(NamedTuple):
    """``held_out`` predicts each group of equal rows from the other groups."""

    error: float
    penalty: float
    held_out: np.ndarray
    misses: Misses


class LeaveOneOut:
    """Trials of penalties for one kernel, on a problem that is small enough for `Cholesky`."""

    def __init__(
        self, kernel: Kernel, problem: Problem, n_jobs: int | None, *, reused: bool = True
    ) -> None:
        self._problem = problem
        self._factor = CholeskyFactor(kernel.prepare(problem.X.collect(), n_jobs), reused=reused)

    def best_trial(self, unit: float, first: int) -> Trial:
        """The best penalty between 1e-8 and 1000 times ``unit``, from ``unit * 10**first`` on."""
        trials = []

        @functools.cache
        def error(power: float) -> float:
            trials.append(self.trial(unit * 10.0**power))
            return trials[-1].error

        with one_blas_thread():  # Setting the limit anew for every step would slow small fits.
            error(minimize_exponent(error, min(max(first, _LOWEST + 1), _HIGHEST - 1)))
        return min(trials, key=lambda trial: trial.error)

    def trial(self, penalty: float) -> Trial:
        """The weighted mean squared error when each row is predicted by a fit to all others."""
        problem, factor = self._problem, self._factor
        noise = problem.noise(penalty)
        if not factor.factorize(noise):
            unfitted = Misses(problem.group_targets, np.ones(len(noise)))
            return Trial(math.inf, penalty, problem.group_targets, unfitted)
        coefficients, inverse = factor.solve(problem.group_targets), factor.inverse_diagonal()
        misses = Misses.exact(coefficients, noise, inverse)
        residuals = problem.left_out_residuals(misses)
        squares = np.einsum("i,ij,ij->", problem.weights, residuals, residuals)
        error = float(squares / problem.weights.sum()) / residuals.shape[1]
        held_out = problem.group_targets - coefficients / inverse[:, None]
        return Trial(error, penalty, held_out, misses)


def minimize_exponent(error: Callable[[float], float], best: int) -> float:
    """Walk downhill in whole steps, then go to the vertex of a parabola through the last three."""
    step = -1 if error(best - 1) < error(best) else 1
    while _LOWEST <= best + step <= _HIGHEST:
        here, ahead = error(best), error(best + step)
        if ahead >= here and math.isfinite(here):
            break
        best += step
        if ahead > here * (1 - _LEAST_GAIN):
            return best
    else:
        return best
    below, here, above = error(best - 1), error(best), error(best + 1)
    curvature = below - 2 * here + above
    return best + (below - above) / (2 * curvature) if 0 < curvature < math.inf else best
