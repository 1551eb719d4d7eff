"""Exact CART and random forests."""

from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._forest import RandomForestClassifier, RandomForestRegressor

__all__ = ["CARTClassifier", "CARTRegressor", "RandomForestClassifier", "RandomForestRegressor"]
