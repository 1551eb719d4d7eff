"""One disk as shapes: rings, geodesic edges, markers, and the numbers of chosen nodes."""

from collections.abc import Iterator

import numpy as np

from treecore.hyperbolic import tempered
from treecore.hyperbolic._captions import Palette, rings
from treecore.hyperbolic._disk import Disk, heaviest, place, to_points
from treecore.hyperbolic._scene import (
    INK,
    MUTED,
    PAPER,
    RING,
    SQUARE,
    Curves,
    Markers,
    Ring,
    Shape,
    Text,
    line,
    text_width,
)

BADGE_RADIUS = 5.2
LEVERAGE_COLOR = "#009e73"
_RING_FONT = 6.5
_NEEDED_RINGS = 5
_EDGE_TINT = 0.5
# A number tries 24 directions from its node, at each of these gaps.
_BADGE_GAPS = (4, 8, 13, 19, 26, 35, 46, 60)


class DiskDrawing:
    """``marked`` nodes get numbers and darker paths. Past ``max_nodes``, light nodes are left out.

    ``nodes`` are the tree's nodes that are drawn, and other arrays follow them.
    """

    def __init__(
        self,
        disk: Disk,
        t: float,
        layout: str,
        center: complex,
        radius: float,
        max_nodes: int,
        marked: list[int],
    ) -> None:
        self._tree = tree = disk.tree
        self._t, self._center, self._radius = t, center, radius
        on_paths = [step for node in marked for step in tree._path(node)]
        self.nodes, self._parent = heaviest(tree, max_nodes, on_paths)
        points = disk.points
        if len(self.nodes) < tree.node_count:
            points = to_points(*place(self._parent, tree.confidence[self.nodes], t, layout))
        self._points = points
        self._marked = np.searchsorted(self.nodes, marked)
        self._on_path = np.isin(self.nodes, on_paths)
        self._share = np.minimum(tree.weight[self.nodes] / tree.weight[0], 1)

    def marker_radius(self, share: np.ndarray | float) -> np.ndarray:
        """Area follows weight, above a floor that keeps every node visible."""
        least = np.clip(0.1 * self._radius / np.sqrt(len(self.nodes)), 0.6, 1.8)
        return least + (1.2 + 0.033 * self._radius) * np.sqrt(share)

    def shapes(
        self, palette: Palette, leverage: list[float], *, labelled: bool, numbered: bool
    ) -> Iterator[Shape]:
        labels = list(self._ring_labels())
        yield Ring(self._center, self._radius, INK, 0.8)
        yield from (Ring(self._center, radius, RING, 0.4) for radius, _ in labels)
        for distance, dashed in zip(leverage, (False, True), strict=False):
            radius = self._radius * float(tempered.radius(distance, self._t))
            yield Ring(self._center, radius, LEVERAGE_COLOR, 0.8, dashed)
        yield from (line(self._center - arm, self._center + arm, MUTED, 0.4) for arm in (2, 2j))
        groups = self._tree._group[self.nodes]
        edges = self._edges(palette.colors, groups)
        yield edges
        yield from (label for _, label in labels if labelled)
        yield self._markers(palette, groups)
        if numbered:
            yield from self._badges(edges, [label for _, label in labels])

    def _on_page(self, points: np.ndarray) -> np.ndarray:
        return self._center + self._radius * np.conj(1j * points)

    def _ring_labels(self) -> Iterator[tuple[float, Text]]:
        """Labels stand in the gap that the layout leaves opposite the root."""
        taken = [0.0]
        for need, (confidence, label) in enumerate(rings(self._tree._scale)):
            radius = self._radius * float(tempered.radius(confidence, self._t))
            clear = all(abs(radius - other) > _RING_FONT + 2 for other in taken)
            fits_gap = text_width(label, _RING_FONT) < 0.2 * radius + 6
            if clear and (fits_gap or need < _NEEDED_RINGS) and radius < self._radius - 0.9:
                taken.append(radius)
                place = self._center + 1j * (radius - 2)
                yield radius, Text(place, label, _RING_FONT, MUTED, centered=True, halo=True)

    def _edges(self, colors: np.ndarray, groups: np.ndarray) -> Curves:
        controls = self._on_page(geodesics(self._points[self._parent[1:]], self._points[1:]))
        tints = np.array([_tint(color) for color in colors.tolist()])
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
        colors[0], shapes[0], radii[0] = palette.of_root(self._tree), SQUARE, 0.7 * radii[0]
        # Small markers go on top of large ones, where both can be seen, and the root on top of all.
        order = np.roll(np.argsort(-self._share, kind="stable"), -1)
        parts = (self._on_page(self._points), radii, shapes, colors, self._tree.tagged[self.nodes])
        return Markers(*(part[order] for part in parts))

    def _badges(self, edges: Curves, labels: list[Text]) -> Iterator[Shape]:
        """Each number takes the free place nearest to its node, and never meets another text."""
        centers, radii = self._on_page(self._points), self.marker_radius(self._share)
        along = np.linspace(0.1, 0.9, 9)[:, None]
        bernstein = along ** np.arange(4) * (1 - along) ** np.arange(3, -1, -1) * [1, 3, 3, 1]
        on_edges = (edges.controls[-400:, None, :] * bernstein).sum(axis=2).reshape(-1)
        texts = [
            label.place + x - 0.35j * label.size
            for label in labels
            for x in np.linspace(-0.4, 0.4, 5) * text_width(label.text, label.size)
        ]
        directions = np.exp(2j * np.pi * np.arange(24) / 24)
        numbers: list[Shape] = []
        for number, node in enumerate(self._marked.tolist(), 1):
            gaps = np.repeat(_BADGE_GAPS, len(directions))
            heading = np.tile(directions, len(_BADGE_GAPS))
            places = centers[node] + (radii[node] + BADGE_RADIUS + gaps) * heading
            near = abs(centers - centers[node]) < 2 * _BADGE_GAPS[-1]
            cover = (radii[near] + BADGE_RADIUS + 1 - abs(places[:, None] - centers[near])).clip(0)
            # A leader that passes another marker would seem to point at it.
            leaders = centers[node] + (radii[node] + 1.5) * heading
            passed = abs(leaders[:, None] - centers[near]) < radii[near] + 1
            from_center = abs(places - self._center)
            cost = (
                gaps / 4
                + 4 * passed.sum(axis=1).clip(max=4)
                + 3 * cover.sum(axis=1)
                + (abs(places[:, None] - on_edges) < BADGE_RADIUS + 2).sum(axis=1)
                + 2 * (abs(from_center - self._radius) < BADGE_RADIUS + 1)
                + 1e5 * (abs(places[:, None] - texts) < 2 * BADGE_RADIUS + 1.5).any(axis=1)
                + 1e4 * (from_center > self._radius + 2 * BADGE_RADIUS + 2)
            )
            best = int(cost.argmin())
            texts.append(places[best])
            yield line(centers[node] + radii[node] * heading[best], places[best], INK, 0.5)
            numbers += badge(places[best], number)
        yield from numbers


def badge(center: complex, number: int) -> list[Shape]:
    size = 6.5 if number < 10 else 5.5
    return [
        Ring(center, BADGE_RADIUS, INK, 0.6, fill=PAPER),
        Text(center + 0.36j * size, str(number), size, centered=True, bold=True),
    ]


def geodesics(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The arcs that meet the rim at right angles, each as the 4 control points of a cubic."""
    bend = np.angle(1 - np.conj(start) * end).clip(-np.pi / 2, np.pi / 2)
    handle = (end - start) / (3 * np.cos(bend / 2) ** 2)
    turn = np.exp(1j * bend)
    return np.column_stack([start, start + handle / turn, end - handle * turn, end])


def _tint(color: str) -> str:
    """Mixed with white; unlike transparency, this survives EPS and print."""
    channels = bytes.fromhex(color[1:])
    return "#" + bytes(round(one + (255 - one) * _EDGE_TINT) for one in channels).hex()
