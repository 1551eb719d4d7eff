import numpy as np
from numpy.typing import NDArray

from treecore._ext._nodes import CheckedTree

def extract(
    tree: CheckedTree, confidence: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int32]]: ...
