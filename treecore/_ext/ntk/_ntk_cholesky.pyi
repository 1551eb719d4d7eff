import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor
from treecore._ext.ntk._ntk_kernel import MappedRows

def count_bytes(order: int) -> int: ...

@disjoint_base
class Factor:
    def __init__(self, rows: MappedRows) -> None: ...
    def factorize(
        self, noise: NDArray[np.float64], tolerance: float, n_threads: int, monitor: Monitor
    ) -> bool: ...
    def solve(self, targets: NDArray[np.float64], monitor: Monitor) -> NDArray[np.float64]: ...
    def inverse_diagonal(self, n_threads: int, monitor: Monitor) -> NDArray[np.float64]: ...
    def explained_variance(
        self, queries: MappedRows, n_threads: int, monitor: Monitor
    ) -> NDArray[np.float64]: ...
