"""The infinite forest's classifier and regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.alerts import warn
from treecore._core.docs import documented
from treecore._core.estimator import atomic, finite_array
from treecore._core.options import bad_option, check_int, check_quantiles, check_real
from treecore._core.row_order import check_order
from treecore._core.scoring import Regressor
from treecore._core.state import stored_as
from treecore._core.targets import read_numbers, read_y
from treecore._core.threads import one_blas_thread
from treecore.ntk._classes import ScoreClassifier
from treecore.ntk.infinite._forest import InfiniteForest
from treecore.ntk.infinite._intervals import Spread
from treecore.ntk.infinite._probabilities import fit_link, logits_of

_SHARED = {
    "options": """
        {categorical}
        solver : {"auto", "cholesky", "cg", "nystrom"}, default="auto"
            As in `TreeNTKRegressor`: "auto" is exact up to 60000 distinct rows.
        n_components : int, default=None
            The centres of "nystrom", 4000 by default, or the rank of the preconditioner of "cg".
        tol, max_iter : default="auto" and 1000
            "cg" stops at this relative residual, or warns after so many steps. "auto" is a
            fiftieth of the relative leave-one-out residual.
        random_state : int, generator or None, default=0
            Draws the folds and samples of the search, and what the solver draws.
        {running}
    """,
    "learned": """
        architectures_ : list of dict
            The kinds of tree in the forest, heaviest first. Each has its "splits", "depth",
            "hardness" and "weight", and the weights sum to 1. Axis-aligned trees are hard, and
            their depth is a mean. Oblique ones have a "bias_scale" too.
        feature_importances_ : ndarray of shape (n_columns,)
            How far the scores move, in the mean square, when a column is drawn anew. They are
            shares of whatever was fitted, noise too, and 0 if the scores are constant.
        ridge_ : float
            The penalty, for weights with a mean of 1.
        solver_, converged_, n_iter_, residual_, X_fit_, dual_coef_, intercept_
            As in `TreeNTKRegressor`.
        {features_in}
    """,
}


@stored_as("treecore.InfiniteForestClassifier")
@documented(_SHARED)
class InfiniteForestClassifier(ScoreClassifier, InfiniteForest):
    """An infinite ensemble of trees whose mix of architectures is learned, with nothing to tune.

    It mixes hard axis-aligned trees with soft oblique ones. Their weights, how often they split
    each column and where, are those of least leave-one-out error. The classes are then fitted as in
    `TreeNTKClassifier`, and probabilities are calibrated on leave-one-out scores. X may hold text,
    dates and missing cells. The mix is treecore's addition to the papers' kernels.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels of the rows with a positive weight, over all outputs.
    n_outputs_ : int
        The columns of y.
    {learned}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from treecore import InfiniteForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> InfiniteForestClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit labels of shape (rows,) or (rows, outputs). Only the ratios of weights matter."""
        check_order(X, y=y, sample_weight=sample_weight)
        training = self._read_training(
            X, lambda n_rows: read_y(y, n_rows, several_outputs=True), sample_weight
        )
        targets = self._learn_classes(training.y)
        sample, residuals, weights, _ = self._fit_targets(training, targets, are_classes=True)
        labels = self._by_output(sample.targets + self.intercept_)
        scores = labels - self._by_output(residuals)
        self._links = np.array(
            [fit_link(scores[:, [k]], labels[:, [k]], weights) for k in range(self.n_outputs_)]
        )
        return self

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return logits_of(scores, self._links)

    def _check_state(self) -> None:
        super()._check_state()
        if finite_array(self, "_links", (self.n_outputs_, 2)).min() <= 0:
            raise ValueError("_links must be positive.")


@stored_as("treecore.InfiniteForestRegressor")
@documented(_SHARED)
class InfiniteForestRegressor(Regressor, InfiniteForest):
    """An infinite ensemble of trees whose mix of architectures is learned, with nothing to tune.

    It mixes hard axis-aligned trees with soft oblique ones. Their weights, how often they split
    each column and where, are those of least leave-one-out error. The fit is then kernel ridge, and
    its leave-one-out residuals give prediction intervals. X may hold text, dates and missing
    cells. The mix is treecore's addition to the papers' kernels.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    target_ndim_ : int
        The dimensions of y, and so of predictions.
    {learned}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from treecore import InfiniteForestRegressor
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = InfiniteForestRegressor().fit(X[:300], y[:300])
    >>> low, high = model.predict_interval(X[300:]).T
    >>> print(0.85 < ((low <= y[300:]) & (y[300:] <= high)).mean() < 0.95)
    True
    >>> print(sorted(model.feature_importances_.argsort()[-5:].tolist()))
    [0, 1, 2, 3, 4]
    """

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit y of shape (rows,) or (rows, outputs). Only the ratios of weights matter."""
        check_order(X, y=y, sample_weight=sample_weight)
        training = self._read_training(
            X, lambda n_rows: read_numbers(y, n_rows, several_outputs=True), sample_weight
        )
        targets, self.target_ndim_ = training.y.reshape(len(training.y), -1), training.y.ndim
        left_out = self._fit_targets(training, targets, are_classes=False)
        with one_blas_thread():
            self._spread = Spread.learn(self._kernel, left_out, self.n_jobs)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict, in float64 and in the shape of y."""
        scores = self._scores(self._read_rows(X))
        return scores if self.target_ndim_ == 2 else scores[:, 0]

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Bounds that hold about this share of the targets of new rows like those of training.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, outputs, 2) if y had two dimensions
            The lower and the upper bound, which `predict_quantiles` gives for equal tails.
        """
        coverage = check_real("coverage", coverage, 0, 1, above=True)
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def predict_quantiles(self, X: ArrayLike, quantiles: Any) -> np.ndarray:
        """Quantiles of a new row's target, from the leave-one-out residuals of the training rows.

        Residuals are scaled by a second model of their size, so quantiles lie further apart where
        the errors are larger. They hold on average over rows, not for each one.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
        quantiles : float or list of floats from 0 to 1
            Those beyond the extreme residuals get these, with a warning.

        Returns
        -------
        ndarray of shape (rows, quantiles), or (rows, outputs, quantiles) if y had two dimensions
            Without the last axis if ``quantiles`` is one number.
        """
        levels, matrix = check_quantiles(quantiles), self._read_rows(X)
        spread, finest = self._spread, self._spread.finest_level
        if np.minimum(levels, 1 - levels).min() < finest * (1 - 1e-9):
            warn(
                f"The model has {len(spread.ratios)} residuals, which tell only the quantiles from "
                f"{finest:.2g} to 1 - {finest:.2g}. The nearest of those is given, so intervals "
                "cover less than was asked."
            )
        spreads = spread.at(self._products(matrix, spread.kernel, spread.X, spread.coefficients))
        result = spreads[..., None] * spread.quantiles(levels.ravel())
        result += self._scores(matrix)[..., None]
        return result.reshape(result.shape[: self.target_ndim_] + levels.shape)

    def _check_state(self) -> None:
        super()._check_state()
        n_outputs = len(self.intercept_)
        check_int("target_ndim_", getattr(self, "target_ndim_", None), min(n_outputs, 2), 2)
        spread, shape = getattr(self, "_spread", None), (self.X_fit_.shape[1], n_outputs)
        if not (
            isinstance(spread, Spread) and (spread.X.shape[1], spread.ratios.shape[1]) == shape
        ):
            raise bad_option("_spread", spread, "a spread of the model's features and outputs")
