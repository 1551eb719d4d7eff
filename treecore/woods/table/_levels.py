"""A column of categories, as levels of the model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.state import Stored, stored_as
from treecore._ext.woods._boltzmann import GAP

# The probability of something new in a column where all has been seen twice. By Good and Turing,
# only lone values foretell new ones.
_SURPRISE = 1e-9
_MOST_LONE_LEVELS = 32


def novelty(counts: np.ndarray, weights: np.ndarray) -> float:
    """The probability that is set aside for what a column with these rows of each value lacks."""
    return 0.5 / (max(float(weights.sum()), len(weights)) + 1) if (counts == 1).any() else _SURPRISE


def shares_within(level: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights / np.bincount(level, weights)[level]


@stored_as("TableLevels")
@dataclass(frozen=True, eq=False)
class Levels(Stored):
    """The schema's level i has ``share[i]`` of the model's ``level[i]``, where rare ones meet.

    One that no training row had is `GAP`. It has the probability ``unseen``, as has each new level,
    and tells nothing about the other columns.
    """

    level: np.ndarray
    share: np.ndarray
    unseen: float

    @classmethod
    def learn(cls, cells: np.ndarray, weights: np.ndarray, n_levels: int) -> Self:
        """No cell is missing."""
        codes = cells.astype(np.intp)
        counts, totals = np.bincount(codes, None, n_levels), np.bincount(codes, weights, n_levels)
        seen = np.flatnonzero(counts)
        n_own = min(max(np.count_nonzero(counts > 1), _MOST_LONE_LEVELS), GAP - 1)
        own = np.sort(seen[np.argsort(-totals[seen], kind="stable")[:n_own]])
        level, share = np.full(n_levels, GAP, np.uint8), np.zeros(n_levels)
        level[seen] = len(own)
        level[own] = np.arange(len(own))
        share[seen] = shares_within(level[seen], totals[seen])
        return cls(level, share, novelty(counts, weights))

    @property
    def n_levels(self) -> int:
        return int(self.level[self.level != GAP].max()) + 1

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return np.append(self.level, np.uint8(GAP))[_places(cells)]

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        """What each cell adds to the log-probability of its code."""
        shares = np.where(self.level == GAP, self.unseen, self.share * (1 - self.unseen))
        return np.where(np.isnan(cells), 0, np.log(np.append(shares, self.unseen))[_places(cells)])

    def spread(self, probabilities: np.ndarray) -> np.ndarray:
        """From those of the model's levels, those of the schema's."""
        return probabilities[:, np.where(self.level == GAP, 0, self.level)] * self.share

    def likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        order = np.lexsort((-self.share, self.level))
        leaders = order[self.level[order].searchsorted(np.arange(self.n_levels))]
        return leaders[(probabilities * self.share[leaders]).argmax(axis=1)]

    def median(self, probabilities: np.ndarray) -> np.ndarray:
        return (self.spread(probabilities).cumsum(axis=1) >= 0.5).argmax(axis=1)

    def quantile(self, level: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        """The cell that lies this far through each level."""
        order = np.argsort(self.level, kind="stable")[: np.count_nonzero(self.level != GAP)]
        return order[locate(self.level[order], self.share[order], level, fraction)[0]]

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        level = expect_array("A column's levels", state["level"], np.uint8, (None,))
        share = expect_array("A column's shares", state["share"], np.float64, level.shape)
        is_seen, unseen = level != GAP, state["unseen"]
        check_shares(level[is_seen], share[is_seen])
        if not (isinstance(unseen, float) and 0 < unseen < 1 and not share[~is_seen].any()):
            raise ValueError("Unseen levels must have no share, and a probability in (0, 1).")
        return cls(level, share, unseen)


def locate(
    levels: np.ndarray, shares: np.ndarray, level: np.ndarray, fraction: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The part that lies this far through each level, and how far through that part.

    ``levels`` are those of the parts, in rising order, and ``shares`` add up to 1 in each.
    """
    ends, every = shares.cumsum(), np.arange(int(levels[-1]) + 2)
    firsts, points = levels.astype(np.intp).searchsorted(every), level + fraction
    part = ends.searchsorted(points, "right").clip(firsts[:-1][level], firsts[1:][level] - 1)
    return part, (1 - (ends[part] - points) / shares[part]).clip(0, 1)


def check_shares(level: np.ndarray, share: np.ndarray) -> None:
    if not (len(level) and (share > 0).all() and np.allclose(np.bincount(level, share), 1)):
        raise ValueError("The shares of each level of a column must be positive, and add up to 1.")


def _places(cells: np.ndarray) -> np.ndarray:
    return np.where(cells >= 0, cells, -1).astype(np.intp)
