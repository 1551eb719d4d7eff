"""The options of training, with what "auto" chooses, and the schedule of its rate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treecore._core.options import check_choice, check_int, check_real, is_auto
from treecore.woods.boltzmann._partition import enumeration_work

# Counts that compiled code keeps in integers.
MOST_STEPS = 2**31 - 1
# "auto" is exact while one sum over the hidden states takes at most about this many nanoseconds.
_AFFORDABLE_SUM = 1e7
# Far above what zeroes every weight, and low enough for Adam to square it.
MOST_PENALTY = 1e6
_AUTO_GIBBS_STEPS = 10
_AMPLE_ROWS_PER_FEATURE = 10
_FEWEST_AUTO_EPOCHS, _MOST_AUTO_EPOCHS = 2, 100
# A start from clusters has most of the way behind it, and full steps would empty the small ones.
_CLUSTERED_RATE = 0.3
# The more trees, the further they have to go to fit each other.
_FEW_TREES, _MANY_TREES = 2, 8
_UPDATES_PER_LEVEL, _MOST_EPOCHS_PER_LEVEL = 100, 10
_AFFORDABLE_SUM_PER_LEVEL = 1e6


@dataclass(frozen=True)
class _Defaults:
    optimizer: str
    rates: dict[str, float]
    batch_size: int
    n_updates: int


# Exact samples cannot fall behind the model as chains do, so they allow far larger steps.
_EXACT = _Defaults("adam", {"sgd": 0.5, "adam": 0.03}, 128, 3000)
_GIBBS = _Defaults("sgd", {"sgd": 0.1, "adam": 0.003}, 64, 5000)


@dataclass(frozen=True)
class Schedule:
    """A rate that is constant up to epoch ``turn``, and then falls linearly to 0 at ``end``."""

    rate: float
    turn: float
    end: int

    def rates(self, epoch: int, n_batches: int) -> np.ndarray:
        if epoch + 1 <= self.turn:
            return np.full(n_batches, self.rate)
        left = self.end - epoch - np.arange(n_batches) / n_batches
        return self.rate * np.minimum(1, left / (self.end - self.turn))


@dataclass(frozen=True)
class Settings:
    method: str
    gibbs_steps: int
    optimizer: str
    learning_rate: float
    anneals: bool
    batch_size: int
    n_epochs: int
    l1_penalty: float
    l2_penalty: float

    @classmethod
    def of(
        cls, model: Any, shape: tuple[int, int], state_bits: float, *, streaming: bool
    ) -> "Settings":
        """``streaming`` is one pass over rows that more may follow, so the rate cannot anneal."""
        n_rows, n_features = shape
        method = check_choice("method", model.method, ("auto", "exact", "cd", "pcd"))
        gibbs_steps = read_count("gibbs_steps", model.gibbs_steps, _AUTO_GIBBS_STEPS)
        if method == "auto":
            is_affordable = enumeration_work(state_bits, n_features) <= _AFFORDABLE_SUM
            method = "exact" if is_affordable and is_auto(model.gibbs_steps) else "pcd"
        defaults = _EXACT if method == "exact" else _GIBBS
        optimizer = check_choice("optimizer", model.optimizer, ("auto", "sgd", "adam"))
        optimizer = defaults.optimizer if optimizer == "auto" else optimizer
        batch_size = min(n_rows, read_count("batch_size", model.batch_size, defaults.batch_size))
        enough_epochs = math.ceil(defaults.n_updates / math.ceil(n_rows / batch_size))
        auto_epochs = min(max(enough_epochs, _FEWEST_AUTO_EPOCHS), _MOST_AUTO_EPOCHS)
        n_epochs = read_count("n_epochs", model.n_epochs, auto_epochs)
        rate, auto_rate = model.learning_rate, defaults.rates[optimizer]
        if method == "exact" and not streaming:
            auto_rate *= _ampleness(shape)
        decay = check_choice("rate_decay", model.rate_decay, ("auto", "none", "linear"))
        return cls(
            method=method,
            gibbs_steps=1 if method == "exact" else gibbs_steps,
            optimizer=optimizer,
            learning_rate=auto_rate
            if is_auto(rate)
            else check_real("learning_rate", rate, 0, above=True, alternatives="'auto'"),
            anneals=not streaming and (is_auto(rate) if decay == "auto" else decay == "linear"),
            batch_size=batch_size,
            n_epochs=1 if streaming else n_epochs,
            l1_penalty=check_real("l1_penalty", model.l1_penalty, 0, MOST_PENALTY),
            l2_penalty=check_real("l2_penalty", model.l2_penalty, 0, MOST_PENALTY),
        )

    @classmethod
    def between_levels(cls, shape: tuple[int, int], state_bits: float) -> "Settings":
        """The short run after each level of a start from clusters, whatever method follows."""
        n_rows, n_features = shape
        is_exact = enumeration_work(state_bits, n_features) <= _AFFORDABLE_SUM_PER_LEVEL
        defaults = _EXACT if is_exact else _GIBBS
        batch_size = min(n_rows, defaults.batch_size)
        n_epochs = math.ceil(_UPDATES_PER_LEVEL / math.ceil(n_rows / batch_size))
        rate = defaults.rates[defaults.optimizer] * (_ampleness(shape) if is_exact else 1)
        return cls(
            method="exact" if is_exact else "cd",
            gibbs_steps=1 if is_exact else _AUTO_GIBBS_STEPS,
            optimizer=defaults.optimizer,
            learning_rate=_CLUSTERED_RATE * rate,
            anneals=True,
            batch_size=batch_size,
            n_epochs=min(n_epochs, _MOST_EPOCHS_PER_LEVEL),
            l1_penalty=0.0,
            l2_penalty=0.0,
        )

    def after_clusters(self, shape: tuple[int, int], n_trees: int) -> "Settings":
        """With the "auto" rate for a start from clusters."""
        if self.method == "exact":
            factor = min((n_trees - _FEW_TREES) / (_MANY_TREES - _FEW_TREES), 1)
        else:
            # Chains take small steps as it is, but theirs do not yet allow for few rows.
            factor = _ampleness(shape) if n_trees > _FEW_TREES else 0
        return replace(self, learning_rate=max(factor, _CLUSTERED_RATE) * self.learning_rate)

    @property
    def schedule(self) -> Schedule:
        turn = self.n_epochs / 2 if self.anneals else math.inf
        return Schedule(self.learning_rate, turn, self.n_epochs)


def _ampleness(shape: tuple[int, int]) -> float:
    """Large exact steps overfit within the run when there are few rows for each feature."""
    return min(max(shape[0] / (_AMPLE_ROWS_PER_FEATURE * shape[1]), 0.1), 1)


def read_count(name: str, value: Any, auto: int, least: int = 1) -> int:
    if is_auto(value):
        return auto
    return check_int(name, value, least, MOST_STEPS, alternatives="'auto'")
