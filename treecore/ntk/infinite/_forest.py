"""The fit that the classifier and the regressor share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treecore._core.estimator import expect_array, with_options
from treecore._core.options import bad_option, draw_seed, is_auto
from treecore._core.threads import one_blas_thread
from treecore.ntk._model import Training
from treecore.ntk._solving import SolvedModel
from treecore.ntk.infinite._importances import measure_importances
from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.infinite._parameters import Parameters
from treecore.ntk.infinite._search import Search
from treecore.ntk.solvers._leave_one_out import LeaveOneOut, Trial
from treecore.ntk.solvers._problem import Problem, Solver

# The distinct rows on which the ridge is tuned, and those whose residuals calibrate.
_SAMPLE_ROWS = 2000
# A light architecture goes if the leave-one-out error then rises by less than this share.
_LIGHT, _NO_LOSS = 0.05, 1e-3
# The share of the error that a larger ridge may add, to shorten conjugate gradients.
_FOR_FEWER_STEPS = 5e-3
# They stop at this share of the leave-one-out residuals, which hide any further progress.
_UNSOLVED = 0.02
_CENTRES, _PROBED_ROWS = 4000, 512


class LeftOut(NamedTuple):
    """A sample of the problem, and each of its rows' residuals when it is left out.

    Targets and residuals are centred, and in the ``unit`` of their output.
    """

    sample: Problem
    residuals: np.ndarray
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
        return self.n_components, 1.0 if is_auto(self.tol) else self.tol, self.max_iter

    def _fit_targets(
        self, training: Training, targets: np.ndarray, *, are_classes: bool
    ) -> LeftOut:
        seed = draw_seed(self.random_state)
        random, weights = np.random.default_rng(seed), training.weights
        targets, unit = self._centre(targets, weights, same_units=are_classes)
        problem = Problem.merged(training.X, targets, weights)
        self.solver_ = self._choose_solver(problem)
        problem = self._solver(self.solver_, self._solver_options()).admit(problem)
        if is_large := len(problem.X) > _SAMPLE_ROWS:
            # The solvers can tell the residuals of the last rows cheaply.
            problem = problem.take(random.permutation(len(problem.X)))
        sample = problem.take(np.arange(len(problem.X))[-_SAMPLE_ROWS:])

        with one_blas_thread():
            parameters = Parameters(training.X, weights, self._encoder)
            search = Search(problem, parameters, robust=not are_classes)
            folds, vectors = search.run(seed, self.n_jobs, self.verbose)
            vector = vectors.mean(axis=0)
            kernel, trial = self._tune(parameters.kernel(vector), parameters.noise(vector), sample)
            solver = self._final_solver(sample, trial, seed)
            solution = solver.solve(kernel, problem, trial.penalty, _SAMPLE_ROWS * is_large)
            self._keep_solution(solution, unit)
            self._kernel, self.ridge_ = kernel, trial.penalty / float(weights.mean())

            rows = training.X[random.choice(len(weights), _PROBED_ROWS, p=weights / weights.sum())]
            self.architectures_ = _describe(kernel, rows)
            self.feature_importances_ = measure_importances(
                kernel, solution, rows, self._encoder.source, self.n_jobs
            )
            if solution.misses is not None:
                return LeftOut(sample, sample.left_out_residuals(solution.misses), unit)
            # On few rows the search flatters the residuals, but not a learner's on its own fold.
            residuals = trial.residuals.copy()
            for fold, own in enumerate(vectors):
                found = LeaveOneOut(parameters.kernel(own), sample, self.n_jobs).trial(
                    trial.penalty
                )
                if math.isfinite(found.error):
                    residuals[folds == fold] = found.residuals[folds == fold]
            return LeftOut(sample, residuals, unit)

    def _tune(
        self, kernel: MixedKernel, noise: float, sample: Problem
    ) -> tuple[MixedKernel, Trial]:
        """The mix without the architectures that it can spare, and its ridge."""
        search = LeaveOneOut(kernel, sample, self.n_jobs)
        best = search.best_trial(float(sample.weights.mean()), round(math.log10(noise)))
        if self.solver_ == "cg":
            # Its steps go as the inverse root of the ridge.
            allowed = best.error * (1 + _FOR_FEWER_STEPS)
            while best.penalty < 0.1 * sample.weights.mean():
                if not (trial := search.trial(3 * best.penalty)).error <= allowed:
                    break
                best = trial
        del search
        allowed = best.error * (1 + _NO_LOSS)
        while kernel.weights.min() < _LIGHT:
            rest = kernel.keeping(np.arange(len(kernel.weights)) != kernel.weights.argmin())
            trial = LeaveOneOut(rest, sample, self.n_jobs).trial(best.penalty)
            if not trial.error <= allowed:
                break
            kernel, best = rest, trial
        return kernel, best

    def _final_solver(self, sample: Problem, trial: Trial, seed: int) -> Solver:
        rank, tol = self.n_components, self.tol
        if rank is None and self.solver_ == "nystrom":
            rank = _CENTRES
        if is_auto(tol):
            misses, sizes = (sample.weights @ one**2 for one in (trial.residuals, sample.targets))
            errors = np.sqrt(np.divide(misses, sizes, out=np.ones_like(sizes), where=sizes > 0))
            tol = float(np.clip(_UNSOLVED * errors.min(), 1e-6, _UNSOLVED))
        return self._solver(self.solver_, (rank, tol, self.max_iter), seed)

    def _check_state(self) -> None:
        super()._check_state()
        kernel = getattr(self, "_kernel", None)
        if not (isinstance(kernel, MixedKernel) and kernel.n_features == self._encoder.n_features):
            raise bad_option("_kernel", kernel, "a mix of the features of _encoder")
        importances = getattr(self, "feature_importances_", None)
        expect_array("feature_importances_", importances, np.float64, (self.n_features_in_,))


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
