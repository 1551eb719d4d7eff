"""Rows of bits, or of fractions that stand for their means, and their passes through a forest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.jobs import Bar, Job
from treecore._core.memory import blocks, check_memory
from treecore._core.options import check_real
from treecore._core.tables import Matrix, check_finite, densify, describe_column, read_numeric
from treecore._core.threads import one_blas_thread
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Rows, gibbs, sum_missing
from treecore.woods.boltzmann._parameters import Parameters

DTYPES = (np.float64, np.float32, np.uint8)
# What stands for a missing cell in compiled code.
_GAP = -1.0
# Shorter work, in nanoseconds, gets no progress bar.
WORTH_A_BAR = 2e8
_PROBED_ROWS = 128
# The rows that stand for all in the search for clusters. They are dense, so cells are bounded.
_USUAL_PROBE, _PROBE_PER_CLUSTER, _MOST_PROBE_CELLS = 4096, 32, 2**23
_CERTAIN = 0.999
# A typical weight of this size changes a unit's odds 150-fold with each bit.
_HUGE_WEIGHT = 5.0
# Clusters without noise start with weights of up to the distance between two extreme logits.
_HUGE_CLUSTERED_WEIGHT = 25.0


def read_threshold(binarize: Any) -> float | None:
    return None if binarize is None else check_real("binarize", binarize, alternatives="None")


def read_rows(model: Any, X: Any, *, reset: bool, name: str = "X") -> Rows:
    return as_rows(model, read_numeric(model, X, name, reset=reset, dtype=DTYPES), name)


def as_rows(model: Any, matrix: Matrix, name: str = "X") -> Rows:
    """Check the values of a matrix that was read. Nothing is thresholded until a tile is loaded."""
    threshold = read_threshold(model.binarize)
    if threshold is None and is_in_unit_interval(matrix):
        return Rows(matrix)
    names = vars(model).get("feature_names_in_")
    check_finite(matrix, names, name)
    if threshold is None:
        row, column = divmod(int(((matrix < 0) + (matrix > 1)).argmax()), matrix.shape[1])
        raise ValueError(
            f"{name} must hold values in [0, 1], got {matrix[row, column]} in "
            f"{describe_column(names, column)} (row {row}). Scale {name} to that range, or set "
            "binarize to a threshold."
        )
    return Rows(matrix, threshold)


def read_gaps(model: Any, X: Any) -> np.ndarray:
    """A float64 copy of the values that the model sees, negative where X is missing."""
    cells = densify(read_numeric(model, X, "X", reset=False, dtype=np.float64))
    missing = np.isnan(cells)
    return np.where(
        missing, np.float64(_GAP), values_of(as_rows(model, np.where(missing, 0, cells)))
    )


def take_rows(rows: Rows, index: Any) -> Rows:
    taken = rows.array[index]
    return Rows(taken if sparse.issparse(taken) else np.ascontiguousarray(taken), rows.threshold)


def spread_rows(rows: Rows, most: int) -> Rows:
    """At most this many rows, evenly spaced."""
    return take_rows(rows, slice(None, None, -(-rows.n_rows // most)))


def draw_probe(rows: Rows, parameters: Parameters, generator: np.random.Generator) -> np.ndarray:
    """Enough rows to fill the largest tree's clusters: dense, of its dtype, in random order."""
    n_clusters = int(np.bincount(parameters.topology.tree).max()) + 1
    wanted = max(_USUAL_PROBE, _PROBE_PER_CLUSTER * n_clusters)
    affordable = max(_PROBED_ROWS, _MOST_PROBE_CELLS // rows.array.shape[1])
    chosen = generator.choice(rows.n_rows, min(wanted, affordable, rows.n_rows), replace=False)
    with np.errstate(under="ignore"):
        return np.ascontiguousarray(values_of(take_rows(rows, chosen)), parameters.dtype)


def values_of(rows: Rows) -> np.ndarray:
    """The dense values that compiled code sees, which compares in float64."""
    matrix = densify(rows.array)
    return matrix if rows.threshold is None else (matrix > np.float64(rows.threshold)).view("u1")


def is_in_unit_interval(matrix: Any) -> bool:
    """Never true with NaN."""
    cells = matrix.data if sparse.issparse(matrix) else matrix
    # As unsigned integers, floats keep their order and negative ones come last, so one pass
    # decides. Only -0.0 needs the second look.
    unsigned = f"u{cells.itemsize}"
    if cells.view(unsigned).max(initial=0) <= np.ones((), cells.dtype).view(unsigned):
        return True
    return bool(cells.min() >= 0 and cells.max() <= 1)


def pass_work(n_units: int, n_features: int) -> float:
    """About how many nanoseconds one row takes through the weights and both passes."""
    return 0.01 * n_units * n_features + 2.0 * n_units + 0.5 * n_features


@dataclass(frozen=True)
class Inference:
    parameters: Parameters
    n_jobs: Any
    verbose: bool

    def probabilities(self, rows: Rows, output: str) -> np.ndarray:
        return self.outcome_probabilities(rows, self.parameters.topology.outcomes(output))

    def outcome_probabilities(self, rows: Rows, outcomes: np.ndarray | None) -> np.ndarray:
        """None stands for the means of the units."""
        n_columns = self.parameters.topology.n_units if outcomes is None else len(outcomes)
        dtype = self._dtype_for(rows)
        out = allocate(rows.n_rows, n_columns, dtype)
        self._run(partial(self.parameters.pack(dtype).probabilities, rows, outcomes, out), len(out))
        return out

    def visible_logits(self, rows: Rows) -> np.ndarray:
        """What the means of each row's units make of its bits."""
        weights, _, visible_bias = self.parameters.arrays
        logits = allocate(rows.n_rows, len(visible_bias), self._dtype_for(rows))
        for part in blocks(rows.n_rows, max(_PROBED_ROWS, _MOST_PROBE_CELLS // len(weights))):
            means = self.probabilities(take_rows(rows, part), "marginals")
            with one_blas_thread():
                logits[part] = means @ weights + visible_bias
        return logits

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
        task = partial(
            gibbs, self.parameters.pack(dtype), start, None, n_steps, seed, visible, hidden
        )
        self._run(task, n_rows, passes=3 * n_steps)
        return visible, hidden

    def impute(self, gaps: np.ndarray, base: np.ndarray, n_steps: int, seed: int) -> np.ndarray:
        """The mean of each negative cell along a Gibbs chain, after a fifth of its sweeps."""
        sums, n_skipped = np.empty(gaps.shape), n_steps // 5
        forest = self.parameters.pack(np.float64)
        task = partial(sum_missing, forest, Rows(gaps), base, n_steps, n_skipped, seed, sums)
        self._run(task, len(gaps), passes=4 * n_steps)
        return np.where(gaps < 0, sums / (n_steps - n_skipped), gaps)

    def _dtype_for(self, rows: Rows) -> np.dtype:
        return np.result_type(self.parameters.dtype, rows.array.dtype)

    def _run(self, task: Callable[[int, Monitor], None], n_rows: int, passes: int = 1) -> None:
        work = n_rows * passes * pass_work(*self.parameters.weights.shape)
        bar = Bar(self.verbose and work > WORTH_A_BAR, n_rows, "rows", "row")
        Job(work, self.n_jobs).run(task, bar)


def allocate(n_rows: int, n_columns: int, dtype: Any) -> np.ndarray:
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    check_memory(n_bytes, f"A result of {n_rows} x {n_columns}", "Ask for fewer rows at a time.")
    return np.empty((n_rows, n_columns), dtype)


def describe_saturation(parameters: Parameters, rows: Rows, *, was_clustered: bool) -> str | None:
    """The symptom, if there is one, judged on rows spread over the training data."""
    topology = parameters.topology
    # Deep units see few rows and keep small weights, so only the roots tell.
    typical_weight = np.abs(parameters.weights[topology.roots]).mean()
    if typical_weight > (_HUGE_CLUSTERED_WEIGHT if was_clustered else _HUGE_WEIGHT):
        return f"the roots' weights have a mean size of {typical_weight:.3g}"

    probe = values_of(spread_rows(rows, _PROBED_ROWS))
    if (probe == probe[0]).all():
        return None
    clusters = Inference(parameters, 1, False).probabilities(Rows(probe), "clusters")
    certain = topology.clusters[clusters.min(axis=0) > _CERTAIN]
    n_stuck = len(np.unique(topology.tree[certain % topology.n_units]))
    if 2 * n_stuck > topology.n_trees:
        return f"{n_stuck} of {topology.n_trees} trees put all of {len(probe)} rows in one cluster"
    return None
