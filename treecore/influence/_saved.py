"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.influence._grid_cart import GridCARTClassifier, GridCARTRegressor

CLASSES: dict[str, type] = {
    "GridCARTClassifier": GridCARTClassifier,
    "GridCARTRegressor": GridCARTRegressor,
}
