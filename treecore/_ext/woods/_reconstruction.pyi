from typing import Self, final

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

LEAST_CURVATURE: float

@final
class BinnedTable:
    def __new__(
        cls,
        bins: NDArray[np.uint8],
        n_bins: NDArray[np.int32],
        usual: NDArray[np.int32],
        unusual: NDArray[np.int32],
        starts: NDArray[np.int64],
        most_nodes: int,
        n_threads: int,
    ) -> Self: ...
    def best_cuts(
        self,
        slots: NDArray[np.int32],
        sizes: NDArray[np.int64],
        gradients: NDArray[np.float64],
        curvatures: NDArray[np.float64] | None,
        totals: NDArray[np.float64],
        *,
        is_newton: bool,
        l1_penalty: float,
        l2_penalty: float,
        min_samples_leaf: int,
        n_kept: int,
        monitor: Monitor,
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]: ...
    def mark_smaller_sides(
        self,
        order: NDArray[np.int32],
        starts: NDArray[np.int64],
        sizes: NDArray[np.int64],
        word_starts: NDArray[np.int64],
        features: NDArray[np.int32],
        cuts: NDArray[np.int32],
        monitor: Monitor,
    ) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]: ...
    def partition(self, rows: NDArray[np.int32], feature: int, cut: int) -> tuple[int, int]: ...
