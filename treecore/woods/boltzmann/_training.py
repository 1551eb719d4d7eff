"""Training by maximum likelihood: the epochs, and the checks on held-out rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.threads import count_threads
from treecore._core.training import Report, Trained, check_history, train
from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import LANES, Rows, Stepper, Trainer
from treecore.woods._seeds import ANNEALING, CHAINS, ORDER, derive_seed, generator_for
from treecore.woods.boltzmann._annealing import Annealing
from treecore.woods.boltzmann._inference import Inference, pass_work, spread_rows
from treecore.woods.boltzmann._parameters import Arrays, Parameters, Progress, copy_arrays
from treecore.woods.boltzmann._partition import (
    enumeration_work,
    exact_work,
    log_partition,
    open_states,
    require_enumerable,
)
from treecore.woods.boltzmann._settings import Schedule, Settings
from treecore.woods.boltzmann._topology import Topology

# How often threads wait for each other, or for weights from another core's cache.
_MEETINGS_PER_UPDATE, _MEETINGS_PER_SUM = 2, 4
# A shard needs so many features and nanoseconds to outweigh adding its activations to the others'.
_SHARD_FEATURES, _SHARD_WORK = 128, 5e4
_MOST_SHARDS = 8
HISTORY = ("epoch", "train", "validation", "standard_error", "n_units")
_MOST_SCORED_TRAINING_ROWS = 2000
_FEWEST_CHECKS = 10
# A short run: it ranks checkpoints, and is no figure to report.
_CHAINS, _STEPS = 32, 1000

State = TypeVar("State")
Judged = TypeVar("Judged", contravariant=True)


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


class Checkpoint(NamedTuple):
    parameters: Parameters
    progress: Progress
    epoch: int


class Epochs(ABC, Generic[State]):
    """Passes of a compiled trainer over the rows. A subclass makes the trainer."""

    epoch_work: float
    _trainer: Trainer
    _n_threads: int

    def __init__(self, rows: Rows, settings: Settings, seed: int, n_draws: int) -> None:
        """An epoch takes ``n_draws`` rows."""
        self.settings, self.rows = settings, rows
        self._order, self._shuffler = np.arange(n_draws), generator_for(seed, ORDER)
        self._n_batches = math.ceil(n_draws / settings.batch_size)

    def run(self, epochs: range, schedule: Schedule, bar: Bar | None = None) -> None:
        """``bar`` counts rows."""

        def task(_: int, monitor: Monitor) -> None:
            for epoch in epochs:
                monitor.check()
                self._reorder()
                rates = schedule.rates(epoch, self._n_batches)
                self._trainer.run(self.rows, self._order, rates, monitor)

        Job(len(epochs) * self.epoch_work, self._n_threads).run(task, bar)

    @abstractmethod
    def checkpoint(self, epoch: int) -> State:
        """A copy of the model as it is after this many epochs."""

    def _reorder(self) -> None:
        if self.settings.n_epochs > 1:
            self._shuffler.shuffle(self._order)


class Training(Epochs[Checkpoint]):
    """Runs epochs on copies of the state, so that an interruption changes nothing."""

    def __init__(
        self,
        parameters: Parameters,
        progress: Progress,
        rows: Rows,
        settings: Settings,
        n_jobs: Any,
    ) -> None:
        super().__init__(rows, settings, progress.seed, rows.n_rows)
        n_units, n_features = parameters.weights.shape
        self._start, self._seed = parameters, progress.seed
        self._forest = parameters.pack(parameters.dtype)
        self._chains = _resume_chains(progress.chains, parameters, settings)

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
        self._n_threads = n_threads
        self._stepper = Stepper(
            self._forest,
            adam=settings.optimizer == "adam",
            n_updates=progress.n_updates,
            n_rows_seen=progress.n_rows_seen,
            l1_penalty=settings.l1_penalty,
            l2_penalty=settings.l2_penalty,
        )
        self._stepper.feature_means[:] = progress.feature_means
        if progress.moments is not None:
            for stored, packed in self._pair_moments(progress.moments):
                copy_arrays(stored, packed)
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

    def checkpoint(self, epoch: int) -> Checkpoint:
        keeps_chains = self._chains is not None and self.settings.method == "pcd"
        moments = None
        if self._stepper.moments:
            moments = np.empty((2, self._start.size), self._start.dtype)
            for stored, packed in self._pair_moments(moments):
                copy_arrays(packed, stored)
        progress = Progress(
            self._seed,
            self._stepper.n_updates,
            self._stepper.n_rows_seen,
            self._stepper.feature_means.copy(),
            np.asarray(self._chains).astype(np.int8) if keeps_chains else None,
            moments,
        )
        parameters = self._start.unpack(self._forest, self.settings.learning_rate)
        return Checkpoint(parameters, progress, epoch)

    def _pair_moments(self, stored: np.ndarray) -> Iterator[tuple[Arrays, Arrays]]:
        """Views of each of the stepper's moments, as `Progress` stores it and as it is packed."""
        shape = self._start.weights.shape
        for flat, packed in zip(stored, self._stepper.moments, strict=False):
            weights, hidden, visible = np.split(flat, np.cumsum([math.prod(shape), shape[0]]))
            yield (weights.reshape(shape), hidden, visible), self._forest.split(packed)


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


