"""A diagram's cards and edges as a scene, above its legend."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from treecore._draw import (
    FAINT,
    FONT,
    GREY,
    LINE,
    MUTED,
    PAD,
    PAGE_WIDTH,
    PAPER,
    Box,
    Curves,
    Scene,
    Shape,
    Text,
    add_legend,
    clip,
    count,
    line,
    text_width,
    tint,
)
from treecore.tree.diagram._cards import Card, Contents
from treecore.tree.diagram._layout import Layout, lay_out

ORIENTATIONS = ("auto", "down", "right")

_NARROWEST_TEXT, _WIDEST_TEXT, _WIDEST_VERDICT = 34.0, 104.0, 130.0
_INSET, _ROUNDING, _BAR = 3.5, 2.5, 3.5
# The offset of each sheet behind a folded card.
_SHEET = 1.6 + 1.6j
_THINNEST_EDGE, _THICKEST_EDGE = 0.5, 13.0
_TITLE_HEIGHT = 16.0
_NARROWEST = 250.0
# Upright and on its side. Text that is shrunk to fit them stays above 6 points.
_PAGES, _LEAST_ZOOM = (complex(PAGE_WIDTH, 680), complex(720, PAGE_WIDTH)), 6 / FONT
# The ordinary way up is kept unless the other is larger by this factor.
_WORTH_TURNING = 1.15
# A small tree in large axes gets text of at most so many times the usual size.
_MOST_ZOOM = 1.6


class _Face:
    """A card's text, broken into lines: its condition at the top and its answer at the bottom."""

    def __init__(self, card: Card) -> None:
        self._card, answer = card, card.answer
        phrase = card.condition
        self._condition = phrase.lines(_WIDEST_TEXT, FONT, 4, gap_apart=True) if phrase else []
        self._verdict = clip(answer.verdict, _WIDEST_VERDICT, FONT, bold=True)
        self._verdict_width = text_width(self._verdict, FONT, bold=True)
        self._detail_width = text_width(f" {answer.detail}", FONT) * bool(answer.detail)
        # A long verdict takes a line of its own.
        is_long = bool(answer.detail) and self._verdict_width + self._detail_width > _WIDEST_TEXT
        self._detail_width *= not is_long
        self._detail_drop = LINE * is_long
        self._small_print = [text for text in (card.size, card.folded) if text]
        widths = [text_width(text, FONT) for text in (*self._condition, *self._small_print)]
        width = max(_NARROWEST_TEXT, self._verdict_width + self._detail_width, *widths)
        n_lines = 1 + is_long + len(self._small_print)
        self._answer_height = LINE * n_lines + (_BAR + 2) * bool(answer.bar) + 4
        height = self._answer_height + (LINE * len(self._condition) + 3) * bool(self._condition)
        self.size = complex(width + 2 * _INSET, height)

    def shapes(self, corner: complex, size: complex, is_end: bool) -> Iterator[Shape]:
        card, answer = self._card, self._card.answer
        border = answer.color if is_end else GREY
        for sheet in (2, 1) if card.folded else ():
            yield Box(corner + sheet * _SHEET, size, PAPER, border, 0.5, _ROUNDING)
        fill = tint(answer.color, 0.96 - 0.24 * answer.strength) if is_end else PAPER
        yield Box(corner, size, fill, border, 0.7, _ROUNDING)

        middle, room = corner + size.real / 2, size.imag - self._answer_height
        place = middle + 1j * (room - LINE * len(self._condition)) / 2
        for text in self._condition:
            place += 1j * LINE
            yield Text(place - 1.7j, text, FONT, centered=True)
        place = middle + 1j * room
        half = size.real / 2 - _INSET
        if self._condition:
            yield line(place - half, place + half, tint(border) if is_end else FAINT, 0.4)
        place += 1j * LINE
        yield Text(place - self._detail_width / 2, self._verdict, FONT, centered=True, bold=True)
        place += 1j * self._detail_drop
        if answer.detail:
            beside = (self._verdict_width / 2 + 1) * (not self._detail_drop)
            yield Text(place + beside, answer.detail, FONT, centered=True)
        start = place - half + 2.5j
        for color, share in answer.bar:
            yield Box(start, complex(2 * half * share, _BAR), color)
            start += 2 * half * share
        place += 1j * (_BAR + 2) * bool(answer.bar)
        for text in self._small_print:
            place += 1j * LINE
            yield Text(place, text, FONT, MUTED, centered=True)


