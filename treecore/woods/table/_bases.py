"""The features of a group's levels, whose coefficients training learns.

Under an l2 penalty, a feature's height is the prior's deviation of its effect. Bins get a slope, and
hat functions that are lower at each finer scale. So few rows give smooth weights and tables, and
many rows sharp ones.
"""

import numpy as np
from scipy import sparse

from treecore._ext.woods._boltzmann import Bases
from treecore.woods.table._structure import Structure

_MOST_UNSMOOTHED, _MOST_INTERVALS = 4, 16
_DECAY = 0.8
# A bin that is this many times as heavy as the mean holds one value, which may mean something else.
_HEAVY = 2.5
_COMBINATION = 0.4


def make_bases(
    structure: Structure, is_binned: np.ndarray, shares: np.ndarray
) -> tuple[Bases, np.ndarray]:
    """The features, and their means over levels with these shares. ``is_binned`` is by column."""
    blocks = []
    for group in range(len(structure.parent)):
        own = structure.members(group)
        joint = shares[structure.level_at[group] : structure.level_at[group + 1]]
        digits = np.unravel_index(np.arange(len(joint)), structure.sizes[own])
        parts = []
        for column, digit in zip(structure.columns[own], digits, strict=True):
            marginal = np.bincount(digit, joint)
            is_smoothed = is_binned[column] and len(marginal) > _MOST_UNSMOOTHED
            parts.append((_smooth(marginal) if is_smoothed else np.eye(len(marginal)))[digit])
        if len(parts) > 1:
            parts.append(_COMBINATION * np.eye(len(joint)))
        blocks.append(sparse.csr_array(np.hstack(parts)))
    matrix = sparse.block_diag(blocks, "csr")
    feature_at = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return Bases(matrix, feature_at, shares), shares @ matrix


def _smooth(shares: np.ndarray) -> np.ndarray:
    n_bins = len(shares)
    places = np.linspace(0, 1, n_bins)[:, None]
    parts, height, n_intervals = [2 * places - 1], 1.0, 2
    while n_intervals <= min(_MOST_INTERVALS, n_bins - 2):
        knots = np.arange(n_intervals + 1)
        parts.append(height * np.maximum(1 - abs(places * n_intervals - knots), 0))
        height, n_intervals = height * _DECAY, 2 * n_intervals
    is_heavy = shares > _HEAVY / n_bins
    has_own = is_heavy | (n_bins <= _MOST_INTERVALS + 1)
    return np.hstack([*parts, np.diag(np.where(is_heavy, 1, height))[:, has_own]])
