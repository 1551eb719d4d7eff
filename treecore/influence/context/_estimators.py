"""Context CART and its forests."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.docs import documented
from treecore._core.estimator import with_options
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.state import migration, stored_as
from treecore._core.tables import Matrix
from treecore._ext.influence._context import ContextSearch
from treecore.cart import (
    CART,
    CART_DOCS,
    ForestClassifier,
    ForestRegressor,
    Training,
    record_class_counts,
    split_seeds,
)
from treecore.tree import SingleClassifier, SingleRegressor, TreeClassifier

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


# For each row and output: the sweep's items and steps, and the node's own arrays.
_BYTES_PER_ROW = 200
# For each class: the tables of eight pairs, if the context is a category of very many levels.
_BYTES_PER_CHANNEL = 256 * 72 * 8


class ContextTraining(Training):
    """CART's training, with context CART's search joined to its builder."""

    def __init__(self, model: Any, X: Matrix, *args: Any, **kwargs: Any) -> None:
        self.order = check_int("order", model.order, 0, 2)
        if sparse.issparse(X) and self.order:
            # Pairs of features cost more than their zeros would.
            check_memory(
                20 * math.prod(X.shape),
                "Context CART, which makes X dense,",
                "Select features first, or use order=0.",
            )
            X = X.toarray()
        super().__init__(model, X, *args, **kwargs)

    def work(self, *, worst: bool = False) -> float:
        n_channels = self.n_outputs * max(self.n_classes - 1, 1)
        # In scans of one feature by CART, for each feature that is drawn.
        scans = 1.0
        if self.order:
            scans += self.n_features * (2 / self.max_features + n_channels / 16)
        if self.order == 2:
            scans += self.n_features**2 * n_channels / 200
        return super().work(worst=worst) * scans

    def check_memory(self, n_threads: int, n_trees: int = 1) -> None:
        super().check_memory(n_threads, n_trees)
        if not self.order:
            return
        has_many_levels = np.max(self.n_levels) > 8
        per_channel = _BYTES_PER_CHANNEL if has_many_levels else _BYTES_PER_CHANNEL / 20
        each = (
            self.n_rows * (_BYTES_PER_ROW * self.n_outputs + 2 * self.n_features)
            + per_channel * self.n_outputs * (self.n_classes + 1)
            + 16 * self.n_features**2 * (self.order == 2)
        )
        check_memory(
            12 * self.n_cells + n_threads * each,
            f"Context CART of order {self.order} on {self.n_rows:,} rows of {self.n_features:,} "
            "features",
            "Use fewer rows or features, a lower order, or a smaller n_jobs.",
        )

    def extra_search(self) -> ContextSearch | None:
        return ContextSearch(self.order) if self.order else None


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
class ContextCARTClassifier(_Context, SingleClassifier, CART):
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
    {forest_key}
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
class ContextCARTRegressor(_Context, SingleRegressor, CART):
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
    {forest_key}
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
    {members}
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
    {members}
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


migration("ContextCARTClassifier", to=3)(record_class_counts)
migration("ContextForestClassifier", "ContextForestRegressor", to=3)(split_seeds)
