"""The tangent kernel's regressor and classifier, and their forms that tune the kernel."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.utils.validation import check_is_fitted

from treecore._core.docs import documented
from treecore._core.estimator import atomic, expect_array, finite_array, with_options
from treecore._core.options import bad_option, check_flag, check_int, check_real
from treecore._core.row_order import check_order
from treecore._core.scoring import Regressor
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import Matrix
from treecore._core.targets import read_numbers, read_y
from treecore._core.threads import one_blas_thread
from treecore.ntk._classes import ScoreClassifier, softened_shares
from treecore.ntk._model import class_logits
from treecore.ntk._ridge import Candidate, TreeNTKRidge
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._problem import Solution

_SHARPNESS_RANGE = (0.05, 200)


@with_options
class FixedRidge(TreeNTKRidge):
    depth: int | None = 3
    hardness: float = 2.0

    def _grids(self) -> list[list[TreeKernel]]:
        return [[self._kernel_with(self.depth, self.hardness, self.splits)]]


@stored_as("treecore.TreeNTKRegressor")
@documented()
class TreeNTKRegressor(Regressor, FixedRidge):
    """Regression by an infinite ensemble of soft trees: kernel ridge on `tree_ntk`.

    The fit minimises ``sum(weight * (y - intercept - f(x))**2) + penalty * |f|**2``, where the
    intercept is the weighted mean of y. X may hold text, dates and missing cells. All arithmetic
    is in float64.

    Parameters
    ----------
    depth : int or None, default=3
        The splits on a path from root to leaf. Deeper trees fit more locally.
    hardness : float, default=2.0
        How sharp a split is. Harder splits fit rougher functions.
    bias_scale : float, default=1.0
        The weight of a node's bias, which lets splits miss the origin.
    shape, splits : default="perfect" and "oblique"
        As in `tree_ntk`. Features that a shape names are columns of X.
    feature_probabilities : array-like of shape (n_columns,) or mapping, default=None
        In proportion to which axis splits draw the columns of X, such as a forest's
        ``feature_importances_``. A mapping or a pandas Series goes by name, and a column that it
        leaves out gets 0. A column's levels and its indicator of missing cells share its
        probability as they share the rows. None draws all encoded features evenly.
    normalize : bool, default=True
        Scale the kernel to a diagonal of ones.
    ridge : float or "auto", default="auto"
        The penalty, at least 0. "auto" minimises the leave-one-out squared error.
    ridge_scale : {"relative", "absolute"}, default="relative"
        Whether the penalty is ``ridge`` times the kernel's mean diagonal, or ``ridge`` itself.
    tuning_rows : int, default=2500
        Leave-one-out errors are found on a fixed sample of at most so many distinct rows.
    scaling : "auto" or None, default="auto"
        "auto" standardises each column of numbers and ignores constant ones. For oblique splits it
        then gives rows a mean square length of 1. Far cells, such as 999999 among ages, count as
        missing, or as the end of the range if training had none. None uses numbers as given.
    {categorical}
    solver : {"auto", "cholesky", "cg", "nystrom"}, default="auto"
        The first two are exact: a Cholesky factor of 4 n² bytes, or conjugate gradients without
        the matrix. "nystrom" fits within the span of some rows, in time linear in n. "auto" takes
        them in that order, up to 12000 and up to 60000 distinct rows.
    n_components : int, default=None
        The centres of "nystrom", 2000 by default, or the rank of the preconditioner of "cg".
    tol, max_iter : default=1e-6 and 1000
        "cg" stops at this relative residual, or warns after so many steps.
    random_state : int, generator or None, default=0
        Draws the centres and the preconditioner.
    {running}

    Attributes
    ----------
    ridge_ : float
        The ridge used, in the units of ``ridge``.
    solver_ : str
        The solver used.
    converged_, n_iter_, residual_
        Whether "cg" reached ``tol``, its steps, and its relative residual. The other solvers are
        direct, and report True, 1 and None.
    X_fit_ : ndarray of shape (n_kept, n_encoded)
        The distinct training rows, or the centres, encoded and scaled.
    dual_coef_ : ndarray of shape (n_kept, n_outputs)
        A prediction is ``K(x, X_fit_) @ dual_coef_ + intercept_``.
    intercept_ : ndarray of shape (n_outputs,)
    amplitude_ : ndarray of shape (n_outputs,)
        The Gaussian process has the covariance ``amplitude_**2 * K``, by maximum likelihood.
    target_ndim_ : int
        The dimensions of y, and so of predictions.
    {features_in}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.ntk import TreeNTKRegressor
    >>> X = np.linspace(0, 6, 50)[:, None]
    >>> model = TreeNTKRegressor().fit(X, np.sin(X[:, 0]))
    >>> mean, deviation = model.predict([[1.5], [20.0]], return_std=True)
    >>> print(mean[0].round(2), deviation[0] < deviation[1])
    1.0 True
    """

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit y of shape (rows,) or (rows, outputs). A weight multiplies a row's squared error."""
        check_order(X, y=y, sample_weight=sample_weight)
        trainings = self._read_training(
            X, lambda n_rows: read_numbers(y, n_rows, several_outputs=True), sample_weight
        )
        targets = trainings[0].y
        fit = self._fit_targets(trainings, targets.reshape(len(targets), -1), same_units=False)
        self.amplitude_, self.target_ndim_ = fit.amplitude, targets.ndim
        self._noise, self._variance_factors = fit.solution.noise, fit.solution.variance_factors
        self._variance_options = self._solver_options()
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict, in float64 and in the shape of y.

        With ``return_std``, also return the deviation of the tangent kernel's Gaussian-process
        posterior, in the units of y and without the noise of a new observation. An exact model
        keeps no factor, so pass all rows at once: with "cholesky" a call costs about one fit, and
        with "cg" several fits for every 96 rows.
        """
        matrix = self._read_rows(X)
        shape = (matrix.shape[0], -1)[: self.target_ndim_]
        if not check_flag("return_std", return_std):
            return self._scores(matrix).reshape(shape)
        with one_blas_thread():
            deviations = np.sqrt(self._variances(matrix))[:, None] * self.amplitude_
            return self._scores(matrix).reshape(shape), deviations.reshape(shape)

    def _variances(self, X: Matrix) -> np.ndarray:
        if self.solver_ == "nystrom":
            finite_array(self, "_variance_factors", (2, None, None))
        X_fit = np.require(self.X_fit_, requirements=["C", "A"])
        solution = Solution(
            X_fit,
            self.dual_coef_,
            np.ones_like(self.amplitude_),
            self._noise,
            self._variance_factors,
        )
        variance = self._solver(self.solver_, self._variance_options).variance(
            self._kernel, solution
        )
        # A row far from all training rows must not get the confidence of one at their edge.
        return self._by_blocks(X, variance, "Deviations", bounded=False)

    def _check_state(self) -> None:
        super()._check_state()
        n_rows, n_outputs = self.dual_coef_.shape
        check_int("target_ndim_", getattr(self, "target_ndim_", None), min(n_outputs, 2), 2)
        lengths = {"amplitude_": n_outputs, "_noise": n_rows}
        if self.solver_ == "nystrom":
            del lengths["_noise"]
            factors = getattr(self, "_variance_factors", None)
            expect_array("_variance_factors", factors, np.float64, (2, n_rows, n_rows))
        for name, length in lengths.items():
            if finite_array(self, name, (length,)).min() < 0:
                raise ValueError(f"{name} must not be negative.")
        options = getattr(self, "_variance_options", None)
        if not (isinstance(options, tuple) and len(options) == 3):
            raise bad_option("_variance_options", options, "n_components, tol and max_iter")


@migration("TreeNTKRegressor", "TreeNTKRegressorCV", to=3)
def _keep_solver_options(record: Record) -> None:
    if "dual_coef_" in (state := record["attributes"]):
        names = "n_components", "tol", "max_iter"
        state["_variance_options"] = tuple(map(record["params"].get, names))


@stored_as("treecore.TreeNTKClassifier")
class TreeNTKClassifier(ScoreClassifier, FixedRidge):
    """Classification by an infinite ensemble of soft trees: kernel ridge on `tree_ntk`.

    Each class is fitted by least squares, as 1 against −1 for the rest, and the highest score
    wins; in a tie, the first class. All classes share one solve. Probabilities are a softmax of the
    scores times one factor, which is fitted to leave-one-out scores.

    Parameters
    ----------
    depth, hardness, bias_scale, shape, splits, feature_probabilities, normalize
        The kernel, with the meanings and defaults of `TreeNTKRegressor`.
    ridge, ridge_scale, tuning_rows, scaling, categorical_features
        As in `TreeNTKRegressor`.
    solver, n_components, tol, max_iter, random_state, n_jobs, verbose
        As in `TreeNTKRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels of the rows with a positive weight, over all outputs.
    n_outputs_ : int
        The columns of y.
    dual_coef_ : ndarray of shape (n_kept, n_scores)
    intercept_ : ndarray of shape (n_scores,)
        With a column for each score that `decision_function` gives a row.
    sharpness_ : float
        The factor from scores to logits.
    ridge_, solver_, converged_, n_iter_, residual_, X_fit_, n_features_in_, feature_names_in_
        As in `TreeNTKRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from treecore.ntk import TreeNTKClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> TreeNTKClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    _needs_trials = True

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit labels of shape (rows,) or (rows, outputs). A weight multiplies a row's error."""
        check_order(X, y=y, sample_weight=sample_weight)
        trainings = self._read_training(
            X, lambda n_rows: read_y(y, n_rows, several_outputs=True), sample_weight
        )
        fit = self._fit_targets(trainings, self._learn_classes(trainings[0].y), same_units=True)
        scores, labels = (
            self._by_output(centred + self.intercept_)
            for centred in (fit.held_out, fit.sample.group_targets)
        )
        self.sharpness_ = _fit_sharpness(scores, labels, fit.sample.group_weights)
        return self

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return class_logits(scores) * self.sharpness_

    def _check_state(self) -> None:
        super()._check_state()
        check_real("sharpness_", getattr(self, "sharpness_", None), 0, above=True)


