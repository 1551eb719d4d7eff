"""Kernel ridge regression on the tangent kernel: what the classifiers and regressors share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from treecore._core.alerts import warn
from treecore._core.jobs import progress_bar
from treecore._core.options import (
    check_choice,
    check_flag,
    check_int,
    check_real,
    draw_seed,
    is_auto,
)
from treecore._core.tables import apply_scaling, weighted_moments
from treecore.ntk._model import KernelModel, Training, progress
from treecore.ntk.kernels._tree import Kernel
from treecore.ntk.solvers._cholesky import Cholesky, check_fits
from treecore.ntk.solvers._conjugate import ConjugateGradients, KernelOperator, LocalOperator
from treecore.ntk.solvers._leave_one_out import FIRST, Trial, best_trial, leave_one_out
from treecore.ntk.solvers._nystrom import N_CENTRES, Features, fit_nystrom
from treecore.ntk.solvers._problem import Problem

SOLVERS = ("cholesky", "cg", "nystrom")
# The most distinct rows for which "auto" takes each exact solver. The factor then takes 0.6 GB,
# and a pass of conjugate gradients about a second.
_MOST_FOR_CHOLESKY, _MOST_FOR_CG = 12_000, 60_000
# Added in turn, as shares of the diagonal, to a matrix that is singular to working precision.
_JITTERS = (1e-10, 1e-8, 1e-6)


class Candidate(NamedTuple):
    """A kernel and its ridge, in the caller's units and as the penalty of the `Problem`."""

    kernel: Kernel
    ridge: float
    penalty: float
    trial: Trial | None


class Fit(NamedTuple):
    """What a fit knows besides its mean. Only Nyström has factors, and only the others noise."""

    sample: Problem
    held_out: np.ndarray | None
    amplitude: np.ndarray
    noise: np.ndarray | None
    variance_factors: np.ndarray | None


