"""Ticks whose labels keep clear of each other. This module is imported only to draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FixedLocator

from treecore._draw import POINTS_PER_INCH


class Spaced(FixedLocator):
    """Of these ticks, those that are ``room`` points clear of earlier ones and of ``taken`` places.

    It chooses as it is drawn, since a layout may shrink the axes for a neighbour's labels.
    """

    def __init__(self, ticks: Any, room: float, taken: Sequence[float] = ()) -> None:
        super().__init__(ticks)
        self._ticks, self._room, self._taken = list(ticks), room, list(taken)

    def __call__(self) -> Any:
        axis: Any = self.axis
        pixels = axis.axes.bbox.width if axis.axis_name == "x" else axis.axes.bbox.height
        length = max(pixels * POINTS_PER_INCH / axis.figure.dpi, 1)
        least = self._room * np.ptp(axis.get_view_interval()) / length
        kept: list[float] = []
        for tick in self._ticks:
            if all(abs(tick - other) >= least for other in self._taken + kept):
                kept.append(tick)
        return np.sort(kept)