class Judging(Protocol[Judged]):
    def work(self, state: Judged, /) -> float:
        """About how many nanoseconds a report takes."""

    def report(self, state: Judged, /) -> Report: ...


class Judge:
    """Scores checkpoints by the likelihood of held-out rows, and of some training rows."""

    def __init__(self, rows: Rows, held: Rows, n_jobs: Any) -> None:
        self.train = spread_rows(rows, _MOST_SCORED_TRAINING_ROWS)
        self.held, self.n_jobs = held, n_jobs

    def work(self, checkpoint: Checkpoint) -> float:
        parameters = checkpoint.parameters
        total = exact_work(parameters)
        if total == math.inf:
            total = Annealing(np.empty(0), 0, _CHAINS, _STEPS).work(parameters)
        n_rows = self.train.n_rows + self.held.n_rows
        return total + 2 * n_rows * pass_work(*parameters.weights.shape)

    def report(self, checkpoint: Checkpoint) -> Report:
        parameters, progress = checkpoint.parameters, checkpoint.progress
        seed = derive_seed(progress.seed, ANNEALING)
        annealing = Annealing(progress.base_logits, seed, _CHAINS, _STEPS)
        log_z, error, _ = log_partition(parameters, annealing, self.n_jobs, False)
        inference = Inference(parameters, self.n_jobs, False)
        on_train, on_held = (
            -inference.free_energy(rows).mean() - log_z for rows in (self.train, self.held)
        )
        row = checkpoint.epoch, on_train, on_held, error, parameters.topology.n_units
        return Report(dict(zip(HISTORY, row, strict=True)), -on_held)


def train_watched(
    training: Epochs[State], judge: Judging[State], patience: float, bar: Bar
) -> Trained[State]:
    """Checks come as often as they can without taking longer than the training between them."""
    schedule, now, epoch = training.settings.schedule, training.checkpoint(0), 0
    interval = math.ceil(judge.work(now) / training.epoch_work)
    interval = min(interval, math.ceil(schedule.end / _FEWEST_CHECKS))

    def checks() -> Iterator[Report]:
        nonlocal now, epoch
        while epoch < schedule.end:
            epochs = range(epoch, min(epoch + interval, schedule.end))
            training.run(epochs, schedule, bar)
            now, epoch = training.checkpoint(epochs.stop), epochs.stop
            yield judge.report(now)

    def winds_down() -> bool:
        """Much of the gain comes as the rate falls, so a stall brings that part forward."""
        nonlocal schedule
        if epoch < schedule.turn < math.inf:
            end = min(schedule.end, epoch + int(patience) * interval)
            schedule = replace(schedule, turn=epoch, end=end)
        return schedule.turn < math.inf

    with bar:
        return train(checks(), lambda: now, patience, goes_on=winds_down)


def check_watched(model: Any, layout: tuple[str, ...]) -> None:
    """``history_`` and ``best_epoch_`` are None after a fit without validation."""
    if (history := vars(model).get("history_", ())) is not None:
        check_history(history, layout)
    if (best_epoch := vars(model).get("best_epoch_", ())) is not None:
        check_int("best_epoch_", best_epoch, 0)