class TreeNTKRidge(KernelModel):
    """Fits columns of real targets. Subclasses turn ``y`` into these, and scores back."""

    depth: int | None
    hardness: float
    bias_scale: float
    shape: Any
    splits: str
    normalize: bool
    ridge: float | str
    ridge_scale: str
    tuning_rows: int
    solver: str
    n_components: int | None
    tol: float
    max_iter: int
    random_state: Any
    residual_: float | None

    def __init__(
        self,
        *,
        depth: int | None = 3,
        hardness: float = 2.0,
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _kernel_with(self, depth: Any, hardness: Any) -> Kernel:
        return Kernel.checked(
            depth, hardness, self.bias_scale, self.shape, self.splits, self.normalize
        )

    def _kernels(self) -> list[Kernel]:
        return [self._kernel_with(self.depth, self.hardness)]

    def _choose(self, candidates: list[Candidate]) -> Candidate:
        return candidates[0]

    def _needs_trials(self) -> bool:
        """Whether leave-one-out results are wanted even for a given ridge."""
        return False

    def _iteration_limits(self) -> tuple[float, int]:
        return check_real("tol", self.tol, 0, 1, above=True), check_int(
            "max_iter", self.max_iter, 1
        )

    def _rank(self) -> int | None:
        if self.n_components is None:
            return None
        return check_int("n_components", self.n_components, 1, alternatives="None")

    def _check_options(self) -> None:
        if not is_auto(self.ridge):
            check_real("ridge", self.ridge, 0, alternatives="'auto'")
        check_choice("ridge_scale", self.ridge_scale, ("relative", "absolute"))
        check_choice("solver", self.solver, ("auto", *SOLVERS))
        check_int("tuning_rows", self.tuning_rows, 2)
        self._iteration_limits()
        self._rank()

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
        problem = self._merge_rows(training.X, targets, training.weights)
        self.solver_ = self.solver if self.solver != "auto" else choose_solver(len(problem.X))
        if self.solver_ == "cholesky":
            check_fits(len(problem.X))

        sample = problem.sample(self.tuning_rows)
        chosen = self._choose(self._tune(problem, sample, training.heaviest))
        self._kernel, self.ridge_ = chosen.kernel, chosen.ridge
        if chosen.ridge == 0 and problem.has_conflicts():
            warn(
                "X has equal rows with different targets, which ridge=0 cannot interpolate. "
                "Their mean is fitted. Give a positive ridge, or 'auto'.",
                LinAlgWarning,
            )

        self.n_iter_, self.converged_, self.residual_ = 1, True, None
        noise = factors = None
        if self.solver_ == "nystrom":
            n_centres = self._rank() or N_CENTRES
            self.X_fit_, coefficients, variance, factors = fit_nystrom(
                self._kernel,
                problem,
                chosen.penalty,
                n_centres,
                seed,
                self.n_jobs,
                self.verbose,
                self._sum_features,
            )
        else:
            self.X_fit_ = problem.X
            coefficients, noise = self._solve_exactly(problem, chosen.penalty, seed)
            # The maximum-likelihood factor in front of the covariance.
            variance = np.einsum("ij,ij->j", coefficients, problem.group_targets) / len(noise)
        with np.errstate(over="ignore"):
            self.dual_coef_ = coefficients * target_unit
            amplitude = np.sqrt(np.maximum(variance, 0)) * target_unit
        if not (np.isfinite(self.dual_coef_).all() and np.isfinite(amplitude).all()):
            raise ValueError("The coefficients overflow float64. Scale y down, or raise ridge.")
        held_out = None if chosen.trial is None else chosen.trial.held_out
        return Fit(sample, held_out, amplitude, noise, factors)

    def _tune(self, problem: Problem, sample: Problem, heaviest: float) -> list[Candidate]:
        kernels, candidates, first = self._kernels(), [], FIRST
        with progress(self.verbose and len(kernels) > 1, len(kernels), "Tuning", "kernel") as step:
            for kernel in kernels:
                diagonal = self._mean_diagonal(kernel, problem)
                ridge_unit = diagonal if self.ridge_scale == "relative" else 1.0
                typical, trial = diagonal * float(problem.weights.mean()), None
                if is_auto(self.ridge) or self._needs_trials():
                    solver = Cholesky(kernel.map_rows(sample.X, self.n_jobs), self.n_jobs)
                if is_auto(self.ridge):
                    trial = best_trial(solver, sample, typical, first)
                    penalty, first = trial.penalty, round(math.log10(trial.penalty / typical))
                    ridge = penalty / ridge_unit * heaviest
                else:
                    ridge = float(self.ridge)
                    penalty = ridge / heaviest * ridge_unit
                    if self._needs_trials():
                        trial = leave_one_out(solver, sample, max(penalty, 1e-8 * typical))
                candidates.append(Candidate(kernel, ridge, penalty, trial))
                step(1)
        return candidates

    def _mean_diagonal(self, kernel: Kernel, problem: Problem) -> float:
        if kernel.normalize:
            return 1.0
        mean = float(np.average(self._diagonal(kernel, problem.X), weights=problem.group_weights))
        if mean < 1e-150:
            raise ValueError(
                f"At depth={kernel.depth} the kernel underflows. Use normalize=True, or a lower "
                "depth."
            )
        return mean

    def _solve_exactly(
        self, problem: Problem, penalty: float, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the noise that they were found with."""
        noise = problem.noise(penalty)
        if self.solver_ == "cholesky":
            rows = self._kernel.map_rows(problem.X, self.n_jobs)
            factor = Cholesky(rows, self.n_jobs)
            noise = self._factorize(factor, noise, rows.diagonal)
            return factor.solve(problem.group_targets), noise
        solver = ConjugateGradients(
            self._operator(problem.X), noise, self._rank(), seed, self.n_jobs, self.verbose
        )
        coefficients, n_iter, residual = solver.solve(
            problem.group_targets, *self._iteration_limits()
        )
        self.n_iter_, self.residual_ = max(n_iter, 1), residual
        self.converged_ = self._check_residual(residual)
        return coefficients, noise

    # These four steps pass over all rows. `treecore.distributed` runs them on a cluster instead.

    def _merge_rows(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Problem:
        return Problem.merged(X, targets, weights)

    def _diagonal(self, kernel: Kernel, X: np.ndarray) -> np.ndarray:
        return kernel.diagonal(X, self.n_jobs)

    def _sum_features(self, features: Features, problem: Problem) -> list[np.ndarray]:
        return features.sums(
            problem.X, problem.group_weights, problem.group_targets, self.n_jobs, self.verbose
        )

    def _operator(self, X: np.ndarray) -> KernelOperator:
        return LocalOperator(X, self._kernel.map_rows(X, self.n_jobs), self.n_jobs)

    def _check_residual(self, residual: float) -> bool:
        if not (converged := bool(residual <= self.tol)):
            warn(
                f"Conjugate gradients stopped at a relative residual of {residual:.1e}, above "
                f"tol={self.tol:g}. Raise ridge, n_components or max_iter.",
                ConvergenceWarning,
            )
        return converged

    def _factorize(self, solver: Cholesky, noise: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Factorise with this noise, or with a little more if need be, and return the one used."""
        # Without normalize, a deep kernel's diagonal can underflow in some rows.
        diagonal = np.maximum(diagonal, 1e-100 * diagonal.max())
        for jitter in (0, *_JITTERS):
            used = noise + jitter * diagonal
            if solver.factorize(used, self._cholesky_bar(len(noise))):
                break
        else:
            raise ValueError(
                "The kernel matrix is not positive definite in float64. Raise ridge, or scale X."
            )
        if jitter:
            warn(
                f"The kernel matrix is singular to working precision, so {jitter:g} of its "
                "diagonal was added to the ridge. Give a larger ridge, or 'auto'.",
                LinAlgWarning,
            )
        return used

    def _cholesky_bar(self, n_rows: int) -> Any:
        return progress_bar(n_rows, "Cholesky", "row") if self.verbose else None

    def _check_state(self) -> None:
        super()._check_state()
        check_real("ridge_", getattr(self, "ridge_", None), 0)
        check_int("n_iter_", getattr(self, "n_iter_", None), 1)
        check_flag("converged_", getattr(self, "converged_", None))
        if check_choice("solver_", getattr(self, "solver_", None), SOLVERS) == "cg":
            check_real("residual_", getattr(self, "residual_", None), 0)


def choose_solver(n_distinct: int) -> str:
    return SOLVERS[(n_distinct > _MOST_FOR_CHOLESKY) + (n_distinct > _MOST_FOR_CG)]
