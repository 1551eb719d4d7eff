"""Signs that training has driven a Boltzmann forest's units to where they learn no more."""

import numpy as np

from treecore._ext.woods._boltzmann import Rows
from treecore.woods._inference import Inference
from treecore.woods._parameters import Parameters
from treecore.woods._rows import as_values

_PROBED_ROWS = 128
_CERTAIN = 0.999
# A typical weight of this size changes a unit's odds 150-fold with each bit.
_HUGE_WEIGHT = 5.0


def describe_saturation(
    parameters: Parameters, matrix: np.ndarray, threshold: float | None
) -> str | None:
    """The symptom, if there is one, judged on rows spread over the training data."""
    topology = parameters.topology
    # Deep units see few rows and keep small weights, so only the roots tell.
    typical_weight = np.abs(parameters.weights[topology.roots]).mean()
    if typical_weight > _HUGE_WEIGHT:
        return f"the roots' weights have a mean size of {typical_weight:.3g}"

    probe = np.ascontiguousarray(matrix[:: -(-len(matrix) // _PROBED_ROWS)])
    if (as_values(probe, threshold) == as_values(probe[0], threshold)).all():
        return None
    clusters = Inference(parameters, 1, False).probabilities(Rows(probe, threshold), "clusters")
    n_stuck = np.count_nonzero(clusters.min(axis=0) > _CERTAIN)
    if 2 * n_stuck > topology.n_trees:
        return f"{n_stuck} of {topology.n_trees} trees put all of {len(probe)} rows in one cluster"
    return None
