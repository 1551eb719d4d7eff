import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Forest, Rows

def gibbs(
    forest: Forest,
    visible_start: Rows | None,
    hidden_start: Rows | None,
    n_steps: int,
    seed: int,
    visible_out: np.ndarray,
    hidden_out: np.ndarray | None,
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def sum_missing(
    forest: Forest,
    X: Rows,
    base_logits: np.ndarray,
    n_steps: int,
    n_skipped: int,
    seed: int,
    out: np.ndarray,
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def anneal(
    forest: Forest,
    base_logits: np.ndarray,
    n_steps: int,
    seed: int,
    log_weights: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
