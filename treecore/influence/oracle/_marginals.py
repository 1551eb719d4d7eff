"""InfCART's product distribution: a few values of each feature, with their masses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treecore._core.tables import Schema, halfway


@dataclass(frozen=True)
class Marginals:
    """Bins are numbered across features: feature j has those from offsets[j] to offsets[j + 1].

    The first ``n_bins[j]`` are intervals or levels, and one more follows if any value is missing.
    Every bin has a positive mass. A *box* is a mask over the bins.
    """

    offsets: np.ndarray
    n_bins: np.ndarray
    is_category: np.ndarray
    values: np.ndarray  # what the oracle is asked for the bin
    masses: np.ndarray
    edges: np.ndarray  # a threshold between the bin and the next
    # The values that the oracle may be asked on each feature, rising; None if any float will do.
    supports: list[np.ndarray | None]

    @cached_property
    def feature_of_bin(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.n_bins)), np.diff(self.offsets))

    def draw(self, box: np.ndarray, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Points of the box, as a Latin hypercube: each alone has the box's distribution."""
        bins = np.flatnonzero(box)
        starts, features = np.searchsorted(bins, self.offsets), self.feature_of_bin[bins]
        masses = self.masses[bins]
        # Feature j takes up the interval from j to j + 1.
        ladder = np.cumsum(masses / np.add.reduceat(masses, starts[:-1])[features])
        shape = (len(self.n_bins), n_points)
        places = (np.arange(n_points) + rng.random(shape)) / n_points
        chosen = np.searchsorted(ladder, np.arange(shape[0])[:, None] + places, "right")
        chosen = chosen.clip(starts[:-1, None], starts[1:, None] - 1)
        return np.ascontiguousarray(rng.permuted(self.values[bins[chosen]], axis=1).T)

    def varying(self, box: np.ndarray) -> np.ndarray:
        """The bins of the box, less those that are alone on their feature."""
        counts = np.add.reduceat(box, self.offsets[:-1], dtype=np.intp)
        return np.flatnonzero(box & (counts > 1)[self.feature_of_bin])


def learn_marginals(
    X: np.ndarray, schema: Schema, holds_floats: np.ndarray, bounds: np.ndarray, n_bins: int
) -> Marginals:
    is_category = schema.n_levels > 0
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    sizes, supports = [], []
    for feature, column in enumerate(X.T):
        present = column[~np.isnan(column)].astype(np.float64)
        distinct, counts = np.unique(present, return_counts=True)
        is_continuous = holds_floats[feature] and not is_category[feature]
        if is_category[feature] or not len(distinct):
            values, weights, edges = distinct, counts, distinct
        elif np.isnan(bounds[feature]).all():
            values, weights, edges = _merge(distinct, counts, _equal_masses(counts, n_bins))
            is_continuous &= len(distinct) > n_bins and (distinct != np.floor(distinct)).any()
        else:
            values, weights, edges = _equal_widths(
                distinct, counts, bounds[feature], n_bins, is_continuous
            )
        sizes.append(len(values))
        supports.append(None if is_continuous else distinct)
        if len(present) < len(column):
            values, edges = np.append(values, np.nan), np.append(edges, np.nan)
            weights = np.append(weights, len(column) - len(present))
        parts.append((values, weights / len(column), edges))
    offsets = np.cumsum([0, *(len(part[0]) for part in parts)]).astype(np.int32)
    values, masses, edges = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return Marginals(
        offsets, np.array(sizes, np.int32), is_category, values, masses, edges, supports
    )


def _equal_masses(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """Where bins start. Each aims at an equal share of what is left, so ties waste no bins."""
    if len(counts) <= n_bins:
        return np.arange(len(counts))
    below = np.cumsum(counts) - counts
    middles, total = below + counts / 2, counts.sum()
    starts = [0]
    for n_left in range(n_bins, 1, -1):
        aim = below[starts[-1]] + (total - below[starts[-1]]) / n_left
        start = max(int(np.searchsorted(middles, aim)), starts[-1] + 1)
        starts.append(min(start, len(counts) - n_left + 1))
    return np.array(starts)


def _merge(
    distinct: np.ndarray, counts: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The median, count and upper edge of the bins that start at these distinct values."""
    weights = np.add.reduceat(counts, starts)
    medians = distinct[np.searchsorted(np.cumsum(counts), np.cumsum(weights) - weights / 2)]
    edges = halfway(distinct[starts[1:] - 1], distinct[starts[1:]])
    return medians, weights, np.append(edges, np.inf)


def _equal_widths(
    distinct: np.ndarray, counts: np.ndarray, bounds: np.ndarray, n_bins: int, is_continuous: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_merge`, for the occupied bins of a grid. A value on a grid line is in the upper bin."""
    finite = distinct[np.isfinite(distinct)]
    low, high = np.where(np.isnan(bounds), finite[[0, -1]] if len(finite) else 0, bounds)
    shares = np.arange(1, 2 * n_bins) / (2 * n_bins)
    marks = np.maximum.accumulate(low * (1 - shares) + max(low, high) * shares)
    midpoints, lines = marks[::2], marks[1::2]
    occupied, starts = np.unique(np.searchsorted(lines, distinct, "right"), return_index=True)
    medians, weights, _ = _merge(distinct, counts, starts)
    edges = np.nextafter(lines[(occupied[:-1] + occupied[1:] + 1) // 2 - 1], -np.inf)
    is_resolved = is_continuous and (np.diff(marks) > 0).all()
    return midpoints[occupied] if is_resolved else medians, weights, np.append(edges, np.inf)
