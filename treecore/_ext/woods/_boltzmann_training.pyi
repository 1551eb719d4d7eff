from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Rows
from treecore._ext.woods._boltzmann_partition import States
from treecore._ext.woods._boltzmann_steps import Stepper

@final
class Trainer:
    def __new__(
        cls,
        stepper: Stepper,
        *,
        chains: np.ndarray | None,
        states: States | None,
        batch_size: int,
        gibbs_steps: int,
        seed: int,
        n_slabs: int,
        n_threads: int,
    ) -> Self: ...
    def run(
        self, X: Rows, order: NDArray[np.intp], rates: NDArray[np.float64], monitor: Monitor
    ) -> None: ...
