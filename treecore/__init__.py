"""Fast, exact tree models for research, behind scikit-learn's API."""

import importlib as _importlib
import typing as _typing

from treecore._core.affinity import loading_openmp as _loading_openmp

try:
    with _loading_openmp():
        from treecore._ext._runtime import VERSION as __version__
except ModuleNotFoundError as error:
    if error.name != "treecore._ext._runtime":
        raise
    raise ImportError(
        f"treecore was imported from its source folder, {__path__[0]}, which is not built. "
        'Run "pip install ." in the checkout, then start Python from another folder or as '
        '"python -P". To work on the source, see CONTRIBUTING.md.'
    ) from None

from treecore._core.versions import show_versions
from treecore.cart import (
    CARTClassifier,
    CARTRegressor,
    LogisticBoostClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from treecore.influence import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
    GridCARTClassifier,
    GridCARTRegressor,
    InfCARTClassifier,
    InfCARTRegressor,
)
from treecore.io import load, save
from treecore.ntk import (
    InfiniteForestClassifier,
    InfiniteForestRegressor,
    KernelGradientDescent,
    SoftTreeEnsembleClassifier,
    SoftTreeEnsembleRegressor,
    TreeMKLClassifier,
    TreeNTKClassifier,
    TreeNTKClassifierCV,
    TreeNTKRegressor,
    TreeNTKRegressorCV,
)
from treecore.tree import Tree, TreeEnsemble, export_onnx, export_text, import_trees, plot_tree
from treecore.woods import (
    DeepWoods,
    DeepWoodsClassifier,
    DeepWoodsRegressor,
    EstimatedLikelihoodWarning,
    ReconstructionTrees,
    RestrictedBoltzmannForest,
    TableBoltzmannForest,
)

if _typing.TYPE_CHECKING:
    from treecore import explain

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "ContextCARTClassifier",
    "ContextCARTRegressor",
    "ContextForestClassifier",
    "ContextForestRegressor",
    "DeepWoods",
    "DeepWoodsClassifier",
    "DeepWoodsRegressor",
    "EstimatedLikelihoodWarning",
    "GridCARTClassifier",
    "GridCARTRegressor",
    "InfCARTClassifier",
    "InfCARTRegressor",
    "InfiniteForestClassifier",
    "InfiniteForestRegressor",
    "KernelGradientDescent",
    "LogisticBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ReconstructionTrees",
    "RestrictedBoltzmannForest",
    "SoftTreeEnsembleClassifier",
    "SoftTreeEnsembleRegressor",
    "TableBoltzmannForest",
    "Tree",
    "TreeEnsemble",
    "TreeMKLClassifier",
    "TreeNTKClassifier",
    "TreeNTKClassifierCV",
    "TreeNTKRegressor",
    "TreeNTKRegressorCV",
    "__version__",
    "export_onnx",
    "export_text",
    "import_trees",
    "load",
    "plot_tree",
    "save",
    "show_versions",
]


def __getattr__(name: str) -> object:
    """``treecore.explain`` loads when it is first used."""
    if name != "explain":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module("treecore.explain")
