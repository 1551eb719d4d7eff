"""log Z by annealed importance sampling (AIS), with an error that allows for rare modes.

Each chain's weight has the mean Z. In a sharp model a chain is caught in one mode early on, and a
mode with much of the final mass may catch one chain in a thousand. More steps do not help then, and
a run that has no such chain is too low and looks precise. So shorter runs of many more chains go
with the main one. One of them starts from a flatter base, which is nearer to the modes of unusual
rows. Run r has n chains, whose log-weights have the variance ``s2``::

    v[r] = (exp(s2) - 1) / n            the relative variance of its Z, if weights were log-normal
    Z = sum(share[r] * Z[r])            with shares in proportion to 1 / v[r]

Shares by the weights' own variance would favour just the runs that missed a mode.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._ext.woods._boltzmann import LANES, anneal
from treecore.woods._seeds import derive_seed
from treecore.woods.boltzmann._inference import WORTH_A_BAR, pass_work
from treecore.woods.boltzmann._parameters import Parameters

_DEFAULT_WORK = 1e10
# With fewer chains, speed is what is wanted, and the main run is the only one.
_USUAL_CHAINS = 64
# The further runs: a factor of the chains, a divisor of the steps, and a factor of the base.
_WIDER_RUNS = ((4, 10, 1.0), (40, 100, 1.0), (4, 10, 0.3))
_FEWEST_STEPS = 10


class LogPartitionEstimate(NamedTuple):
    """An estimate of log Z by annealed importance sampling.

    ``standard_error`` counts the spread of the chains' weights, the heaviest chain, and the
    disagreement of runs of different lengths. It cannot see a mode that every chain missed, which
    makes ``value`` too low and likelihoods too high. ``effective_sample_size`` is the main run's.
    """

    value: float
    standard_error: float
    effective_sample_size: float


class Annealing(NamedTuple):
    """Chains start from independent bits with the logits ``base``."""

    base: np.ndarray
    seed: int
    n_chains: int
    n_steps: int

    @classmethod
    def suited_to(cls, parameters: Parameters, base: np.ndarray, seed: int) -> "Annealing":
        """What takes about ten seconds: from 1000 to 10000 steps, and then twice the chains."""
        longest = cls(base, seed, _USUAL_CHAINS, 10_000)
        room = _DEFAULT_WORK / longest.work(parameters)
        if room >= 2:
            return longest._replace(n_chains=2 * _USUAL_CHAINS)
        return longest._replace(n_steps=int(longest.n_steps * np.clip(room, 0.1, 1)))

    def runs(self) -> list["Annealing"]:
        """The main run, and those that look for the modes it misses."""
        return [self] + [
            Annealing(
                scale * self.base, derive_seed(self.seed, key), wider * self.n_chains, n_steps
            )
            for key, (wider, shorter, scale) in enumerate(_WIDER_RUNS)
            if self.n_chains >= _USUAL_CHAINS
            and (n_steps := self.n_steps // shorter) >= _FEWEST_STEPS
        ]

    def work(self, parameters: Parameters) -> float:
        n_sweeps = sum(run.n_chains * run.n_steps for run in self.runs())
        return 6.0 * n_sweeps * pass_work(*parameters.weights.shape)


def estimate(
    parameters: Parameters, annealing: Annealing, n_jobs: Any, verbose: bool
) -> LogPartitionEstimate:
    runs, work = annealing.runs(), annealing.work(parameters)
    n_chains = sum(run.n_chains for run in runs)
    check_memory(40 * n_chains, f"{n_chains:,} chains", "Lower n_chains.")
    forest, log_weights = parameters.pack(np.float64), []
    sizes = [-(-run.n_chains // LANES) * LANES for run in runs]
    n_sweeps = sum(size * run.n_steps for size, run in zip(sizes, runs, strict=True))
    with Bar(verbose and work > WORTH_A_BAR, n_sweeps, "AIS") as bar:
        for size, run in zip(sizes, runs, strict=True):
            out = np.zeros(size)
            task = partial(anneal, forest, run.base, run.n_steps, run.seed, out)
            Job(work * size * run.n_steps / n_sweeps, n_jobs).run(task, bar)
            log_weights.append(out[: run.n_chains] + np.logaddexp(0, run.base).sum())
    with np.errstate(under="ignore"):
        return combine(log_weights)


def combine(runs: list[np.ndarray]) -> LogPartitionEstimate:
    """From the log-weights of each run, the main one first."""
    sizes = np.array([len(run) for run in runs])
    values = np.array([logsumexp(run) for run in runs]) - np.log(sizes)
    s2 = np.maximum([run.var(ddof=1) for run in runs], 1e-30)
    log_v = s2 + np.log(-np.expm1(-s2) / sizes)
    log_shares = log_softmax(-log_v)
    value = logsumexp(log_shares + values)

    # Each chain's part of the estimate. All of them sum to 1.
    offsets = log_shares - np.log(sizes) - value
    parts = [np.exp(run + offset) for run, offset in zip(runs, offsets, strict=True)]
    seen = sum(len(part) * part.var(ddof=1) for part in parts)
    log_normal = np.logaddexp(0, -logsumexp(-log_v))
    # The heaviest chain that was not drawn is about as heavy as the heaviest that was.
    unseen = max(part.max() - part.mean() for part in parts) ** 2
    between = np.exp(log_shares) @ (values - value) ** 2
    # Log-normal weights have their mean s deviations out, and n draws reach sqrt(2 log n).
    best = log_shares.argmax()
    shortfall = max(np.sqrt(s2[best]) - np.sqrt(2 * np.log(sizes[best])), 0) ** 2 / 2
    error = np.sqrt(max(seen, log_normal) + unseen + between) + shortfall

    n_effective = sizes[0] / np.mean(np.exp(2 * (runs[0] - values[0])))
    return LogPartitionEstimate(float(value), float(error), float(n_effective))
