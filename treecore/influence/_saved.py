"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.influence._context_cart import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
)
from treecore.influence._grid_cart import GridCARTClassifier, GridCARTRegressor
from treecore.influence._inf_cart import InfCARTClassifier, InfCARTRegressor

CLASSES: dict[str, type] = {
    "ContextCARTClassifier": ContextCARTClassifier,
    "ContextCARTRegressor": ContextCARTRegressor,
    "ContextForestClassifier": ContextForestClassifier,
    "ContextForestRegressor": ContextForestRegressor,
    "GridCARTClassifier": GridCARTClassifier,
    "GridCARTRegressor": GridCARTRegressor,
    "InfCARTClassifier": InfCARTClassifier,
    "InfCARTRegressor": InfCARTRegressor,
}
