"""The fit that the classifier and the regressor share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treecore._core.estimator import finite_array, with_options
from treecore._core.options import bad_option, check_real, draw_seed, is_auto
from treecore._core.threads import one_blas_thread
from treecore.ntk._model import Training
from treecore.ntk._solving import SolvedModel
from treecore.ntk.infinite._importances import Probe
from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.infinite._parameters import Parameters
from treecore.ntk.infinite._rows import draw_last, tamed, warn_of_far_targets, without_copies
from treecore.ntk.infinite._search import Search
from treecore.ntk.infinite._tuning import Tuner
from treecore.ntk.solvers._leave_one_out import Trial
from treecore.ntk.solvers._problem import Problem, Solver

# The distinct rows on which the ridge is tuned, and those whose residuals calibrate.
_SAMPLE_ROWS = 2000
# Conjugate gradients stop at this share of the leave-one-out residuals, which hide any more gain.
_UNSOLVED = 0.02
_CENTRES = 4000


class LeftOut(NamedTuple):
    """A sample of the problem, each of its rows' residuals when left out, and what each counts.

    Targets and residuals are centred, and in the ``unit`` of their output.
    """

    sample: Problem
    residuals: np.ndarray
    weights: np.ndarray
    unit: np.ndarray


@with_options
class InfiniteForest(SolvedModel):
    """Fits columns of real targets. Subclasses turn ``y`` into these, and calibrate."""

    tol: Any = "auto"

    _most_levels = 0

    def _read_training(self, X: Any, read_y: Callable[[int], Any], sample_weight: Any) -> Training:
        self._check_solver()
        self._check_running()
        (training,) = self._encode_training(X, read_y, sample_weight, ["columns"])
        self._encoder = training.encoder
        return training

    def _solver_options(self) -> tuple[Any, Any, Any]:
        if is_auto(self.tol):
            return self.n_components, _UNSOLVED, self.max_iter
        tol = check_real("tol", self.tol, 0, 1, above=True, alternatives="'auto'")
        return self.n_components, tol, self.max_iter

    def _fit_targets(
        self, training: Training, targets: np.ndarray, *, are_classes: bool
    ) -> LeftOut:
        seed = draw_seed(self.random_state)
        random, weights = np.random.default_rng(seed), training.weights
        centred, unit = self._centre(targets, weights, same_units=are_classes)
        if not are_classes:
            warn_of_far_targets(targets, weights, centred, training.far)
        problem = Problem.merged(training.X, centred, weights)
        self.solver_ = self._choose_solver(problem)
        problem = without_copies(self._solver(self.solver_, self._solver_options()).admit(problem))
        stands_for = np.ones(len(problem.X))
        if is_large := len(problem.X) > _SAMPLE_ROWS:
            # The solvers can tell the residuals of the last rows cheaply.
            order, stands_for = draw_last(tamed(problem).group_weights, _SAMPLE_ROWS, random)
            problem = problem.take(order)
        last, tame = np.arange(len(problem.X))[-_SAMPLE_ROWS:], tamed(problem)
        sample = tame.take(last)

        with one_blas_thread():
            parameters = Parameters(training.X, weights, self._encoder)
            search = Search(tame, parameters, robust=not are_classes)
            folds, vectors = search.run(seed, self.n_jobs, self.verbose)
            tuner = Tuner(parameters, sample, self.n_jobs)
            if is_large:
                tuned, flattery = tuner.with_ridge(vectors.mean(axis=0)), np.zeros(1)
            else:
                tuned, flattery = tuner.cross_validated(vectors, folds)
            kernel, trial = tuner.pruned(tuner.eased(tuned) if self.solver_ == "cg" else tuned)
            self._kernel, self.ridge_ = kernel, trial.penalty / float(weights.mean())

            is_known = self.solver_ == "cholesky" and not is_large
            solver = self._final_solver(sample, trial, seed)
            solution = solver.solve(kernel, problem, trial.penalty, 0 if is_known else len(last))
            self._keep_solution(solution, unit)
            probe = Probe(training.X, weights, self._encoder.source, random)
            self.architectures_ = _describe(kernel, probe.rows)
            self.feature_importances_ = probe.importances(kernel, solution, self.n_jobs)

        if solution.misses is None:
            residuals = sample.left_out_residuals(trial.misses)
        else:
            residuals = problem.take(last).left_out_residuals(solution.misses)
        return LeftOut(
            sample, residuals + flattery, sample.weights * stands_for[sample.groups], unit
        )

    def _final_solver(self, sample: Problem, trial: Trial, seed: int) -> Solver:
        rank, tol, max_iter = self._solver_options()
        if rank is None and self.solver_ == "nystrom":
            rank = _CENTRES
        if is_auto(self.tol):
            residuals = sample.left_out_residuals(trial.misses)
            misses, sizes = (sample.weights @ one**2 for one in (residuals, sample.targets))
            errors = np.sqrt(np.divide(misses, sizes, out=np.ones_like(sizes), where=sizes > 0))
            tol = float(np.clip(_UNSOLVED * errors.min(), 1e-6, _UNSOLVED))
        return self._solver(self.solver_, (rank, tol, max_iter), seed)

    def _check_state(self) -> None:
        super()._check_state()
        kernel = getattr(self, "_kernel", None)
        if not (isinstance(kernel, MixedKernel) and kernel.n_features == self._encoder.n_features):
            raise bad_option("_kernel", kernel, "a mix of the features of _encoder")
        kinds = getattr(self, "architectures_", None)
        if not (isinstance(kinds, list) and [*map(type, kinds)] == [dict] * len(kernel.weights)):
            raise bad_option("architectures_", kinds, "a list with a dict for each")
        finite_array(self, "feature_importances_", (self.n_features_in_,))


def _describe(kernel: MixedKernel, rows: np.ndarray) -> list[dict[str, Any]]:
    """The architectures, heaviest first. Their options are for rows of mean square length 1."""
    n_splits, square = float(kernel.rates().sum()), float(kernel.squares(rows).sum()) or 1.0
    bias_scale = math.sqrt(kernel.tables.bias[0] / square)
    found = [
        {"splits": "axis", "depth": depth * n_splits, "hardness": math.inf, "weight": weight}
        for depth, weight in kernel.tables.trees[: kernel.n_axis].tolist()
    ]
    options = {"hardness": math.sqrt(square / 2), "bias_scale": bias_scale}
    found += [
        {"splits": "oblique", "depth": int(depth), **options, "weight": weight}
        for depth, weight in kernel.tables.trees[kernel.n_axis :].tolist()
    ]
    return sorted(found, key=lambda one: -one["weight"])
