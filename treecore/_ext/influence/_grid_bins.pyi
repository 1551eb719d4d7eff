import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

EMPTY_SPAN: tuple[float, ...]

def dense_spans(
    X: NDArray[np.floating], n_threads: int, monitor: Monitor
) -> NDArray[np.float64]: ...
def sparse_spans(data: NDArray[np.floating], indptr: NDArray[np.int64]) -> NDArray[np.float64]: ...
def flat_cells(
    X: NDArray[np.floating],
    axes: NDArray[np.float64],
    offsets: NDArray[np.int32],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.int32]: ...
def dense_bins(
    X: NDArray[np.floating],
    axes: NDArray[np.float64],
    offsets: NDArray[np.int32],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.int32]: ...
def sparse_bins(
    data: NDArray[np.floating],
    indptr: NDArray[np.int64],
    axes: NDArray[np.float64],
    offsets: NDArray[np.int32],
) -> NDArray[np.int32]: ...
def upper_edges(
    axes: NDArray[np.float64], features: NDArray[np.int32], bins: NDArray[np.int32]
) -> NDArray[np.float64]: ...
def bins_at(cells: NDArray[np.int32], offsets: NDArray[np.int32]) -> NDArray[np.int32]: ...
