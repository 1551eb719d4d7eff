"""Models whose hidden units form trees, stacks of them, and their pictures.

`boltzmann`, `table` and `reconstruction` hold the kinds of layer. A stack trains them in turn
without labels, each on the output of the one before, and may end in a linear head::

    features[0] = the encoded table
    features[l] = layer[l].transform(features[l - 1])
    scores      = head_weights @ features[-1] + head_intercept

Fine-tuning lowers the weighted mean of the rows' losses: the cross-entropy of ``softmax(scores)``,
or half the squared error. The Jacobian of a forest's marginals in its activations is the covariance
of its units. So with ``g`` the gradient at the marginals, and the symbols of `boltzmann`, the
gradient at the activations takes one pass each way::

    up:    t[u] = g[u] + R[on(u)] - R[off(u)]      R[owner[u]] += R[off(u)] + q[u] * t[u]
    down:  d[on(u)] = d[owner[u]] + (1 - q[u]) * t[u]      d[off(u)] = d[owner[u]] - q[u] * t[u]
           gradient[u] = p[on(u)] * d[on(u)]
"""

from treecore.woods._pictures import (
    plot_clusters,
    plot_filters,
    plot_learning_curve,
    plot_reconstructions,
    plot_samples,
)
from treecore.woods._stack import DeepWoods
from treecore.woods._supervised import DeepWoodsClassifier, DeepWoodsRegressor
from treecore.woods.boltzmann._estimator import (
    EstimatedLikelihoodWarning,
    RestrictedBoltzmannForest,
)
from treecore.woods.reconstruction._estimator import ReconstructionTrees
from treecore.woods.table._estimator import TableBoltzmannForest

__all__ = [
    "DeepWoods",
    "DeepWoodsClassifier",
    "DeepWoodsRegressor",
    "EstimatedLikelihoodWarning",
    "ReconstructionTrees",
    "RestrictedBoltzmannForest",
    "TableBoltzmannForest",
    "plot_clusters",
    "plot_filters",
    "plot_learning_curve",
    "plot_reconstructions",
    "plot_samples",
]
