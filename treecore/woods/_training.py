"""Training of a Boltzmann forest: its starting point and its epochs."""

import math
from typing import Any

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor, aligned_zeros
from treecore._ext.woods._boltzmann import LANES, Forest, Rows, Stepper, Trainer
from treecore.woods._inference import pass_work
from treecore.woods._parameters import Parameters, copy_arrays
from treecore.woods._progress import Progress
from treecore.woods._rows import take_rows, values_of
from treecore.woods._seeds import CHAINS, ORDER, WEIGHTS, derive_seed, generator_for
from treecore.woods._settings import Schedule, Settings
from treecore.woods._states import enumeration_work, open_states, require_enumerable
from treecore.woods._topology import Topology

_INITIAL_WEIGHT_SCALE = 0.01
# Starting values are made in pieces of this many cells, between which Ctrl-C is seen.
_CELLS_AT_ONCE = 2**22
# How often threads wait for each other, or for weights from another core's cache.
_MEETINGS_PER_UPDATE, _MEETINGS_PER_SUM = 2, 4
# A shard needs so many features and nanoseconds to outweigh adding its activations to the others'.
_SHARD_FEATURES, _SHARD_WORK = 128, 1e5
_MOST_SHARDS = 8


def dtype_for(rows: Rows) -> Any:
    return np.float32 if rows.array.dtype == np.float32 else np.float64


def check_size(topology: Topology, n_features: int, dtype: Any, settings: Settings) -> None:
    n_units = topology.n_units
    if settings.method == "exact":
        require_enumerable(topology, "use method='pcd'")
    copies = 4 if settings.optimizer == "sgd" else 10
    n_cells = copies * (n_units + 2 * LANES) * (n_features + LANES)
    n_cells += 3 * (settings.batch_size + 4 * LANES) * (n_units + n_features)
    check_memory(
        n_cells * np.dtype(dtype).itemsize,
        f"Training {n_units:,} units on {n_features:,} features",
        "Lower depth, n_trees or batch_size.",
    )


