import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

def derive_seed(seed: int, key: int) -> int: ...

@disjoint_base
class Bootstrap:
    def __new__(cls, n_rows: int, weights: NDArray[np.float64] | None) -> Bootstrap: ...
    def counts(self, n_draws: int, seed: int, monitor: Monitor) -> NDArray[np.float64]: ...
