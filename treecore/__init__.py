"""Fast, exact tree models for research, behind scikit-learn's API."""

try:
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
    RandomForestClassifier,
    RandomForestRegressor,
)
from treecore.tree import Tree

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Tree",
    "__version__",
    "show_versions",
]
