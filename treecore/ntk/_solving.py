"""What the estimators that solve a kernel ridge problem share, whatever their kernel."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin

from treecore._core.estimator import with_options
from treecore._core.options import check_choice, check_flag, check_int, check_real
from treecore._core.tables import apply_scaling, weighted_moments
from treecore.ntk._model import KernelModel
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._conjugate import ConjugateGradients
from treecore.ntk.solvers._nystrom import Nystrom
from treecore.ntk.solvers._problem import Problem, Solution, Solver

SOLVERS = ("cholesky", "cg", "nystrom")
# The most distinct rows for which "auto" takes each exact solver. The factor then takes 0.6 GB,
# and a pass of conjugate gradients about a second.
_MOST_FOR_CHOLESKY, _MOST_FOR_CG = 12_000, 60_000


@with_options
class SolvedModel(MultiOutputMixin, KernelModel):
    """It chooses a solver, and keeps the solution."""

    categorical_features: Any = "auto"
    solver: str = "auto"
    n_components: int | None = None
    tol: float = 1e-6
    max_iter: int = 1000
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False

    def _solver_options(self) -> tuple[Any, Any, Any]:
        return self.n_components, self.tol, self.max_iter

    def _solver(self, name: str, options: tuple[Any, Any, Any], seed: int = 0) -> Solver:
        rank, tol, max_iter = options
        shared: dict[str, Any] = {"n_jobs": self.n_jobs, "verbose": self.verbose}
        if name == "cholesky":
            return Cholesky(**shared)
        if rank is not None:
            rank = check_int("n_components", rank, 1, alternatives="None")
        if name == "nystrom":
            return Nystrom(rank=rank, seed=seed, **shared)
        tol = check_real("tol", tol, 0, 1, above=True)
        max_iter = check_int("max_iter", max_iter, 1)
        return ConjugateGradients(rank=rank, tol=tol, max_iter=max_iter, seed=seed, **shared)

    def _check_solver(self) -> None:
        check_choice("solver", self.solver, ("auto", *SOLVERS))
        self._solver("cg", self._solver_options())  # It takes the options of all solvers.

    def _choose_solver(self, problem: Problem) -> str:
        if self.solver != "auto":
            return self.solver
        return SOLVERS[(len(problem.X) > _MOST_FOR_CHOLESKY) + (len(problem.X) > _MOST_FOR_CG)]

    def _centre(
        self, targets: np.ndarray, weights: np.ndarray, *, same_units: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set the intercept. Return the rest of the targets, and the unit that it is in.

        Unless they have the ``same_units``, outputs then count equally in any tuning.
        """
        self.intercept_, deviation = weighted_moments(targets, weights)
        unit = np.ones_like(deviation) if same_units else np.where(deviation, deviation, 1)
        return apply_scaling(targets, self.intercept_, unit), unit

    def _keep_solution(self, solution: Solution, unit: np.ndarray) -> None:
        self.X_fit_, self.dual_coef_ = solution.X, in_units(solution.coefficients, unit)
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        self.residual_ = solution.residual

    def _check_state(self) -> None:
        super()._check_state()
        check_real("ridge_", getattr(self, "ridge_", None), 0)
        check_int("n_iter_", getattr(self, "n_iter_", None), 1)
        check_flag("converged_", getattr(self, "converged_", None))
        if check_choice("solver_", getattr(self, "solver_", None), SOLVERS) == "cg":
            check_real("residual_", getattr(self, "residual_", None), 0)


def in_units(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = values * unit
    if not np.isfinite(values).all():
        raise ValueError("The coefficients overflow float64. Scale y down, or raise a given ridge.")
    return values
