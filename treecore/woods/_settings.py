"""The training options of a Boltzmann forest, checked, and what "auto" chooses for them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.options import check_choice, check_int, check_real

_AUTO_BATCH_SIZE = 64
_AUTO_GIBBS_STEPS = 10
_AUTO_RATES = {"sgd": 0.1, "adam": 0.003}
_AUTO_UPDATES = 5000
_FEWEST_AUTO_EPOCHS, _MOST_AUTO_EPOCHS = 2, 100
# Counts that compiled code keeps in integers.
MOST_STEPS = 2**31 - 1


@dataclass(frozen=True)
class Settings:
    method: str
    gibbs_steps: int
    optimizer: str
    learning_rate: float
    anneals: bool
    batch_size: int
    n_epochs: int

    @classmethod
    def of(cls, model: Any, n_rows: int, *, streaming: bool) -> "Settings":
        """``streaming`` is one pass over rows that more may follow, so the rate cannot anneal."""
        method = check_choice("method", model.method, ("auto", "cd", "pcd"))
        optimizer = check_choice("optimizer", model.optimizer, ("auto", "sgd", "adam"))
        optimizer = "sgd" if optimizer == "auto" else optimizer
        batch_size = min(n_rows, _count("batch_size", model.batch_size, _AUTO_BATCH_SIZE))
        enough_epochs = math.ceil(_AUTO_UPDATES / math.ceil(n_rows / batch_size))
        auto_epochs = min(max(enough_epochs, _FEWEST_AUTO_EPOCHS), _MOST_AUTO_EPOCHS)
        n_epochs = _count("n_epochs", model.n_epochs, auto_epochs)
        rate = model.learning_rate
        return cls(
            method="pcd" if method == "auto" else method,
            gibbs_steps=_count("gibbs_steps", model.gibbs_steps, _AUTO_GIBBS_STEPS),
            optimizer=optimizer,
            learning_rate=_AUTO_RATES[optimizer]
            if _is_auto(rate)
            else check_real("learning_rate", rate, 0, above=True, alternatives="'auto'"),
            anneals=_is_auto(rate) and not streaming,
            batch_size=batch_size,
            n_epochs=1 if streaming else n_epochs,
        )

    def rates(self, epoch: int, n_rows: int) -> np.ndarray:
        """The rate of each update. Annealing is linear, to zero over the second half of the run."""
        n_batches = math.ceil(n_rows / self.batch_size)
        if not self.anneals:
            return np.full(n_batches, self.learning_rate)
        done = (epoch + np.arange(n_batches) / n_batches) / self.n_epochs
        return self.learning_rate * np.minimum(1, 2 * (1 - done))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _count(name: str, value: Any, auto: int) -> int:
    return auto if _is_auto(value) else check_int(name, value, 1, MOST_STEPS, alternatives="'auto'")
