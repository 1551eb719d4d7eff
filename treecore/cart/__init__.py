"""Exact CART, random forests and boosting.

Only ``__all__`` is public. The other names are the interface for treecore's own packages:

- Another split search extends `Training` with an ``extra_search``, and names that class in its
  subclasses of `CART`, `ForestClassifier` and `ForestRegressor`. Those of older formats need the
  migrations `record_class_counts` and `split_seeds`.
- `fit_forest` fits a `Forest` whose trees are grown elsewhere, from a `Bagging` that pickles.
- `CART_DOCS` describes the options that other trees share, and `read_class_criterion` reads one.
"""

from treecore.cart._bagging import BaggedTree, Bagging
from treecore.cart._boost import LogisticBoostClassifier
from treecore.cart._cart import CART, CARTClassifier, CARTRegressor, record_class_counts
from treecore.cart._criterion import read_class_criterion
from treecore.cart._forest import (
    Forest,
    ForestClassifier,
    ForestRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    fit_forest,
    split_seeds,
)
from treecore.cart._options import CART_DOCS
from treecore.cart._training import Training

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "LogisticBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
