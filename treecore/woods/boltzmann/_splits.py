"""Two-way clustering of what a forest leaves unexplained, in many of its clusters side by side.

Row i is in cluster k with the probability ``shares[i, k]``, and the forest expects its bits to have
the means ``X[i] - residuals[i]``. A split gives each of the cluster's two sides the weights::

    excess(rows) = logit(mean of X) - logit(mean of what is expected)
    weights[side] = excess(rows of the side) - excess(rows of the cluster)

Both means take ``prior`` more rows on each side, which are as the cluster expects. The sides start
along the residuals' principal direction, and EM moves the rows between them. For a forest of one
tree, whose expectation is the same throughout a cluster, this fits a mixture of two Bernoullis.

Noise can be split too. So a quarter of the rows are held out, and choose the prior: where they
gain nothing, the two sides stay nearly alike. Every step is a matrix product.
"""

from typing import NamedTuple

import numpy as np

# The share of rows, from the first, that choose the prior.
_HELD_SHARE = 0.25
_POWER_STEPS, _EM_STEPS, _LAST_EM_STEPS = 16, 8, 3
_SEARCH_PRIOR = 2.0
_PRIORS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0)
# Under a stronger prior the split is mostly noise, which further steps of EM would fit.
_MOST_CLEAR_PRIOR = 8.0
# The log-odds of a row that is one standard deviation along the principal direction.
_FIRST_SHARPNESS = 3.0
# Added to a bit's variance, or a few rows with rare bits would be the principal direction.
_VARIANCE_FLOOR = 0.25
_LEAST_MEAN = 1e-5
# Products of smaller probabilities would reach the denormals, which are slow.
_NEGLIGIBLE = 1e-6


class Splits(NamedTuple):
    """For each side and cluster: its ``weights``, its ``bias``, and each row's share in it.

    The biases keep the cluster's mass as it was. ``gain`` is what the held-out rows gain from all
    the splits, in nats a row, and ``error`` its standard error.
    """

    weights: np.ndarray
    bias: np.ndarray
    shares: np.ndarray
    gain: float
    error: float


class _Sums(NamedTuple):
    """Over the rows of each group: their number, and the sums of their bits and residuals."""

    size: np.ndarray
    bits: np.ndarray
    residuals: np.ndarray

    def excess(self, prior: float, centres: np.ndarray) -> np.ndarray:
        seen, total = self.bits + prior * centres, self.size + prior
        return _logit(seen / total) - _logit((seen - self.residuals) / total)


class _Clusters:
    def __init__(self, X: np.ndarray, residuals: np.ndarray, shares: np.ndarray) -> None:
        self.X, self.residuals, self.shares = X, residuals, shares
        self.whole = self.sum(shares)
        expected = (self.whole.bits - self.whole.residuals) / (self.whole.size + _NEGLIGIBLE)
        self.centres = expected.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)

    def sum(self, shares: np.ndarray) -> _Sums:
        return _Sums(shares.sum(axis=0)[:, None], shares.T @ self.X, shares.T @ self.residuals)

    def principal_scores(self, generator: np.random.Generator) -> np.ndarray:
        """Each row's standardised place along each cluster's direction, by power iteration."""
        count = self.whole.size + _NEGLIGIBLE
        means, drift = self.whole.bits / count, self.whole.residuals / count
        variances = means * (1 - means) + _VARIANCE_FLOOR
        scores = generator.standard_normal(self.shares.shape, self.shares.dtype)
        for _ in range(_POWER_STEPS):
            weighed = self.shares * scores
            moments = weighed.T @ self.residuals - weighed.sum(axis=0)[:, None] * drift
            directions = moments / (count * variances)
            scores = self.residuals @ directions.T - (directions * drift).sum(axis=1)
            scores /= np.sqrt((self.shares * scores**2).sum(axis=0) / count[:, 0]) + _NEGLIGIBLE
        return scores

    def sides(self, odds: np.ndarray) -> _Sums:
        """The sums of both sides, given each row's log-odds of the first."""
        first = self.sum(self.shares * sigmoid(odds))
        pairs = zip(first, self.whole, strict=True)
        return _Sums(*(np.stack([part, whole - part]) for part, whole in pairs))

    def fit(self, sides: _Sums, prior: float) -> tuple[np.ndarray, np.ndarray]:
        """The sides' weights, and their scores for a row without residuals."""
        weights = sides.excess(prior, self.centres) - self.whole.excess(2 * prior, self.centres)
        log_share = np.log((sides.size + prior) / (self.whole.size + 2 * prior))[..., 0]
        log_mean = np.log(1 - self.centres + self.centres * np.exp(weights))
        return weights, log_share + (weights * self.centres - log_mean).sum(axis=2)

    def odds(self, weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.residuals @ (weights[0] - weights[1]).T + (scores[0] - scores[1])

    def improve(self, odds: np.ndarray, n_steps: int) -> np.ndarray:
        for _ in range(n_steps):
            odds = self.odds(*self.fit(self.sides(odds), _SEARCH_PRIOR))
        return odds


def split_clusters(
    X: np.ndarray, residuals: np.ndarray, shares: np.ndarray, generator: np.random.Generator
) -> Splits:
    """The arrays have one float dtype, and at least two rows, in random order."""
    shares = np.where(shares < _NEGLIGIBLE, 0, shares)
    n_held = max(1, int(_HELD_SHARE * len(X)))
    every = _Clusters(X, residuals, shares)
    taught = _Clusters(X[n_held:], residuals[n_held:], shares[n_held:])
    taught.centres = every.centres
    first_odds = _FIRST_SHARPNESS * taught.principal_scores(generator)
    sides = taught.sides(taught.improve(first_odds, _EM_STEPS))

    gains = np.empty((len(_PRIORS), n_held))
    for index, prior in enumerate(_PRIORS):
        weights, scores = taught.fit(sides, prior)
        held_scores = residuals[:n_held] @ weights.transpose(0, 2, 1) + scores[:, None]
        gains[index] = (shares[:n_held] * np.logaddexp(*held_scores)).sum(axis=1)
    prior = _choose_prior(gains)

    odds = every.odds(*taught.fit(sides, _SEARCH_PRIOR))
    odds = every.improve(odds, _LAST_EM_STEPS if prior <= _MOST_CLEAR_PRIOR else 0)
    weights, scores = every.fit(every.sides(odds), prior)
    first = shares * sigmoid(every.odds(weights, scores))
    best = gains[gains.mean(axis=1).argmax()]
    return Splits(
        weights,
        scores - (weights * every.centres).sum(axis=2),
        np.stack([first, shares - first]),
        float(best.mean()),
        float(best.std() / np.sqrt(n_held)),
    )


def _choose_prior(gains: np.ndarray) -> float:
    """The best, if the splits are clear. Otherwise training will fit their noise further, so it is
    the strongest within a standard error of the best.
    """
    best = gains.mean(axis=1).argmax()
    if _PRIORS[best] <= _MOST_CLEAR_PRIOR:
        return _PRIORS[best]
    losses = gains[best] - gains
    errors = losses.std(axis=1) / np.sqrt(gains.shape[1])
    return _PRIORS[np.flatnonzero(losses.mean(axis=1) <= errors)[-1]]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Through tanh, which NumPy vectorises. In float32, what would be under 3e-8 is 0."""
    values = np.tanh(0.5 * logits)
    values += 1
    values *= 0.5
    return values


def _logit(means: np.ndarray) -> np.ndarray:
    means = means.clip(_LEAST_MEAN, 1 - _LEAST_MEAN)
    return np.log(means / (1 - means))
