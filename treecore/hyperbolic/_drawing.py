"""One disk as shapes: its rings, edges, markers and labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treecore._draw import (
    FAINT,
    GREEN,
    INK,
    MUTED,
    SQUARE,
    Curves,
    Markers,
    Palette,
    Ring,
    Shape,
    Text,
    line,
    text_width,
    tint,
)
from treecore.hyperbolic import _captions, tempered
from treecore.hyperbolic._disk import Disk, heaviest, lay_out, to_points
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._labels import LABEL_FONT, Room
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.tree import Merged, Paths, Phrase

LEVERAGE_COLOR = GREEN
_RING_FONT = 6.5
_NEEDED_RINGS = 5
# By default, each so many points of radius make room for another edge's label.
_RADIUS_A_LABEL = 40.0
_TRIES_A_LABEL = 4
_WIDEST_LABEL = 110.0
_MOST_LEVELS, _MOST_LINES = 3, 3


@dataclass(frozen=True)
class Request:
    """The disks to show, by their trees' numbers, and the node in each that answers a given row."""

    model: MonotonicTree | MonotonicEnsemble
    disks: dict[int, Disk]
    t: float
    layout: str
    n_rules: int | None
    n_labels: int | None
    max_nodes: int
    legend: bool
    answering: dict[int, int]


