"""Training watched by the likelihood of held-out rows: the history, and early stopping."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.options import check_int, check_real
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._inference import Inference, pass_work
from treecore.woods._parameters import Parameters
from treecore.woods._partition import Annealing, exact_work, log_partition
from treecore.woods._progress import Progress
from treecore.woods._rows import spread_rows, take_rows
from treecore.woods._seeds import ANNEALING, HOLDOUT, derive_seed, generator_for
from treecore.woods._training import Training

HISTORY = ("epoch", "train", "validation", "standard_error", "n_units")
_MOST_SCORED_TRAINING_ROWS = 2000
_FEWEST_CHECKS = 10
# A short run: it ranks checkpoints, and is no figure to report.
_CHAINS, _STEPS = 32, 1000


def read_patience(model: Any) -> float:
    patience = model.n_iter_no_change
    if patience is None:
        return math.inf
    return check_int("n_iter_no_change", patience, 1, alternatives="None")


def read_fraction(model: Any) -> float | None:
    fraction = model.validation_fraction
    if fraction is None:
        return None
    return check_real("validation_fraction", fraction, 0, 1, above=True, alternatives="None")


def hold_out(n_rows: int, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and those to validate on, each in their given order."""
    n_held = math.ceil(fraction * n_rows)
    if n_held >= n_rows:
        raise ValueError(
            f"validation_fraction={fraction:g} of {n_rows} sample(s) leaves no row to train on. "
            "Lower it, or pass X_val."
        )
    order = generator_for(seed, HOLDOUT).permutation(n_rows)
    return np.sort(order[n_held:]), np.sort(order[:n_held])


def split_rows(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    kept, held = hold_out(rows.n_rows, fraction, seed)
    return take_rows(rows, kept), take_rows(rows, held)


def check_history(history: Any, names: tuple[str, ...]) -> None:
    if not (isinstance(history, dict) and tuple(history) == names):
        raise ValueError(f"history_ must be a dict of the arrays {', '.join(names)}.")
    length = None
    for name, column in history.items():
        length = len(expect_array(f"history_[{name!r}]", column, (np.int64, float), (length,)))


@dataclass
class Checkpoint:
    parameters: Parameters
    progress: Progress
    epoch: int


@dataclass
class Judge:
    """Scores checkpoints, and keeps the best."""

    train: Rows
    held: Rows
    n_jobs: Any
    best: Checkpoint = field(init=False)
    n_since_best: int = 0
    _best_score: float = -math.inf
    _records: list[tuple[float, ...]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.train = spread_rows(self.train, _MOST_SCORED_TRAINING_ROWS)

    @property
    def n_checks(self) -> int:
        return len(self._records)

    def work(self, parameters: Parameters) -> float:
        total = exact_work(parameters)
        if total == math.inf:
            total = Annealing(np.empty(0), 0, _CHAINS, _STEPS).work(parameters)
        n_rows = self.train.n_rows + self.held.n_rows
        return total + 2 * n_rows * pass_work(*parameters.weights.shape)

    def consider(self, checkpoint: Checkpoint) -> None:
        parameters, progress = checkpoint.parameters, checkpoint.progress
        seed = derive_seed(progress.seed, ANNEALING)
        annealing = Annealing(progress.base_logits, seed, _CHAINS, _STEPS)
        log_z, error, _ = log_partition(parameters, annealing, self.n_jobs, False)
        inference = Inference(parameters, self.n_jobs, False)
        train, held = (
            -inference.free_energy(rows).mean() - log_z for rows in (self.train, self.held)
        )
        self._records.append((checkpoint.epoch, train, held, error, parameters.topology.n_units))
        self.n_since_best += 1
        if held > self._best_score:
            self.best, self._best_score, self.n_since_best = checkpoint, held, 0

    def history(self) -> dict[str, np.ndarray]:
        columns = zip(*self._records, strict=True)
        return {name: np.array(column) for name, column in zip(HISTORY, columns, strict=True)}


class _Stretch:
    """Lends a bar to one of the jobs that fill it, each of which counts from 0."""

    def __init__(self, bar: Any) -> None:
        self.bar, self.n = bar, 0

    def update(self, amount: int) -> None:
        self.n += amount
        self.bar.update(amount)

    def close(self) -> None:
        """The bar outlives the job."""


def train_watched(training: Training, judge: Judge, patience: float, bar: Any) -> Checkpoint:
    """Checks come as often as they can without taking longer than the training between them."""
    schedule, epoch = training.settings.schedule, 0
    interval = math.ceil(judge.work(training.parameters()) / training.epoch_work)
    interval = min(interval, math.ceil(schedule.end / _FEWEST_CHECKS))
    with nullcontext() if bar is None else bar:
        while epoch < schedule.end:
            epochs = range(epoch, min(epoch + interval, schedule.end))
            training.run(epochs, schedule, None if bar is None else _Stretch(bar))
            epoch = epochs.stop
            judge.consider(Checkpoint(training.parameters(), training.progress(), epoch))
            if judge.n_since_best >= patience and epoch < schedule.turn:
                if schedule.turn == math.inf:
                    break
                # Much of the gain comes as the rate falls, so a stall brings that part forward.
                end = min(schedule.end, epoch + int(patience) * interval)
                schedule = replace(schedule, turn=epoch, end=end)
    return judge.best
