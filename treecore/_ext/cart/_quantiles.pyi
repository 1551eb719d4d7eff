import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

def leaf_quantiles(
    leaves: NDArray[np.int32],
    first_node: NDArray[np.int64],
    starts: NDArray[np.int64],
    rows: NDArray[np.uint32],
    weights: NDArray[np.float64],
    targets: NDArray[np.float64],
    levels: NDArray[np.float64],
    out: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
