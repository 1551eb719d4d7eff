import numpy as np
from typing_extensions import disjoint_base

from treecore._ext.woods._boltzmann import Forest

@disjoint_base
class Stepper:
    def __init__(
        self,
        forest: Forest,
        feature_means: np.ndarray,
        moments: list[np.ndarray] | None,
        *,
        n_updates: int = 0,
        n_rows_seen: int = 0,
        l1_penalty: float = 0,
        l2_penalty: float = 0,
    ) -> None: ...
    @property
    def n_updates(self) -> int: ...
    @property
    def n_rows_seen(self) -> int: ...
