from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from treecore._ext._runtime import Monitor
from treecore._ext.cart._ranks import RankedTable

CRITERIA: dict[str, int]

@disjoint_base
class Grower:
    def __new__(
        cls,
        ranked: RankedTable,
        *,
        criterion: str,
        y: NDArray[np.float64] | None,
        labels: NDArray[np.int32] | None,
        n_classes: int,
        directions: NDArray[np.int8] | None,
        max_features: int,
        random_cuts: bool,
        shuffles: bool,
        max_depth: int,
        max_leaves: int,
        min_split_rows: int,
        min_leaf_rows: int,
        owns: bool,
        n_threads: int,
    ) -> Grower: ...
    def grow(
        self,
        weights: NDArray[np.float64] | None,
        min_leaf_weight: float,
        min_gain: float,
        seed: int,
        monitor: Monitor,
    ) -> dict[str, Any] | None: ...
    def rows_by_leaf(self, n_rows: int) -> NDArray[np.uint32]: ...
