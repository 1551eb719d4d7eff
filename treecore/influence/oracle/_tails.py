"""Probe each feature beyond its outer bins' values, and add bins where the answers change there.

A feature's *ladder* has eight rungs: the values of its first and last bins, and on each side the
values beyond which a half and an eighth of the rest lie, and the extreme. Between two rungs, the
change of the answers times the mass beyond the inner rung bounds what a cut could gain. Where that
is worth a bin, bisection among the values of X finds its edge, and so its true mass.
"""

import math
from dataclasses import replace

import numpy as np

from treecore._core.tables import halfway
from treecore.influence.oracle._marginals import Marginals, Outskirts
from treecore.influence.oracle._oracle import Oracle
from treecore.influence.oracle._steps import Gaps, narrow_gaps

_SHARES = np.array([1 / 8, 1 / 2])
_FIRST, _LAST, N_RUNGS = 3, 4, 8
_MOST_LINES, _BISECTING_LINES = 64, 8
# Of the change from the first bin to the last: on the same feature, and on any. The tails of a
# linear function of a normal feature fall just short.
_LEAST_OWN_SHARE, _LEAST_SHARE = 1 / 400, 1 / 4000


def probe_tails(oracle: Oracle, marginals: Marginals, most_cells: float) -> Marginals:
    """The marginals with their new bins, on a grid of at most ``most_cells``.

    It takes 3/16 of the queries at most, or if that is more a line of rungs and 1/16.
    """
    if not marginals.outskirts:
        return marginals
    features, outskirts = np.array(list(marginals.outskirts)), list(marginals.outskirts.values())
    rungs = np.array([_rungs(one) for one in outskirts])
    ladders = np.array([one.values[own] for one, own in zip(outskirts, rungs, strict=True)])
    upto = np.array([one.upto[own] for one, own in zip(outskirts, rungs, strict=True)])
    n_lines = min(max(oracle.max_queries // 8 // ladders.size, 1), _MOST_LINES)
    bases = _draw_bases(marginals, features, ladders, n_lines)
    changes = _ask_ladders(oracle, bases, features, ladders)

    mean = changes.mean(axis=0)
    beyond = np.hstack([upto[:, 1 : _FIRST + 1], 0 * upto[:, :1], upto[:, -1:] - upto[:, _LAST:-1]])
    gains, across = mean * beyond, mean[:, _FIRST, None]
    # However little a feature does in its tails, it must not pass for one that does nothing.
    least = np.maximum(across * _LEAST_OWN_SHARE, (across > 0) * across.max() * _LEAST_SHARE)
    owners, steps = np.nonzero(gains > least)
    shares = gains[owners, steps] / (gains.sum(axis=1) + across[:, 0])[owners]
    order = np.argsort(-shares, kind="stable")
    order = order[: _count_fitting(marginals, features[owners[order]], most_cells)]
    owners, steps = owners[order], steps[order]

    def most_changed(gap: int, n: int) -> np.ndarray:
        return bases[np.argsort(-changes[:, owners[gap], steps[gap]], kind="stable")[:n]]

    low, high = ladders[owners, steps], ladders[owners, steps + 1]
    gaps = Gaps(features[owners], low, high, [outskirts[owner].values for owner in owners])
    n_lines = min(n_lines, _BISECTING_LINES)
    gaps = narrow_gaps(oracle, gaps, most_changed, oracle.max_queries // 16, n_lines)[0]
    return _add_bins(marginals, gaps, np.where(steps < _FIRST, low, high))


def _rungs(outskirts: Outskirts) -> np.ndarray:
    """Their places among the outskirts' values. A short tail has some twice."""
    _, upto, first = outskirts
    last, end = first + 1, len(upto) - 1
    below = np.searchsorted(upto, upto[max(first - 1, 0)] * _SHARES).clip(0, max(first - 1, 0))
    above = np.searchsorted(upto, upto[end] - (upto[end] - upto[last]) * _SHARES[::-1], "right")
    return np.array([0, *below, first, last, *above.clip(min(last + 1, end), end), end])


def _draw_bases(
    marginals: Marginals, features: np.ndarray, ladders: np.ndarray, n_lines: int
) -> np.ndarray:
    """Points that reach into the tails too, as one tail may matter only within another."""
    rng = np.random.default_rng(0)  # An exact tree does not depend on the seed.
    bases = marginals.draw(np.ones(len(marginals.masses), dtype=bool), n_lines, rng)
    cells = bases[:, features]
    for rung, outwards in ((_FIRST, -1), (_LAST, 1)):
        is_outer = bases[:, features] == ladders[:, rung]
        # Of a feature's cells in the outer bin every second moves out, and every fourth further.
        turn = np.cumsum(is_outer, axis=0) % 4
        moved = ladders[np.arange(len(features)), rung + outwards * np.array([0, 1, 0, 2])[turn]]
        cells = np.where(is_outer, moved, cells)
    bases[:, features] = cells
    return bases


def _ask_ladders(
    oracle: Oracle, bases: np.ndarray, features: np.ndarray, ladders: np.ndarray
) -> np.ndarray:
    """The change from each rung to the next, of shape (lines, features, rungs - 1)."""
    is_new = np.ones(ladders.shape, dtype=bool)
    is_new[:, 1:] = ladders[:, 1:] != ladders[:, :-1]
    answers = oracle.ask_lines(bases, features[np.nonzero(is_new)[0]], ladders[is_new])
    places = np.cumsum(is_new).reshape(ladders.shape) - 1
    lines = answers.reshape(len(bases), -1, answers.shape[1])
    return np.array([oracle.distances(one[places[:, :-1]], one[places[:, 1:]]) for one in lines])


def _count_fitting(marginals: Marginals, features: np.ndarray, most_cells: float) -> int:
    """How many of these features can get a bin in turn."""
    if most_cells == math.inf:
        return len(features)
    sizes, n_cells = np.diff(marginals.offsets).tolist(), marginals.count_cells()
    for count, feature in enumerate(features.tolist()):
        n_cells += n_cells // sizes[feature]
        sizes[feature] += 1
        if n_cells > most_cells:
            return count
    return len(features)


def _add_bins(marginals: Marginals, gaps: Gaps, new_values: np.ndarray) -> Marginals:
    """Each gap gets an edge, and the bin on its outer side the new value."""
    values, masses, edges = (
        np.split(one, marginals.offsets[1:-1])
        for one in (marginals.values, marginals.masses, marginals.edges)
    )
    n_bins = marginals.n_bins.copy()
    # From the inside out, so that each divides what is by then an outer bin.
    is_low = new_values <= gaps.low
    for gap in np.argsort(np.where(is_low, -new_values, new_values), kind="stable").tolist():
        feature = gaps.features[gap]
        ladder, upto, _ = marginals.outskirts[feature]
        # The ladder has the value of a lone bin twice, and the gap lies beside both.
        start = np.searchsorted(ladder, gaps.low[gap], "right") - 1
        place = (start + np.searchsorted(ladder, gaps.high[gap])) // 2
        n_own = n_bins[feature]
        outer, at = (0, 0) if is_low[gap] else (n_own - 1, n_own)
        mass = upto[place] if is_low[gap] else masses[feature][:n_own].sum() - upto[place]
        # Neither part may be without mass, though X has nothing near a bin's midpoint.
        whole = masses[feature][outer]
        mass = min(max(mass, whole * 1e-9), whole * (1 - 1e-9))
        masses[feature] = np.insert(masses[feature], at, mass)
        masses[feature][outer + is_low[gap]] -= mass
        values[feature] = np.insert(values[feature], at, new_values[gap])
        edges[feature] = np.insert(edges[feature], outer, halfway(ladder[place], ladder[place + 1]))
        n_bins[feature] += 1
    return replace(
        marginals,
        offsets=np.cumsum([0, *map(len, values)]).astype(np.int32),
        n_bins=n_bins,
        values=np.concatenate(values),
        masses=np.concatenate(masses),
        edges=np.concatenate(edges),
        outskirts={},
    )
