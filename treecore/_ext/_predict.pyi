import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._nodes import CheckedTree
from treecore._ext._runtime import Monitor

@disjoint_base
class Walk:
    def __new__(
        cls, trees: list[CheckedTree], offsets: NDArray[np.int32] | None, out: np.ndarray
    ) -> Walk: ...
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
