"""Models whose hidden units form trees, stacks of them, and their pictures."""

from treecore.woods._boltzmann import RestrictedBoltzmannForest
from treecore.woods._density import EstimatedLikelihoodWarning
from treecore.woods._pictures import (
    plot_clusters,
    plot_filters,
    plot_learning_curve,
    plot_reconstructions,
    plot_samples,
)
from treecore.woods._reconstruction import ReconstructionTrees
from treecore.woods._stack import DeepWoods
from treecore.woods._supervised import DeepWoodsClassifier, DeepWoodsRegressor

__all__ = [
    "DeepWoods",
    "DeepWoodsClassifier",
    "DeepWoodsRegressor",
    "EstimatedLikelihoodWarning",
    "ReconstructionTrees",
    "RestrictedBoltzmannForest",
    "plot_clusters",
    "plot_filters",
    "plot_learning_curve",
    "plot_reconstructions",
    "plot_samples",
]