def fits_a_page(contents: Contents, orientation: str) -> bool:
    *_, zoom = _arrange(contents, list(map(_Face, contents.cards)), orientation, _PAGES)
    return zoom >= _LEAST_ZOOM


def _arrange(
    contents: Contents, faces: list[_Face], orientation: str, rooms: Sequence[complex]
) -> tuple[Layout, bool, float]:
    """The layout, whether it is to be turned, and how far it must shrink to fit the best room."""
    sizes = np.array([face.size for face in faces])
    down, right = lay_out(contents.outline, sizes), lay_out(contents.outline, _turn(sizes))
    zoom_down, zoom_right = (
        max(min(room.real / extent.real, room.imag / extent.imag, 1) for room in rooms)
        for extent in (down.extent, complex(_turn(right.extent)))
    )
    is_better = orientation == "auto" and zoom_right > _WORTH_TURNING * zoom_down
    if is_better or orientation == "right":
        return right, True, zoom_right
    return down, False, zoom_down


def compose(
    contents: Contents, orientation: str, width: float | None = None, height: float = math.inf
) -> Scene:
    """The picture, turned to suit this room or else a page. It is as large as it needs to be."""
    faces = list(map(_Face, contents.cards))
    rooms = [complex(width, height)] if width else _PAGES
    layout, is_turned, _ = _arrange(contents, faces, orientation, rooms)
    turn = _turn if is_turned else np.asarray

    extent = complex(turn(layout.extent)) + 2 * PAD * (1 + 1j) + 2 * _SHEET
    full_width = max(extent.real, _NARROWEST, (width or 0) / _MOST_ZOOM)
    top = _TITLE_HEIGHT * bool(contents.title)
    corner = complex((full_width - extent.real) / 2 + PAD, top + PAD)
    scene = Scene(full_width, top + extent.imag + PAD, 0j, 1.0, _description(contents))
    if title := contents.title:
        place = complex(full_width / 2, _TITLE_HEIGHT - 5)
        scene.shapes.append(Text(place, title[0].upper() + title[1:], 8, centered=True, bold=True))
    controls, widths = _edges(contents, layout)
    colors = np.array([tint(card.answer.color, 0.6) for card in contents.cards[1:]])
    scene.shapes.append(
        Curves(corner + turn(controls), colors, widths, np.zeros(len(widths), bool))
    )
    boxes = (corner + turn(layout.corners), turn(layout.sizes), contents.outline.is_end)
    for face, *box in zip(faces, *(part.tolist() for part in boxes), strict=True):
        scene.shapes += face.shapes(*box)
    add_legend(scene, [contents.keys], [" ".join(contents.notes)])
    return scene


def _turn(places: np.ndarray | complex) -> np.ndarray:
    """With x and y exchanged."""
    return 1j * np.conj(places)


def _edges(contents: Contents, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's control points and width. Siblings leave their parent side by side."""
    parents, corners, sizes = contents.outline.parents[1:], layout.corners, layout.sizes
    widths = _THINNEST_EDGE + (_THICKEST_EDGE - _THINNEST_EDGE) * contents.outline.shares[1:]
    of_sibling = np.bincount(parents, widths)[parents] - widths
    side = np.where(parents == np.arange(len(parents)), -1, 1)
    starts = (corners + sizes - sizes.real / 2)[parents] + side * of_sibling / 2
    ends = (corners + sizes.real / 2)[1:]
    bend = 0.55j * (ends - starts).imag
    return np.column_stack([starts, starts + bend, ends - bend, ends]), widths


def _description(contents: Contents) -> str:
    n_leaves = int(contents.outline.n_leaves[0])
    return f"A decision tree of {count(2 * n_leaves - 1, 'node')}. {' '.join(contents.notes)}"
