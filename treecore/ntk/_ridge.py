"""Kernel ridge regression on the tangent kernel: what the classifiers and regressors share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning

from treecore._core.alerts import warn
from treecore._core.estimator import with_options
from treecore._core.jobs import Bar
from treecore._core.options import check_choice, check_int, check_real, draw_seed, is_auto
from treecore._core.tables import Encoder
from treecore._core.targets import warn_if_light
from treecore._core.threads import one_blas_thread
from treecore.ntk._model import Training, TreeKernelModel
from treecore.ntk._solving import SolvedModel, in_units
from treecore.ntk.kernels._probabilities import by_feature
from treecore.ntk.kernels._tree import TreeKernel
from treecore.ntk.solvers._leave_one_out import FIRST, LeaveOneOut, Trial
from treecore.ntk.solvers._problem import Problem, Solution

# Beside a mean weight of 1, a ridge below this still nearly interpolates.
_SLIGHT_RIDGE = 0.01


class Encoding(NamedTuple):
    """The problem as one kind of split sees it, and the ``sample`` of it that is tuned on."""

    encoder: Encoder
    solver: str
    problem: Problem
    sample: Problem


class Candidate(NamedTuple):
    """A kernel and its ridge, in the caller's units and as the penalty of the `Problem`."""

    kernel: TreeKernel
    ridge: float
    penalty: float
    trial: Trial | None
    encoding: Encoding


class Fit(NamedTuple):
    """What a fit knows besides its mean. ``held_out`` predicts the ``sample`` that was tuned on."""

    sample: Problem
    held_out: np.ndarray | None
    amplitude: np.ndarray
    solution: Solution


@with_options
class TreeNTKRidge(SolvedModel, TreeKernelModel):
    """Fits columns of real targets. Subclasses turn ``y`` into these, and scores back."""

    bias_scale: float = 1.0
    shape: Any = "perfect"
    splits: Any = "oblique"
    feature_probabilities: Any = None
    normalize: bool = True
    ridge: float | str = "auto"
    ridge_scale: str = "relative"
    tuning_rows: int = 2500
    scaling: str | None = "auto"

    # Whether leave-one-out results are wanted even for a given ridge.
    _needs_trials = False

    def _kernel_with(self, depth: Any, hardness: Any, splits: Any) -> TreeKernel:
        return TreeKernel.checked(
            depth, hardness, self.bias_scale, self.shape, splits, self.normalize
        )

    @abstractmethod
    def _grids(self) -> list[list[TreeKernel]]:
        """The kernels to try, in a list for each kind of split."""

    def _choose(self, candidates: list[Candidate]) -> Candidate:
        return candidates[0]

    def _check_options(self) -> None:
        if not is_auto(self.ridge):
            check_real("ridge", self.ridge, 0, alternatives="'auto'")
        check_choice("ridge_scale", self.ridge_scale, ("relative", "absolute"))
        check_int("tuning_rows", self.tuning_rows, 2)
        self._check_solver()

    def _check_kernels(self) -> list[TreeKernel]:
        """One kernel of each kind of split."""
        kinds = [grid[0] for grid in self._grids()]
        # Oblique splits ignore feature_probabilities only where others are there to use them.
        for kernel in [one for one in kinds if one.splits != "oblique"] or kinds:
            kernel.drawing(self.feature_probabilities)
        return kinds

    def _read_training(
        self, X: Any, read_y: Callable[[int], Any], sample_weight: Any
    ) -> list[Training]:
        """One for each kind of split. They differ only in how X is scaled."""
        self._check_options()
        return self._learn_for_each(X, read_y, sample_weight, self._check_kernels())

    def _fit_targets(
        self, trainings: list[Training], targets: np.ndarray, *, same_units: bool
    ) -> Fit:
        """Fit targets of shape (rows, outputs)."""
        seed, training = draw_seed(self.random_state), trainings[0]
        targets, target_unit = self._centre(targets, training.weights, same_units=same_units)
        chosen = self._choose(self._search(trainings, targets))
        self._encoder, self.solver_, problem, sample = chosen.encoding
        solver = self._solver(self.solver_, self._solver_options(), seed)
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
        self._keep_solution(solution, target_unit)
        amplitude = in_units(np.sqrt(np.maximum(solution.amplitude_squared, 0)), target_unit)
        held_out = None if chosen.trial is None else chosen.trial.held_out
        return Fit(sample, held_out, amplitude, solution)

    def _search(self, trainings: list[Training], targets: np.ndarray) -> list[Candidate]:
        grids, candidates, given = self._grids(), [], self.feature_probabilities
        # All encoders have the same features, and a wrong name should not wait for any tuning.
        by_axis = None if given is None else by_feature(given, trainings[0].encoder)
        n_kernels = sum(map(len, grids))
        with Bar(self.verbose and n_kernels > 1, n_kernels, "Tuning", "kernel") as bar:
            for training, grid in zip(trainings, grids, strict=True):
                drawn = None if grid[0].splits == "oblique" else by_axis
                kernels = [replace(kernel, feature_probabilities=drawn) for kernel in grid]
                for one in self._tune(kernels, self._pose(training, targets), training.heaviest):
                    candidates.append(one)
                    bar.advance()
        return candidates

    def _pose(self, training: Training, targets: np.ndarray) -> Encoding:
        problem = Problem.merged(training.X, targets, training.weights)
        name = self._choose_solver(problem)
        problem = self._solver(name, self._solver_options()).admit(problem)
        return Encoding(training.encoder, name, problem, problem.sample(self.tuning_rows))

    def _tune(
        self, kernels: list[TreeKernel], encoding: Encoding, heaviest: float
    ) -> Iterator[Candidate]:
        problem, first = encoding.problem, FIRST
        for kernel in kernels:
            diagonal = self._mean_diagonal(kernel, problem)
            ridge_unit = diagonal if self.ridge_scale == "relative" else 1.0
            typical, trial = diagonal * float(problem.weights.mean()), None
            if is_auto(self.ridge):
                trial = LeaveOneOut(kernel, encoding.sample, self.n_jobs).best_trial(typical, first)
                penalty, first = trial.penalty, round(math.log10(trial.penalty / typical))
                ridge = penalty / ridge_unit * heaviest
            else:
                ridge = float(self.ridge)
                penalty = ridge / heaviest * ridge_unit
                if self._needs_trials:
                    least = max(penalty, 1e-8 * typical)
                    search = LeaveOneOut(kernel, encoding.sample, self.n_jobs, reused=False)
                    trial = search.trial(least)
            yield Candidate(kernel, ridge, penalty, trial, encoding)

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


def check_ridge_options(model: TreeNTKRidge) -> None:
    """Raise what ``fit`` would for a bad option, for a caller that has much to do before that."""
    model._check_options()
    model._table_scaling(model._check_kernels()[0])
