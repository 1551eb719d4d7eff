"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.woods._boltzmann import RestrictedBoltzmannForest

CLASSES: dict[str, type] = {
    "RestrictedBoltzmannForest": RestrictedBoltzmannForest,
}
