"""Signs that training has driven a Boltzmann forest's units to where they learn no more."""

import numpy as np

from treecore._ext.woods._boltzmann import Rows
from treecore.woods._inference import Inference
from treecore.woods._parameters import Parameters
from treecore.woods._rows import spread_rows, values_of

_PROBED_ROWS = 128
_CERTAIN = 0.999
# A typical weight of this size changes a unit's odds 150-fold with each bit.
_HUGE_WEIGHT = 5.0


def describe_saturation(parameters: Parameters, rows: Rows) -> str | None:
    """The symptom, if there is one, judged on rows spread over the training data."""
    topology = parameters.topology
    # Deep units see few rows and keep small weights, so only the roots tell.
    typical_weight = np.abs(parameters.weights[topology.roots]).mean()
    if typical_weight > _HUGE_WEIGHT:
        return f"the roots' weights have a mean size of {typical_weight:.3g}"

    probe = values_of(spread_rows(rows, _PROBED_ROWS))
    if (probe == probe[0]).all():
        return None
    clusters = Inference(parameters, 1, False).probabilities(Rows(probe), "clusters")
    certain = topology.clusters[clusters.min(axis=0) > _CERTAIN]
    n_stuck = len(np.unique(topology.tree[certain % topology.n_units]))
    if 2 * n_stuck > topology.n_trees:
        return f"{n_stuck} of {topology.n_trees} trees put all of {len(probe)} rows in one cluster"
    return None