@with_options
class TunedRidge(TreeNTKRidge):
    depths: Sequence[int | None] = (1, 3, 9, 27)
    hardnesses: Sequence[float] = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)

    _needs_trials = True

    @property
    def splits_(self) -> str:
        """The kind of split that was chosen."""
        check_is_fitted(self)
        return self._kernel.splits

    def _grids(self) -> list[list[TreeKernel]]:
        kinds = [self.splits] if isinstance(self.splits, str) else self.splits
        grids = {"depths": self.depths, "hardnesses": self.hardnesses, "splits": kinds}
        for name, grid in grids.items():
            if np.ndim(np.asarray(grid, dtype=object)) != 1 or not len(grid):
                other = "a kind of split, or " if name == "splits" else ""
                raise bad_option(name, grid, f"{other}a sequence of at least one value")
        depths = self.depths if isinstance(self.shape, str) else [None]
        return [
            [self._kernel_with(depth, one, kind) for depth in depths for one in self.hardnesses]
            for kind in kinds
        ]

    def _choose(self, candidates: list[Candidate]) -> Candidate:
        errors = np.array([one.trial.error if one.trial else math.inf for one in candidates])
        best = candidates[int(errors.argmin())]
        self.depth_, self.hardness_ = best.kernel.depth, best.kernel.hardness
        self.cv_results_ = {
            "depth": np.array([one.kernel.depth for one in candidates]),
            "hardness": np.array([one.kernel.hardness for one in candidates]),
            "ridge": np.array([one.ridge for one in candidates]),
            "error": errors,
        }
        if not isinstance(self.splits, str):
            self.cv_results_["splits"] = np.array([one.kernel.splits for one in candidates])
        return best


