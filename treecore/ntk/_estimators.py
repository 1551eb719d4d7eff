"""The tangent kernel's regressor and classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin

from treecore._core.estimator import atomic, expect_array
from treecore._core.options import check_flag, check_int, check_real
from treecore._core.state import stored_as
from treecore._core.tables import Matrix
from treecore._core.targets import encode_labels, read_numbers, read_y
from treecore.ntk._model import (
    best_classes,
    class_logits,
    class_members,
    count_classes,
    count_scores,
    finite_array,
)
from treecore.ntk._ridge import TreeNTKRidge
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._conjugate import ConjugateGradients, LocalOperator
from treecore.ntk.solvers._leave_one_out import fit_sharpness
from treecore.ntk.solvers._nystrom import nystrom_variance


@stored_as("treecore.TreeNTKRegressor")
class TreeNTKRegressor(RegressorMixin, TreeNTKRidge):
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
        then gives rows a mean square length of 1. None uses numbers as given.
    categorical_features : "auto" or a list of names, indices or booleans, default="auto"
        Columns of numbers to read as categories. Text and category columns always are.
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
    n_jobs : int, default=None
        The threads to use. None is all that the process may use. The result does not depend on it.
    verbose : bool, default=False
        Show progress bars.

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
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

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
        training = self._read_training(
            X, lambda n_rows: read_numbers(y, n_rows, several_outputs=True), sample_weight
        )
        fit = self._fit_targets(training, training.y.reshape(len(training.y), -1), same_units=False)
        self.amplitude_, self.target_ndim_ = fit.amplitude, training.y.ndim
        self._noise, self._variance_factors = fit.noise, fit.variance_factors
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
        deviations = np.sqrt(self._variances(matrix))[:, None] * self.amplitude_
        return self._scores(matrix).reshape(shape), deviations.reshape(shape)

    def _variances(self, X: Matrix) -> np.ndarray:
        fitted, n_jobs = self._fitted_rows(), self.n_jobs
        if self.solver_ == "nystrom":
            factors = finite_array(self, "_variance_factors", (2, len(fitted), len(fitted)))
            return self._by_blocks(
                X, lambda rows: nystrom_variance(rows, fitted, factors, n_jobs), "Deviations"
            )
        noise = finite_array(self, "_noise", (len(fitted),))
        if self.solver_ == "cg":
            operator = LocalOperator(np.ascontiguousarray(self.X_fit_), fitted, n_jobs)
            solver = ConjugateGradients(operator, noise, self._rank(), 0, n_jobs, self.verbose)

            def iterate(rows: np.ndarray) -> np.ndarray:
                result = solver.posterior_variance(fitted, rows, *self._iteration_limits())
                self._check_residual(result.residual)
                return result.solution

            return self._by_blocks(X, iterate, "Deviations")
        factor = Cholesky(fitted, n_jobs)
        if not factor.factorize(noise, self._cholesky_bar(len(noise))):
            raise ValueError("The kernel matrix plus its noise is singular. Use a larger ridge.")
        return self._by_blocks(
            X,
            lambda rows: factor.posterior_variance(self._kernel.map_rows(rows, n_jobs)),
            "Deviations",
        )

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


@stored_as("treecore.TreeNTKClassifier")
class TreeNTKClassifier(ClassifierMixin, TreeNTKRidge):
    """Classification by an infinite ensemble of soft trees: kernel ridge on `tree_ntk`.

    Each class is fitted by least squares, as 1 against −1 for the rest, and the highest score
    wins; in a tie, the first class. All classes share one solve. Probabilities are a softmax of the
    scores times one factor, which is fitted to leave-one-out scores.

    Parameters
    ----------
    depth, hardness, bias_scale, shape, splits, normalize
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit labels of shape (rows,) or (rows, outputs). A weight multiplies a row's error."""
        training = self._read_training(
            X, lambda n_rows: read_y(y, n_rows, several_outputs=True), sample_weight
        )
        self.classes_, codes = encode_labels(training.y.ravel())
        self.n_outputs_ = training.y.size // len(training.y)
        targets = np.where(class_members(codes, len(self.classes_)), 1.0, -1.0)
        fit = self._fit_targets(training, targets.reshape(len(training.X), -1), same_units=True)
        scores, labels = (
            self._by_output(centred + self.intercept_)
            for centred in (fit.held_out, fit.sample.group_targets)
        )
        self.sharpness_ = fit_sharpness(scores, labels, fit.sample.group_weights)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores of shape (rows, outputs, classes).

        One output has no axis. Nor have two classes: the score is then that of the second.
        """
        scores = self._class_scores(X)
        return scores.squeeze(tuple(axis for axis in (1, 2) if scores.shape[axis] == 1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Labels of shape (rows,), or (rows, outputs) for several outputs."""
        labels = best_classes(self._class_scores(X), self.classes_)
        return labels[:, 0] if labels.shape[1] == 1 else labels

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities of shape (rows, classes), or (rows, outputs, classes) for several outputs.

        Several outputs of two classes are labels that are on or off: (rows, outputs) of "on".
        """
        return self._per_class(softmax(self._logits(X), axis=2))

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._per_class(log_softmax(self._logits(X), axis=2))

    def _logits(self, X: ArrayLike) -> np.ndarray:
        return class_logits(self._class_scores(X))[..., : len(self.classes_)] * self.sharpness_

    def _per_class(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] == 1:
            return values[:, 0]
        return values[:, :, 1] if values.shape[2] == 2 else values

    def _class_scores(self, X: ArrayLike) -> np.ndarray:
        return self._by_output(self._scores(self._read_rows(X)))

    def _by_output(self, scores: np.ndarray) -> np.ndarray:
        return scores.reshape(len(scores), -1, count_scores(len(self.classes_)))

    def _needs_trials(self) -> bool:
        return True

    def _check_state(self) -> None:
        super()._check_state()
        check_real("sharpness_", getattr(self, "sharpness_", None), 0, above=True)
        n_outputs = check_int("n_outputs_", getattr(self, "n_outputs_", None), 1)
        if self.dual_coef_.shape[1] != n_outputs * count_scores(count_classes(self)):
            raise ValueError(
                f"The {len(self.classes_)} labels of classes_ do not match the "
                f"{self.dual_coef_.shape[1]} columns of dual_coef_."
            )
