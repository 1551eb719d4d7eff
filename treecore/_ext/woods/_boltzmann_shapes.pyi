from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

def count_states(owner: NDArray[np.int32]) -> NDArray[np.float64]: ...
def list_ends(owner: NDArray[np.int32]) -> NDArray[np.int32]: ...

@disjoint_base
class Numbering:
    def __new__(cls, owner: NDArray[np.int32], group: NDArray[np.int32], n_groups: int) -> Self: ...
