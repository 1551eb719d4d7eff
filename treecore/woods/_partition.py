"""The log partition function: exact where a sum is affordable, and estimated beyond that."""

import hashlib
import threading
from collections import OrderedDict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor, get_simd
from treecore._ext.woods._boltzmann import LANES, Rows, anneal
from treecore.woods._inference import bar_for, pass_work
from treecore.woods._parameters import Parameters
from treecore.woods._states import MOST_STATE_BITS, enumeration_work, sum_hidden_states

_ROW_BLOCK_BITS = 16
_DEFAULT_CHAINS, _DEFAULT_WORK = 64, 1e10

# Keyed by the parameters' contents, since users may edit them in place.
_recent: OrderedDict[tuple[Any, ...], "LogPartitionEstimate"] = OrderedDict()
_recent_lock = threading.Lock()
_MOST_RECENT = 64


class LogPartitionEstimate(NamedTuple):
    """An estimate of log Z by annealed importance sampling.

    Both diagnostics come from the chains' own weights. Neither can see a mode that every chain
    missed, which makes ``value`` too low and likelihoods too high.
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
        """As many steps as take about ten seconds, but from 1000 to 10000."""
        n_steps = _DEFAULT_WORK / cls(base, seed, _DEFAULT_CHAINS, 1).work(parameters)
        return cls(base, seed, _DEFAULT_CHAINS, int(np.clip(n_steps, 1000, 10_000)))

    def work(self, parameters: Parameters) -> float:
        return 6.0 * self.n_chains * self.n_steps * pass_work(*parameters.weights.shape)


def exact_work(parameters: Parameters) -> float:
    """About how many nanoseconds the cheaper exact sum takes, or inf if both are too long."""
    return min(_hidden_work(parameters), _visible_work(parameters))


def log_partition(
    parameters: Parameters, annealing: Annealing, n_jobs: Any, verbose: bool
) -> LogPartitionEstimate:
    """Exact, with no error, if that is affordable. The most recent results are remembered."""
    is_exact = exact_work(parameters) < np.inf
    key = _fingerprint(parameters) + (
        () if is_exact else (annealing.base.tobytes(), *annealing[1:])
    )
    with _recent_lock:
        result = _recent.get(key)
    if result is None:
        if is_exact:
            by_hidden = _hidden_work(parameters) <= _visible_work(parameters)
            total = sum_hidden_states if by_hidden else sum_visible_rows
            result = LogPartitionEstimate(total(parameters, n_jobs, verbose), 0.0, np.inf)
        else:
            result = estimate(parameters, annealing, n_jobs, verbose)
        with _recent_lock:
            _recent[key] = result
            if len(_recent) > _MOST_RECENT:
                _recent.popitem(last=False)
    return result


def estimate(
    parameters: Parameters, annealing: Annealing, n_jobs: Any, verbose: bool
) -> LogPartitionEstimate:
    base, seed, n_chains, n_steps = annealing
    check_memory(24 * n_chains, f"{n_chains:,} chains", "Lower n_chains.")
    log_weights, work = np.zeros(-(-n_chains // LANES) * LANES), annealing.work(parameters)
    forest, n_threads = parameters.pack(np.float64), count_threads(n_jobs, work)
    job = partial(anneal, forest, base, n_steps, seed, log_weights, n_threads)
    run_job(job, work=work, bar=bar_for(work, verbose, len(log_weights) * n_steps, "AIS"))

    log_mean = _log_sum_exp(log_weights[:n_chains]) - np.log(n_chains)
    with np.errstate(under="ignore"):
        weights = np.exp(log_weights[:n_chains] - log_mean)
        return LogPartitionEstimate(
            float(np.logaddexp(0, base).sum() + log_mean),
            float(weights.std(ddof=1) / np.sqrt(n_chains)),
            float(n_chains / np.mean(weights**2)),
        )


def sum_visible_rows(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    forest, n_features = parameters.pack(np.float64), parameters.n_features
    low_bits = min(n_features, _ROW_BLOCK_BITS)
    block = np.zeros((2**low_bits, n_features), np.uint8)
    for bit in range(low_bits):
        block.reshape(-1, 2, 2**bit, n_features)[:, 1, :, bit] = 1
    energies, totals = np.empty(len(block)), np.empty(2 ** (n_features - low_bits))
    work = _visible_work(parameters)
    n_threads = count_threads(n_jobs, work / len(totals))

    def job(monitor: Monitor) -> None:
        for high in range(len(totals)):
            block[:, low_bits:] = high >> np.arange(n_features - low_bits) & 1
            forest.free_energy(Rows(block), energies, n_threads, monitor)
            if monitor.stopped:
                return
            totals[high] = _log_sum_exp(-energies)

    run_job(job, work=work, bar=bar_for(work, verbose, 2**n_features, "log Z"))
    return _log_sum_exp(totals)


def _hidden_work(parameters: Parameters) -> float:
    return enumeration_work(parameters.topology.state_bits, parameters.n_features)


def _visible_work(parameters: Parameters) -> float:
    if parameters.n_features > MOST_STATE_BITS:
        return np.inf
    return 2.0**parameters.n_features * 2 * pass_work(*parameters.weights.shape)


def _log_sum_exp(values: np.ndarray) -> float:
    top = values.max()
    with np.errstate(under="ignore"):
        return float(top + np.log(np.exp(values - top).sum()))


def _fingerprint(parameters: Parameters) -> tuple[Any, ...]:
    digest = hashlib.sha256()
    signed, owners, nodes = parameters.topology.key
    digest.update(owners + nodes)
    for array in parameters.arrays:
        digest.update(array.data)
    dtypes = tuple(array.dtype.char for array in parameters.arrays)
    return signed, parameters.weights.shape, dtypes, get_simd(), digest.digest()
