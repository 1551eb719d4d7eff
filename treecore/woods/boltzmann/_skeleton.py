"""A forest of any shape as one of two-way nodes, and scores of outcomes as weights of units.

A table of *scores* has a row for each outcome, with the one that owns the roots last, and a column
for each feature and for the constant. ``-E(x, h)`` is the sum of ``score @ [x, 1]`` over the picked
outcomes. Unlike weights, scores mean the same for binary and signed units.
"""

from collections import deque
from typing import Any

import numpy as np

from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.boltzmann._topology import Topology


class Skeleton:
    """``forest`` has signed units, and a balanced tree in place of each node of many outcomes.

    That tree takes as many units as the node had, and so keeps their numbers.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology, n_units = topology, topology.n_units
        # The outcome of the skeleton that stands for each one that a node can pick.
        self._twin = np.arange(2 * n_units + 1)
        owner = np.empty(n_units, np.intp)
        for first, outcomes in _nodes(topology):
            owner[first] = self._twin[topology.owner[first]]
            unit, waiting = first, deque([(first, outcomes)])
            while waiting:
                above, group = waiting.popleft()
                middle = (len(group) + 1) // 2
                for outcome, half in ((above, group[:middle]), (n_units + above, group[middle:])):
                    if len(half) == 1:
                        self._twin[half[0]] = outcome
                    else:
                        unit += 1
                        owner[unit] = outcome
                        waiting.append((unit, half))
        is_root = owner == 2 * n_units
        parent = np.where(is_root, -1, owner % n_units)
        side = (is_root | (owner < n_units)).astype(np.int32)
        self.forest = Topology(parent, side, np.arange(n_units), True)

    def top(self, depth: int) -> tuple[Topology, np.ndarray]:
        """The units no deeper than this, and the outcomes of `forest` that theirs are."""
        is_kept = self.forest.depths <= depth
        parent, number = self.forest.parent[is_kept], np.cumsum(is_kept) - 1
        parent = np.where(parent < 0, -1, number[parent])
        kept = Topology(parent, self.forest.side[is_kept], np.arange(len(parent)), True)
        return kept, np.flatnonzero(np.concatenate([is_kept, is_kept, [True]]))

    def strands(self) -> np.ndarray:
        """A number for each unit. No state reaches two units of one number and one depth."""
        forest = self.forest
        strands = np.arange(forest.n_units)
        for unit in np.sort(np.unique(forest.owner, return_index=True)[1]):
            if forest.parent[unit] >= 0:
                strands[unit] = strands[forest.parent[unit]]
        return strands

    def parameters(self, scores: np.ndarray, dtype: Any) -> Parameters:
        """The given forest with the density of these scores of `forest`, which are overwritten."""
        n_units, node = self.topology.n_units, self.topology.node
        for unit in np.flatnonzero(node[1:] == node[:-1]) + 1:
            scores[[unit, n_units + unit]] += scores[self.forest.owner[unit]]
        return fold(self.topology, scores[self._twin], dtype)


def fold(topology: Topology, scores: np.ndarray, dtype: Any) -> Parameters:
    """The parameters with the density of these scores, which are overwritten.

    What the units of a node cannot express is common to its outcomes, and moves up to its owner.
    """
    for first, outcomes in reversed(_nodes(topology)):
        common = scores[outcomes].mean(axis=0) if topology.signed else scores[outcomes[-1]]
        scores[first : first + len(outcomes) - 1] -= common
        scores[topology.owner[first]] += common
    units = scores[: topology.n_units]
    arrays = units[:, :-1], units[:, -1], scores[-1, :-1]
    return Parameters(topology, *(array.astype(dtype, order="C") for array in arrays))


def unfold(parameters: Parameters) -> np.ndarray:
    """The scores of a forest of signed two-way nodes."""
    units = np.column_stack([parameters.weights, parameters.hidden_bias])
    return np.vstack([units, -units, np.pad(parameters.visible_bias, (0, 1))])


def _nodes(topology: Topology) -> list[tuple[int, list[int]]]:
    """Each node's first unit and its outcomes, parents first."""
    n_units = topology.n_units
    firsts = np.flatnonzero(np.diff(topology.node, prepend=-1)).tolist()
    return [
        (first, [*range(first, end), n_units + end - 1])
        for first, end in zip(firsts, [*firsts[1:], n_units], strict=True)
    ]
