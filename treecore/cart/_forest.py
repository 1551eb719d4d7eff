"""Random forests on the CART builder."""

from typing import Any

import numpy as np

from treecore._core.state import stored_as
from treecore.cart._bagging import Bag
from treecore.cart._cart import CARTClassifier, CARTRegressor
from treecore.cart._docs import documented
from treecore.cart._forest_base import Forest
from treecore.cart._quantiles import LeafSamples, read_levels
from treecore.cart._training import Training
from treecore.tree._model import TreeClassifier, TreeRegressor


class ForestClassifier(TreeClassifier, Forest):
    def _keep_out_of_bag(self, values: np.ndarray) -> None:
        several = self.n_outputs_ > 1
        self.oob_decision_function_ = values.transpose(0, 2, 1) if several else values[:, 0]


class ForestRegressor(TreeRegressor, Forest):
    _keeps_bags = True
    _leaf_samples: LeafSamples

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Quantiles of the training targets that share each row's leaves.

        Each tree has one vote, which the rows that it drew into that leaf share by weight. A
        quantile is the least target at which the votes reach its level. Intervals are too narrow
        when leaves are small, so set ``min_samples_leaf`` to about 20.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
        quantiles : float or list of floats from 0 to 1

        Returns
        -------
        ndarray of shape (rows, quantiles), or (rows, outputs, quantiles) with several outputs
            Without the last axis if ``quantiles`` is one number.
        """
        levels = read_levels(quantiles)
        leaves = self._leaves(self._read_table(X))
        result = self._leaf_samples.quantiles(self._trees(), leaves, levels, self.n_jobs)
        return result if self.n_outputs_ > 1 else result[:, 0]

    def _keep_bags(self, bags: list[Bag], training: Training, *, warm: bool) -> None:
        earlier = self._leaf_samples if warm else None
        self._leaf_samples = LeafSamples.gather(earlier, training.targets, bags)

    def _keep_out_of_bag(self, values: np.ndarray) -> None:
        self.oob_prediction_ = self._decide(values)

    def _check_state(self) -> None:
        super()._check_state()
        if not isinstance(self._leaf_samples, LeafSamples):
            raise ValueError("The forest lacks the targets of its leaves.")


@stored_as("treecore.RandomForestClassifier")
@documented
class RandomForestClassifier(ForestClassifier):
    """A random forest of classification trees. It predicts their mean class fractions.

    Parameters
    ----------
    n_estimators : int, default=100
    {class_criterion}
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        {max_features}
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", optional
        {class_weight} "balanced_subsample"
        balances each tree's own rows.
    {sampling}
    {columns}
    random_state : int, RandomState or Generator, optional
    {running}

    Attributes
    ----------
    estimators_ : list of CARTClassifier
    classes_ : ndarray, or a list with one for each output
    oob_score_ : float
        Out-of-bag accuracy. This and the next two need ``oob_score``.
    oob_decision_function_ : ndarray of shape (rows, classes) or (rows, classes, outputs)
        NaN for a row that every tree drew.
    oob_importances_ : ndarray of shape (features,)
        The mean drop in a tree's out-of-bag accuracy when a feature is shuffled.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from treecore import RandomForestClassifier
    >>> forest = RandomForestClassifier(oob_score=True, random_state=0)
    >>> forest.fit(*load_iris(return_X_y=True)).oob_score_ > 0.9
    True
    """

    _tree_type = CARTClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        max_features: float | str | None = "sqrt",
        class_weight: Any = None,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        monotonic_cst: Any = None,
        categorical_features: Any = "auto",
        max_bins: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())


@stored_as("treecore.RandomForestRegressor")
@documented
class RandomForestRegressor(ForestRegressor):
    """A random forest of regression trees. It predicts their mean, or quantiles.

    Parameters
    ----------
    n_estimators : int, default=100
    {regression_criterion}
    {growth}
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        {max_features}
    {sampling}
    {columns}
    random_state : int, RandomState or Generator, optional
    {running}

    Attributes
    ----------
    estimators_ : list of CARTRegressor
    oob_score_ : float
        Out-of-bag R². This and the next two need ``oob_score``.
    oob_prediction_ : ndarray of shape (rows,) or (rows, outputs)
        NaN for a row that every tree drew.
    oob_importances_ : ndarray of shape (features,)
        The mean drop in a tree's out-of-bag R² when a feature is shuffled.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from treecore import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = RandomForestRegressor(min_samples_leaf=20, random_state=0).fit(X, y)
    >>> forest.predict_quantiles(X[:3], [0.05, 0.95]).shape
    (3, 2)
    """

    _tree_type = CARTRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        max_features: float | str | None = 1.0,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        monotonic_cst: Any = None,
        categorical_features: Any = "auto",
        max_bins: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())
