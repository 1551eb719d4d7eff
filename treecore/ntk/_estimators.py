"""The tangent kernel's regressor and classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from treecore._core.estimator import atomic
from treecore._core.memory import check_memory
from treecore._core.options import check_flag, check_int
from treecore._core.targets import encode_labels, read_numbers, read_weights, read_y
from treecore.ntk._cholesky import Cholesky
from treecore.ntk._ridge import TreeNTKRidge, positive_rows


class TreeNTKRegressor(RegressorMixin, TreeNTKRidge):
    """Regression by an infinite ensemble of soft trees: kernel ridge on `tree_ntk`.

    The fit minimises ``sum(weight * (y - intercept - f(x))**2) + penalty * |f|**2``, where the
    intercept is the weighted mean of y. For n distinct rows it takes 4 n² bytes and n³/3
    operations, in float64 for any input.

    Parameters
    ----------
    depth : int, default=3
        The splits on a path from root to leaf. Deeper trees fit more locally.
    hardness : float, default=2.0
        How sharp a split is. Harder splits fit rougher functions.
    bias_scale : float, default=1.0
        The weight of a node's bias, which lets splits miss the origin.
    shape : {"perfect", "oblivious"}, default="perfect"
        Both give the same kernel.
    splits : {"oblique"}, default="oblique"
        Every split weighs all features.
    normalize : bool, default=True
        Scale the kernel to a diagonal of ones.
    ridge : float or "auto", default="auto"
        The penalty, at least 0. "auto" minimises the leave-one-out squared error, on a sample if
        there are many rows.
    ridge_scale : {"relative", "absolute"}, default="relative"
        Whether the penalty is ``ridge`` times the kernel's mean diagonal, or ``ridge`` itself.
    scaling : "auto" or None, default="auto"
        "auto" standardises each column, ignores constant ones, and divides by the square root of
        the number left. None uses X as given.
    solver : {"auto", "cholesky"}, default="auto"
        Both solve exactly, by Cholesky factorisation.
    n_jobs : int, default=None
        The threads to use. None is all that the process may use. The result does not depend on it.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    ridge_ : float
        The ridge used, in the units of ``ridge``.
    X_fit_ : ndarray of shape (n_distinct, n_features)
        The distinct training rows, as ``(X - input_offset_) / input_scale_``.
    input_offset_, input_scale_ : ndarray of shape (n_features,)
        The scaling. An ignored column has a scale of infinity.
    dual_coef_ : ndarray of shape (n_distinct, n_outputs)
        A prediction is ``K(x, X_fit_) @ dual_coef_ + intercept_``.
    intercept_ : ndarray of shape (n_outputs,)
    kernel_options_ : tuple
        depth, hardness, bias_scale, shape, splits and normalize, as they were in ``fit``.
    noise_ : ndarray of shape (n_distinct,)
        What was added to the kernel's diagonal.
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
        X = self._read_training_rows(X)
        y = read_numbers(y, len(X), several_outputs=True)
        X, y, weights = positive_rows(X, y, read_weights(sample_weight, len(X)))
        posterior = self._fit_targets(X, y.reshape(len(y), -1), weights, same_units=False)
        self.noise_, self.amplitude_ = posterior
        self.target_ndim_ = y.ndim
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict, in float64 and in the shape of y.

        With ``return_std``, also return the deviation of the tangent kernel's Gaussian-process
        posterior, in the units of y and without the noise of a new observation. The model keeps
        no factor, so each such call factorises the kernel matrix: pass all rows at once.
        """
        X = self._read_queries(X)
        shape = (len(X), -1)[: self.target_ndim_]
        if not check_flag("return_std", return_std):
            return self._scores(X).reshape(shape)
        deviations = self._deviations(X)
        return self._scores(X).reshape(shape), deviations.reshape(shape)

    def _deviations(self, X: np.ndarray) -> np.ndarray:
        solver = Cholesky(self._fitted_rows(), X.shape[1], self.n_jobs)
        noise = np.require(self.noise_, requirements=["C", "A"])
        if not solver.factorize(noise, self._bar(len(noise), "Cholesky")):
            raise ValueError("The kernel matrix plus noise_ is singular. Fit with a larger ridge.")
        variance = np.empty(len(X))
        for block, queries in self._blocks(X, "Deviations"):
            variance[block] = solver.posterior_variance(queries)
        return np.sqrt(variance)[:, None] * self.amplitude_

    def _check_state(self) -> None:
        super()._check_state()
        n_rows, n_outputs = self.dual_coef_.shape
        check_int("target_ndim_", getattr(self, "target_ndim_", None), min(n_outputs, 2), 2)
        for name, length in (("noise_", n_rows), ("amplitude_", n_outputs)):
            if self._finite_array(name, (length,)).min() < 0:
                raise ValueError(f"{name} must not be negative.")


class TreeNTKClassifier(ClassifierMixin, TreeNTKRidge):
    """Classification by an infinite ensemble of soft trees: kernel ridge on `tree_ntk`.

    Each class is fitted by least squares, as 1 against −1 for the rest, and the highest score
    wins; in a tie, the first class. All classes share one factorisation.

    Parameters
    ----------
    depth, hardness, bias_scale, shape, splits, normalize
        The kernel, with the meanings and defaults of `TreeNTKRegressor`.
    ridge, ridge_scale, scaling, solver, n_jobs, verbose
        As in `TreeNTKRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels of the rows with a positive weight, over all outputs.
    dual_coef_ : ndarray of shape (n_distinct, n_scores)
    intercept_ : ndarray of shape (n_scores,)
        With a column for each score that `decision_function` gives a row.
    ridge_, X_fit_, input_offset_, input_scale_, kernel_options_, n_features_in_, feature_names_in_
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
        X = self._read_training_rows(X)
        y = read_y(y, len(X), several_outputs=True)
        X, y, weights = positive_rows(X, y, read_weights(sample_weight, len(X)))
        self.classes_, codes = encode_labels(y.ravel())
        n_classes = len(self.classes_)
        check_memory(
            5 * 8 * y.size * self._scores_per_output(),
            f"Fitting {n_classes} classes on {len(X)} rows",
            "If y is a quantity, use TreeNTKRegressor.",
        )
        member = codes[:, None] == (np.arange(n_classes) if n_classes > 2 else 1)
        targets = np.where(member, 1.0, -1.0).reshape(len(X), -1)
        self._fit_targets(X, targets, weights, same_units=True)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores of shape (rows, outputs, classes).

        One output has no axis. Nor have two classes: the score is then that of the second.
        """
        scores = self._class_scores(self._read_queries(X))
        return scores.squeeze(tuple(axis for axis in (1, 2) if scores.shape[axis] == 1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Labels of shape (rows,), or (rows, outputs) for several outputs."""
        scores = self._class_scores(self._read_queries(X))
        if len(self.classes_) > 2:
            codes = scores.argmax(axis=2)
        else:
            codes = (scores[:, :, 0] > 0) * (len(self.classes_) - 1)
        return self.classes_[codes[:, 0] if codes.shape[1] == 1 else codes]

    def _class_scores(self, X: np.ndarray) -> np.ndarray:
        return self._scores(X).reshape(len(X), -1, self._scores_per_output())

    def _scores_per_output(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _check_state(self) -> None:
        super()._check_state()
        classes = getattr(self, "classes_", None)
        if not (isinstance(classes, np.ndarray) and classes.ndim == 1 and classes.size):
            raise ValueError("classes_ must be an array of labels, with one dimension.")
        if self.dual_coef_.shape[1] % self._scores_per_output():
            raise ValueError(
                f"The {len(classes)} labels of classes_ do not match the "
                f"{self.dual_coef_.shape[1]} columns of dual_coef_."
            )
