"""Jobs that visit every hidden state: log Z, exact samples and exact imputation."""

from functools import partial
from typing import Any

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import PANEL, Forest, Numbering, Rows, States, gibbs
from treecore.woods._inference import allocate, bar_for, pass_work
from treecore.woods._parameters import Parameters
from treecore.woods._seeds import derive_seed
from treecore.woods._topology import Topology

MOST_STATE_BITS = 26

# The inner group's tables should stay in cache, and may be larger only to fill a panel.
_INNER_STATES, _MOST_INNER_STATES = 512, 2**12
_SAMPLED_CELLS_AT_ONCE = 2**22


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


def open_states(
    parameters: Parameters, forest: Forest, n_threads: int, n_tables: int = 1
) -> States:
    """The states of a packed copy of ``parameters``, which has at most 2^MOST_STATE_BITS."""
    topology = parameters.topology
    is_outer, n_inner = np.ones(topology.n_trees, np.int32), 1.0
    wanted = min(_INNER_STATES, 2 ** (topology.state_bits / 2 + 1))
    for tree in np.argsort(topology.tree_states, kind="stable"):
        joined = n_inner * topology.tree_states[tree]
        if joined <= (_MOST_INNER_STATES if n_inner < PANEL else wanted):
            is_outer[tree], n_inner = 0, joined
    n_cells = 2 * (parameters.n_features + 1) * (topology.n_units + n_inner + PANEL)
    check_memory(
        8 * n_tables * (n_cells + 2**topology.state_bits / n_inner),
        "The tables of the hidden states",
        "Use a smaller depth, or fewer features.",
    )
    return States(forest, Numbering(topology.owner, is_outer[topology.tree], 2), n_threads)


def sum_hidden_states(parameters: Parameters, n_jobs: Any, verbose: bool) -> float:
    work = enumeration_work(parameters.topology.state_bits, parameters.n_features)
    states = open_states(parameters, parameters.pack(np.float64), count_threads(n_jobs, work))
    bar = bar_for(work, verbose, states.n_outer, "log Z")
    return run_job(states.log_total, work=work, bar=bar)


def draw_exactly(
    parameters: Parameters, n_rows: int, seed: int, n_jobs: Any, verbose: bool
) -> np.ndarray:
    """Independent rows: a hidden state from its marginal distribution, then the visible bits."""
    n_units, n_features = parameters.weights.shape
    out = allocate(n_rows, n_features, parameters.dtype)
    work = 2 * enumeration_work(parameters.topology.state_bits, n_features)
    work += 3 * n_rows * pass_work(n_units, n_features)
    forest, n_threads = parameters.pack(parameters.dtype), count_threads(n_jobs, work)
    states = open_states(parameters, forest, n_threads)
    generator, step = np.random.default_rng(seed), max(1, _SAMPLED_CELLS_AT_ONCE // n_units)

    def job(monitor: Monitor) -> None:
        states.log_total(monitor)
        for first in range(0, n_rows, step):
            if monitor.stopped:
                return
            block = out[first : first + step]
            hidden = np.empty((len(block), n_units), parameters.dtype)
            states.draw(np.sort(generator.random(len(block))), hidden, monitor)
            start, noise = Rows(generator.permutation(hidden)), derive_seed(seed, first)
            gibbs(forest, None, start, 0, noise, block, None, n_threads, monitor)

    run_job(job, work=work, bar=bar_for(work, verbose, states.n_outer + n_rows, "samples"))
    return out


def impute_exactly(parameters: Parameters, gaps: np.ndarray, n_jobs: Any, verbose: bool) -> None:
    """Replace each negative cell by its posterior mean."""
    n_missing = np.count_nonzero(gaps < 0) / len(gaps)
    row_work = 3 * enumeration_work(parameters.topology.state_bits, n_missing)
    work = len(gaps) * (row_work + parameters.weights.size)
    n_threads = min(len(gaps), count_threads(n_jobs, work))
    states = open_states(parameters, parameters.pack(np.float64), n_threads, n_threads)
    bar = bar_for(work, verbose, len(gaps), "rows", "row")
    run_job(partial(states.impute, gaps), work=work, bar=bar)
