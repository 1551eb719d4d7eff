import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

def merge_rows(
    starts: NDArray[np.int64], bins: NDArray[np.int32], n_threads: int, monitor: Monitor
) -> tuple[NDArray[np.int32], int]: ...
def sum_weights(
    groups: NDArray[np.int32],
    labels: NDArray[np.int32] | None,
    weights: NDArray[np.float64] | None,
    n_groups: int,
    n_labels: int,
) -> NDArray[np.float64]: ...
def sum_moments(
    groups: NDArray[np.int32],
    values: NDArray[np.float64],
    weights: NDArray[np.float64] | None,
    n_groups: int,
    scale: float = 1.0,
) -> NDArray[np.float64]: ...
def merge_moments(moments: NDArray[np.float64], right: NDArray[np.int32]) -> None: ...
def majorities(
    starts: NDArray[np.int64],
    labels: NDArray[np.int32],
    weights: NDArray[np.float64],
    tolerance: float,
) -> NDArray[np.float64]: ...
