"""The features of a group's levels, whose coefficients training learns.

Under an l2 penalty, a feature's height is the prior's deviation of its effect. Bins get a slope,
and hat functions that are lower at each finer scale. So few rows give smooth weights and tables,
and many rows sharp ones.
"""

import numpy as np
from scipy import sparse

from treecore._ext.woods._boltzmann import Bases
from treecore.woods.table._structure import Structure

_MOST_UNSMOOTHED, _MOST_INTERVALS = 4, 16
# The height of a scale beside the one before, and of the feature that one level has to itself.
_DECAY, _OWN = 0.6, 0.4


def make_bases(
    structure: Structure, is_ordered: np.ndarray, shares: np.ndarray
) -> tuple[Bases, np.ndarray]:
    """The features, and their means over levels with these shares. ``is_ordered`` is by column."""
    blocks = []
    for group in range(len(structure.parent)):
        own, n_levels = structure.members(group), structure.counts[group]
        columns, sizes, parts = structure.columns[own], structure.sizes[own], []
        digits = np.unravel_index(np.arange(n_levels), sizes)
        for column, size, digit in zip(columns, sizes, digits, strict=True):
            is_smoothed = is_ordered[column] and size > _MOST_UNSMOOTHED
            parts.append((_smooth(size) if is_smoothed else np.eye(size))[digit])
        if len(parts) > 1:
            parts.append(_OWN * np.eye(n_levels))
        blocks.append(sparse.csr_array(np.hstack(parts)))
    matrix = sparse.block_diag(blocks, "csr")
    feature_at = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return Bases(matrix, feature_at, shares), shares @ matrix


def _smooth(n_bins: int) -> np.ndarray:
    places = np.linspace(0, 1, n_bins)[:, None]
    parts, height, n_intervals = [2 * places - 1], 1.0, 2
    while n_intervals <= min(_MOST_INTERVALS, n_bins - 2):
        knots = np.arange(n_intervals + 1)
        parts.append(height * np.maximum(1 - abs(places * n_intervals - knots), 0))
        height, n_intervals = height * _DECAY, 2 * n_intervals
    if n_bins <= _MOST_INTERVALS + 1:
        parts.append(_OWN * np.eye(n_bins))
    return np.hstack(parts)
