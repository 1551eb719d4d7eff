"""Kernel ridge regression on the tangent kernel: what the classifiers and regressors share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import MultiOutputMixin

from treecore._core.alerts import warn
from treecore._core.estimator import with_options
from treecore._core.jobs import Bar
from treecore._core.options import (
    check_choice,
    check_flag,
    check_int,
    check_real,
    draw_seed,
    is_auto,
)
from treecore._core.tables import apply_scaling, weighted_moments
from treecore._core.targets import warn_if_light
from treecore._core.threads import one_blas_thread
from treecore.ntk._model import KernelModel, Training
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._cholesky import Cholesky
from treecore.ntk.solvers._conjugate import ConjugateGradients
from treecore.ntk.solvers._leave_one_out import FIRST, LeaveOneOut, Trial
from treecore.ntk.solvers._nystrom import Nystrom
from treecore.ntk.solvers._problem import Problem, Solution, Solver

SOLVERS = ("cholesky", "cg", "nystrom")
# The most distinct rows for which "auto" takes each exact solver. The factor then takes 0.6 GB,
# and a pass of conjugate gradients about a second.
_MOST_FOR_CHOLESKY, _MOST_FOR_CG = 12_000, 60_000
# Beside a mean weight of 1, a ridge below this still nearly interpolates.
_SLIGHT_RIDGE = 0.01


class Candidate(NamedTuple):
    """A kernel and its ridge, in the caller's units and as the penalty of the `Problem`."""

    kernel: TreeKernel
    ridge: float
    penalty: float
    trial: Trial | None


class Fit(NamedTuple):
    """What a fit knows besides its mean. ``held_out`` predicts the ``sample`` that was tuned on."""

    sample: Problem
    held_out: np.ndarray | None
    amplitude: np.ndarray
    solution: Solution


