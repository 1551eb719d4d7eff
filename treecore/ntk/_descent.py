"""What gradient descent does to an infinite ensemble, or to any model with a fixed kernel."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from treecore._core.alerts import warn
from treecore._core.estimator import Estimator, atomic, expect_array, finite_array, with_options
from treecore._core.jobs import Bar
from treecore._core.labels import encode_labels
from treecore._core.memory import blocks, check_memory
from treecore._core.options import bad_option, check_flag, check_int, check_real, is_auto
from treecore._core.row_order import check_order
from treecore._core.scoring import Regressor
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import numeric_schema, read_numeric
from treecore._core.targets import read_numbers, read_y
from treecore._core.threads import count_threads, one_blas_thread
from treecore.ntk._blas import matmul
from treecore.ntk._dynamics import Descent, diverged
from treecore.ntk._model import class_members, logistic_loss
from treecore.ntk.kernels._gaussian_process import TreeNTK
from treecore.ntk.solvers._problem import Problem

_BLOCK_ENTRIES = 2**21
_DIAGONAL_ROWS = 256


@stored_as("treecore.KernelGradientDescent")
@with_options
class KernelGradientDescent(Regressor, Estimator):
    """The function that gradient descent has learnt at any time, for a model with a fixed kernel.

    The objective is the mean loss of the n training rows. For squared loss, ``(f - y)**2 / 2``, one
    eigendecomposition gives every time in closed form. Other losses are integrated. Rows and
    targets are used as given, with no scaling and no intercept, as in the theory.

    Parameters
    ----------
    kernel : callable, "precomputed" or None, default=None
        ``kernel(X, Y)`` gives the tangent kernel's matrix. None is ``TreeNTK()``. With
        "precomputed", X is the kernel of its rows with the training rows. The trees' options,
        ``feature_probabilities`` among them, are those of the `TreeNTK`.
    loss : "squared", "logistic" or callable, default="squared"
        "logistic" takes class labels, and learns logits: one for two classes, else one for each.
        ``loss(f, y)`` must be convex in f, and return the losses and their derivatives by f.
    learning_rate : float or "auto", default="auto"
        "auto" is half of ``max_learning_rate_``.
    discrete : bool, default=False
        Take whole steps, as an optimiser does, in place of the continuous flow.
    momentum : float, default=0.0
        Heavy-ball momentum below 1, for discrete steps.
    ridge : float, default=0.0
        Decay towards the start, with which squared loss ends at ``K + ridge * I``.
    output_kernel : callable, default=None
        The covariance of the outputs at initialisation, for `predict`'s spread. A `TreeNTK` knows
        its own.
    n_jobs : int, default=None
        The threads for matrix products. The kernel has its own.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    max_learning_rate_ : float
        Steps are stable below ``2 (1 + momentum) n / (c λ + ridge)``, for the largest eigenvalue λ.
        The loss's curvature c is 1/4 for two classes, 1/2 for more, and else taken to be 1.
    learning_rate_ : float
    eigenvalues_, eigenvectors_ : ndarray
        Of the training rows' kernel matrix, largest first, with a vector in each column.
    X_fit_, y_fit_ : ndarray
        Labels are held as 0 or 1 for each logit.
    kernel_, classes_, target_ndim_, n_features_in_, feature_names_in_
        ``classes_`` only for logistic loss.

    Examples
    --------
    >>> from treecore.ntk import KernelGradientDescent, TreeNTK
    >>> descent = KernelGradientDescent(TreeNTK(bias_scale=0.5), learning_rate=0.1)
    >>> descent = descent.fit([[1, 0], [0, 1], [-1, 0.5]], [1, -1, 0.5])
    >>> descent.predict([[1, 0]], t=[0, 10, 1000]).ravel().round(2)
    array([0.  , 0.48, 1.  ])
    """

    kernel: Any = field(default=None, kw_only=False)
    loss: Any = "squared"
    learning_rate: float | str = "auto"
    discrete: bool = False
    momentum: float = 0.0
    ridge: float = 0.0
    output_kernel: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.pairwise = _is(self.kernel, "precomputed")
        return tags

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Decompose the kernel matrix, which is the one step that Ctrl-C must wait for."""
        count_threads(self.n_jobs)
        check_flag("verbose", self.verbose)
        self._options = (self.loss, self.ridge, self.discrete, self.momentum)
        self.kernel_ = TreeNTK(n_jobs=self.n_jobs) if self.kernel is None else _own(self.kernel)
        self._output_kernel = _own(self.output_kernel)
        loss, ridge, discrete, momentum = self._checked_options()
        if not is_auto(self.learning_rate):
            check_real("learning_rate", self.learning_rate, 0, above=True, alternatives="'auto'")
        check_order(X, y=y)
        X = read_numeric(self, X, reset=True, dtype=np.float64, checked=True)
        curvature = self._learn_targets(y, len(X), loss)
        check_memory(
            40 * len(X) ** 2, f"Decomposing the kernel of {len(X)} rows", "Use fewer rows."
        )

        self.X_fit_ = np.empty((len(X), 0)) if _is(self.kernel_, "precomputed") else X.copy()
        with Bar(self.verbose, 2, "Kernel and eigenvectors", "step") as bar:
            K = self._against_training(X)
            bar.advance()
            values, self.eigenvectors_ = _decompose(K)
            bar.advance()
        self.eigenvalues_, self.target_ndim_ = values, self.y_fit_.ndim
        self.max_learning_rate_ = float(
            2 * (1 + momentum) * len(X) / (curvature * values[0] + ridge)
        )
        auto = is_auto(self.learning_rate)
        self.learning_rate_ = self.max_learning_rate_ / 2 if auto else float(self.learning_rate)
        if discrete and self.learning_rate_ >= self.max_learning_rate_:
            warn(
                f"learning_rate={self.learning_rate_:g} is not below the largest stable rate, "
                f"{self.max_learning_rate_:g}, so the steps may diverge.",
                ConvergenceWarning,
            )
        return self

    def predict(
        self,
        X: ArrayLike,
        t: ArrayLike | None = None,
        *,
        initial: tuple[ArrayLike, ArrayLike] | None = None,
        return_std: bool = False,
        return_cov: bool = False,
    ) -> Any:
        """The function after ``t`` steps, in the shape of y, or of the logits.

        Parameters
        ----------
        t : float, array-like or None, default=None
            None and inf are the end of training. The shape of an array leads that of each result.
        initial : pair of arrays, default=None
            One model's outputs at initialisation, on the training rows and on X. By default both
            are 0, which for squared loss gives the mean over initialisations.
        return_std, return_cov : bool, default=False
            Also return the deviation, of shape (rows,), or the covariance, of shape (rows, rows),
            over initialisations. It holds for squared loss, and is the same for every output. It
            is not a Gaussian process's posterior: `GaussianProcessRegressor` gives that.
        """
        check_is_fitted(self)
        self._check_state()
        X = read_numeric(self, X, reset=False, dtype=np.float64, checked=True)
        times = self._read_times(t)
        spread = check_flag("return_std", return_std) + check_flag("return_cov", return_cov)
        if spread and (spread > 1 or initial is not None or not _is(self._options[0], "squared")):
            raise ValueError(
                "Ask for one of return_std and return_cov, with squared loss and no initial."
            )
        n_train, per_row = len(self.y_fit_), self.y_fit_.shape[1:]
        check_memory(
            8 * times.size * (len(X) + n_train) * (self.y_fit_[0].size + return_cov * 3 * len(X)),
            f"Predicting {len(X)} rows at {times.size} times",
            "Ask for fewer rows or times at once.",
        )
        start, offset = self._read_initial(initial, len(X))
        path = self._coefficients(times.ravel(), start).transpose(1, 0, 2).reshape(n_train, -1)
        mean = np.concatenate(
            [
                matmul(self._against_training(X[rows]), path, self.n_jobs)
                for rows in blocks(len(X), max(_BLOCK_ENTRIES // n_train, 1))
            ]
        )
        mean = mean.reshape(len(X), times.size, -1).transpose(1, 0, 2) + offset
        if not np.isfinite(mean).all():
            raise diverged()
        mean = mean.reshape(*times.shape, len(X), *per_row)
        if not spread:
            return mean
        result = self._spread(X, times.ravel(), full=return_cov)
        return mean, result.reshape(*times.shape, *result.shape[1:])

    def _checked_options(self) -> tuple[Any, float, bool, float]:
        """The options as they were in ``fit``."""
        if not (callable(self.kernel_) or _is(self.kernel_, "precomputed")):
            raise bad_option("kernel", self.kernel_, "a callable, 'precomputed' or None")
        if not (isinstance(self._options, tuple) and len(self._options) == 4):
            raise bad_option("_options", self._options, "a tuple of four options")
        loss, ridge, discrete, momentum = self._options
        if not (callable(loss) or _is(loss, "squared") or _is(loss, "logistic")):
            raise bad_option("loss", loss, "'squared', 'logistic' or a callable")
        discrete = check_flag("discrete", discrete)
        momentum = check_real("momentum", momentum, 0, 1)
        if momentum == 1 or (momentum and not discrete):
            raise bad_option("momentum", momentum, "below 1, and 0 unless discrete=True")
        return loss, check_real("ridge", ridge, 0), discrete, momentum

    def _descent(self) -> Descent:
        return Descent(self.learning_rate_ / len(self.y_fit_), *self._checked_options()[1:])

    def _learn_targets(self, y: Any, n_rows: int, loss: Any) -> float:
        """Record the targets, and return the largest curvature of the loss."""
        self.__dict__.pop("classes_", None)
        if not _is(loss, "logistic"):
            self.y_fit_ = read_numbers(y, n_rows, several_outputs=True).copy()
            return 1.0
        self.classes_, codes = encode_labels(read_y(y, n_rows))
        members = class_members(codes, len(self.classes_)).astype(np.float64)
        self.y_fit_ = members if len(self.classes_) > 2 else members[:, 0]
        return 0.5 if len(self.classes_) > 2 else 0.25

    def _against_training(self, X: np.ndarray) -> np.ndarray:
        if not _is(self.kernel_, "precomputed"):
            return _evaluate("kernel", self.kernel_, X, self.X_fit_)
        if X.shape[1] != len(self.X_fit_):
            raise ValueError(f"A precomputed kernel must be square in fit, got shape {X.shape}.")
        return X

    def _read_times(self, t: Any) -> np.ndarray:
        times = np.asarray(np.inf if t is None else t)
        if not (times.dtype.kind in "iuf" and times.size and (times >= 0).all()):
            raise bad_option("t", t, "None, a number of at least 0, or an array of such numbers")
        descent = self._descent()
        if descent.discrete and (times != np.floor(times)).any():
            raise bad_option("t", t, "whole numbers of steps with discrete=True")
        unstable = descent.discrete and self.learning_rate_ >= self.max_learning_rate_
        if unstable and times.max() == np.inf:
            raise diverged()
        return times.astype(np.float64)

    def _read_initial(self, initial: Any, n_rows: int) -> list[np.ndarray]:
        shapes = [(length, *self.y_fit_.shape[1:]) for length in (len(self.y_fit_), n_rows)]
        if initial is None:
            initial = [np.zeros(shape) for shape in shapes]
        if not np.iterable(initial) or [np.shape(part) for part in initial] != shapes:
            raise ValueError(f"initial must be two arrays, of shapes {shapes[0]} and {shapes[1]}.")
        parts = [np.asarray(part, np.float64).reshape(len(part), -1) for part in initial]
        if not all(np.isfinite(part).all() for part in parts):
            raise ValueError("initial must hold finite numbers.")
        return parts

    def _coefficients(self, times: np.ndarray, start: np.ndarray) -> np.ndarray:
        """An array of shape (times, training rows, outputs)."""
        descent, n_jobs, vectors = self._descent(), self.n_jobs, self.eigenvectors_
        if _is(self._options[0], "squared"):
            targets = matmul(vectors.T, self.y_fit_.reshape(start.shape) - start, n_jobs)
            if times.max() == np.inf and not descent.ridge:
                self._warn_of_conflicts(self.y_fit_.reshape(start.shape))
            gains = np.stack([descent.gains(self.eigenvalues_, time) for time in times], axis=1)
            if not np.isfinite(gains).all():
                raise diverged()
            weights = (gains[:, :, None] * targets[:, None]).reshape(len(start), -1)
            return (
                matmul(vectors, weights, n_jobs).reshape(len(start), len(times), -1).swapaxes(0, 1)
            )

        distinct, places = np.unique(times, return_inverse=True)
        finite, parts = distinct[distinct < np.inf], []
        if len(finite):
            K = matmul(vectors * self.eigenvalues_, vectors.T, n_jobs)
            parts.append(descent.integrate(K, self._loss, start, finite, n_jobs, self.verbose))
        if len(finite) < len(distinct):
            if _is(self._options[0], "logistic") and not descent.ridge:
                raise ValueError("Logits grow without end. Give a finite t, or a positive ridge.")
            parts.append(
                descent.minimum(self.eigenvalues_, vectors, self._loss, start, n_jobs)[None]
            )
        return np.concatenate(parts)[places]

    def _warn_of_conflicts(self, targets: np.ndarray) -> None:
        weights = np.ones(len(targets))
        if self.X_fit_.size and Problem.merged(self.X_fit_, targets, weights).has_conflicts():
            warn(
                "X has equal rows with different targets, so training ends at their mean.",
                LinAlgWarning,
            )

    def _loss(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if _is(loss := self._options[0], "logistic"):
            return logistic_loss(values, self.y_fit_.reshape(values.shape))
        result = loss(values.reshape(self.y_fit_.shape), self.y_fit_)
        if not (
            isinstance(result, tuple)
            and len(result) == 2
            and np.shape(result[1]) == self.y_fit_.shape
            and np.isfinite(result[1]).all()
        ):
            raise ValueError(
                "loss(f, y) must return two arrays: the losses, and their finite derivatives in "
                f"the shape of f, {self.y_fit_.shape}."
            )
        return np.asarray(result[0]), np.reshape(result[1], values.shape)

    def _spread(self, X: np.ndarray, times: np.ndarray, *, full: bool) -> np.ndarray:
        """With f = f0 + B (y − f0(X_fit_)), the covariance of f0 − B f0(X_fit_)."""
        output = self._output_kernel
        if output is None and isinstance(self.kernel_, TreeNTK):
            output = clone(self.kernel_).set_params(part="leaves")
        if not callable(output) or _is(self.kernel_, "precomputed"):
            raise ValueError("The spread needs a callable kernel and output_kernel, or a TreeNTK.")
        vectors, n_jobs, descent = self.eigenvectors_, self.n_jobs, self._descent()
        inner = _evaluate("output_kernel", output, self.X_fit_, self.X_fit_)
        inner = matmul(vectors.T, matmul(inner, vectors, n_jobs), n_jobs)
        result = np.empty((len(times), len(X), len(X)) if full else (len(times), len(X)))
        for rows in blocks(len(X), len(X) if full else _DIAGONAL_ROWS):
            own = _evaluate("output_kernel", output, X[rows], X[rows])
            tangent = matmul(self._against_training(X[rows]), vectors, n_jobs)
            cross = matmul(
                _evaluate("output_kernel", output, X[rows], self.X_fit_), vectors, n_jobs
            )
            for index, time in enumerate(times):
                B = tangent * descent.gains(self.eigenvalues_, time)
                half = matmul(B, inner, n_jobs) / 2 - cross
                if full:
                    product = matmul(half, B.T, n_jobs)
                    result[index] = own + (product + product.T)
                    np.fill_diagonal(result[index], np.maximum(result[index].diagonal(), 0))
                else:
                    variance = own.diagonal() + 2 * np.einsum("ij,ij->i", half, B)
                    result[index, rows] = np.sqrt(np.maximum(variance, 0))
        return result

    def _check_state(self) -> None:
        n_features = check_int("n_features_in_", getattr(self, "n_features_in_", None), 1)
        numeric_schema(self)
        self._checked_options()
        if not hasattr(self, "_output_kernel"):
            raise ValueError("_output_kernel is missing.")
        n_rows = len(finite_array(self, "eigenvalues_", (None,)))
        finite_array(self, "eigenvectors_", (n_rows, n_rows))
        ndim = check_int("target_ndim_", getattr(self, "target_ndim_", None), 1, 2)
        finite_array(self, "y_fit_", (n_rows, None)[:ndim])
        width = 0 if _is(self.kernel_, "precomputed") else n_features
        expect_array("X_fit_", self.X_fit_, np.float64, (n_rows, width))
        for name in ("learning_rate_", "max_learning_rate_"):
            check_real(name, getattr(self, name, None), 0, above=True)


@migration("KernelGradientDescent", to=3)
def _keep_output_kernel(record: Record) -> None:
    if "kernel_" in (state := record["attributes"]):
        state["_output_kernel"] = _own(record["params"].get("output_kernel"))


def _own(kernel: Any) -> Any:
    """A copy that ``set_params`` on the option does not reach."""
    return clone(kernel) if hasattr(kernel, "get_params") else kernel


def _is(option: Any, name: str) -> bool:
    return isinstance(option, str) and option == name


def _evaluate(name: str, kernel: Any, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    K = np.asarray(kernel(X, Y), dtype=np.float64)
    if K.shape != (len(X), len(Y)) or not np.isfinite(K).all():
        raise ValueError(
            f"{name}(X, Y) must give finite numbers of shape {(len(X), len(Y))}, got {K.shape}."
        )
    return K


def _decompose(K: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Largest first. The tolerances leave room for a kernel that was computed in float32."""
    if np.abs(K - K.T).max() > 1e-4 * np.abs(K).max():
        raise ValueError("The kernel matrix of the training rows must be symmetric.")
    with one_blas_thread():
        values, vectors = np.linalg.eigh(K)
    if not (values[-1] > 0 and values[0] > -1e-4 * values[-1]):
        raise ValueError(
            "The kernel matrix must be positive semidefinite and not zero, and its eigenvalues go "
            f"from {values[0]:.3g} to {values[-1]:.3g}."
        )
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])
