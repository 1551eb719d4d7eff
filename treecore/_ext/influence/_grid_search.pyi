from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor

@disjoint_base
class SparseGrid:
    def __new__(
        cls,
        grid: Any,
        cells: Any,
        targets: NDArray[np.float64],
        members: NDArray[np.void],
        n_labels: int,
        masses: NDArray[np.float64] | None,
        fill: float,
        entropy: bool,
    ) -> SparseGrid: ...
    def root_gains(self, of_fallback: bool, monitor: Monitor) -> NDArray[np.float64]: ...
