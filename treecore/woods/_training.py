"""Training of a Boltzmann forest: its starting point, its epochs, and what it carries over."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.jobs import progress_bar, run_job
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import LANES, Forest, Rows, aligned_zeros
from treecore._ext.woods._boltzmann_training import Trainer
from treecore.woods._inference import pass_work
from treecore.woods._parameters import FLOATS, Parameters, copy_arrays, is_within
from treecore.woods._rows import as_values
from treecore.woods._settings import Settings
from treecore.woods._topology import MOST_UNITS, Topology

_INITIAL_WEIGHT_SCALE = 0.01
# Starting values are made in pieces of this many cells, between which Ctrl-C is seen.
_CELLS_AT_ONCE = 2**22
# How often threads wait for each other, or for weights from another core's cache.
_MEETINGS_PER_UPDATE = 4
MOST_COUNT = 2**62
# The keys of the random streams that come from a model's seed.
WEIGHTS, ORDER, CHAINS, DRAWS = range(4)


def derive_seed(seed: int, *keys: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0])


@dataclass(frozen=True)
class Progress:
    """What ``partial_fit`` continues from. An estimator holds each field as ``_<field>``.

    ``chains`` holds the hidden states of PCD. ``moments`` holds Adam's mean and mean square of the
    gradient, each as the weights by unit, the hidden biases and the visible biases, end to end.
    """

    seed: int
    n_updates: int
    n_rows_seen: int
    feature_means: np.ndarray
    chains: np.ndarray | None = None
    moments: np.ndarray | None = None

    @classmethod
    def of(cls, model: Any, parameters: Parameters) -> "Progress":
        state = vars(model)
        n_units, n_features = parameters.weights.shape
        means = expect_array("_feature_means", state.get("_feature_means"), FLOATS, (n_features,))
        # Rounding can take a running mean slightly outside [0, 1].
        if not is_within(means - 0.5, 0.51):
            raise ValueError("_feature_means must hold values in [0, 1].")
        chains, moments = state.get("_chains"), state.get("_moments")
        if chains is not None:
            chains = expect_array("_chains", chains, np.uint8, (None, n_units))
            if not is_within(chains, 1):
                raise ValueError("_chains must hold only 0 and 1.")
        if moments is not None:
            size = sum(array.size for array in parameters.arrays)
            moments = expect_array("_moments", moments, FLOATS, (2, size))
            if not (is_within(moments, parameters.limit) and moments[1].min() >= 0):
                raise ValueError("_moments must be finite, and its second row not negative.")
        return cls(
            check_int("_seed", state.get("_seed"), 0, 2**64 - 1),
            check_int("_n_updates", state.get("_n_updates"), 0, MOST_COUNT),
            check_int("_n_rows_seen", state.get("_n_rows_seen"), 0, MOST_COUNT),
            means,
            chains,
            moments,
        )

    def attributes(self) -> dict[str, Any]:
        return {f"_{field.name}": getattr(self, field.name) for field in fields(self)}


def check_size(topology: Topology, n_features: int, dtype: Any, settings: Settings) -> None:
    n_units = topology.n_units
    copies = 3 if settings.optimizer == "sgd" else 9
    n_cells = copies * (n_units + 2 * LANES) * (n_features + LANES)
    n_cells += 3 * (settings.batch_size + 4 * LANES) * (n_units + n_features)
    check_memory(
        n_cells * np.dtype(dtype).itemsize,
        f"Training {n_units:,} units on {n_features:,} features",
        "Lower depth, n_trees or batch_size.",
    )
    if n_units > MOST_UNITS:
        raise ValueError(
            f"A forest has at most {MOST_UNITS:,} units, got {n_units:,}. Lower depth or n_trees."
        )


def start(
    topology: Topology, matrix: np.ndarray, threshold: float | None, dtype: Any, seed: int
) -> tuple[Parameters, Progress]:
    """Nearly independent bits, with the smoothed means of these rows."""
    n_rows, n_features = matrix.shape
    step = max(1, _CELLS_AT_ONCE // n_features)
    ones = np.zeros(n_features)
    for first in range(0, n_rows, step):
        ones += as_values(matrix[first : first + step], threshold).sum(axis=0, dtype=np.float64)
    visible_bias = np.log((ones + 1) / (n_rows - ones + 1)).astype(dtype)

    generator = np.random.default_rng(derive_seed(seed, WEIGHTS))
    weights = np.empty((topology.n_units, n_features), dtype)
    for first in range(0, len(weights), step):
        block = weights[first : first + step]
        np.multiply(generator.standard_normal(block.shape), _INITIAL_WEIGHT_SCALE, out=block)
    parameters = Parameters(topology, weights, np.zeros(len(weights), dtype), visible_bias)
    return parameters, Progress(seed, 0, 0, np.zeros(n_features, dtype))


def train(
    parameters: Parameters,
    progress: Progress,
    rows: Rows,
    settings: Settings,
    n_jobs: Any,
    verbose: bool,
) -> tuple[Parameters, Progress]:
    """Run the epochs on copies of the state, so that an interruption changes nothing."""
    n_units, n_features = parameters.weights.shape
    forest = parameters.pack(parameters.dtype)
    means = aligned_zeros(n_features + LANES, parameters.dtype)
    means[:n_features] = progress.feature_means
    chains = _resume_chains(progress.chains, parameters, settings)
    moments = _pack_moments(progress.moments, forest, settings)

    row_work = (3 + 2 * settings.gibbs_steps) * pass_work(n_units, n_features)
    # A tile is one task, so a batch of one tile would leave other threads waiting.
    batch_work = settings.batch_size * row_work if settings.batch_size > LANES else 0
    trainer = Trainer(
        forest,
        feature_means=means,
        chains=chains,
        moments=moments,
        batch_size=settings.batch_size,
        gibbs_steps=settings.gibbs_steps,
        seed=derive_seed(progress.seed, CHAINS),
        n_updates=progress.n_updates,
        n_rows_seen=progress.n_rows_seen,
        n_threads=count_threads(n_jobs, batch_work / _MEETINGS_PER_UPDATE),
    )

    def job(monitor: Monitor) -> None:
        order = np.arange(rows.n_rows)
        generator = np.random.default_rng(derive_seed(progress.seed, ORDER))
        for epoch in range(settings.n_epochs):
            if monitor.stopped:
                return
            if settings.n_epochs > 1:
                generator.shuffle(order)
            trainer.run(rows, order, settings.rates(epoch, rows.n_rows), monitor)

    total = settings.n_epochs * rows.n_rows
    # A batch costs at least as much as one full tile.
    work = total * row_work * max(1, LANES / settings.batch_size)
    run_job(job, work=work, bar=progress_bar(total, "training", "row") if verbose else None)

    arrays = tuple(np.empty(array.shape, parameters.dtype) for array in parameters.arrays)
    copy_arrays(forest.split(forest.parameters), arrays)
    if not all(is_within(array, parameters.limit) for array in arrays):
        raise ValueError(
            f"Training overflowed at learning_rate={settings.learning_rate:g}. Lower that rate."
        )
    return Parameters(parameters.topology, *arrays), Progress(
        progress.seed,
        trainer.n_updates,
        trainer.n_rows_seen,
        means[:n_features].copy(),
        None if chains is None else chains.astype(np.uint8),
        None if moments is None else _unpack_moments(moments, forest),
    )


def _resume_chains(
    stored: np.ndarray | None, parameters: Parameters, settings: Settings
) -> np.ndarray | None:
    """One chain for each row of the largest batch so far. New ones start with every unit off."""
    if settings.method != "pcd":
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
