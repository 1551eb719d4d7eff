from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from treecore._ext._runtime import Monitor
from treecore._ext.woods._boltzmann import Rows
from treecore._ext.woods._boltzmann_steps import Stepper

@final
class Tuner:
    def __new__(
        cls,
        steppers: list[Stepper],
        outcomes: list[NDArray[np.int32] | None],
        *,
        is_softmax: bool,
        dropout: float,
        batch_size: int,
        seed: int,
        n_threads: int,
    ) -> Self: ...
    def run(
        self,
        X: Rows,
        targets: Rows,
        order: NDArray[np.intp],
        rates: NDArray[np.float64] | None,
        monitor: Monitor,
    ) -> float: ...
