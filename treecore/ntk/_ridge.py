"""Kernel ridge regression on the tangent kernel: what the classifier and the regressor share."""

import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import Estimator, expect_array
from treecore._core.jobs import progress_bar
from treecore._core.matrix import read_matrix
from treecore._core.options import bad_option, check_choice, check_flag, check_int, check_real
from treecore._core.threads import count_threads
from treecore._ext.ntk import _ntk_kernel
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._cholesky import Cholesky, check_fits, run_blas_job
from treecore.ntk._integers import warn_of_rounded_integers
from treecore.ntk._kernel import Kernel, kernel_work
from treecore.ntk._leave_one_out import choose_penalty
from treecore.ntk._problem import Problem
from treecore.ntk._scaling import apply_scaling, standard_scaling, weighted_moments

# Prediction scales and maps this many cells of X at a time, but enough rows for every thread.
_BLOCK_CELLS = 2**20
_LEAST_BLOCK_ROWS = 384
# Added in turn, as shares of the diagonal, to a matrix that is singular to working precision.
_JITTERS = (1e-10, 1e-8, 1e-6)
# A warning in `_fit_targets` lies under it, `fit` and `atomic`.
_CALLER_OF_FIT = 4


class Posterior(NamedTuple):
    """What a fit knows besides its mean: see `TreeNTKRegressor`'s attributes."""

    noise: np.ndarray
    amplitude: np.ndarray