@stored_as("treecore.TreeNTKRegressorCV")
class TreeNTKRegressorCV(TunedRidge, TreeNTKRegressor):
    """`TreeNTKRegressor` with the depth, hardness and ridge of least leave-one-out squared error.

    Parameters
    ----------
    depths : sequence of int, default=(1, 3, 9, 27)
    hardnesses : sequence of float, default=(0.25, 0.5, 1, 2, 4, 8)
        Every pair is tried with its own best ridge, on at most ``tuning_rows`` distinct rows. The
        first wins a tie.
    splits : str or sequence of str, default="oblique"
        A sequence, such as ``("oblique", "axis")``, tries every pair with each kind of split, on
        the table as that kind scales it. ``feature_probabilities`` then applies to the kinds that
        are not oblique. The other parameters are those of `TreeNTKRegressor`.

    Attributes
    ----------
    depth_, hardness_, splits_, ridge_
        The choice. The other attributes of `TreeNTKRegressor` are there too.
    cv_results_ : dict of ndarray
        "depth", "hardness", "ridge" and "error" for each kernel, and "splits" if that was a
        sequence. The error is the leave-one-out mean squared error, as a share of the target's
        variance.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from treecore.ntk import TreeNTKRegressorCV
    >>> X, y = make_friedman1(400, 5, random_state=0)
    >>> TreeNTKRegressorCV().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.99
    True
    """


@stored_as("treecore.TreeNTKClassifierCV")
class TreeNTKClassifierCV(TunedRidge, TreeNTKClassifier):
    """`TreeNTKClassifier` with the depth, hardness and ridge of least leave-one-out squared error.

    It has the parameters and the added attributes of `TreeNTKRegressorCV`. The error is that of
    the scores against targets of 1 and −1, which is less noisy than a count of mistakes.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from treecore.ntk import TreeNTKClassifierCV
    >>> X, y = load_wine(return_X_y=True)
    >>> TreeNTKClassifierCV().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """


def _fit_sharpness(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The factor on held-out scores whose softmax has the least log-loss.

    Both arrays have the shape (rows, outputs, scores), with targets from -1 to 1.
    """
    logits, shares = class_logits(scores), softened_shares(targets, weights)

    def loss(log_factor: float) -> float:
        return -float((shares * log_softmax(math.exp(log_factor) * logits, axis=-1)).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(_SHARPNESS_RANGE), method="bounded").x)
