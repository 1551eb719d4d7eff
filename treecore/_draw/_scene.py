"""A picture as plain shapes and text, which SVG and matplotlib draw alike.

Places are complex numbers in points (1/72 inch), from the top left corner with y downwards.
"""

import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np

INK, MUTED, FAINT, PAPER = "#1a1a1a", "#595959", "#d4d4d4", "#ffffff"
# Okabe and Ito's colours, which the colour-blind can tell apart, less their faint yellow.
BLUE, RED, GREEN = "#0072b2", "#d55e00", "#009e73"
ORANGE, PINK, SKY = "#e69f00", "#cc79a7", "#56b4e9"
# Dash and gap, in line widths.
DASH = (3.0, 2.0)
POINTS_PER_INCH = 72
# For matplotlib's text: names and levels are the user's, and may hold $ or a backslash.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

CIRCLE, SQUARE = 0, 4
_TURN = np.exp(2j * np.pi * np.arange(12) / 12)
# The corners of each marker but the circle, with about the area of a circle of radius 1.
POLYGONS = {
    1: -1.45j * _TURN[::4],
    2: 1.25 * _TURN[::3],
    3: 1.45j * _TURN[::4],
    SQUARE: 0.89 * (1 + 1j) * _TURN[::3],
}

# Widths in ems, a little above those of DejaVu Sans, the widest font that is likely to be used.
_EMS = {
    character: width
    for characters, width in (
        (" \xa0,.'iIjJl|:;·/\\", 0.33),
        ("frt()[]-!", 0.42),
        ("cksvxyzL_", 0.58),
        ("abdeghnopquEFPSTY0123456789{}$*?", 0.64),
        ("ABCDGHKNOQRUVXZ", 0.77),
        ("mMW%@", 1.0),
    )
    for character in characters
}
_OTHER_EMS, _WIDE_EMS, _BOLD = 0.85, 1.15, 1.16


@dataclass(frozen=True)
class Ring:
    center: complex
    radius: float
    color: str
    width: float
    dashed: bool = False
    fill: str | None = None


@dataclass(frozen=True)
class Box:
    """A rectangle from its top left corner. ``rounding`` is the radius of its corners."""

    corner: complex
    size: complex
    fill: str
    color: str = PAPER
    width: float = 0.0
    rounding: float = 0.0


@dataclass(frozen=True)
class Curves:
    """Cubic Bézier curves, by their (curves, 4) control points."""

    controls: np.ndarray
    colors: np.ndarray
    widths: np.ndarray
    dashed: np.ndarray


@dataclass(frozen=True)
class Markers:
    """Drawn in order. A marker's outline is dark if ``outlined``, and else parts it from others."""

    centers: np.ndarray
    radii: np.ndarray
    shapes: np.ndarray
    colors: np.ndarray
    outlined: np.ndarray

    @property
    def outline_widths(self) -> np.ndarray:
        return np.minimum(self.radii * 0.3, np.where(self.outlined, 0.8, 0.5))


@dataclass(frozen=True)
class Text:
    """One line on its baseline. A ``halo`` keeps it legible over other shapes."""

    place: complex
    text: str
    size: float
    color: str = INK
    centered: bool = False
    bold: bool = False
    halo: bool = False


Shape = Ring | Box | Curves | Markers | Text


@dataclass
class Scene:
    """In matplotlib, data coordinates start at ``origin``, and count in ``unit`` points."""

    width: float
    height: float
    origin: complex
    unit: float
    description: str
    shapes: list[Shape] = field(default_factory=list)


def line(start: complex, end: complex, color: str, width: float, dashed: bool = False) -> Curves:
    controls = np.linspace(start, end, 4)[None]
    return Curves(controls, np.array([color]), np.array([width]), np.array([dashed]))


def marker(center: complex, radius: float, shape: int, color: str, outlined: bool) -> Markers:
    return Markers(*(np.array([one]) for one in (center, radius, shape, color, outlined)))


def text_width(text: str, size: float, bold: bool = False) -> float:
    """An upper estimate, since the reader's font is not known."""
    return size * sum(map(_ems, text)) * (_BOLD if bold else 1)


def clip(text: str, width: float, size: float, bold: bool = False) -> str:
    """The text, cut with an ellipsis if it is too wide."""
    if text_width(text, size, bold) <= width:
        return text
    return text[: _fitting(text, width / (_BOLD if bold else 1) - size, size)].rstrip() + "…"


def wrap(text: str, width: float, size: float, most_lines: int) -> list[str]:
    """The last line is cut with an ellipsis if the text needs more."""
    lines: list[str] = []
    while len(lines) < most_lines - 1 and text_width(text, size) > width:
        end = _fitting(text, width, size)
        space = text.rfind(" ", 0, end + 1)
        # A word that must be broken anyway does not leave a line nearly empty.
        word_fits = text_width(text[space + 1 :].partition(" ")[0], size) <= width
        end = space if space > 0 and (word_fits or space >= end // 3) else max(end, 1)
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, clip(text, width, size)]


def _fitting(text: str, width: float, size: float) -> int:
    return int(np.searchsorted(np.cumsum(list(map(_ems, text))) * size, width, side="right"))


def _ems(character: str) -> float:
    if character in _EMS:
        return _EMS[character]
    return _WIDE_EMS if unicodedata.east_asian_width(character) in "WF" else _OTHER_EMS
