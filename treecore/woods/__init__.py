"""Models whose hidden units form trees."""

from treecore.woods._boltzmann import RestrictedBoltzmannForest

__all__ = ["RestrictedBoltzmannForest"]
