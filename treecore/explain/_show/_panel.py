"""Axes that know how much room they have, and write the user's text as it is.

Text is fitted by an estimate of its width, so nothing is rendered before the caller asks.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from treecore._core.extras import import_extra
from treecore._draw import (
    BLUE,
    GREEN,
    LITERAL,
    ORANGE,
    PINK,
    POINTS_PER_INCH,
    RED,
    SKY,
    clip,
    text_width,
    wrap,
)

COLORS = (BLUE, RED, GREEN, ORANGE, PINK, SKY)
GREY, LIGHT = "#808080", "#bdbdbd"
# Between these powers of ten, ticks are written in full, as prices should be.
PLAIN_POWERS = (-5, 8)

_SMALLEST_TEXT = 6.0
# In ems: a new figure's width, the least height of a row, and an axis with its ticks and label.
_FIGURE_WIDTH, _TIGHTEST_ROW, AXIS = 46, 1.25, 4.5


class Panel:
    """``width`` and ``height`` are the points left for the data, and shrink as text is added.

    With no ``ax``, a new figure leaves ``ems`` of height.
    """

    def __init__(self, ax: Any, ems: float) -> None:
        matplotlib = import_extra("matplotlib", "plot")
        from matplotlib.axes import Axes
        from matplotlib.font_manager import FontProperties
        from matplotlib.ticker import ScalarFormatter

        self.ink = matplotlib.rcParams["text.color"]
        self._boldness = 1 if matplotlib.rcParams["axes.labelweight"] == "normal" else 1.16
        size = FontProperties(size=matplotlib.rcParams["ytick.labelsize"]).get_size_in_points()
        if ax is None:
            width, height = _FIGURE_WIDTH * size, (ems + AXIS) * size
            inches = (width / POINTS_PER_INCH, height / POINTS_PER_INCH)
            pyplot = import_extra("matplotlib.pyplot", "plot")
            ax = pyplot.subplots(figsize=inches, layout="constrained")[1]
        elif isinstance(ax, Axes):
            # Until a layout has run, axes leave about a fifth of their cell to the margins.
            width, height = 1.2 * np.array(ax.bbox.size) * POINTS_PER_INCH / ax.figure.dpi
            size = min(size, max(min(width / 32, height / 20), _SMALLEST_TEXT))
        else:
            raise TypeError(f"ax must be one matplotlib Axes or None, got {type(ax).__name__}.")
        self.ax, self.size = ax, size
        self.width, self.height = max(width - size, 12 * size), max(height - AXIS * size, 4 * size)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=size, top=False, right=False)
        for axis in (ax.xaxis, ax.yaxis):
            axis.get_offset_text().set_fontsize(size)
            if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
                formatter.set_powerlimits(PLAIN_POWERS)

    def measure(self, texts: Sequence[str]) -> float:
        return max((text_width(text, self.size) for text in texts), default=0.0)

    def shorten(self, text: str, width: float) -> str:
        """Cut in the middle, since long names often differ only at the end."""
        if self.measure([text]) <= width:
            return text
        tail = clip(text[::-1], 0.35 * width + self.size, self.size).removesuffix("…")[::-1]
        return clip(text, width - self.measure([tail]), self.size) + tail.lstrip()

    def joined(self, left: str, sign: str, right: str, width: float) -> str:
        """Shortened so that neither side crowds out the other."""
        width -= self.measure([sign])
        left = self.shorten(left, max(width / 2, width - self.measure([right])))
        return left + sign + self.shorten(right, width - self.measure([left]))

    def most_rows(self, spare: float = 0) -> int:
        """How many rows of text fit, if ``spare`` ems are kept for something else."""
        return max(int((self.height / self.size - spare) / _TIGHTEST_ROW), 2)

    def rows(self, labels: Sequence[str], share: float = 0.4) -> None:
        """Name the rows at y = 0, 1, ..., from the top, in at most this share of the width."""
        labels = [self.shorten(label, share * self.width) for label in labels]
        self.ax.set_yticks(np.arange(len(labels)), labels, **LITERAL)
        self.ax.set_yticks([], minor=True)
        self.ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
        self.ax.tick_params(axis="y", length=0)
        self.ax.spines["left"].set_visible(False)
        self.width -= self.measure(labels)

    def guides(self) -> None:
        """Faint lines that lead the eye along the rows."""
        self.ax.grid(axis="y", color=GREY, alpha=0.2, linewidth=0.5, linestyle="-")
        self.ax.set_axisbelow(True)

    def mark(self, low: float, high: float) -> None:
        """Give the x axis these limits, and as many numbers as fit."""
        self.ax.set_xlim(low, high)
        self.ax.xaxis.set_major_locator(self.locator(low, high, self.width))

    def locator(self, low: float, high: float, width: float) -> Any:
        from matplotlib.ticker import MaxNLocator

        before = math.log10(max(abs(low), abs(high), 1)) + 1 + (low < 0)
        after = max(1.5 - math.log10(high - low), 0)
        ems = 0.64 * min(before + after, 9) + 1.8
        return MaxNLocator(int(np.clip(width / (ems * self.size), 2, 8)), steps=[1, 2, 5, 10])

    def column(self, texts: Sequence[str], heading: str = "") -> None:
        """Numbers to the right of the rows, where no bar can run into them."""
        width = self.measure([*texts, heading]) + self.size / 2
        for y, text in enumerate(texts):
            self.beside(text, y, (width, 0), ha="right")
        if heading:
            self.beside(heading, -0.6, (width, 0), ha="right", va="bottom")
        self.width -= width

    def beside(self, text: str, y: float, offset: tuple[float, float], **style: Any) -> None:
        """Write at ``offset`` points from the right edge."""
        self.ax.annotate(
            text,
            (1, y),
            offset,
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            annotation_clip=False,
            **{"va": "center_baseline", "fontsize": self.size, **LITERAL, **style},
        )

    def fitted(self, text: str, length: float) -> dict[str, Any]:
        """The properties of an axis label, on up to three lines."""
        length = max(length, 8 * self.size) / self._boldness
        lines = wrap(text, length, self.size, 3)
        if lines[-1].endswith("…"):
            # Beyond two and a half lines, the breaks might push the end out.
            lines = wrap(self.shorten(text, 2.5 * length), length, self.size, 3)
        return {"text": "\n".join(lines), "fontsize": self.size, **LITERAL}

    def label(self, axis: Any, text: str) -> None:
        is_x = axis is self.ax.xaxis
        axis.label.set(**self.fitted(text, self.width + 2 * self.size if is_x else self.height))
        if is_x:
            self.height -= 1.2 * self.size * axis.label.get_text().count("\n")
            axis.labelpad += 1.2 * self.size * _has_corner_text(axis)

    def legend(self, handles: Sequence[Any], labels: Sequence[str], title: str = "") -> None:
        """Above the axes, where it hides no data."""
        key = 3.2 * self.size
        room = (
            self.width if len(labels) < 3 else np.clip(self.width / 2, 14 * self.size, self.width)
        )
        labels = [self.shorten(label, room - key) for label in labels]
        widths = np.array([self.measure([label]) + key for label in labels])
        for n_columns in range(len(labels), 0, -1):
            if sum(part.max() for part in np.array_split(widths, n_columns)) <= self.width:
                break
        n_lines = math.ceil(len(labels) / n_columns)
        legend = self.ax.legend(
            handles,
            # matplotlib may drop a label that starts with an underscore.
            ["label"] * len(labels),
            title=self.shorten(title, self.width) if title else None,
            loc="lower left",
            bbox_to_anchor=(0, 1 + 1.4 * self.size / self.height * _has_corner_text(self.ax.yaxis)),
            ncols=math.ceil(len(labels) / n_lines),
            alignment="left",
            frameon=False,
            fontsize=self.size,
            title_fontsize=self.size,
            borderaxespad=0.3,
            borderpad=0,
            columnspacing=1.1,
            handlelength=1.6,
            handletextpad=0.4,
            labelspacing=0.3,
        )
        legend.get_title().set(**LITERAL)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **LITERAL)
        # matplotlib lifts a title above child axes, but not above a legend.
        cover = self.ax.inset_axes((0, 1, 1, 1), label="legend", in_layout=False)
        cover.set_axis_off()
        cover.set_axes_locator(partial(_place_of, legend))
        self.height = max(self.height - 1.4 * self.size * (n_lines + bool(title)), 4 * self.size)


def _place_of(legend: Any, ax: Any, renderer: Any) -> Any:
    return legend.get_window_extent(renderer).transformed(ax.figure.transSubfigure.inverted())


def _has_corner_text(axis: Any) -> bool:
    """Whether the axis writes a factor or an offset, such as 1e9, where a label could meet it."""
    formatter = axis.get_major_formatter()
    formatter.set_locs(axis.get_majorticklocs())
    return bool(formatter.get_offset())
