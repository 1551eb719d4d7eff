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
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from treecore.ntk._model import class_logits
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._problem import Problem

# Powers of ten of the penalty, in units of the mean diagonal times the mean weight.
FIRST, _LOWEST, _HIGHEST = -1, -8, 3
# A step of a factor of ten that gains a smaller share of the error ends the walk.
_LEAST_GAIN = 1e-3
_SHARPNESS_RANGE = (0.05, 200)


class Trial(NamedTuple):
    """``held_out`` predicts each group of equal rows from the other groups."""

    error: float
    penalty: float
    held_out: np.ndarray


def best_trial(solver: Cholesky, problem: Problem, unit: float, first: int) -> Trial:
    """The best penalty between 1e-8 and 1000 times ``unit``, from ``unit * 10**first`` on."""
    trials = []

    @functools.cache
    def error(power: float) -> float:
        trials.append(leave_one_out(solver, problem, unit * 10.0**power))
        return trials[-1].error

    error(minimize_exponent(error, min(max(first, _LOWEST + 1), _HIGHEST - 1)))
    return min(trials, key=lambda trial: trial.error)


def leave_one_out(solver: Cholesky, problem: Problem, penalty: float) -> Trial:
    """The weighted mean squared error when each row is predicted by a fit to all others.

    One row is left out, not its whole group: its equals stay, as they would for a new row.
    """
    noise = problem.noise(penalty)
    if not solver.factorize(noise):
        return Trial(math.inf, penalty, problem.group_targets)
    groups = problem.groups
    coefficients, inverse = solver.solve(problem.group_targets), solver.inverse_diagonal()
    group_residuals = noise[:, None] * coefficients
    residuals = (problem.targets - problem.group_targets[groups]) + group_residuals[groups]
    # A group's leverage is 1 - noise * inverse diagonal, and a row has its share of that.
    shares = problem.weights / problem.group_weights[groups]
    residuals /= ((1 - shares) + shares * (noise * inverse)[groups])[:, None]
    error = np.einsum("i,ij,ij->", problem.weights, residuals, residuals) / problem.weights.sum()
    held_out = problem.group_targets - coefficients / inverse[:, None]
    return Trial(float(error) / residuals.shape[1], penalty, held_out)


def minimize_exponent(error: Callable[[float], float], best: int = FIRST) -> float:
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


def fit_sharpness(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The factor on held-out scores whose softmax has the least log-loss.

    Both arrays have the shape (rows, outputs, scores), with targets from -1 to 1. As in Platt's
    scaling, labels are softened by a row's worth, or separable classes would have no best factor.
    """
    logits, shares = class_logits(scores), (targets + 1) / 2
    if shares.shape[-1] == 1:
        shares = np.concatenate([1 - shares, shares], axis=-1)
    softening = 1 / (len(scores) + 1)
    shares = (1 - softening) * shares + softening / shares.shape[-1]
    shares *= (weights / weights.sum())[:, None, None]

    def loss(log_factor: float) -> float:
        return -float((shares * log_softmax(math.exp(log_factor) * logits, axis=-1)).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(_SHARPNESS_RANGE), method="bounded").x)
