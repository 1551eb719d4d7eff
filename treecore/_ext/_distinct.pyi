from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Numbering: ...

def number_arrow_text(column: Any) -> tuple[NDArray[np.intp], list[str]] | None: ...
def number_strings(cells: list[Any]) -> tuple[NDArray[np.intp], list[str]] | None: ...
