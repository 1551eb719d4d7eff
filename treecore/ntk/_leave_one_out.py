"""The ridge penalty with the least leave-one-out error.

A candidate costs one Cholesky factorisation and the diagonal of the inverse. The few that a
downhill walk needs are cheaper than one eigendecomposition, share out among threads, and can be
interrupted.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from treecore.ntk._cholesky import Cholesky
from treecore.ntk._kernel import Kernel
from treecore.ntk._problem import Problem

# The penalty is a ratio of noise to signal, which a sample of this size tells well enough.
_MOST_ROWS = 2500
# Powers of ten of the penalty, in units of the mean diagonal times the mean weight.
_FIRST, _LOWEST, _HIGHEST = -1, -8, 3
# A step of a factor of ten that gains a smaller share of the error ends the walk.
_LEAST_GAIN = 1e-3


def choose_penalty(kernel: Kernel, problem: Problem, unit: float, n_jobs: int | None) -> float:
    """The best penalty between 1e-8 and 1000 times ``unit``."""
    problem = problem.sample(_MOST_ROWS)
    solver = Cholesky(kernel.map_rows(problem.X, n_jobs), problem.X.shape[1], n_jobs)
    best = minimize_exponent(lambda power: leave_one_out_error(solver, problem, unit * 10.0**power))
    return unit * 10.0**best


def leave_one_out_error(solver: Cholesky, problem: Problem, penalty: float) -> float:
    """The weighted squared error when each row is predicted by a fit to all others.

    One row is left out, not its whole group: its equals stay, as they would for a new row.
    """
    noise = problem.noise(penalty)
    if not solver.factorize(noise):
        return math.inf
    groups = problem.groups
    group_residuals = noise[:, None] * solver.solve(problem.group_targets)
    residuals = (problem.targets - problem.group_targets[groups]) + group_residuals[groups]
    # A group's leverage is 1 - noise * inverse diagonal, and a row has its share of that.
    shares = problem.weights / problem.group_weights[groups]
    residuals /= ((1 - shares) + shares * (noise * solver.inverse_diagonal())[groups])[:, None]
    return float(np.einsum("i,ij,ij->", problem.weights, residuals, residuals))


def minimize_exponent(error: Callable[[float], float]) -> float:
    """Walk downhill in whole steps, then go to the vertex of a parabola through the last three."""
    error = functools.cache(error)
    best = _FIRST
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
