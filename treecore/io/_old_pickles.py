"""Pickles of format 1 name private modules, which stay importable wherever their classes go."""

import sys
from types import ModuleType
from typing import Any

from treecore._core.state import CLASSES, Stored, restore

# As they were then. Nothing is ever added, moved or renamed here.
_HOMES = {
    "_core.schema": "Schema",
    "cart._boost": "LogisticBoostClassifier",
    "cart._cart": "CARTClassifier CARTRegressor",
    "cart._forest": "RandomForestClassifier RandomForestRegressor",
    "cart._quantiles": "LeafSamples",
    "hyperbolic._monotonic": "MonotonicEnsemble MonotonicTree",
    "influence._grid_cart": "GridCARTClassifier GridCARTRegressor",
    "influence._inf_cart": "InfCARTClassifier InfCARTRegressor",
    "io._placeholder": "NotSaved",
    "ntk._cv": "TreeNTKClassifierCV TreeNTKRegressorCV",
    "ntk._descent": "KernelGradientDescent",
    "ntk._encoder": "Encoder",
    "ntk._estimators": "TreeNTKClassifier TreeNTKRegressor",
    "ntk._gaussian_process": "TreeNTK",
    "ntk._kernel": "Kernel",
    "ntk._mkl": "TreeMKLClassifier",
    "ntk._soft": "SoftTreeEnsembleClassifier SoftTreeEnsembleRegressor",
    "tree._ensemble": "TreeEnsemble",
    "tree._tree": "Tree",
    "woods._boltzmann": "RestrictedBoltzmannForest",
    "woods._reconstruction": "ReconstructionTrees",
    "woods._stack": "DeepWoods",
    "woods._supervised": "DeepWoodsClassifier DeepWoodsRegressor",
    "influence._context_cart": (
        "ContextCARTClassifier ContextCARTRegressor ContextForestClassifier ContextForestRegressor"
    ),
}
_STORED_NAMES = {"Encoder": "KernelTableEncoder", "Kernel": "KernelOptions"}


def _unpickle(cls: type[Stored], version: int, state: dict[str, Any]) -> Stored:
    return restore(cls, {"state": state}, version)


def _lend(home: str, name: str, value: Any) -> None:
    path = f"treecore.{home}"
    setattr(sys.modules.setdefault(path, ModuleType(path)), name, value)


def keep_old_homes() -> None:
    """Call it once every package is loaded, so that no module still in use is taken for gone."""
    _lend("_core.state", "_unpickle", _unpickle)
    for home, names in _HOMES.items():
        for name in names.split():
            _lend(home, name, CLASSES[_STORED_NAMES.get(name, name)])
