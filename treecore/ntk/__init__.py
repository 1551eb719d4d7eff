"""Tangent kernels of infinite soft-tree ensembles, and the models built on them."""

from treecore.ntk._cv import TreeNTKClassifierCV, TreeNTKRegressorCV
from treecore.ntk._descent import KernelGradientDescent
from treecore.ntk._estimators import TreeNTKClassifier, TreeNTKRegressor
from treecore.ntk._mkl import TreeMKLClassifier
from treecore.ntk.kernels._functions import mlp_ntk, tree_nngp, tree_ntk, tree_ntk_diagonal
from treecore.ntk.kernels._gaussian_process import TreeNTK
from treecore.ntk.soft._estimators import SoftTreeEnsembleClassifier, SoftTreeEnsembleRegressor

__all__ = [
    "KernelGradientDescent",
    "SoftTreeEnsembleClassifier",
    "SoftTreeEnsembleRegressor",
    "TreeMKLClassifier",
    "TreeNTK",
    "TreeNTKClassifier",
    "TreeNTKClassifierCV",
    "TreeNTKRegressor",
    "TreeNTKRegressorCV",
    "mlp_ntk",
    "tree_nngp",
    "tree_ntk",
    "tree_ntk_diagonal",
]
