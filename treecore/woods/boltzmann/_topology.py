"""How the hidden units of a Boltzmann forest hang together.

Unit ``u`` has two outcomes: "on" has index ``u``, and "off" has index ``n_units + u``. A unit is
reached when the outcome that owns it is picked, and outcome ``2 * n_units`` owns the roots. An
outcome that owns nothing ends a path, and is one of its tree's clusters.

A node of k outcomes is a run of k - 1 units, each reached when the one before is off. At most one
of them is on, so this is exactly a k-way softmax, and the binary passes serve every shape.

As users write it, a node is a list or tuple of its outcomes, or their number if none has a child.
An outcome is None, a node, or ``{"all": [node, ...]}`` for several nodes that are reached together.
"""

import functools
import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_choice, check_int, is_int
from treecore._ext.woods._boltzmann import Numbering, count_states, list_ends
from treecore.tree import Tree

# Outcomes, and after them one slot for each tree, are numbered in int32.
MOST_UNITS = 2**29 - 1
OUTPUTS = ("marginals", "reach", "clusters")
_INTEGERS = (np.int32, np.int64)
_ARRAYS = ("unit_parent_", "unit_side_", "unit_node_", "unit_tree_")
# Checking a forest of up to this many units is remembered, since every call does it.
_MOST_REMEMBERED_UNITS = 2**14
_MOST_DEPTH = 28
_BYTES_PER_UNIT = 200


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
    def depths(self) -> np.ndarray:
        depths = np.zeros(self.n_units, np.intp)
        for unit in np.flatnonzero(self.parent >= 0):
            depths[unit] = depths[self.parent[unit]] + 1
        return depths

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


def is_learned(model: Any) -> bool:
    return isinstance(model.topology, str) and model.topology == "learn"


def read_size(model: Any) -> tuple[int, int]:
    return (
        check_int("n_trees", model.n_trees, 1, MOST_UNITS),
        check_int("depth", model.depth, 0, _MOST_DEPTH),
    )


def is_signed(model: Any) -> bool:
    return check_choice("units", model.units, ("binary", "signed")) == "signed"


def read_topology(model: Any) -> Topology:
    """The forest that an estimator's options fix."""
    (n_trees, depth), signed, shapes = read_size(model), is_signed(model), model.topology
    if isinstance(shapes, str) and shapes == "complete":
        _check_units(n_trees * (2 ** (depth + 1) - 1))
        return Topology.complete(n_trees, depth, signed)
    if not (isinstance(shapes, list | tuple) and shapes):
        raise bad_option("topology", shapes, "'complete', 'learn' or a list of trees")
    _check_units(_count_units(shapes))
    units: list[tuple[int, int, int]] = []
    for shape in shapes:
        _add_tree(shape, units)
    parent, side, node = np.array(units, np.int32).T.copy()
    return Topology(parent, side, node, signed)


def write_shapes(topology: Topology) -> list[Any]:
    """What `read_topology` turns into this forest, but for the order of its units."""
    n_units = topology.n_units
    owned: list[list[Any]] = [[] for _ in range(2 * n_units + 1)]

    def outcome(index: int) -> Any:
        nodes = owned[index][::-1]
        return {"all": nodes} if len(nodes) > 1 else nodes[0] if nodes else None

    owner, node = topology.owner.tolist(), topology.node.tolist()
    last = n_units - 1
    for unit in reversed(range(n_units)):
        if unit == 0 or node[unit - 1] != node[unit]:
            owned[owner[unit]].append(tuple(map(outcome, [*range(unit, last + 1), n_units + last])))
            last = unit - 1
    return owned[-1][::-1]


def _check_units(n_units: int) -> None:
    remedy = "Lower depth or n_trees, or give smaller trees."
    check_memory(_BYTES_PER_UNIT * n_units, f"A forest of {n_units:,} units", remedy)
    if n_units > MOST_UNITS:
        raise ValueError(f"A forest has at most {MOST_UNITS:,} units, got {n_units:,}. {remedy}")


def _branches(node: Any) -> tuple[int, list[tuple[int, Any]]]:
    """A node's number of outcomes, and its children, each with the outcome that owns it."""
    if isinstance(node, Tree) and node.node_count > 1:
        return _branches(_nested(node))
    if is_int(node) and node >= 2:
        return int(node), []
    if not (isinstance(node, list | tuple) and len(node) >= 2):
        expected = "made of nodes of two or more outcomes: lists, tuples, counts or split Trees"
        raise bad_option("topology", node, expected)
    children = []
    for index, outcome in enumerate(node):
        if isinstance(outcome, dict):
            if outcome.keys() != {"all"} or not isinstance(outcome["all"], list | tuple):
                raise bad_option("topology", outcome, "free of dicts but {'all': [node, ...]}")
            children += [(index, child) for child in outcome["all"]]
        elif outcome is not None:
            children.append((index, outcome))
    return len(node), children


def _nested(tree: Tree) -> Any:
    shapes: list[Any] = [None] * tree.node_count
    for node in np.flatnonzero(tree.children_left >= 0)[::-1]:
        shapes[node] = (shapes[tree.children_left[node]], shapes[tree.children_right[node]])
    return shapes[0]


def _count_units(shapes: Any) -> int:
    """Without expanding the trees: one that reuses its parts can be exponentially large."""
    sizes: dict[int, int] = {}
    # Holding each node's children keeps their ids from passing to other objects.
    opened: dict[int, tuple[int, list[tuple[int, Any]]]] = {}
    stack = [(shape, False) for shape in shapes]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            n_outcomes, children = opened[id(node)]
            sizes[id(node)] = n_outcomes - 1 + sum(sizes[id(child)] for _, child in children)
        elif id(node) not in opened:
            opened[id(node)] = _branches(node)
            stack += [(node, True), *((child, False) for _, child in opened[id(node)][1])]
        elif id(node) not in sizes:
            raise ValueError("topology must be made of trees, and one of its nodes holds itself.")
    return sum(sizes[id(shape)] for shape in shapes)


def _add_tree(shape: Any, units: list[tuple[int, int, int]]) -> None:
    """Append each unit's parent, side and node, breadth first."""
    waiting = deque([(shape, -1, 1)])
    while waiting:
        node, parent, side = waiting.popleft()
        n_outcomes, children = _branches(node)
        first, number = len(units), units[-1][2] + 1 if units else 0
        last = first + n_outcomes - 2
        units.append((parent, side, number))
        units += [(unit, 0, number) for unit in range(first, last)]
        for index, child in children:
            waiting.append((child, min(first + index, last), int(first + index <= last)))
