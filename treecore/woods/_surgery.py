"""Changes to a forest of signed binary nodes that leave p(x) as it was.

A constant added to an outcome's score needs no parameter of its own. The indicator of "on" is
``(reached + unit) / 2`` and that of "off" is ``(reached - unit) / 2``, so it folds into the hidden
biases above it, and what is left at the root only shifts log Z.
"""

import numpy as np

from treecore.woods._parameters import Parameters
from treecore.woods._topology import Topology


def unit_depths(topology: Topology) -> np.ndarray:
    depths = np.zeros(topology.n_units, np.intp)
    for unit in np.flatnonzero(topology.parent >= 0):
        depths[unit] = depths[topology.parent[unit]] + 1
    return depths


def insert(
    parameters: Parameters, outcome: int, weights: np.ndarray, bias: float, offset: float
) -> Parameters:
    """Hang a node under an outcome, or as a new tree. It is neutral if the last three are 0."""
    topology = parameters.topology
    n_units = topology.n_units
    is_root = outcome == 2 * n_units
    above = -1 if is_root else outcome % n_units
    place = n_units if is_root else np.searchsorted(topology.tree, topology.tree[above], "right")
    parent = np.insert(topology.parent + (topology.parent >= place), place, above)
    side = np.insert(topology.side, place, is_root or outcome < n_units)
    hidden_bias = _offset(parameters, outcome, offset - np.log(2))
    return Parameters(
        Topology(parent, side, np.arange(n_units + 1), True),
        np.insert(parameters.weights, place, weights, axis=0),
        np.insert(hidden_bias, place, bias),
        parameters.visible_bias,
    )


def prune(parameters: Parameters, unit: int) -> Parameters:
    """Remove a childless node whose weights are 0."""
    topology, bias = parameters.topology, parameters.hidden_bias[unit]
    parent = np.delete(topology.parent - (topology.parent > unit), unit)
    hidden_bias = _offset(parameters, topology.owner[unit], np.logaddexp(bias, -bias))
    return Parameters(
        Topology(parent, np.delete(topology.side, unit), np.arange(len(parent)), True),
        np.delete(parameters.weights, unit, axis=0),
        np.delete(hidden_bias, unit),
        parameters.visible_bias,
    )


def to_binary(parameters: Parameters) -> Parameters:
    """The same density with 0/1 units: each "off" outcome's score moves up to its owner."""
    topology, n_units = parameters.topology, parameters.topology.n_units
    units = np.column_stack([parameters.weights, parameters.hidden_bias])
    scores = np.vstack([units, -units, np.append(parameters.visible_bias, 0)])
    for unit in reversed(range(n_units)):
        scores[unit] -= scores[n_units + unit]
        scores[topology.owner[unit]] += scores[n_units + unit]
    arrays = scores[:n_units, :-1], scores[:n_units, -1], scores[-1, :-1]
    return Parameters(
        Topology(topology.parent, topology.side, topology.node, False),
        *(array.astype(parameters.dtype, order="C") for array in arrays),
    )


def _offset(parameters: Parameters, outcome: int, amount: float) -> np.ndarray:
    """The hidden biases that add this amount to an outcome's score."""
    topology, hidden_bias = parameters.topology, parameters.hidden_bias.copy()
    while outcome < 2 * topology.n_units:
        is_off, unit = divmod(outcome, topology.n_units)
        amount /= 2
        hidden_bias[unit] += -amount if is_off else amount
        outcome = topology.owner[unit]
    return hidden_bias
