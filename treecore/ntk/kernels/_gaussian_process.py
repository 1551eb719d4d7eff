"""The tree tangent kernel as a scikit-learn kernel object."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels

from treecore._core.estimator import with_options
from treecore._core.memory import check_memory
from treecore._core.state import Configured, stored_as
from treecore._core.tables import as_matrices, as_matrix
from treecore.ntk.kernels._functions import tree_ntk, tree_ntk_diagonal
from treecore.ntk.kernels._probabilities import by_column
from treecore.ntk.kernels._tree import TreeKernel, kernel_matrices, map_rows


@stored_as("treecore.ntk.TreeNTK")
@with_options
class TreeNTK(Configured, kernels.Kernel):
    """`tree_ntk` as a kernel for Gaussian processes, `SVC` and `KernelGradientDescent`.

    Rows are used as given, in float64. It can be added to and multiplied with other kernels.

    Parameters
    ----------
    depth, hardness, bias_scale, shape, splits, normalize, part, n_jobs
        As in `tree_ntk`, with its defaults.
    feature_probabilities : array-like of shape (n_features,) or mapping, default=None
        As in `tree_ntk`. A kernel sees no names, so the keys of a mapping or a pandas Series must
        be positions.
    hardness_bounds, bias_scale_bounds : pair of floats or "fixed", default=(1e-3, 1e3)
        Where a Gaussian process may move each. Searches are in logarithms, so a ``bias_scale``
        of 0 is fixed.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> from treecore.ntk import TreeNTK
    >>> X = np.linspace(-2, 2, 20)[:, None]
    >>> process = GaussianProcessRegressor(TreeNTK(bias_scale=1.0), alpha=1e-4)
    >>> print(process.fit(X, np.sin(2 * X[:, 0])).predict([[0.75]]).round(1))
    [1.]
    """

    depth: int | None = 3
    hardness: float = 2.0
    bias_scale: float = 0.0
    shape: Any = "perfect"
    splits: str = "oblique"
    normalize: bool = False
    part: str = "all"
    feature_probabilities: Any = None
    hardness_bounds: Any = (1e-3, 1e3)
    bias_scale_bounds: Any = (1e-3, 1e3)
    n_jobs: int | None = None

    @property
    def hyperparameter_bias_scale(self) -> Any:
        bounds = "fixed" if self.bias_scale == 0 else self.bias_scale_bounds
        return kernels.Hyperparameter("bias_scale", "numeric", bounds)

    @property
    def hyperparameter_hardness(self) -> Any:
        return kernels.Hyperparameter("hardness", "numeric", self.hardness_bounds)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """The kernel matrix, and with ``eval_gradient`` also its derivatives by ``theta``."""
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        if np.ndim(X) == 1 and Y is not None and np.ndim(Y) == 1:
            # As a metric, such as that of KernelRidge, it is called on each pair of rows.
            return float(self(np.asarray(X)[None], np.asarray(Y)[None])[0, 0])
        rows, others = as_matrices(X, Y, dtype=np.float64)
        K = tree_ntk(rows, others, **self._options(rows))
        return (K, self._gradient(rows, K)) if eval_gradient else K

    def diag(self, X: ArrayLike) -> np.ndarray:
        rows = as_matrix(X, dtype=np.float64)
        return tree_ntk_diagonal(rows, **self._options(rows))

    def is_stationary(self) -> bool:
        return False

    def __repr__(self) -> str:
        defaults = TreeNTK().get_params()
        shown = [f"hardness={self.hardness:.3g}", f"bias_scale={self.bias_scale:.3g}"]
        for name in ("depth", "shape", "splits", "normalize", "part"):
            if getattr(self, name) != defaults[name]:
                shown.append(f"{name}={getattr(self, name)!r:.60}")
        if self.feature_probabilities is not None:
            shown.append(f"feature_probabilities={self.feature_probabilities!r:.60}")
        return f"TreeNTK({', '.join(shown)})"

    def _checked(self, X: np.ndarray) -> TreeKernel:
        kernel = TreeKernel.checked(
            self.depth, self.hardness, self.bias_scale, self.shape, self.splits, self.normalize
        )
        given = self.feature_probabilities
        return kernel if given is None else kernel.drawing(by_column(given, X.shape[1]))

    def _options(self, X: np.ndarray) -> dict[str, Any]:
        return self._checked(X)._to_state() | {"part": self.part, "n_jobs": self.n_jobs}

    def _gradient(self, X: np.ndarray, K: np.ndarray) -> np.ndarray:
        kernel = self._checked(X)
        names = [one.name for one in self.hyperparameters if not one.fixed]
        check_memory(4 * K.nbytes, f"The kernel's gradient on {len(X)} rows", "Use fewer rows.")

        def derivative(name: str, part: str) -> np.ndarray:
            rows = map_rows(kernel.plan(X.shape[1], part=part, derivative=name), X, self.n_jobs)
            return kernel_matrices(rows, rows, np.float64, self.n_jobs)[0]

        gradient = np.empty((*K.shape, len(names)))
        for index, name in enumerate(names):
            change = derivative(name, self.part)
            if kernel.normalize:
                # The compiled derivative holds the normaliser still.
                own = (change if self.part == "all" else derivative(name, "all")).diagonal() / 2
                change = change - K * (own[:, None] + own)
            gradient[:, :, index] = change
        return gradient
