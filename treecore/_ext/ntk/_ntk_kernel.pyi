import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class MappedRows:
    def __init__(
        self,
        X: NDArray[np.floating],
        depth: int,
        hardness: float,
        bias_scale: float,
        normalize: bool,
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...
    def __len__(self) -> int: ...
    @property
    def diagonal(self) -> NDArray[np.float64]: ...
    @property
    def in_range(self) -> bool: ...

def fill(
    left: MappedRows, right: MappedRows, out: NDArray[np.floating], n_threads: int, monitor: Monitor
) -> None: ...
def multiply(
    left: MappedRows,
    right: MappedRows,
    vectors: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> NDArray[np.float64]: ...
