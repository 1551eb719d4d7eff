"""The exact log partition function, as a sum over hidden states or over visible rows.

Over hidden states, ``Z = sum over h of exp(c.h) * prod over j of (1 + exp(b_j + (W'h)_j))``. The
trees are split in an outer and an inner group, so that each factor is ``1 + A[outer, j] *
B[inner, j]`` with tabulated exponentials: two multiplications, and one logarithm for each state.
"""

import hashlib
import threading
from collections import OrderedDict
from functools import partial
from typing import Any

import numpy as np

from treecore._core.jobs import progress_bar, run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor, get_simd
from treecore._ext.woods._boltzmann import Rows
from treecore._ext.woods._boltzmann_partition import PANEL, sum_inner_states
from treecore.woods._inference import pass_work
from treecore.woods._parameters import Parameters, is_within

MOST_STATE_BITS = 26

_MOST_INNER_BITS = 10
# Within this range, exponentials and the product of two are normal numbers.
_MOST_TABULATED_LOGIT = 340.0
_MOST_LOG_PRODUCT = 700.0
_ROW_BLOCK_BITS = 16
_WORK_PER_FACTOR = 0.1
_WORTH_A_BAR = 2e8

# Keyed by the parameters' contents, since users may edit them in place.
_recent: OrderedDict[tuple[Any, ...], float] = OrderedDict()
_recent_lock = threading.Lock()
_MOST_RECENT = 64


def log_partition(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    """The exact log Z by the cheaper sum, remembered for the most recent models."""
    hidden_bits, visible_bits = parameters.topology.state_bits, parameters.n_features
    if min(hidden_bits, visible_bits) > MOST_STATE_BITS:
        raise ValueError(
            f"The exact partition function sums over 2^{hidden_bits} hidden states or "
            f"2^{visible_bits} visible rows, and the limit is 2^{MOST_STATE_BITS}. Keep "
            f"n_trees * (depth + 1) at most {MOST_STATE_BITS}, or compare rows by free_energy, "
            "which is their negative log-likelihood up to a constant."
        )
    key = _fingerprint(parameters)
    with _recent_lock:
        value = _recent.get(key)
    if value is None:
        by_hidden = _hidden_work(parameters) <= _visible_work(parameters)
        value = (sum_hidden_states if by_hidden else sum_visible_rows)(parameters, n_jobs, verbose)
        with _recent_lock:
            _recent[key] = value
            if len(_recent) > _MOST_RECENT:
                _recent.popitem(last=False)
    return value


def sum_hidden_states(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    topology, n_features = parameters.topology, parameters.n_features
    inner_bits = min(_MOST_INNER_BITS, (topology.state_bits + 1) // 2)
    n_inner_trees = max(1, inner_bits // (topology.depth + 1))
    n_states = max(PANEL, topology.clusters_per_tree**n_inner_trees)
    check_memory(
        8 * (n_features + 1) * 3 * (topology.n_units + n_states),
        "The tables of the partition function",
        "Use a smaller depth, or fewer features.",
    )

    # A row of a table is the visible logits of a path, followed by its hidden score.
    units = np.column_stack([parameters.weights, parameters.hidden_bias]).astype(np.float64)
    tables = topology.path_sums(units)
    base = np.append(parameters.visible_bias.astype(np.float64), 0.0)
    inner, outer = tables[0], tables[n_inner_trees:]
    for table in tables[1:n_inner_trees]:
        inner = (table[:, None] + inner).reshape(-1, n_features + 1)

    span = _safe_span(base[:-1], outer[:, :, :-1], inner[:, :-1])
    # States that only fill up a panel have no weight.
    scores = np.full(n_states, -np.inf)
    scores[: len(inner)] = inner[:, -1]
    logits = np.resize(inner[:, :-1], (n_states, n_features)) if len(inner) < PANEL else inner
    panels = logits[:, :n_features].reshape(-1, PANEL, n_features).transpose(0, 2, 1).copy()
    if span:
        np.exp(panels, out=panels)

    totals = np.empty(topology.clusters_per_tree ** len(outer))
    work = _hidden_work(parameters) * (1 if span else 10)
    n_threads = count_threads(n_jobs, work)
    job = partial(sum_inner_states, base, outer, panels, scores, span, totals, n_threads)
    run_job(job, work=work, bar=_bar(len(totals), work, verbose))
    return _log_sum_exp(totals)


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

    run_job(job, work=work, bar=_bar(2**n_features, work, verbose))
    return _log_sum_exp(totals)


def _safe_span(base: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> int:
    """How many factors can be multiplied without overflow; 0 if the tables would not hold."""
    lowest, highest = base + outer.min(axis=1).sum(axis=0), base + outer.max(axis=1).sum(axis=0)
    if not all(is_within(logits, _MOST_TABULATED_LOGIT) for logits in (lowest, highest, inner)):
        return 0
    largest_log_factor = np.logaddexp(0, max(0, (highest + inner.max(axis=0)).max()))
    return int(_MOST_LOG_PRODUCT / largest_log_factor)


def _hidden_work(parameters: Parameters) -> float:
    return _enumeration_work(
        parameters.topology.state_bits, _WORK_PER_FACTOR * parameters.n_features + 2
    )


def _visible_work(parameters: Parameters) -> float:
    return _enumeration_work(parameters.n_features, 2 * pass_work(*parameters.weights.shape))


def _enumeration_work(bits: int, work_per_state: float) -> float:
    return 2.0**bits * work_per_state if bits <= MOST_STATE_BITS else np.inf


def _bar(total: int, work: float, verbose: bool) -> Any:
    return progress_bar(total, "log Z") if verbose and work > _WORTH_A_BAR else None


def _log_sum_exp(values: np.ndarray) -> float:
    top = values.max()
    with np.errstate(under="ignore"):
        return float(top + np.log(np.exp(values - top).sum()))


def _fingerprint(parameters: Parameters) -> tuple[Any, ...]:
    digest = hashlib.sha256()
    for array in parameters.arrays:
        digest.update(array.data)
    dtypes = tuple(array.dtype.char for array in parameters.arrays)
    topology = parameters.topology
    return topology.n_trees, topology.depth, dtypes, get_simd(), digest.digest()
