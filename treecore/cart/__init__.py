"""Exact CART, random forests and boosting."""

from treecore.cart._boost import LogisticBoostClassifier
from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._forest import RandomForestClassifier, RandomForestRegressor

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "LogisticBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