@with_options
class TreeNTKRidge(MultiOutputMixin, KernelModel):
    """Fits columns of real targets. Subclasses turn ``y`` into these, and scores back."""

    bias_scale: float = 1.0
    shape: Any = "perfect"
    splits: str = "oblique"
    normalize: bool = True
    ridge: float | str = "auto"
    ridge_scale: str = "relative"
    tuning_rows: int = 2500
    scaling: str | None = "auto"
    categorical_features: Any = "auto"
    solver: str = "auto"
    n_components: int | None = None
    tol: float = 1e-6
    max_iter: int = 1000
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False

    # Whether leave-one-out results are wanted even for a given ridge.
    _needs_trials = False

    def _kernel_with(self, depth: Any, hardness: Any) -> TreeKernel:
        return TreeKernel.checked(
            depth, hardness, self.bias_scale, self.shape, self.splits, self.normalize
        )

    @abstractmethod
    def _kernels(self) -> list[TreeKernel]: ...

    def _choose(self, candidates: list[Candidate]) -> Candidate:
        return candidates[0]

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

    def _check_options(self) -> None:
        if not is_auto(self.ridge):
            check_real("ridge", self.ridge, 0, alternatives="'auto'")
        check_choice("ridge_scale", self.ridge_scale, ("relative", "absolute"))
        check_choice("solver", self.solver, ("auto", *SOLVERS))
        check_int("tuning_rows", self.tuning_rows, 2)
        self._solver("cg", self._solver_options())  # It takes the options of all solvers.

    def _read_training(self, X: Any, read_y: Callable[[int], Any], sample_weight: Any) -> Training:
        self._check_options()
        return self._learn_rows(X, read_y, sample_weight, self._kernels()[0])

    def _fit_targets(self, training: Training, targets: np.ndarray, *, same_units: bool) -> Fit:
        """Fit targets of shape (rows, outputs).

        Unless they have the ``same_units``, outputs count equally in the choice of the ridge.
        """
        seed = draw_seed(self.random_state)
        self.intercept_, deviation = weighted_moments(targets, training.weights)
        target_unit = np.ones_like(deviation) if same_units else np.where(deviation, deviation, 1)
        targets = apply_scaling(targets, self.intercept_, target_unit)
        problem = Problem.merged(training.X, targets, training.weights)
        self.solver_ = self.solver if self.solver != "auto" else _choose_solver(len(problem.X))
        solver = self._solver(self.solver_, self._solver_options(), seed)
        problem = solver.admit(problem)

        sample = problem.sample(self.tuning_rows)
        chosen = self._choose(self._tune(problem, sample, training.heaviest))
        self._kernel, self.ridge_ = chosen.kernel, chosen.ridge
        mean_weight = float(training.weights.mean()) * training.heaviest
        if not is_auto(self.ridge) and chosen.ridge > _SLIGHT_RIDGE * mean_weight:
            effect = f"ridge={chosen.ridge:g} acts as a far larger one"
            warn_if_light(training.weights, training.heaviest, effect)
        if chosen.ridge == 0 and problem.has_conflicts():
            warn(
                "X has equal rows with different targets, which ridge=0 cannot interpolate. "
                "Their mean is fitted. Give a positive ridge, or 'auto'.",
                LinAlgWarning,
            )

        with one_blas_thread():  # Setting the limit anew for every step would slow small fits.
            solution = solver.solve(self._kernel, problem, chosen.penalty)
        self.X_fit_, self.n_iter_ = solution.X, solution.n_iter
        self.converged_, self.residual_ = solution.converged, solution.residual
        with np.errstate(over="ignore"):
            self.dual_coef_ = solution.coefficients * target_unit
            amplitude = np.sqrt(np.maximum(solution.amplitude_squared, 0)) * target_unit
        if not (np.isfinite(self.dual_coef_).all() and np.isfinite(amplitude).all()):
            raise ValueError("The coefficients overflow float64. Scale y down, or raise ridge.")
        held_out = None if chosen.trial is None else chosen.trial.held_out
        return Fit(sample, held_out, amplitude, solution)

    def _tune(self, problem: Problem, sample: Problem, heaviest: float) -> list[Candidate]:
        kernels, candidates, first = self._kernels(), [], FIRST
        with Bar(self.verbose and len(kernels) > 1, len(kernels), "Tuning", "kernel") as bar:
            for kernel in kernels:
                diagonal = self._mean_diagonal(kernel, problem)
                ridge_unit = diagonal if self.ridge_scale == "relative" else 1.0
                typical, trial = diagonal * float(problem.weights.mean()), None
                if is_auto(self.ridge) or self._needs_trials:
                    search = LeaveOneOut(kernel, sample, self.n_jobs)
                if is_auto(self.ridge):
                    trial = search.best_trial(typical, first)
                    penalty, first = trial.penalty, round(math.log10(trial.penalty / typical))
                    ridge = penalty / ridge_unit * heaviest
                else:
                    ridge = float(self.ridge)
                    penalty = ridge / heaviest * ridge_unit
                    if self._needs_trials:
                        trial = search.trial(max(penalty, 1e-8 * typical))
                candidates.append(Candidate(kernel, ridge, penalty, trial))
                bar.advance()
        return candidates

    def _mean_diagonal(self, kernel: TreeKernel, problem: Problem) -> float:
        if kernel.normalize:
            return 1.0
        diagonal = problem.X.diagonal(kernel, self.n_jobs)
        mean = float(np.average(diagonal, weights=problem.group_weights))
        if mean < 1e-150:
            raise ValueError(
                f"At depth={kernel.depth} the kernel underflows. Use normalize=True, or a lower "
                "depth."
            )
        return mean

    def _check_state(self) -> None:
        super()._check_state()
        check_real("ridge_", getattr(self, "ridge_", None), 0)
        check_int("n_iter_", getattr(self, "n_iter_", None), 1)
        check_flag("converged_", getattr(self, "converged_", None))
        if check_choice("solver_", getattr(self, "solver_", None), SOLVERS) == "cg":
            check_real("residual_", getattr(self, "residual_", None), 0)


def check_ridge_options(model: TreeNTKRidge) -> None:
    """Raise what ``fit`` would for a bad option, for a caller that has much to do before that."""
    model._check_options()
    model._table_scaling(model._kernels()[0])


def _choose_solver(n_distinct: int) -> str:
    return SOLVERS[(n_distinct > _MOST_FOR_CHOLESKY) + (n_distinct > _MOST_FOR_CG)]
