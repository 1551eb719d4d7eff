import numpy as np
from numpy.typing import NDArray

from treecore._ext._nodes import CheckedTree

def extract(
    tree: CheckedTree, confidence: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int32]]: ...
def nested_cones(
    parent: NDArray[np.int64], distance: NDArray[np.float64]
) -> NDArray[np.float64]: ...
def sarkar(
    parent: NDArray[np.int64], wanted: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
