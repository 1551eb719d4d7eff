import numpy as np
from numpy.typing import NDArray

def collapse_prices(
    right: NDArray[np.int64], risk: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]: ...
