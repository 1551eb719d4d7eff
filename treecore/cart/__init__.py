"""Exact CART, random forests and boosting."""

from treecore.cart._boost import LogisticBoostClassifier
from treecore.cart._cart import CART as CART
from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._docs import documented as documented
from treecore.cart._forest import ForestClassifier as ForestClassifier
from treecore.cart._forest import ForestRegressor as ForestRegressor
from treecore.cart._forest import RandomForestClassifier, RandomForestRegressor
from treecore.cart._forest_base import Forest as Forest
from treecore.cart._options import read_criterion as read_criterion
from treecore.cart._training import Training as Training

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "LogisticBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