class TreeNTKRidge(Estimator):
    """Fits columns of real targets. Subclasses turn ``y`` into these, and scores back."""

    def __init__(
        self,
        *,
        depth: int = 3,
        hardness: float = 2.0,
        bias_scale: float = 1.0,
        shape: str = "perfect",
        splits: str = "oblique",
        normalize: bool = True,
        ridge: float | str = "auto",
        ridge_scale: str = "relative",
        scaling: str | None = "auto",
        solver: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.depth = depth
        self.hardness = hardness
        self.bias_scale = bias_scale
        self.shape = shape
        self.splits = splits
        self.normalize = normalize
        self.ridge = ridge
        self.ridge_scale = ridge_scale
        self.scaling = scaling
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_options(self) -> tuple[Kernel, float | None]:
        """The kernel, and the ridge unless it is to be chosen."""
        kernel = Kernel.checked(
            self.depth, self.hardness, self.bias_scale, self.shape, self.splits, self.normalize
        )
        check_choice("ridge_scale", self.ridge_scale, ("relative", "absolute"))
        check_choice("solver", self.solver, ("auto", "cholesky"))
        check_flag("verbose", self.verbose)
        count_threads(self.n_jobs)
        if not (self.scaling is None or _is_auto(self.scaling)):
            raise bad_option("scaling", self.scaling, "'auto' or None")
        if _is_auto(self.ridge):
            return kernel, None
        return kernel, check_real("ridge", self.ridge, 0, alternatives="'auto'")

    def _read_training_rows(self, X: Any) -> np.ndarray:
        matrix = read_matrix(self, X, reset=True)
        warn_of_rounded_integers(X, matrix, "X", stacklevel=5)
        return matrix

    def _fit_targets(
        self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray, *, same_units: bool
    ) -> Posterior:
        """Fit targets of shape (rows, outputs), with weights that `positive_rows` has kept.

        Unless they have the ``same_units``, outputs count equally in the choice of the ridge.
        """
        kernel, ridge = self._check_options()
        heaviest = float(weights.max())
        weights = weights / heaviest

        X = X.astype(np.float64, copy=False)
        if self.scaling is None:
            self.input_offset_, self.input_scale_ = np.zeros(X.shape[1]), np.ones(X.shape[1])
        else:
            self.input_offset_, self.input_scale_ = standard_scaling(X, weights)
        self.intercept_, deviation = weighted_moments(targets, weights)
        target_unit = np.ones_like(deviation) if same_units else np.where(deviation, deviation, 1)
        problem = Problem.merged(
            apply_scaling(X, self.input_offset_, self.input_scale_),
            apply_scaling(targets, self.intercept_, target_unit),
            weights,
        )
        check_fits(len(problem.X))
        rows = kernel.map_rows(problem.X, self.n_jobs)
        mean_diagonal = _mean_diagonal(rows, problem, kernel)

        ridge_unit = mean_diagonal if self.ridge_scale == "relative" else 1.0
        if ridge is None:
            typical = mean_diagonal * float(weights.mean())
            penalty = choose_penalty(kernel, problem, typical, self.n_jobs)
            ridge = penalty / ridge_unit * heaviest
        else:
            penalty = ridge / heaviest * ridge_unit
        if ridge == 0 and problem.has_conflicts():
            warnings.warn(
                "X has equal rows with different targets, which ridge=0 cannot interpolate. "
                "Their mean is fitted. Give a positive ridge, or 'auto'.",
                LinAlgWarning,
                stacklevel=_CALLER_OF_FIT,
            )

        solver = Cholesky(rows, X.shape[1], self.n_jobs)
        noise = self._factorize(solver, problem.noise(penalty), rows.diagonal)
        coefficients = solver.solve(problem.group_targets)
        # The maximum-likelihood factor in front of the covariance.
        variance = np.einsum("ij,ij->j", coefficients, problem.group_targets) / len(rows)
        with np.errstate(over="ignore"):
            self.dual_coef_ = coefficients * target_unit
            amplitude = np.sqrt(np.maximum(variance, 0)) * target_unit
        if not (np.isfinite(self.dual_coef_).all() and np.isfinite(amplitude).all()):
            raise ValueError("The coefficients overflow float64. Scale y down, or raise ridge.")
        self.X_fit_ = problem.X
        self.ridge_ = ridge
        self.kernel_options_ = astuple(kernel)
        return Posterior(noise, amplitude)

    def _factorize(self, solver: Cholesky, noise: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Factorise with this noise, or with a little more if need be, and return the one used."""
        # Without normalize, a deep kernel's diagonal can underflow in some rows.
        diagonal = np.maximum(diagonal, 1e-100 * diagonal.max())
        for jitter in (0, *_JITTERS):
            used = noise + jitter * diagonal
            if solver.factorize(used, self._bar(len(noise), "Cholesky")):
                break
        else:
            raise ValueError(
                "The kernel matrix is not positive definite in float64. Raise ridge, or scale X."
            )
        if jitter:
            warnings.warn(
                f"The kernel matrix is singular to working precision, so {jitter:g} of its "
                "diagonal was added to the ridge. Give a larger ridge, or 'auto'.",
                LinAlgWarning,
                stacklevel=_CALLER_OF_FIT + 1,
            )
        return used

    def _bar(self, total: int, label: str) -> Any:
        return progress_bar(total, label, "row") if self.verbose else None

    def _read_queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        self._check_state()
        matrix = read_matrix(self, X, reset=False)
        warn_of_rounded_integers(X, matrix, "X", stacklevel=4)
        return matrix

    def _fitted_kernel(self) -> Kernel:
        options = getattr(self, "kernel_options_", None)
        if not (isinstance(options, tuple) and len(options) == 6):
            raise bad_option("kernel_options_", options, "a tuple of the kernel's six options")
        return Kernel.checked(*options)

    def _fitted_rows(self) -> MappedRows:
        X_fit = np.require(self.X_fit_, requirements=["C", "A"])
        return self._fitted_kernel().map_rows(X_fit, self.n_jobs, "X_fit_")

    def _blocks(self, X: np.ndarray, label: str) -> Iterator[tuple[slice, MappedRows]]:
        """The rows of X, scaled and mapped, a bounded number at a time."""
        kernel = self._fitted_kernel()
        size = max(_BLOCK_CELLS // (X.shape[1] + 8), _LEAST_BLOCK_ROWS)
        bar = self._bar(len(X), label) if len(X) > size else None
        with nullcontext() if bar is None else closing(bar):
            for start in range(0, len(X), size):
                block = slice(start, start + size)
                scaled = apply_scaling(X[block], self.input_offset_, self.input_scale_)
                yield block, kernel.map_rows(scaled, self.n_jobs)
                if bar is not None:
                    bar.update(len(scaled))

    def _scores(self, X: np.ndarray) -> np.ndarray:
        """The fitted function, of shape (rows, outputs), at rows from `_read_queries`."""
        fitted = self._fitted_rows()
        coefficients = np.require(self.dual_coef_, requirements=["C", "A"])

        def multiply(queries: MappedRows) -> np.ndarray:
            return run_blas_job(
                lambda *run: _ntk_kernel.multiply(queries, fitted, coefficients, *run),
                kernel_work(len(queries) * len(fitted), X.shape[1] + coefficients.shape[1]),
                self.n_jobs,
            )

        scores = np.empty((len(X), coefficients.shape[1]))
        for block, queries in self._blocks(X, "Predicting"):
            scores[block] = multiply(queries) + self.intercept_
        return scores

    def _check_state(self) -> None:
        n_features = check_int("n_features_in_", getattr(self, "n_features_in_", None), 1)
        if hasattr(self, "feature_names_in_"):
            expect_array("feature_names_in_", self.feature_names_in_, object, (n_features,))
        self._fitted_kernel()
        check_real("ridge_", getattr(self, "ridge_", None), 0)
        n_rows = len(self._finite_array("X_fit_", (None, n_features)))
        n_columns = self._finite_array("dual_coef_", (n_rows, None)).shape[1]
        self._finite_array("intercept_", (n_columns,))
        self._finite_array("input_offset_", (n_features,))
        scale = getattr(self, "input_scale_", None)
        if not (expect_array("input_scale_", scale, np.float64, (n_features,)) > 0).all():
            raise ValueError("input_scale_ must hold positive numbers.")

    def _finite_array(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        array = expect_array(name, getattr(self, name, None), np.float64, shape)
        if not (array.size and np.isfinite(array).all()):
            raise ValueError(f"{name} must hold finite numbers, and at least one.")
        return array


def positive_rows(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows whose weight is not zero beside the largest."""
    if weights is None:
        return X, y, np.ones(len(X))
    kept = weights / weights.max() > 0
    return (X, y, weights) if kept.all() else (X[kept], y[kept], weights[kept])


def _is_auto(option: object) -> bool:
    return isinstance(option, str) and option == "auto"


def _mean_diagonal(rows: MappedRows, problem: Problem, kernel: Kernel) -> float:
    mean = float(np.average(rows.diagonal, weights=problem.group_weights))
    if mean < 1e-150:
        raise ValueError(
            f"At depth={kernel.depth} the kernel underflows. Use normalize=True, or a lower depth."
        )
    return mean
