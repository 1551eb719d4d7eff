"""The tables of a mix, as a smooth function of parameters whose prior is centred on 0.

A feature's ``relevance`` sets how much all trees use it, and its ``tilt`` how much more the oblique
ones do. With s the logistic function of its ``straightness``,

    rate = exp(level + relevance)        scale = exp(level' / 2 + relevance + tilt)

    a step of a number's place = rate ((1 − s) exp(bumps) Δrank + s Δvalue)

A text has ``rate / 2`` for its cut, and ``scale²`` for its length. Bumps draw thresholds to where
the target jumps. Each covers a piece of the knots, and pieces come in three sizes.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from treecore._core.tables import Encoder, ValueCounts
from treecore.ntk.infinite._kernel import LARGEST_ENTRY, MixedKernel, Tables

# Those of axis-aligned trees are multiples of the sum of the rates.
_AXIS_DEPTHS, _OBLIQUE_DEPTHS = (0.3, 1.5), (1, 5)
_MOST_KNOTS, _PIECES = 65, (4, 16, 64)
# At the prior's centre: the sum of the rates, the bias, and the noise beside a kernel of 1.
_SPLITS, _BIAS, _NOISE = 6.0, 2.0, 0.2
# The range of a uniform variable of variance 1, which makes values comparable with ranks.
_RANGE = math.sqrt(12)
# The degrees of freedom of Student's tails, which let a few features stand far above the rest.
_TAILS = 4


class Prior(NamedTuple):
    """A parameter's ``deviation``, and the ``pace`` of its steps."""

    deviation: float
    pace: float


_PRIORS = {
    "levels": Prior(2, 1.5),
    "relevance": Prior(0.33, 1),
    "tilt": Prior(0.2, 0.3),
    "straightness": Prior(1, 1),
    "bumps": Prior(0.3, 0.5),
    "bias": Prior(2, 1),
    "weights": Prior(2, 1.5),
    "noise": Prior(2, 1.5),
}


class Parameters:
    """What a vector of parameters means for one table, of encoded rows X."""

    def __init__(self, X: np.ndarray, weights: np.ndarray, encoder: Encoder) -> None:
        varies = X.max(axis=0) > X.min(axis=0)
        numbers, texts = (np.flatnonzero(varies & (encoder.is_code == is_)) for is_ in (0, 1))
        self._n_features, self._features = X.shape[1], np.concatenate([numbers, texts])
        shares = weights / weights.sum()
        values = X[:, numbers].clip(-LARGEST_ENTRY, LARGEST_ENTRY)
        self._knots, ranks = _find_knots(values, shares)
        self._rank_steps = np.diff(ranks)
        # The cap is for cells of next to no weight, which the encoder's scale does not heed.
        self._value_steps = np.minimum(np.diff(self._knots) / _RANGE, 100)
        self._pieces = _find_pieces(self._value_steps > 0)

        variance = np.einsum("i,ij,ij->", shares, values, values)
        for text in texts:
            variance += 1 - (np.bincount(X[:, text].astype(np.intp), shares) ** 2).sum()
        self._rate = _SPLITS / max(len(set(encoder.source[self._features])), 1)
        self._scale = math.sqrt(2 / max(variance, 0.1))

        sizes = {
            "levels": 2,
            "relevance": len(self._features),
            "tilt": len(self._features),
            "straightness": len(numbers),
            "bumps": sum(_PIECES) * len(numbers),
            "bias": 1,
            "weights": len(_AXIS_DEPTHS + _OBLIQUE_DEPTHS),
            "noise": 1,
        }
        ends = np.cumsum([sizes[name] for name in _PRIORS]).tolist()
        self._parts = dict(zip(_PRIORS, map(slice, [0, *ends], ends), strict=False))
        self._deviations, self.paces = np.repeat(list(_PRIORS.values()), np.diff([0, *ends]), 0).T

    def __len__(self) -> int:
        return len(self.paces)

    def noise(self, vector: np.ndarray) -> float:
        return _NOISE * math.exp(vector[-1])

    def shrunk(self, vector: np.ndarray, trust: float) -> np.ndarray:
        """With that share of the relevance and tilt, and the same sums of rates and of scales²."""
        shrunk, before = vector.copy(), self._factors(vector)
        for name in ("relevance", "tilt"):
            shrunk[self._parts[name]] *= trust
        if len(self._features):
            after = self._factors(shrunk)
            old, new = np.log(
                [[one.rates.sum(), one.scales @ one.scales] for one in (before, after)]
            )
            shrunk[self._parts["levels"]] += old - new
        return shrunk

    def kernel(self, vector: np.ndarray) -> MixedKernel:
        factors, n = self._factors(vector), len(self._knots)
        places = np.zeros(self._knots.shape)
        np.cumsum(factors.rank_part + factors.value_part, axis=1, out=places[:, 1:])
        weights = softmax(vector[self._parts["weights"]])
        tables = Tables(
            places,
            factors.scales[:n],
            factors.rates[n:] / 2,
            factors.scales[n:] ** 2,
            _BIAS * np.exp(vector[self._parts["bias"]]),
            np.column_stack([_AXIS_DEPTHS + _OBLIQUE_DEPTHS, weights]),
        )
        return MixedKernel(self._n_features, self._features, self._knots, tables, len(_AXIS_DEPTHS))

    def pull_back(
        self, vector: np.ndarray, tables: Tables, by: Tables, by_noise: float
    ) -> np.ndarray:
        """The derivatives by the parameters, from those ``by`` their tables and their noise."""
        factors, n = self._factors(vector), len(self._knots)
        by_step = np.cumsum(by.places[:, :0:-1], axis=1)[:, ::-1]
        by_bump = by_step * factors.rank_part
        ranks, values = by_bump.sum(axis=1), (by_step * factors.value_part).sum(axis=1)
        by_rate = np.concatenate([ranks + values, by.cuts * tables.cuts])
        by_scale = np.concatenate([by.scales * tables.scales, 2 * by.lengths * tables.lengths])
        weights, by_weight = tables.trees[:, 1], by.trees[:, 1]
        parts = {
            "levels": [by_rate.sum(), by_scale.sum() / 2],
            "relevance": by_rate + by_scale,
            "tilt": by_scale,
            "straightness": values * (1 - factors.straight) - ranks * factors.straight,
            "bumps": sum(
                np.bincount(piece.ravel(), by_bump.ravel(), sum(_PIECES) * n)
                for piece in self._pieces
            ),
            "bias": by.bias * tables.bias,
            "weights": weights * (by_weight - weights @ by_weight),
            "noise": by_noise * self.noise(vector),
        }
        return np.concatenate([np.ravel(parts[name]) for name in _PRIORS])

    def prior_slope(self, vector: np.ndarray) -> np.ndarray:
        """The derivatives of minus the log of the prior."""
        variances = self._deviations**2
        part = self._parts["relevance"]
        variances[part] += vector[part] ** 2 / _TAILS
        return vector / variances

    def _factors(self, vector: np.ndarray) -> "_Factors":
        part = {name: vector[at] for name, at in self._parts.items()}
        rates = self._rate * np.exp(part["levels"][0] + part["relevance"])
        scales = self._scale * np.exp(part["levels"][1] / 2 + part["relevance"] + part["tilt"])
        straight, numbers = expit(part["straightness"]), rates[: len(self._knots)]
        bumps = np.exp(part["bumps"][self._pieces].sum(axis=0))
        rank_part = (numbers * (1 - straight))[:, None] * bumps * self._rank_steps
        value_part = (numbers * straight)[:, None] * self._value_steps
        return _Factors(rates, scales, straight, rank_part, value_part)


