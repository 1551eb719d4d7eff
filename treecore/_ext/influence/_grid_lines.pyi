import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

MEMBER: np.dtype[np.void]

def find_lines(
    starts: NDArray[np.int64],
    bins: NDArray[np.int32],
    offsets: NDArray[np.int32],
    implicit_bins: NDArray[np.int32],
    targets: NDArray[np.float64] | None,
    n_rows: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> tuple[NDArray[np.void], NDArray[np.float64]]: ...
