"""Jobs that take each row through a Boltzmann forest: their memory, threads and progress."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treecore._core.jobs import progress_bar, run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.woods import _boltzmann as chains
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._parameters import Parameters

# Shorter work, in nanoseconds, gets no progress bar.
_WORTH_A_BAR = 2e8


def pass_work(n_units: int, n_features: int) -> float:
    """About how many nanoseconds one row takes through the weights and both passes."""
    return 0.01 * n_units * n_features + 2.0 * n_units + 0.5 * n_features


def bar_for(work: float, verbose: bool, total: int, label: str, unit: str = "it") -> Any:
    return progress_bar(total, label, unit) if verbose and work > _WORTH_A_BAR else None


@dataclass(frozen=True)
class Inference:
    parameters: Parameters
    n_jobs: Any
    verbose: bool

    def probabilities(self, rows: Rows, output: str) -> np.ndarray:
        topology, dtype = self.parameters.topology, self._dtype_for(rows)
        outcomes = topology.outcomes(output)
        out = allocate(rows.n_rows, topology.count_outputs(output), dtype)
        self._run(partial(self.parameters.pack(dtype).probabilities, rows, outcomes, out), len(out))
        return out

    def best_clusters(self, rows: Rows) -> np.ndarray:
        topology, forest = self.parameters.topology, self.parameters.pack(np.float64)
        out = allocate(rows.n_rows, topology.n_trees, np.int64)
        self._run(partial(forest.best_states, rows, topology.states_by_tree, out), len(out))
        return out

    def free_energy(self, rows: Rows) -> np.ndarray:
        # In float64 for every model: a likelihood is a small difference of large energies.
        out = np.empty(rows.n_rows)
        self._run(partial(self.parameters.pack(np.float64).free_energy, rows, out), len(out))
        return out

    def gibbs(
        self, start: Rows | None, n_rows: int, n_steps: int, seed: int, *, keep_hidden: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        n_units, n_features = self.parameters.weights.shape
        dtype = self.parameters.dtype if start is None else self._dtype_for(start)
        visible = allocate(n_rows, n_features, dtype)
        hidden = allocate(n_rows, n_units, dtype) if keep_hidden else None
        job = partial(
            chains.gibbs, self.parameters.pack(dtype), start, None, n_steps, seed, visible, hidden
        )
        self._run(job, n_rows, passes=3 * n_steps)
        return visible, hidden

    def impute(self, gaps: np.ndarray, base: np.ndarray, n_steps: int, seed: int) -> np.ndarray:
        """The mean of each negative cell along a Gibbs chain, after a fifth of its sweeps."""
        sums, n_skipped = np.empty(gaps.shape), n_steps // 5
        forest = self.parameters.pack(np.float64)
        job = partial(chains.sum_missing, forest, Rows(gaps), base, n_steps, n_skipped, seed, sums)
        self._run(job, len(gaps), passes=4 * n_steps)
        return np.where(gaps < 0, sums / (n_steps - n_skipped), gaps)

    def _dtype_for(self, rows: Rows) -> np.dtype:
        return np.result_type(self.parameters.dtype, rows.array.dtype)

    def _run(self, job: Callable[[int, Monitor], None], n_rows: int, passes: int = 1) -> None:
        work = n_rows * passes * pass_work(*self.parameters.weights.shape)
        n_threads = count_threads(self.n_jobs, work)
        bar = bar_for(work, self.verbose, n_rows, "rows", "row")
        run_job(partial(job, n_threads), work=work, bar=bar)


def allocate(n_rows: int, n_columns: int, dtype: Any) -> np.ndarray:
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    check_memory(n_bytes, f"A result of {n_rows} x {n_columns}", "Ask for fewer rows at a time.")
    return np.empty((n_rows, n_columns), dtype)
