import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._nodes import CheckedTree
from treecore._ext._runtime import Monitor

def derive_seed(seed: int, key: int) -> int: ...

@disjoint_base
class Bootstrap:
    def __new__(cls, n_rows: int, weights: NDArray[np.float64] | None) -> Bootstrap: ...
    def counts(self, n_draws: int, seed: int, monitor: Monitor) -> NDArray[np.float64]: ...

@disjoint_base
class OutOfBag:
    def __new__(
        cls,
        X: NDArray[np.floating],
        starts: NDArray[np.int64] | None,
        columns: NDArray[np.int32] | None,
        n_features: int,
        y: NDArray[np.float64],
        scales: NDArray[np.float64] | None,
    ) -> OutOfBag: ...
    def try_tree(
        self, checked: CheckedTree, rows: NDArray[np.int64], seed: int, monitor: Monitor
    ) -> tuple[NDArray[np.int32], NDArray[np.float64]]: ...

def add_leaf_values(
    checked: CheckedTree,
    rows: NDArray[np.int64],
    leaves: NDArray[np.int32],
    sums: NDArray[np.float64],
) -> None: ...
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
