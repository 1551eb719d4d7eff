"""Trees that split on influence, and so find interactions that have no marginal signal.

All three methods score a cut alike. Their *items* have a weight and a target vector, and lie on
*lines*. With W and S the weight and the weighted target sum of a line, and A and T those on one
side of the cut,

    gain = sum over lines of ||T W - S A||^2 / (A (W - A) W).

That is the fall in Gini impurity or variance within the lines; one line gives CART's gain.
_ext/influence/sweep.pxi computes it. The methods differ in their items and lines:

    grid      cells of a grid       that agree on the bins of all other features
    oracle    answers of a function at points that agree on all other features
    context   rows                  that agree on coarse bins of one or two other features

The names outside ``__all__`` let `treecore.distributed` keep GridCART's rows on a cluster.
"""

from treecore.influence.context._estimators import (
    ContextCARTClassifier,
    ContextCARTRegressor,
    ContextForestClassifier,
    ContextForestRegressor,
)
from treecore.influence.grid._cells import Cells, Grid, measure_spans, merge_spans
from treecore.influence.grid._estimators import GridCART, GridCARTClassifier, GridCARTRegressor
from treecore.influence.grid._gains import feature_influences, plot_split_gains, split_gains
from treecore.influence.grid._rows import GridRows, LocalRows, RowSource, Survey
from treecore.influence.oracle._estimators import InfCARTClassifier, InfCARTRegressor

__all__ = [
    "ContextCARTClassifier",
    "ContextCARTRegressor",
    "ContextForestClassifier",
    "ContextForestRegressor",
    "GridCARTClassifier",
    "GridCARTRegressor",
    "InfCARTClassifier",
    "InfCARTRegressor",
    "feature_influences",
    "plot_split_gains",
    "split_gains",
]
