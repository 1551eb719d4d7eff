import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class RankedTable: ...

def rank_dense(
    X: NDArray[np.floating],
    n_levels: NDArray[np.int32],
    weights: NDArray[np.float64] | None,
    max_bins: int,
    keep_order: bool,
    n_threads: int,
    monitor: Monitor,
) -> RankedTable: ...
def rank_sparse(
    data: NDArray[np.floating],
    rows: NDArray[np.int32],
    starts: NDArray[np.int64],
    n: int,
    weights: NDArray[np.float64] | None,
    max_bins: int,
    n_threads: int,
    monitor: Monitor,
) -> RankedTable: ...
