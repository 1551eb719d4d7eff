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
    share: int = 0,
    n_shares: int = 1,
) -> NDArray[np.float64]: ...
def quadratic_forms(
    rows: MappedRows, vector: NDArray[np.float64], n_threads: int, monitor: Monitor
) -> NDArray[np.float64]: ...
