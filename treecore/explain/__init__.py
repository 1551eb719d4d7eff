"""Exact explanations of any tree model, on the scale of ``import_trees(model).predict_raw``."""

from treecore.explain._dependence import partial_dependence
from treecore.explain._influences import influences
from treecore.explain._interactions import interactions
from treecore.explain._results import Attributions, Dependence, Interactions
from treecore.explain._shapley import shapley_interactions, shapley_values

__all__ = [
    "Attributions",
    "Dependence",
    "Interactions",
    "influences",
    "interactions",
    "partial_dependence",
    "shapley_interactions",
    "shapley_values",
]
