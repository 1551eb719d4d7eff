"""The best new node for a forest of signed units.

A node with score ``a(x)`` under an outcome of posterior ``m(x)`` multiplies the density by
``R = 1 + m (cosh(a) / K - 1)``, where ``-log K`` is added to the outcome's score. K is the model's
mean of ``cosh(a)`` under the outcome, which keeps Z and the outcome's share as they were. With
K = 1 a strong child would seem to cost that share's balance, and lose to a new tree.

The mean log-likelihood gains ``E_data log R``. That has no gradient at ``a = 0``: it is of second
order, and largest along the direction in which the data under the outcome varies most beyond what
the model does.
"""

from typing import NamedTuple

import numpy as np

from treecore._core.threads import one_blas_thread

_LANCZOS_STEPS = 12
# Weights under these shares of the largest are dropped, and the rest shrink by as much.
_THRESHOLDS = (0.0, 0.2, 0.5)
# Standard deviations of the new score. With larger ones, a few model samples would decide the gain.
_SPREADS = (0.3, 0.7, 1.5, 3.0)
# The best of many directions gains on its own rows by chance, so it must gain on others too, by
# this many standard errors.
_SIGNIFICANCE = 2.0
_OUTCOMES_AT_ONCE = 32


class Population(NamedTuple):
    """Rows, and for each of them the posterior of each open outcome."""

    X: np.ndarray
    shares: np.ndarray


class Proposal(NamedTuple):
    worth: float
    outcome: int
    weights: np.ndarray
    bias: float
    offset: float


def propose(
    outcomes: np.ndarray,
    data: Population,
    held: Population,
    samples: Population,
    fresh: Population,
    *,
    penalty: float,
    generator: np.random.Generator,
) -> Proposal | None:
    """Directions come from ``data`` and ``samples``, and gains are taken against ``fresh``."""
    proposals = []
    with one_blas_thread(), np.errstate(under="ignore"):
        for first in range(0, len(outcomes), _OUTCOMES_AT_ONCE):
            part = slice(first, first + _OUTCOMES_AT_ONCE)
            groups = [Population(X, shares[:, part]) for X, shares in (data, held, samples, fresh)]
            proposals += _candidates(outcomes[part], groups, penalty, generator)
    return max(proposals, key=lambda proposal: proposal.worth, default=None)


def gains(
    data_shares: np.ndarray,
    data_scores: np.ndarray,
    model_shares: np.ndarray,
    model_scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's gain in mean log-likelihood, the standard error of that, and -log K."""
    # The cap keeps float32 finite, and is far beyond any score of a node that pays.
    on_data, on_model = (np.cosh(scores.clip(-30, 30)) for scores in (data_scores, model_scores))
    tiny = np.float32(1e-6)
    mean = ((model_shares * on_model).sum(axis=0) + tiny) / (model_shares.sum(axis=0) + tiny)
    logs = np.log(1 - data_shares + data_shares * on_data / mean)
    changes = model_shares * (on_model / mean - 1)
    variance = logs.var(axis=0) / len(logs) + changes.var(axis=0) / len(changes)
    return logs.mean(axis=0, dtype=np.float64), np.sqrt(variance), -np.log(mean)


def _candidates(
    outcomes: np.ndarray, groups: list[Population], penalty: float, generator: np.random.Generator
) -> list[Proposal]:
    data, held, samples, fresh = groups
    mass = np.maximum(data.shares.sum(axis=0), np.float32(1e-6))
    means = data.X.T @ data.shares / mass
    directions = _top_directions(data, samples, means, generator)
    found = []
    for threshold in _THRESHOLDS:
        size = np.abs(directions)
        weights = np.sign(directions) * np.maximum(size - threshold * size.max(axis=0), 0)
        centres = (weights * means).sum(axis=0)
        on_data, on_held, on_fresh = (group.X @ weights - centres for group in (data, held, fresh))
        spread = np.sqrt((data.shares * on_data**2).sum(axis=0) / mass)
        for wanted in _SPREADS:
            scale = wanted / np.maximum(spread, np.float32(1e-3))
            model = fresh.shares, scale * on_fresh
            worth = gains(data.shares, scale * on_data, *model)[0]
            worth -= penalty * scale * np.abs(weights).sum(axis=0)
            if not (worth > 0).any():
                continue
            held_gain, error, offset = gains(held.shares, scale * on_held, *model)
            scaled, biases = scale * weights, -scale * centres
            found += [
                Proposal(worth[k], outcomes[k], scaled[:, k], biases[k], offset[k])
                for k in np.flatnonzero((worth > 0) & (held_gain > _SIGNIFICANCE * error))
            ]
    return found


def _top_directions(
    data: Population, samples: Population, means: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """For each outcome, the top eigenvector of the data's scatter minus the model's.

    One Lanczos process for each outcome, side by side, so that each step is a matrix product.
    """

    def scatter(group: Population, vectors: np.ndarray) -> np.ndarray:
        along = group.shares * (group.X @ vectors - (means * vectors).sum(axis=0))
        return (group.X.T @ along - means * along.sum(axis=0)) / len(along)

    n_steps = min(_LANCZOS_STEPS, len(means))
    basis, images = np.zeros((2, n_steps, *means.shape), np.float32)
    vectors = generator.standard_normal(means.shape, np.float32)
    for step in range(n_steps):
        for _ in range(2):
            vectors = vectors - np.einsum("sfk,sk->fk", basis, (basis * vectors).sum(axis=1))
            vectors /= np.maximum(np.linalg.norm(vectors, axis=0), np.float32(1e-30))
        basis[step] = vectors
        vectors = images[step] = scatter(data, vectors) - scatter(samples, vectors)
    top = np.linalg.eigh(np.einsum("sfk,tfk->kst", basis, images))[1][:, :, -1]
    return np.einsum("sfk,ks->fk", basis, top)
