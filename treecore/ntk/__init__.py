"""Tangent kernels of infinite soft-tree ensembles, and the models built on them.

``kernels`` has the kernel K, ``solvers`` kernel ridge for any kernel, and ``soft`` the finite
ensembles. The estimators here encode a table, and predict ``K(x, X_fit_) @ dual_coef_ +
intercept_``. They find those coefficients by ridge regression (_ridge.py), as a support vector
machine on a learnt sum of kernels (_mkl.py), or by following gradient descent (_descent.py).
``infinite`` learns its kernel first.

The names that are outside ``__all__`` are for `treecore.distributed`.
"""

from treecore.ntk._blas import matmul
from treecore.ntk._descent import KernelGradientDescent
from treecore.ntk._estimators import (
    TreeNTKClassifier,
    TreeNTKClassifierCV,
    TreeNTKRegressor,
    TreeNTKRegressorCV,
)
from treecore.ntk._mkl import TreeMKLClassifier
from treecore.ntk._model import RemoteTable
from treecore.ntk._ridge import TreeNTKRidge, check_ridge_options
from treecore.ntk.infinite._estimators import InfiniteForestClassifier, InfiniteForestRegressor
from treecore.ntk.kernels._base import Kernel, KernelRows
from treecore.ntk.kernels._functions import mlp_ntk, tree_nngp, tree_ntk, tree_ntk_diagonal
from treecore.ntk.kernels._gaussian_process import TreeNTK
from treecore.ntk.soft._estimators import SoftTreeEnsembleClassifier, SoftTreeEnsembleRegressor
from treecore.ntk.solvers._low_rank import (
    LEAST_RANK,
    Pivots,
    default_rank,
    row_squares,
    scaled_gram,
    split_like,
)
from treecore.ntk.solvers._rows import Sums, group_rows, row_keys

__all__ = [
    "InfiniteForestClassifier",
    "InfiniteForestRegressor",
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
