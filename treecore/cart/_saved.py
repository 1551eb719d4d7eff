"""What a model file can name of this package. A class that is renamed keeps its old name."""

from treecore.cart._boost import LogisticBoostClassifier
from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._forest import RandomForestClassifier, RandomForestRegressor
from treecore.cart._quantiles import LeafSamples

CLASSES: dict[str, type] = {
    "CARTClassifier": CARTClassifier,
    "CARTRegressor": CARTRegressor,
    "LeafSamples": LeafSamples,
    "LogisticBoostClassifier": LogisticBoostClassifier,
    "RandomForestClassifier": RandomForestClassifier,
    "RandomForestRegressor": RandomForestRegressor,
}
