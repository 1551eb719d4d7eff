"""Trees that split on influence, and so find interactions that have no marginal signal."""

from treecore.influence._grid_cart import GridCARTClassifier, GridCARTRegressor

__all__ = ["GridCARTClassifier", "GridCARTRegressor"]
