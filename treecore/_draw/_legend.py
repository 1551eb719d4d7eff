"""Colours for groups, and the keys and notes below a picture."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from treecore._draw._scene import (
    BLUE,
    GREEN,
    MUTED,
    ORANGE,
    PINK,
    RED,
    SKY,
    Scene,
    Shape,
    Text,
    clip,
    marker,
    text_width,
    wrap,
)

GREY = "#9a9a9a"
# Of all small print: its size, the distance of its lines, and the margin of a picture.
FONT, LINE, PAD = 7.0, 9.0, 3.0
# The text width of a two-column paper: 7 inches.
PAGE_WIDTH = 504.0

_COLORS = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "#3d3d3d")
_N_SHAPES = 4
_KEY_LINE = 12.0

# The picture of a key, given its centre; and its words.
Glyph = Callable[[complex], Shape]
Key = tuple[Glyph, str]


@dataclass(frozen=True)
class Palette:
    """A colour and a marker for each group, and the legend's (name, colour, marker) entries."""

    colors: np.ndarray
    shapes: np.ndarray
    entries: list[tuple[str, str, int]]

    def keys(self) -> list[Key]:
        return [
            (partial(marker, radius=3.2, shape=shape, color=color, outlined=False), name)
            for name, color, shape in self.entries
        ]


def palette_of(groups: Sequence[str], weights: np.ndarray, n_shapes: int = _N_SHAPES) -> Palette:
    """Past 7 groups the markers change, and when those run out the lightest share a grey."""
    styled = np.sort(np.argsort(-weights, kind="stable")[: len(_COLORS) * n_shapes])
    colors, shapes = np.full(len(groups), GREY), np.zeros(len(groups), dtype=np.intp)
    shapes[styled], turn = np.divmod(np.arange(len(styled)), len(_COLORS))
    colors[styled] = np.array(_COLORS)[turn]
    entries = [(groups[group], str(colors[group]), int(shapes[group])) for group in styled]
    if len(styled) < len(groups):
        entries.append((f"{len(groups) - len(styled):,} other classes", GREY, 0))
    return Palette(colors, shapes, entries)


def tint(color: str, whiteness: float = 0.5) -> str:
    """Mixed with white; unlike transparency, this survives EPS and print."""
    channels = bytes.fromhex(color[1:])
    return "#" + bytes(round(one + (255 - one) * whiteness) for one in channels).hex()


def add_legend(scene: Scene, rows: Iterable[list[Key]], notes: Iterable[str]) -> float:
    """Put each row of keys and each note below the scene, and return the height that they take."""
    before = scene.height
    for keys in filter(None, rows):
        _flow(scene, keys)
    for note in notes:
        for part in wrap(note, scene.width - 2 * PAD, FONT, 12):
            scene.height += LINE + 1
            place = complex(scene.width / 2, scene.height - 1)
            scene.shapes.append(Text(place, part, FONT, MUTED, centered=True))
    scene.height += 2 * PAD
    return scene.height - before


def _flow(scene: Scene, keys: list[Key]) -> None:
    """Keys side by side in centred lines."""
    glyph_width, gap, room = 16.0, 7.0, scene.width - 2 * PAD
    lines: list[list[tuple[Glyph, str, float]]] = [[]]
    for glyph, text in keys:
        text = clip(text, min(room - glyph_width - gap, 220), FONT)
        width = glyph_width + text_width(text, FONT) + gap
        if sum(entry[2] for entry in lines[-1]) + width > room:
            lines.append([])
        lines[-1].append((glyph, text, width))
    for row in lines:
        x = (scene.width - sum(entry[2] for entry in row) + gap) / 2
        y = scene.height + _KEY_LINE / 2
        for glyph, text, width in row:
            scene.shapes.append(glyph(complex(x + glyph_width / 2 - 1, y)))
            scene.shapes.append(Text(complex(x + glyph_width, y + 0.36 * FONT), text, FONT))
            x += width
        scene.height += _KEY_LINE
