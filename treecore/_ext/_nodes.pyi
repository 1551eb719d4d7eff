import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

NODE: np.dtype[np.void]
FEATURE: int
GOES_RIGHT: int
IS_MASK: int
IS_LIST: int
MASK_SIZE: int
MISSING_LEFT: int

@disjoint_base
class CheckedTree:
    def __new__(
        cls,
        nodes: NDArray[np.void],
        sets: NDArray[np.int32],
        n_features: int,
        width: int,
        values: NDArray[np.float64],
        starts: NDArray[np.int32] | None,
        columns: NDArray[np.int32] | None,
    ) -> CheckedTree: ...
    @property
    def max_depth(self) -> int: ...
    def sum_leaves(self, totals: NDArray[np.float64]) -> None: ...
    def depths(self) -> NDArray[np.int32]: ...
    def paths(self, ends: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int32]]: ...

@disjoint_base
class Walk:
    def __new__(cls, trees: list[CheckedTree], n_rows: int, method: str | None = None) -> Walk: ...
    @property
    def work(self) -> float: ...
    @property
    def method(self) -> str: ...
    def into_leaves(self, leaves: NDArray[np.int32]) -> None: ...
    def into_sums(self, sums: NDArray[np.float64], offsets: NDArray[np.int32]) -> None: ...
    def into_votes(self, winners: NDArray[np.int32], n_classes: NDArray[np.int32]) -> None: ...
    def dense(self, X: NDArray[np.floating], n_threads: int, monitor: Monitor) -> None: ...
    def sparse(
        self,
        data: NDArray[np.floating],
        indices: NDArray[np.integer],
        indptr: NDArray[np.integer],
        n_columns: int,
        n_threads: int,
        monitor: Monitor,
    ) -> None: ...

def pack_nodes(
    right: NDArray[np.int64],
    feature: NDArray[np.int64],
    threshold: NDArray[np.float64],
    missing_left: NDArray[np.int64],
    subsets: list[tuple[int, NDArray[np.int32], bool]],
) -> tuple[NDArray[np.void], NDArray[np.int32]]: ...
def preorder(left: NDArray[np.int64], right: NDArray[np.int64]) -> NDArray[np.int64]: ...
