import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class OracleSearch:
    def __new__(
        cls,
        offsets: NDArray[np.int32],
        n_bins: NDArray[np.int32],
        is_category: NDArray[np.bool_],
        masses: NDArray[np.float64],
    ) -> OracleSearch: ...
    def search(
        self,
        box: NDArray[np.uint8],
        answers: NDArray[np.float64],
        n_labels: int,
        n_lines: int,
        magnitude: float,
        monitor: Monitor,
    ) -> tuple[float, int, NDArray[np.uint8]] | None: ...
