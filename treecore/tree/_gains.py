"""What the splits on each column gained in training: an ensemble's feature importances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.options import check_int, check_real
from treecore.tree._packed import TreeArrays

# By column, and only those that gained: a sparse table can have millions of others.
Gains = dict[int, float]


def sum_gains(columns: ArrayLike, gains: ArrayLike) -> Gains | None:
    """From the column and gain of each split, or None if no column has a finite, positive sum."""
    used, places = np.unique(columns, return_inverse=True)
    totals = np.bincount(places, np.asarray(gains, dtype=np.float64), len(used))
    pairs = zip(used.tolist(), totals.tolist(), strict=True)
    return {column: total for column, total in pairs if 0 < total < math.inf} or None


def check_gains(gains: Any, n_columns: int) -> None:
    if not isinstance(gains, dict):
        raise ValueError("An ensemble's gains must be a dict from column to number.")
    for column, gain in gains.items():
        check_int("A column of an ensemble's gains", column, 0, n_columns - 1)
        check_real("An ensemble's gain", gain, 0, above=True)


def as_shares(gains: Gains, n_columns: int) -> np.ndarray:
    shares = np.zeros(n_columns)
    shares[list(gains)] = list(gains.values())
    shares /= shares.max() or 1  # or the sum might overflow
    return _shares(shares)


def derive_gains(trees: Sequence[TreeArrays], *, is_mean: bool) -> Gains:
    """The decrease in impurity or, if no tree records one, in the variance of the leaves' values.

    As in scikit-learn, the trees of a forest have equal say, and a booster's by their decrease.
    """
    if any(tree.impurity.any() for tree in trees):
        gains = [tree.impurity_drops() for tree in trees]
    else:
        unit = max(float(abs(tree.values).max(initial=0)) for tree in trees) or 1.0
        gains = [_variance_drops(tree, unit) for tree in trees]
    return _by_column(trees, list(map(_shares, gains)) if is_mean else gains)


def weigh_gains(trees: Sequence[TreeArrays], weights: np.ndarray) -> Gains:
    """The decrease in impurity, with each tree's whole decrease scaled to its weight."""
    pairs = zip(trees, weights, strict=True)
    return _by_column(trees, [weight * _shares(tree.impurity_drops()) for tree, weight in pairs])


def _shares(drops: np.ndarray) -> np.ndarray:
    return drops / (drops.sum() or 1)


def _by_column(trees: Sequence[TreeArrays], gains: list[np.ndarray]) -> Gains:
    columns = [tree.features()[tree.is_inner()] for tree in trees]
    return sum_gains(np.concatenate(columns), np.concatenate(gains)) or {}


def _variance_drops(tree: TreeArrays, unit: float) -> np.ndarray:
    """w_left w_right / w |mean_left - mean_right|² for each split, with weights that sum to 1."""
    is_inner = tree.is_inner()
    weights = tree.node_weights() * ~is_inner
    if not weights.any():
        weights = 1.0 * ~is_inner
    weights /= weights.sum()
    sums = np.column_stack([weights, weights[:, None] * (tree.node_values() / unit)])
    tree.checked.sum_leaves(sums)
    weights = sums[:, 0]
    divisors = np.where(weights > 0, weights, 1)
    means = sums[:, 1:] / divisors[:, None]
    inner = np.flatnonzero(is_inner)
    left, right = inner + 1, tree.nodes["right"][inner]
    gaps = np.square(means[left] - means[right]).sum(axis=1)
    return weights[left] * weights[right] / divisors[inner] * gaps