class _Factors(NamedTuple):
    """The rate and scale of each feature, s, and the two parts of each step."""

    rates: np.ndarray
    scales: np.ndarray
    straight: np.ndarray
    rank_part: np.ndarray
    value_part: np.ndarray


def _find_knots(X: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising values of each column, and their mid-ranks. One with fewer repeats its last."""
    columns = np.arange(X.shape[1])
    counts = ValueCounts.of(X, shares, columns)
    starts = counts.column.searchsorted(columns)
    lengths = np.diff(starts, append=len(counts.column))
    knots, ranks = np.zeros((2, len(columns), min(lengths.max(initial=2), _MOST_KNOTS)))
    for j, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        weights, picked = counts.weight[start : start + length], np.arange(length)
        if length > _MOST_KNOTS:
            # A frequent value needs only one knot, so it must not use up the quantiles of several.
            mass = np.cumsum(np.minimum(weights, 1 / _MOST_KNOTS))
            inner = mass.searchsorted(mass[-1] * np.arange(1, _MOST_KNOTS - 1) / (_MOST_KNOTS - 1))
            picked = np.unique([0, *inner, length - 1])
        picked = picked[np.arange(knots.shape[1]).clip(max=len(picked) - 1)]
        knots[j] = counts.value[start + picked]
        ranks[j] = (np.cumsum(weights) - weights / 2)[picked]
    return knots, ranks


def _find_pieces(is_step: np.ndarray) -> np.ndarray:
    """For each of `_PIECES`, the index of the bump over each step."""
    n_numbers, n_steps = is_step.shape
    along = np.arange(n_steps) / np.maximum(is_step.sum(axis=1, keepdims=True), 1) * is_step
    first = np.arange(n_numbers)[:, None] * sum(_PIECES)
    offsets = np.cumsum([0, *_PIECES])
    return np.array(
        [first + at + (along * n).astype(np.intp) for at, n in zip(offsets, _PIECES, strict=False)]
    )
