import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.ntk._ntk_kernel import MappedRows

def multiply(
    left: MappedRows,
    right: MappedRows,
    vectors: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.float64]: ...
def multiply_both_ways(
    left: MappedRows,
    right: MappedRows,
    left_vectors: NDArray[np.float64],
    right_vectors: NDArray[np.float64],
    monitor: Monitor,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
def quadratic_forms(
    rows: MappedRows, vector: NDArray[np.float64], n_threads: int, monitor: Monitor
) -> NDArray[np.float64]: ...
