"""From the learners' parameters to one kernel and its ridge, on a sample of the rows."""

import math
from typing import NamedTuple

import numpy as np

from treecore.ntk.infinite._kernel import MixedKernel
from treecore.ntk.infinite._parameters import Parameters
from treecore.ntk.solvers._leave_one_out import LeaveOneOut, Trial
from treecore.ntk.solvers._problem import Problem

# How much of the learned differences between features is kept. These are tried while they help.
_TRUSTS = (1.0, 0.5, 0.15)
# A light architecture goes if the leave-one-out error then rises by less than this share.
_LIGHT, _NO_LOSS = 0.05, 1e-3
# The share of the error that a larger ridge may add, up to a ridge that is large in any case.
_FOR_FEWER_STEPS, _AMPLE_RIDGE = 5e-3, 0.1


class Tuned(NamedTuple):
    kernel: MixedKernel
    trial: Trial


class Tuner(NamedTuple):
    parameters: Parameters
    sample: Problem
    n_jobs: int | None

    def with_ridge(self, vector: np.ndarray) -> Tuned:
        kernel, noise = self.parameters.kernel(vector), self.parameters.noise(vector)
        search = LeaveOneOut(kernel, self.sample, self.n_jobs)
        unit = float(self.sample.weights.mean())
        return Tuned(kernel, search.best_trial(unit, round(math.log10(noise))))

    def cross_validated(self, vectors: np.ndarray, folds: np.ndarray) -> tuple[Tuned, np.ndarray]:
        """The learners' mean, trusted as far as that helps on their own folds.

        The search flatters the leave-one-out residuals of the rows that it saw, but not those.
        Also returned is what the mean's residuals lack of them.
        """
        found: list[tuple[float, Tuned, np.ndarray]] = []
        for trust in _TRUSTS:
            shrunk = np.array([self.parameters.shrunk(vector, trust) for vector in vectors])
            tuned = self.with_ridge(shrunk.mean(axis=0))
            residuals = self.sample.left_out_residuals(tuned.trial.misses)
            for fold, vector in enumerate(shrunk):
                trial = self._trial(self.parameters.kernel(vector), tuned.trial.penalty)
                if math.isfinite(trial.error):
                    own = folds == fold
                    residuals[own] = self.sample.left_out_residuals(trial.misses)[own]
            error = float((self.sample.weights @ residuals**2).sum())
            if found and error >= found[-1][0]:
                break
            found.append((error, tuned, residuals))
        _, tuned, residuals = found[-1]
        return tuned, residuals - self.sample.left_out_residuals(tuned.trial.misses)

    def pruned(self, tuned: Tuned) -> Tuned:
        """Without the architectures that it can spare."""
        allowed = tuned.trial.error * (1 + _NO_LOSS)
        while (weights := tuned.kernel.weights).min() < _LIGHT:
            rest = tuned.kernel.keeping(np.arange(len(weights)) != weights.argmin())
            if not (trial := self._trial(rest, tuned.trial.penalty)).error <= allowed:
                break
            tuned = Tuned(rest, trial)
        return tuned

    def eased(self, tuned: Tuned) -> Tuned:
        """With the largest ridge that is about as good: conjugate gradients then end sooner."""
        kernel, best = tuned
        allowed = best.error * (1 + _FOR_FEWER_STEPS)
        while best.penalty < _AMPLE_RIDGE * self.sample.weights.mean():
            if not (trial := self._trial(kernel, 3 * best.penalty)).error <= allowed:
                break
            best = trial
        return Tuned(kernel, best)

    def _trial(self, kernel: MixedKernel, penalty: float) -> Trial:
        return LeaveOneOut(kernel, self.sample, self.n_jobs, reused=False).trial(penalty)
