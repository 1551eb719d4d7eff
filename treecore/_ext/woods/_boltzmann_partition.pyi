import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor

PANEL: int

def sum_inner_states(
    base: NDArray[np.float64],
    outer: NDArray[np.float64],
    panels: NDArray[np.float64],
    inner_scores: NDArray[np.float64],
    span: int,
    out: NDArray[np.float64],
    n_threads: int,
    monitor: Monitor,
) -> None: ...
