"""Whether training left most clusters without rows, although the rows had a use for them."""

from typing import Any

import numpy as np

from treecore._core.options import is_auto
from treecore._core.threads import one_blas_thread
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import COLLAPSE, generator_for
from treecore.woods.boltzmann._inference import Inference, draw_probe
from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.boltzmann._splits import sigmoid, split_clusters

# A smaller tree with one live path is a unit that is off, as any large RBM has some.
_FEWEST_CLUSTERS = 16
_DISTINCT_ROWS_PER_CLUSTER = 4
_MOST_SPLIT_CLUSTERS = 64
# What one more split of the live clusters must gain: in nats a row, and in standard errors.
_LEAST_GAIN, _SIGNIFICANCE = 0.1, 4.0


def describe_collapse(parameters: Parameters, rows: Rows, seed: int, n_jobs: Any) -> str | None:
    """The symptom, if there is one. A cluster is dead if it is no row's most probable."""
    topology = parameters.topology
    cluster_tree = topology.tree[topology.clusters % topology.n_units]
    sizes = np.bincount(cluster_tree)
    # Where an outcome has several children, the states outnumber the clusters and are no paths.
    if sizes.max() < _FEWEST_CLUSTERS or (topology.tree_states != sizes).any():
        return None
    generator = generator_for(seed, COLLAPSE)
    X, inference = draw_probe(rows, parameters, generator), Inference(parameters, n_jobs, False)
    best = inference.best_clusters(Rows(X))
    trees = np.flatnonzero(sizes >= _FEWEST_CLUSTERS)
    n_dead = sizes[trees] - [len(np.unique(best[:, tree])) for tree in trees]
    if 2 * n_dead.sum() <= sizes[trees].sum():
        return None
    if len({row.tobytes() for row in X}) < _DISTINCT_ROWS_PER_CLUSTER * sizes.max():
        return None

    tree = trees[n_dead.argmax()]
    counts = np.bincount(best[:, tree])
    largest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    shares = (best[:, [tree]] == largest[:_MOST_SPLIT_CLUSTERS]).astype(X.dtype)
    with np.errstate(under="ignore"):
        residuals = X - sigmoid(inference.visible_logits(Rows(X)))
        with one_blas_thread():
            splits = split_clusters(X, residuals, shares, generator)
    if splits.gain < max(_LEAST_GAIN, _SIGNIFICANCE * splits.error):
        return None
    return (
        f"{n_dead.sum()} of {sizes[trees].sum()} clusters hold none of {len(X)} rows, although "
        f"splitting the others would gain about {splits.gain:.2g} nats a row"
    )


def advise_on_collapse(model: Any, *, was_clustered: bool) -> str:
    """The likeliest cause, and its remedy."""
    if not was_clustered:
        return (
            "From random weights most paths lose their rows early, and never regain them. "
            "Set init='clusters'."
        )
    if model.l1_penalty or model.l2_penalty:
        return "A penalty on the weights merges clusters. Lower l1_penalty and l2_penalty."
    rate = "Set a small" if is_auto(model.learning_rate) else "Lower"
    return f"Large steps empty the clusters that training starts from. {rate} learning_rate."
