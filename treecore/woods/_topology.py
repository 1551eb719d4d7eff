"""How the hidden units of a Boltzmann forest hang together.

Unit ``u`` has two outcomes: "on" has index ``u``, and "off" has index ``n_units + u``. A unit is
reached when the outcome that owns it is picked, and outcome ``2 * n_units`` owns the roots. An
outcome that owns nothing ends a path, and is one of its tree's clusters.

A node of k outcomes is a run of k - 1 units, each reached when the one before is off. At most one
of them is on, so this is exactly a k-way softmax, and the binary passes serve every shape.
"""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array
from treecore._ext.woods._boltzmann import Numbering, count_states, list_ends

# Outcomes, and after them one slot for each tree, are numbered in int32.
MOST_UNITS = 2**29 - 1
_INTEGERS = (np.int32, np.int64)
_ARRAYS = ("unit_parent_", "unit_side_", "unit_node_", "unit_tree_")
# Checking a forest of up to this many units is remembered, since every call does it.
_MOST_REMEMBERED_UNITS = 2**14


@dataclass(frozen=True)
class Topology:
    """Trees one after another, with parents first. ``side`` is 1 under "on" and 0 under "off".

    Signed units are -1, not 0, when their node picks its last outcome.
    """

    parent: np.ndarray
    side: np.ndarray
    node: np.ndarray
    signed: bool

    @classmethod
    def complete(cls, n_trees: int, depth: int, signed: bool) -> "Topology":
        """Binary trees in heap order, with the "on" child first."""
        unit = np.arange(n_trees * (2 ** (depth + 1) - 1), dtype=np.int32)
        place = unit % (2 ** (depth + 1) - 1)
        parent = np.where(place == 0, -1, unit - place + (place - 1) // 2)
        return cls(parent, np.where(place == 0, 1, place % 2), unit, signed)

    @classmethod
    def of(cls, model: Any) -> "Topology":
        """Read an estimator's attributes as they are now."""
        state = vars(model)
        arrays = [expect_array(name, state.get(name), _INTEGERS, (None,)) for name in _ARRAYS]
        if not isinstance(signed := state.get("_signed"), bool):
            raise ValueError(f"_signed must be True or False, got {signed!r}.")
        contents = [array.astype(np.int64).tobytes() for array in arrays]
        is_small = len(arrays[0]) <= _MOST_REMEMBERED_UNITS
        return (_checked if is_small else _checked.__wrapped__)(signed, *contents)

    def attributes(self) -> dict[str, Any]:
        arrays = (self.parent, self.side, self.node, self.tree)
        copies = {name: array.astype(np.int32) for name, array in zip(_ARRAYS, arrays, strict=True)}
        return copies | {"_signed": self.signed}

    @cached_property
    def key(self) -> tuple[bool, bytes, bytes]:
        """Equal for equal forests."""
        return self.signed, self.owner.tobytes(), self.node.astype(np.int32).tobytes()

    @property
    def n_units(self) -> int:
        return len(self.parent)

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @cached_property
    def roots(self) -> np.ndarray:
        return np.flatnonzero(self.parent < 0)

    @cached_property
    def tree(self) -> np.ndarray:
        return np.cumsum(self.parent < 0, dtype=np.int32) - 1

    @cached_property
    def owner(self) -> np.ndarray:
        outcome = self.parent + self.n_units * (1 - self.side)
        return np.where(self.parent < 0, 2 * self.n_units, outcome).astype(np.int32)

    @cached_property
    def opposite(self) -> np.ndarray | None:
        """For each signed unit, the outcome that makes it -1."""
        last = np.searchsorted(self.node, self.node, side="right") - 1
        return (self.n_units + last).astype(np.int32) if self.signed else None

    @cached_property
    def clusters(self) -> np.ndarray:
        """The outcomes that end a path, tree by tree and from left to right."""
        return list_ends(self.owner)

    @cached_property
    def tree_states(self) -> np.ndarray:
        """How many legal states each tree has, as floats."""
        below = count_states(self.owner)
        with np.errstate(over="ignore"):
            return below[self.roots] + below[self.n_units + self.roots]

    @cached_property
    def state_bits(self) -> float:
        """The base-2 logarithm of the number of legal hidden states."""
        return math.fsum(np.log2(self.tree_states))

    @cached_property
    def states_by_tree(self) -> Numbering:
        if self.tree_states.max() >= 2.0**62:
            raise ValueError(
                f"Tree {self.tree_states.argmax()} has 2^62 states or more, too many to number. "
                "Use output='clusters', which has a column for each end of a path."
            )
        return Numbering(self.owner, self.tree, self.n_trees)

    def outcomes(self, output: str) -> np.ndarray | None:
        """The outcomes whose probabilities are this kind of output; None for the units' means."""
        if output == "marginals":
            return None
        return self._reach if output == "reach" else self.clusters

    def count_outputs(self, output: str) -> int:
        return len(self.clusters) if output == "clusters" else self.n_units

    @cached_property
    def _reach(self) -> np.ndarray:
        return self.owner[np.searchsorted(self.node, self.node)]


@functools.lru_cache(maxsize=16)
def _checked(signed: bool, *contents: bytes) -> Topology:
    parent, side, node, tree = (np.frombuffer(content, np.int64) for content in contents)
    n_units = len(parent)
    for name, array in zip(_ARRAYS, (parent, side, node, tree), strict=True):
        if not 0 < len(array) == n_units <= MOST_UNITS:
            raise ValueError(f"{name} must have an entry for each unit, got {len(array)}.")
    topology, unit = Topology(parent, side, node, signed), np.arange(n_units)
    has_parent = parent >= 0
    if not (
        ((parent >= -1) & (parent < unit)).all()
        and (topology.tree[parent[has_parent]] == topology.tree[has_parent]).all()
    ):
        raise ValueError("unit_parent_ must hold -1 or an earlier unit of the same tree.")
    if not np.array_equal(tree, topology.tree):
        raise ValueError("unit_tree_ must count the roots of unit_parent_, from 0.")
    if not 0 <= side.min() <= side.max() <= 1:
        raise ValueError("unit_side_ must hold only 0 and 1.")
    steps = np.diff(node)
    continuing = unit[1:][steps == 0]
    owner = topology.owner[continuing]
    if not (
        node[0] == 0
        and ((steps == 0) | (steps == 1)).all()
        and (owner == n_units + continuing - 1).all()
        and (np.bincount(topology.owner)[owner] == 1).all()
    ):
        raise ValueError(
            "unit_node_ must count up from 0, and each further unit of a node must be all that is "
            "reached when the one before is off."
        )
    return topology
