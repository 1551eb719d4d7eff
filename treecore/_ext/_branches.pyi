from typing import final

import numpy as np
from numpy.typing import NDArray

from treecore._ext._nodes import CheckedTree

@final
class Branches:
    def __new__(cls, tree: CheckedTree, amounts: NDArray[np.float64]) -> Branches: ...
    def leaders(
        self, start: NDArray[np.float64]
    ) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.float64]]: ...
    def sums(
        self, wanted: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64]]: ...
