import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

def solve_margin(
    K: NDArray[np.float64],
    noise: NDArray[np.float64],
    signs: NDArray[np.float64],
    bounds: NDArray[np.float64],
    tolerance: float,
    max_steps: int,
    monitor: Monitor,
) -> tuple[NDArray[np.float64], float, bool]: ...