def start(topology: Topology, rows: Rows, seed: int) -> tuple[Parameters, Progress]:
    """Nearly independent bits, with the smoothed means of these rows."""
    (n_rows, n_features), dtype = rows.array.shape, dtype_for(rows)
    step = max(1, _CELLS_AT_ONCE // n_features)
    ones = np.zeros(n_features)
    for first in range(0, n_rows, step):
        ones += values_of(take_rows(rows, slice(first, first + step))).sum(axis=0, dtype=np.float64)
    visible_bias = np.log((ones + 1) / (n_rows - ones + 1)).astype(dtype)

    generator = generator_for(seed, WEIGHTS)
    weights = np.empty((topology.n_units, n_features), dtype)
    for first in range(0, len(weights), step):
        block = weights[first : first + step]
        np.multiply(generator.standard_normal(block.shape), _INITIAL_WEIGHT_SCALE, out=block)
    parameters = Parameters(topology, weights, np.zeros(len(weights), dtype), visible_bias)
    return parameters, Progress(seed, 0, 0, np.zeros(n_features, dtype))


class Training:
    """Runs epochs on copies of the state, so that an interruption changes nothing."""

    def __init__(
        self,
        parameters: Parameters,
        progress: Progress,
        rows: Rows,
        settings: Settings,
        n_jobs: Any,
    ) -> None:
        n_units, n_features = parameters.weights.shape
        self.settings, self.rows = settings, rows
        self._start, self._seed = parameters, progress.seed
        self._forest = parameters.pack(parameters.dtype)
        self._means = aligned_zeros(n_features + LANES, parameters.dtype)
        self._means[:n_features] = progress.feature_means
        self._chains = _resume_chains(progress.chains, parameters, settings)
        self._moments = _pack_moments(progress.moments, self._forest, settings)
        self._order, self._shuffler = np.arange(rows.n_rows), generator_for(progress.seed, ORDER)
        self._n_batches = math.ceil(rows.n_rows / settings.batch_size)

        row_work = (3 + 2 * settings.gibbs_steps) * pass_work(n_units, n_features)
        is_exact = settings.method == "exact"
        sum_work = enumeration_work(parameters.topology.state_bits, n_features) if is_exact else 0
        # A batch costs whole tiles.
        batch_work = math.ceil(settings.batch_size / LANES) * LANES * row_work
        self.epoch_work = self._n_batches * (batch_work + sum_work)
        n_shards = _count_shards(n_features, LANES * row_work)
        shared_work = sum_work / _MEETINGS_PER_SUM
        if settings.batch_size > LANES:
            n_threads = count_threads(n_jobs, shared_work + batch_work / _MEETINGS_PER_UPDATE)
        else:
            n_threads = max(
                count_threads(n_jobs, shared_work), min(count_threads(n_jobs), n_shards)
            )
        self._stepper = Stepper(
            self._forest,
            self._means,
            self._moments,
            n_updates=progress.n_updates,
            n_rows_seen=progress.n_rows_seen,
            l1_penalty=settings.l1_penalty,
            l2_penalty=settings.l2_penalty,
        )
        self._trainer = Trainer(
            self._stepper,
            chains=self._chains,
            states=open_states(parameters, self._forest, n_threads) if is_exact else None,
            batch_size=settings.batch_size,
            gibbs_steps=settings.gibbs_steps,
            seed=derive_seed(progress.seed, CHAINS),
            n_shards=n_shards,
            n_threads=n_threads,
        )

    def run(self, epochs: range, schedule: Schedule, bar: Any = None) -> None:
        """``bar`` counts rows."""

        def job(monitor: Monitor) -> None:
            for epoch in epochs:
                if monitor.stopped:
                    return
                if self.settings.n_epochs > 1:
                    self._shuffler.shuffle(self._order)
                rates = schedule.rates(epoch, self._n_batches)
                self._trainer.run(self.rows, self._order, rates, monitor)

        run_job(job, work=len(epochs) * self.epoch_work, bar=bar)

    def parameters(self) -> Parameters:
        return self._start.unpack(self._forest, self.settings.learning_rate)

    def progress(self) -> Progress:
        keeps_chains = self._chains is not None and self.settings.method == "pcd"
        return Progress(
            self._seed,
            self._stepper.n_updates,
            self._stepper.n_rows_seen,
            self._means[: self._start.n_features].copy(),
            np.asarray(self._chains).astype(np.int8) if keeps_chains else None,
            None if self._moments is None else _unpack_moments(self._moments, self._forest),
        )


def _count_shards(n_features: int, tile_work: float) -> int:
    """A power of 2. It decides the rounding, so it must not depend on the threads."""
    most = int(min(n_features / _SHARD_FEATURES, tile_work / _SHARD_WORK, _MOST_SHARDS))
    return 1 << max(most.bit_length() - 1, 0)


def _resume_chains(
    stored: np.ndarray | None, parameters: Parameters, settings: Settings
) -> np.ndarray | None:
    """One chain for each row of the largest batch so far. New ones start with every unit 0."""
    if settings.method == "cd":
        return None
    n_stored = 0 if stored is None else len(stored)
    shape = max(n_stored, settings.batch_size), parameters.topology.n_units
    chains = np.zeros(shape, parameters.dtype)
    if stored is not None:
        chains[:n_stored] = stored
    return chains


def _pack_moments(
    stored: np.ndarray | None, forest: Forest, settings: Settings
) -> list[np.ndarray] | None:
    if settings.optimizer != "adam":
        return None
    moments = [aligned_zeros(len(forest.parameters), forest.parameters.dtype) for _ in range(2)]
    if stored is not None:
        for flat, packed in zip(stored, moments, strict=True):
            views = forest.split(packed)
            copy_arrays(_cut_like(flat, views), views)
    return moments


def _unpack_moments(moments: list[np.ndarray], forest: Forest) -> np.ndarray:
    size = sum(view.size for view in forest.split(forest.parameters))
    stored = np.empty((2, size), forest.parameters.dtype)
    for flat, packed in zip(stored, moments, strict=True):
        views = forest.split(packed)
        copy_arrays(views, _cut_like(flat, views))
    return stored


def _cut_like(flat: np.ndarray, arrays: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    parts = np.split(flat, np.cumsum([array.size for array in arrays[:-1]]))
    return tuple(part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True))
