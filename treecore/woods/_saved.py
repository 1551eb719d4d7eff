"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.woods._boltzmann import RestrictedBoltzmannForest
from treecore.woods._reconstruction import ReconstructionTrees
from treecore.woods._stack import DeepWoods
from treecore.woods._supervised import DeepWoodsClassifier, DeepWoodsRegressor

CLASSES: dict[str, type] = {
    "DeepWoods": DeepWoods,
    "DeepWoodsClassifier": DeepWoodsClassifier,
    "DeepWoodsRegressor": DeepWoodsRegressor,
    "ReconstructionTrees": ReconstructionTrees,
    "RestrictedBoltzmannForest": RestrictedBoltzmannForest,
}
