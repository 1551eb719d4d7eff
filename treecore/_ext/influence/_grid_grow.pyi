import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.influence._grid_search import SparseGrid

def grow(
    grid: SparseGrid,
    max_depth: int,
    max_leaves: int | None,
    most_nodes: int,
    n_threads: int,
    monitor: Monitor,
) -> tuple[NDArray[np.void], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], int]: ...
