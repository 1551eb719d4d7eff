"""Which nodes of a tree to draw, and the values at them."""

import heapq
from dataclasses import dataclass

import numpy as np

from treecore.tree._packed import TreeArrays


@dataclass(frozen=True)
class Outline:
    """The drawn nodes, in preorder. A node with several leaves and no drawn child is folded.

    ``parents`` are places among them, with -1 at the root. ``shares`` are of the root's weight.
    """

    nodes: np.ndarray
    parents: np.ndarray
    depths: np.ndarray
    n_leaves: np.ndarray
    shares: np.ndarray
    values: np.ndarray

    @property
    def is_end(self) -> np.ndarray:
        return np.append(np.diff(self.depths) <= 0, True)


class Branches:
    """The leaves of a branch are a run of the nodes, so nothing needs every node's values."""

    def __init__(self, arrays: TreeArrays) -> None:
        self._arrays, weights, is_leaf = arrays, arrays.node_weights(), ~arrays.is_inner()
        self._has_weights = bool(weights[0] > 0)
        self._weights = weights if self._has_weights else arrays.totals(np.ones(arrays.n_leaves))
        self._weights /= self._weights[0]
        self._leaf_weights = self._weights * is_leaf
        if arrays.value_starts is None:
            # Squares must neither overflow nor cancel.
            values = arrays.node_values() / (abs(arrays.values).max() or 1)
            self._leaves = values - values[0]
        else:
            self._leaves = arrays.leaf_values()
        self._squares = (self._leaves**2).sum(axis=1)

    def fold(self, max_depth: int, max_leaves: int) -> Outline:
        """Open the branch whose leaves differ most, and so on up to ``max_leaves`` ends."""
        right = self._arrays.nodes["right"]
        # Of each drawn node: the end of its branch, its parent and its depth.
        drawn = {0: (len(right), -1, 0)}
        closed = [(0.0, 0, 0)] if right[0] >= 0 and max_depth else []
        while closed and len(drawn) < 2 * max_leaves - 1:
            *_, node = heapq.heappop(closed)
            end, _, depth = drawn[node]
            for child, child_end in ((node + 1, int(right[node])), (int(right[node]), end)):
                drawn[child] = (child_end, node, depth + 1)
                if right[child] >= 0 and depth + 1 < max_depth:
                    heapq.heappush(closed, (-self._spread(child, child_end), depth, child))
        nodes, ends, parents, depths = np.array([(node, *drawn[node]) for node in sorted(drawn)]).T
        return Outline(
            nodes=nodes,
            parents=np.where(parents < 0, -1, np.searchsorted(nodes, parents)),
            depths=depths,
            n_leaves=(ends - nodes + 1) // 2,
            shares=np.minimum(self._weights[nodes], 1) * self._has_weights,
            values=self._arrays.values_at(nodes).toarray(),
        )

    def _spread(self, node: int, end: int) -> float:
        """The weighted sum of squares of a branch's leaves about their mean: what a fold hides."""
        weights = self._leaf_weights[node:end]
        total = weights @ self._leaves[node:end]
        return float(weights @ self._squares[node:end] - total @ total / (weights.sum() or 1))
