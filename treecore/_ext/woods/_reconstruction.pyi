import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

BLOCK: int

def take_step(
    targets: NDArray[np.float64],
    scores: NDArray[np.float64],
    node: NDArray[np.int32],
    steps: NDArray[np.float64],
    is_log_loss: bool,
    l1_penalty: float,
    backtracks: bool,
    gradients: NDArray[np.float64],
    curvatures: NDArray[np.float64],
    losses: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def project(
    values: NDArray[np.float64],
    basis: NDArray[np.float64],
    out: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
def sum_masked(
    gradients: NDArray[np.float64],
    curvatures: NDArray[np.float64],
    order: NDArray[np.int32],
    starts: NDArray[np.int64],
    masks: NDArray[np.uint64],
    word_starts: NDArray[np.int64],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.float64]: ...
def write_paths(
    leaves: NDArray[np.int32],
    first_nodes: NDArray[np.int32],
    parent: NDArray[np.int32],
    row_ends: NDArray[np.int64],
    out: NDArray[np.int32],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
