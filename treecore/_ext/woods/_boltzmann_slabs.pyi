from typing import Self, final

from treecore._ext.woods._boltzmann_steps import Stepper

@final
class Slabs:
    def __new__(cls, stepper: Stepper, n_slabs: int) -> Self: ...
