"""Kernel ridge that tunes its own depth, hardness and ridge."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treecore._core.options import bad_option
from treecore._core.state import stored_as
from treecore.ntk._estimators import TreeNTKClassifier, TreeNTKRegressor
from treecore.ntk._ridge import Candidate, TreeNTKRidge
from treecore.ntk.kernels._tree import Kernel


class TunedRidge(TreeNTKRidge):
    depths: Sequence[int | None]
    hardnesses: Sequence[float]

    def __init__(
        self,
        *,
        depths: Sequence[int | None] = (1, 3, 9, 27),
        hardnesses: Sequence[float] = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0),
        bias_scale: float = 1.0,
        shape: Any = "perfect",
        splits: str = "oblique",
        normalize: bool = True,
        ridge: float | str = "auto",
        ridge_scale: str = "relative",
        tuning_rows: int = 2500,
        scaling: str | None = "auto",
        categorical_features: Any = "auto",
        solver: str = "auto",
        n_components: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())

    def _kernels(self) -> list[Kernel]:
        for name, grid in (("depths", self.depths), ("hardnesses", self.hardnesses)):
            if np.ndim(np.asarray(grid, dtype=object)) != 1 or not len(grid):
                raise bad_option(name, grid, "a sequence of at least one value")
        depths = self.depths if isinstance(self.shape, str) else [None]
        return [self._kernel_with(depth, one) for depth in depths for one in self.hardnesses]

    def _needs_trials(self) -> bool:
        return True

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
        return best


@stored_as("treecore.TreeNTKRegressorCV")
class TreeNTKRegressorCV(TunedRidge, TreeNTKRegressor):
    """`TreeNTKRegressor` with the depth, hardness and ridge of least leave-one-out squared error.

    Parameters
    ----------
    depths : sequence of int, default=(1, 3, 9, 27)
    hardnesses : sequence of float, default=(0.25, 0.5, 1, 2, 4, 8)
        Every pair is tried with its own best ridge, on at most ``tuning_rows`` distinct rows. The
        first wins a tie. The other parameters are those of `TreeNTKRegressor`.

    Attributes
    ----------
    depth_, hardness_, ridge_
        The choice. The other attributes of `TreeNTKRegressor` are there too.
    cv_results_ : dict of ndarray
        "depth", "hardness", "ridge" and "error" for each pair. The error is the leave-one-out mean
        squared error, as a share of the target's variance.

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
