"""Trees that split on influence, and so find interactions that have no marginal signal."""

from treecore.influence._context_cart import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
)
from treecore.influence._gains import feature_influences, split_gains
from treecore.influence._grid_cart import GridCARTClassifier, GridCARTRegressor
from treecore.influence._inf_cart import InfCARTClassifier, InfCARTRegressor
from treecore.influence._plot import plot_split_gains

__all__ = [
    "ContextCARTClassifier",
    "ContextCARTRegressor",
    "ContextForestClassifier",
    "ContextForestRegressor",
    "GridCARTClassifier",
    "GridCARTRegressor",
    "InfCARTClassifier",
    "InfCARTRegressor",
    "feature_influences",
    "plot_split_gains",
    "split_gains",
]
