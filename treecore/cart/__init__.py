"""Exact CART, random forests and boosting.

Only ``__all__`` is public. The other names are the interface for treecore's own packages:

- Another split search extends `Training` with an ``extra_search``, and names that class in its
  subclasses of `CART`, `ForestClassifier` and `ForestRegressor`.
- `fit_forest` fits a `Forest` whose trees are grown elsewhere, from a `Bagging` that pickles.
"""

from treecore.cart._bagging import BaggedTree as BaggedTree
from treecore.cart._bagging import Bagging as Bagging
from treecore.cart._boost import LogisticBoostClassifier
from treecore.cart._cart import CART as CART
from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._docs import documented as documented
from treecore.cart._forest import Forest as Forest
from treecore.cart._forest import ForestClassifier as ForestClassifier
from treecore.cart._forest import ForestRegressor as ForestRegressor
from treecore.cart._forest import RandomForestClassifier, RandomForestRegressor
from treecore.cart._forest import fit_forest as fit_forest
from treecore.cart._training import Training as Training
from treecore.cart._training import read_criterion as read_criterion

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "LogisticBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
