"""Tree shapes as users write them.

A node is a list or tuple of its outcomes, or the number of them if none has a child. An outcome is
None, a node, or ``{"all": [node, ...]}`` for several nodes that are reached together.
"""

from collections import deque
from typing import Any

import numpy as np

from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_choice, check_int, is_int
from treecore.tree import Tree
from treecore.woods._topology import MOST_UNITS, Topology

_MOST_DEPTH = 28
_BYTES_PER_UNIT = 200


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
