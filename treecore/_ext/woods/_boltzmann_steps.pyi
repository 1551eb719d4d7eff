from typing import Self, final

import numpy as np

from treecore._ext.woods._boltzmann import Forest

@final
class Stepper:
    def __new__(
        cls,
        forest: Forest,
        feature_means: np.ndarray,
        moments: list[np.ndarray] | None,
        *,
        n_updates: int = 0,
        n_rows_seen: int = 0,
        l1_penalty: float = 0,
        l2_penalty: float = 0,
    ) -> Self: ...
    @property
    def n_updates(self) -> int: ...
    @property
    def n_rows_seen(self) -> int: ...
