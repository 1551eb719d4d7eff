"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.ntk._estimators import TreeNTKClassifier, TreeNTKRegressor

CLASSES: dict[str, type] = {
    "TreeNTKClassifier": TreeNTKClassifier,
    "TreeNTKRegressor": TreeNTKRegressor,
}
