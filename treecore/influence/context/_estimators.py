"""Context CART and its forests."""

from typing import Any

from treecore._core.docs import documented
from treecore._core.estimator import with_options
from treecore._core.state import stored_as
from treecore.cart import CART, CART_DOCS, ForestClassifier, ForestRegressor
from treecore.influence.context._training import ContextTraining
from treecore.tree import TreeClassifier, TreeRegressor

_DOCS = {
    "growth": """
        order : {0, 1, 2}, default=1
            How many other features a cut may be conditioned on. Order r finds a parity of r + 1
            features and no more, and a node's time grows as features^(r + 1). Order 0 is CART.
        max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, ccp_alpha
            As in CART.
        max_leaf_nodes : int, optional
            If set, the leaf with the highest score is always split next.
        min_impurity_decrease : float, default=0.0
            The least score for a split, divided by the total weight.
        {categorical}
    """
}


@with_options
class _Context:
    """Its own option, and those of CART that the penalty leaves no choice about."""

    order: int = 1

    splitter = "best"
    monotonic_cst = None
    max_bins = None

    @property
    def criterion(self) -> str:
        return "gini" if isinstance(self, TreeClassifier) else "squared_error"


@stored_as("treecore.ContextCARTClassifier")
@documented(CART_DOCS, _DOCS)
@with_options
class ContextCARTClassifier(_Context, TreeClassifier, CART):
    """A classification tree that finds interactions among many features.

    Beside CART's cut, each node tries cuts within the coarse bins of one or two other features,
    the *context*. Such a cut scores its fall in Gini impurity within those bins, less what noise
    would gain, and is taken only if that beats CART's gain. Thresholds are exact, and the result is
    an ordinary tree. The method is treecore's own, and has no consistency theorem.

    Parameters
    ----------
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default=None
        {max_features} Any feature can be a context.
    class_weight : dict, list of dicts or "balanced", optional
        {class_weight}
    random_state : int, RandomState or Generator, optional
        Unused with all features.
    {running}

    Attributes
    ----------
    tree_ : Tree
    classes_ : ndarray, or a list with one for each output
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import ContextCARTClassifier
    >>> X = np.random.default_rng(0).random((2000, 50))
    >>> y = (X[:, 7] >= 0.5) ^ (X[:, 30] >= 0.5)
    >>> ContextCARTClassifier(max_leaf_nodes=4).fit(X, y).score(X, y)
    1.0
    """

    class_weight: Any = None

    _training_type = ContextTraining


@stored_as("treecore.ContextCARTRegressor")
@documented(CART_DOCS, _DOCS)
@with_options
class ContextCARTRegressor(_Context, TreeRegressor, CART):
    """A regression tree that finds interactions among many features.

    Beside CART's cut, each node tries cuts within the coarse bins of one or two other features,
    the *context*. Such a cut scores its fall in variance within those bins, less what noise would
    gain, and is taken only if that beats CART's gain. Thresholds are exact, and the result is an
    ordinary tree. The method is treecore's own, and has no consistency theorem.

    Parameters
    ----------
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default=None
        {max_features} Any feature can be a context.
    random_state : int, RandomState or Generator, optional
        Unused with all features.
    {running}

    Attributes
    ----------
    tree_ : Tree
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import ContextCARTRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 20))
    >>> y = np.sign(X[:, 0] * X[:, 1] * X[:, 2])
    >>> ContextCARTRegressor(order=2, max_leaf_nodes=8).fit(X, y).score(X, y)
    1.0
    """

    _training_type = ContextTraining


@stored_as("treecore.ContextForestClassifier")
@documented(CART_DOCS, _DOCS)
@with_options
class ContextForestClassifier(_Context, ForestClassifier):
    """A random forest of `ContextCARTClassifier` trees. It predicts their mean class fractions.

    Parameters
    ----------
    n_estimators : int, default=100
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        {max_features} Any feature can be a context.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", optional
        {class_weight}
    {sampling}
    random_state : int, RandomState or Generator, optional
    {running}

    Attributes
    ----------
    estimators_ : list of ContextCARTClassifier
    classes_, oob_score_, oob_decision_function_, oob_importances_
        As in `RandomForestClassifier`.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import ContextForestClassifier
    >>> X = np.random.default_rng(0).random((1000, 30))
    >>> y = (X[:, 7] >= 0.5) ^ (X[:, 20] >= 0.5)
    >>> ContextForestClassifier(30, oob_score=True, random_state=0).fit(X, y).oob_score_ > 0.95
    True
    """

    max_features: float | str | None = "sqrt"
    class_weight: Any = None

    _tree_type = ContextCARTClassifier


@stored_as("treecore.ContextForestRegressor")
@documented(CART_DOCS, _DOCS)
@with_options
class ContextForestRegressor(_Context, ForestRegressor):
    """A random forest of `ContextCARTRegressor` trees. It predicts their mean, or quantiles.

    Parameters
    ----------
    n_estimators : int, default=100
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        {max_features} Any feature can be a context.
    {sampling}
    random_state : int, RandomState or Generator, optional
    {running}

    Attributes
    ----------
    estimators_ : list of ContextCARTRegressor
    oob_score_, oob_prediction_, oob_importances_
        As in `RandomForestRegressor`.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import ContextForestRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (1000, 20))
    >>> forest = ContextForestRegressor(30, oob_score=True, random_state=0)
    >>> forest.fit(X, X[:, 0] * X[:, 1]).oob_score_ > 0.9
    True
    """

    max_features: float | str | None = 1.0

    _tree_type = ContextCARTRegressor
