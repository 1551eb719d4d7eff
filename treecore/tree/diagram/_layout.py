"""Places for the boxes of a binary tree, level after level, so that no two meet."""

from dataclasses import dataclass

import numpy as np

from treecore.tree.diagram._folding import Outline

_BETWEEN_BOXES = 7.0
_LEAST_EDGE, _MOST_EDGE = 16.0, 40.0


@dataclass(frozen=True)
class Layout:
    """As for a tree that grows downwards from (0, 0): the boxes' top left corners and sizes."""

    corners: np.ndarray
    sizes: np.ndarray

    @property
    def extent(self) -> complex:
        ends = self.corners + self.sizes
        return complex(ends.real.max(), ends.imag.max())


def lay_out(outline: Outline, sizes: np.ndarray) -> Layout:
    """The boxes of a level get one height, so edges have the space between levels to themselves."""
    depths, parents = outline.depths, outline.parents
    middles = _middles(parents, sizes.real)
    heights, gaps = np.zeros((2, depths.max() + 1))
    np.maximum.at(heights, depths, sizes.imag)
    # An edge needs more room to bend the farther it goes sideways, and the thicker it is.
    needs = 10 + abs(middles[1:] - middles[parents[1:]]) / 6 + 14 * outline.shares[1:]
    np.maximum.at(gaps, depths[1:] - 1, needs)
    steps = heights + gaps.clip(_LEAST_EDGE, _MOST_EDGE)
    lefts, tops = middles - sizes.real / 2, (steps.cumsum() - steps)[depths]
    return Layout(lefts - lefts.min() + 1j * tops, sizes.real + 1j * heights[depths])


def _middles(parents: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Reingold and Tilford's rule: siblings come as close as the contours of their branches allow.

    A contour is a branch's (left, right) edges at each of its levels, from the middle of its root.
    """
    shifts = np.zeros(len(parents))
    # In reverse preorder, the branches of a node's children are the last two that were finished.
    finished: list[tuple[int, np.ndarray]] = []
    for node in reversed(range(len(parents))):
        contour = np.array([[-0.5, 0.5]]) * widths[node]
        if finished and parents[finished[-1][0]] == node:
            (left, first), (right, second) = finished.pop(), finished.pop()
            shared = min(len(first), len(second))
            half = ((first[:shared, 1] - second[:shared, 0]).max() + _BETWEEN_BOXES) / 2
            shifts[left], shifts[right] = -half, half
            first, second = first - half, second + half
            both = np.column_stack([first[:shared, 0], second[:shared, 1]])
            contour = np.vstack([contour, both, first[shared:], second[shared:]])
        finished.append((node, contour))
    for node in range(1, len(parents)):
        shifts[node] += shifts[parents[node]]
    return shifts
