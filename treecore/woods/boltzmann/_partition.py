"""Sums over all states: log Z, exact samples and exact imputation. Beyond them, log Z by AIS."""

import hashlib
import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._ext._runtime import Monitor, get_simd
from treecore._ext.woods._boltzmann import PANEL, Forest, Numbering, Rows, States, gibbs
from treecore.woods._seeds import derive_seed
from treecore.woods.boltzmann._annealing import Annealing, LogPartitionEstimate, estimate
from treecore.woods.boltzmann._inference import WORTH_A_BAR, allocate, pass_work
from treecore.woods.boltzmann._parameters import Parameters
from treecore.woods.boltzmann._topology import Topology

_ROW_BLOCK_BITS = 16

# Keyed by the parameters' contents, since users may edit them in place.
_recent: OrderedDict[tuple[Any, ...], LogPartitionEstimate] = OrderedDict()
_recent_lock = threading.Lock()
_MOST_RECENT = 64
MOST_STATE_BITS = 26

# The inner group's tables should stay in cache, and may be larger only to fill a panel.
_INNER_STATES, _MOST_INNER_STATES = 512, 2**12
_SAMPLED_CELLS_AT_ONCE = 2**22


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


def sum_visible_rows(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    forest, n_features = parameters.pack(np.float64), parameters.n_features
    low_bits = min(n_features, _ROW_BLOCK_BITS)
    block = np.zeros((2**low_bits, n_features), np.uint8)
    for bit in range(low_bits):
        block.reshape(-1, 2, 2**bit, n_features)[:, 1, :, bit] = 1
    energies, totals = np.empty(len(block)), np.empty(2 ** (n_features - low_bits))
    work = _visible_work(parameters)

    def task(n_threads: int, monitor: Monitor) -> None:
        for high in range(len(totals)):
            block[:, low_bits:] = high >> np.arange(n_features - low_bits) & 1
            forest.free_energy(Rows(block), energies, n_threads, monitor)
            monitor.check()
            totals[high] = _log_sum_exp(-energies)

    bar = Bar(verbose and work > WORTH_A_BAR, 2**n_features, "log Z")
    Job(work, n_jobs, step=work / len(totals)).run(task, bar)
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


def enumeration_work(state_bits: float, n_features: float) -> float:
    """About how many nanoseconds a sum over the hidden states takes, or inf beyond the limit."""
    return 2.0**state_bits * (0.05 * n_features + 2) if state_bits <= MOST_STATE_BITS else np.inf


def require_enumerable(topology: Topology, remedy: str) -> None:
    if topology.state_bits > MOST_STATE_BITS:
        raise ValueError(
            f"method='exact' sums over 2^{topology.state_bits:.4g} hidden states, and the limit is "
            f"2^{MOST_STATE_BITS}. Keep n_trees * (depth + 1) at most {MOST_STATE_BITS}, or "
            f"{remedy}."
        )


def split_trees(topology: Topology) -> tuple[Numbering, float]:
    """The trees as an inner and an outer group, and the number of inner states."""
    is_outer, n_inner = np.ones(topology.n_trees, np.int32), 1.0
    wanted = min(_INNER_STATES, 2 ** (topology.state_bits / 2 + 1))
    for tree in np.argsort(topology.tree_states, kind="stable"):
        joined = n_inner * topology.tree_states[tree]
        if joined <= (_MOST_INNER_STATES if n_inner < PANEL else wanted):
            is_outer[tree], n_inner = 0, joined
    return Numbering(topology.owner, is_outer[topology.tree], 2), n_inner


def open_states(
    parameters: Parameters, forest: Forest, n_threads: int, n_tables: int = 1
) -> States:
    """The states of a packed copy of ``parameters``, which has at most 2^MOST_STATE_BITS."""
    topology = parameters.topology
    numbering, n_inner = split_trees(topology)
    n_cells = 2 * (parameters.n_features + 1) * (topology.n_units + n_inner + PANEL)
    check_memory(
        8 * n_tables * (n_cells + 2**topology.state_bits / n_inner),
        "The tables of the hidden states",
        "Use a smaller depth, or fewer features.",
    )
    return States(forest, numbering, n_threads)


def sum_hidden_states(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    work = enumeration_work(parameters.topology.state_bits, parameters.n_features)
    job = Job(work, n_jobs)
    states = open_states(parameters, parameters.pack(np.float64), job.n_threads)
    bar = Bar(verbose and work > WORTH_A_BAR, states.n_outer, "log Z")
    return job.run(lambda _, monitor: states.log_total(monitor), bar)


def draw_exactly(
    parameters: Parameters, n_rows: int, seed: int, n_jobs: Any, verbose: bool
) -> np.ndarray:
    """Independent rows: a hidden state from its marginal distribution, then the visible bits."""
    n_units, n_features = parameters.weights.shape
    out = allocate(n_rows, n_features, parameters.dtype)
    work = 2 * enumeration_work(parameters.topology.state_bits, n_features)
    work += 3 * n_rows * pass_work(n_units, n_features)
    forest, job = parameters.pack(parameters.dtype), Job(work, n_jobs)
    states = open_states(parameters, forest, job.n_threads)
    generator, step = np.random.default_rng(seed), max(1, _SAMPLED_CELLS_AT_ONCE // n_units)

    def task(n_threads: int, monitor: Monitor) -> None:
        states.log_total(monitor)
        for first in range(0, n_rows, step):
            monitor.check()
            block = out[first : first + step]
            hidden = np.empty((len(block), n_units), parameters.dtype)
            states.draw(np.sort(generator.random(len(block))), hidden, monitor)
            start, noise = Rows(generator.permutation(hidden)), derive_seed(seed, first)
            gibbs(forest, None, start, 0, noise, block, None, n_threads, monitor)

    job.run(task, Bar(verbose and work > WORTH_A_BAR, states.n_outer + n_rows, "samples"))
    return out


def impute_exactly(parameters: Parameters, gaps: np.ndarray, n_jobs: Any, verbose: bool) -> None:
    """Replace each negative cell by its posterior mean."""
    n_missing = np.count_nonzero(gaps < 0) / len(gaps)
    row_work = 3 * enumeration_work(parameters.topology.state_bits, n_missing)
    work = len(gaps) * (row_work + parameters.weights.size)
    job = Job(work, n_jobs, most_threads=len(gaps))
    states = open_states(parameters, parameters.pack(np.float64), job.n_threads, job.n_threads)
    bar = Bar(verbose and work > WORTH_A_BAR, len(gaps), "rows", "row")
    job.run(lambda _, monitor: states.impute(gaps, monitor), bar)
