"""Where training starts."""

from typing import Any

import numpy as np

from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import WEIGHTS, generator_for
from treecore.woods.boltzmann._inference import take_rows, values_of
from treecore.woods.boltzmann._parameters import Parameters, Progress
from treecore.woods.boltzmann._topology import Topology

_INITIAL_WEIGHT_SCALE = 0.01
# Starting values are made in pieces of this many cells, between which Ctrl-C is seen.
_CELLS_AT_ONCE = 2**22


def dtype_for(rows: Rows) -> Any:
    return np.float32 if rows.array.dtype == np.float32 else np.float64


def initialise(topology: Topology, rows: Rows, seed: int) -> tuple[Parameters, Progress]:
    """Nearly independent bits, with the smoothed means of these rows."""
    (n_rows, n_features), dtype = rows.array.shape, dtype_for(rows)
    step = max(1, _CELLS_AT_ONCE // n_features)
    ones = np.zeros(n_features)
    for first in range(0, n_rows, step):
        ones += values_of(take_rows(rows, slice(first, first + step))).sum(axis=0, dtype=np.float64)
    visible_bias = np.log((ones + 1) / (n_rows - ones + 1)).astype(dtype)

    generator = generator_for(seed, WEIGHTS)
    weights = np.empty((topology.n_units, n_features), dtype)
    for first in range(0, len(weights), step):
        block = weights[first : first + step]
        np.multiply(generator.standard_normal(block.shape), _INITIAL_WEIGHT_SCALE, out=block)
    parameters = Parameters(topology, weights, np.zeros(len(weights), dtype), visible_bias)
    return parameters, Progress(seed, 0, 0, np.zeros(n_features, dtype))
