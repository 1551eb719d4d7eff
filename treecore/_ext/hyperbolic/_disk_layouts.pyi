import numpy as np
from numpy.typing import NDArray

def nested_cones(
    parent: NDArray[np.int64], distance: NDArray[np.float64]
) -> NDArray[np.float64]: ...
def sarkar(
    parent: NDArray[np.int64], wanted: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