class DiskDrawing:
    """``marked`` nodes get numbers and darker paths. Disks share ``max_nodes`` equally.

    ``nodes`` are the tree's nodes that are drawn, the heaviest, and other arrays follow them.
    """

    def __init__(
        self, request: Request, index: int, center: complex, radius: float, marked: list[int]
    ) -> None:
        disk, t, layout = request.disks[index], request.t, request.layout
        self._tree = tree = disk.tree
        self._t, self._center, self._radius = t, center, radius
        self._leverage = _captions.leverage_rings(request.model, index)
        on_paths = [step for node in marked for step in tree._path(node)]
        self.nodes, self._parent = heaviest(tree, request.max_nodes // len(request.disks), on_paths)
        points = disk.points
        if len(self.nodes) < tree.node_count:
            points = to_points(*lay_out(self._parent, tree.confidence[self.nodes], t, layout))
        self._points = points
        self._marked = np.searchsorted(self.nodes, marked)
        self._on_path = np.isin(self.nodes, on_paths)
        row_path = tree._path(request.answering[index]) if request.answering else []
        self._on_rows_path = np.isin(self.nodes, row_path)
        self._n_labels = (
            int(radius / _RADIUS_A_LABEL + 1.5) if request.n_labels is None else request.n_labels
        )
        # Whether a label that `shapes` gave has lost digits.
        self.is_rounded = False
        self._share = np.minimum(tree.weight[self.nodes] / tree.weight[0], 1)

    def marker_radius(self, share: np.ndarray | float) -> np.ndarray:
        """Area follows weight, above a floor that keeps every node visible."""
        least = np.clip(0.1 * self._radius / np.sqrt(len(self.nodes)), 0.6, 1.8)
        return least + (1.2 + 0.033 * self._radius) * np.sqrt(np.asarray(share))

    def shapes(
        self, palette: Palette, margin: float, *, labelled: bool, numbered: bool
    ) -> Iterator[Shape]:
        """Texts may stand up to ``margin`` beyond the rim. Rings have theirs if ``labelled``."""
        labels = list(self._ring_labels())
        yield Ring(self._center, self._radius, INK, 0.8)
        yield from (Ring(self._center, radius, FAINT, 0.4) for radius, _ in labels)
        for distance, dashed in zip(self._leverage, (False, True), strict=False):
            radius = self._radius * float(tempered.radius(distance, self._t))
            yield Ring(self._center, radius, LEVERAGE_COLOR, 0.8, dashed)
        yield from (line(self._center - arm, self._center + arm, MUTED, 0.4) for arm in (2, 2j))
        groups = self._tree._group[self.nodes]
        edges = self._edges(palette.colors, groups)
        yield edges
        yield from (label for _, label in labels if labelled)
        yield self._markers(palette, groups)
        marks = self._on_page(self._points), self.marker_radius(self._share), edges
        room = Room(self._center, self._radius, self._radius + margin, *marks)
        for _, label in labels if labelled else ():
            room.reserve(label)
        if numbered:
            yield from room.badges(self._marked.tolist())
        yield from self._edge_labels(room)

    def _edge_labels(self, room: Room) -> Iterator[Shape]:
        """Heaviest first, and those on a given row's path before all."""
        tree, n_left = self._tree, self._n_labels
        order = np.lexsort((-tree._heft[self.nodes], ~self._on_rows_path))
        paths, width = tree._conditions(), min(max(1.05 * self._radius, 60), _WIDEST_LABEL)
        for node in order[order > 0][: _TRIES_A_LABEL * n_left].tolist():
            ends = [self._parent[node], node]
            [edge] = self._on_page(geodesics(*self._points[ends, None]))
            # A late tree of a booster may lie wholly under its root's marker, and needs one label.
            if not room.shows(edge) and (ends[0] or n_left < self._n_labels):
                continue
            above, own = paths.conditions(tree._nodes[self.nodes[ends]].tolist())
            changed = [one for column, one in own.items() if above.get(column) != one]
            phrases = [_short_phrase(merged, paths, width) for merged in changed]
            if phrases and (shapes := room.label(edge, _label_lines(phrases, width))):
                yield from shapes
                self.is_rounded |= any(phrase.is_rounded for phrase in phrases)
                if not (n_left := n_left - 1):
                    return

    def _on_page(self, points: np.ndarray) -> np.ndarray:
        return self._center + self._radius * np.conj(1j * points)

    def _ring_labels(self) -> Iterator[tuple[float, Text]]:
        """Labels stand in the gap that the layout leaves opposite the root."""
        taken = [0.0]
        for need, (confidence, label) in enumerate(_captions.rings(self._tree._scale)):
            radius = self._radius * float(tempered.radius(confidence, self._t))
            clear = all(abs(radius - other) > _RING_FONT + 2 for other in taken)
            fits_gap = text_width(label, _RING_FONT) < 0.2 * radius + 6
            if clear and (fits_gap or need < _NEEDED_RINGS) and radius < self._radius - 0.9:
                taken.append(radius)
                place = self._center + 1j * (radius - 2)
                yield radius, Text(place, label, _RING_FONT, MUTED, centered=True, halo=True)

    def _edges(self, colors: np.ndarray, groups: np.ndarray) -> Curves:
        controls = self._on_page(geodesics(self._points[self._parent[1:]], self._points[1:]))
        tints = np.array([tint(color) for color in colors.tolist()])
        on_path = self._on_path[1:]
        least = np.clip(5 / np.sqrt(len(self.nodes)), 0.15, 0.55)
        widths = least + 0.012 * self._radius * np.sqrt(self._share[1:])
        order = np.lexsort((self._share[1:], on_path))
        return Curves(
            controls[order],
            np.where(on_path, colors[groups[1:]], tints[groups[1:]])[order],
            np.where(on_path, np.maximum(widths, 0.9), widths)[order],
            (self._tree.n_tests[self.nodes[1:]] > 1)[order],
        )

    def _markers(self, palette: Palette, groups: np.ndarray) -> Markers:
        colors, shapes = palette.colors[groups], palette.shapes[groups]
        radii = self.marker_radius(self._share)
        colors[0], shapes[0], radii[0] = (
            _captions.root_color(self._tree, palette),
            SQUARE,
            0.7 * radii[0],
        )
        # Small markers go on top of large ones, where both can be seen, and the root on top of all.
        order = np.roll(np.argsort(-self._share, kind="stable"), -1)
        parts = (self._on_page(self._points), radii, shapes, colors, self._tree.tagged[self.nodes])
        return Markers(*(part[order] for part in parts))


def geodesics(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The arcs that meet the rim at right angles, each as the 4 control points of a cubic."""
    bend = np.angle(1 - np.conj(start) * end).clip(-np.pi / 2, np.pi / 2)
    handle = (end - start) / (3 * np.cos(bend / 2) ** 2)
    turn = np.exp(1j * bend)
    return np.column_stack([start, start + handle / turn, end - handle * turn, end])


def _short_phrase(merged: Merged, paths: Paths, width: float) -> Phrase:
    phrase = Phrase.of(merged, paths, _MOST_LEVELS)
    is_long = len(phrase.lines(width, LABEL_FONT, _MOST_LINES)) > _MOST_LINES
    return Phrase.of(merged, paths, 1) if is_long else phrase


def _label_lines(phrases: list[Phrase], width: float) -> list[str]:
    """The first condition, and as many more as leave the label short."""
    lines: list[str] = []
    for place, phrase in enumerate(phrases):
        own = phrase.lines(width, LABEL_FONT, _MOST_LINES)
        if lines and len(lines) + len(own) > _MOST_LINES - (place + 1 < len(phrases)):
            return [*lines, f"and {len(phrases) - place} more"]
        lines += own
    return lines
