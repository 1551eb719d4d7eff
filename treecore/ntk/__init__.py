"""Tangent kernels of infinite soft-tree ensembles, and the models built on them."""

from treecore.ntk._estimators import TreeNTKClassifier, TreeNTKRegressor
from treecore.ntk._kernel import tree_ntk

__all__ = ["TreeNTKClassifier", "TreeNTKRegressor", "tree_ntk"]
