from typing import Any

import numpy as np
from numpy.typing import NDArray

def number_arrow_text(column: Any) -> tuple[NDArray[np.intp], list[str]] | None: ...
def number_strings(cells: list[Any]) -> tuple[NDArray[np.intp], list[str]] | None: ...
