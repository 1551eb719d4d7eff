"""Texts within a disk: the rules' numbers, and the tests of edges. Each takes a free place."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from treecore._draw import INK, MUTED, PAPER, Curves, Ring, Shape, Text, line, text_width

BADGE_RADIUS = 5.2
LABEL_FONT = 6.5
_LABEL_LINE = 7.5
# A text tries each of 24 directions from its mark, at each of these gaps.
_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)
_BADGE_GAPS = np.array([4, 8, 13, 19, 26, 35, 46, 60])
_LABEL_GAPS = np.array([3, 7, 13, 21, 32, 46, 64])
_ALONG_AN_EDGE = np.array([0.5, 0.7, 0.3, 0.85])
_ALONG_OTHERS = np.linspace(0.04, 0.96, 20)
_ALONG_A_LEADER = np.linspace(0.15, 1, 8)
# Labels avoid only so many of the heaviest edges, and of the largest markers.
_MOST_EDGES, _MOST_MARKERS = 150, 80
_HIGHEST_COST = 45
_CELLS = 200


def badge(center: complex, position: int) -> list[Shape]:
    size = 6.5 if position < 10 else 5.5
    return [
        Ring(center, BADGE_RADIUS, INK, 0.6, fill=PAPER),
        Text(center + 0.36j * size, str(position), size, centered=True, bold=True),
    ]


def on_curves(controls: np.ndarray, along: np.ndarray) -> np.ndarray:
    """Points of cubic Bézier curves, of shape (..., along)."""
    powers = np.arange(4)[:, None]
    return controls @ (along**powers * (1 - along) ** (3 - powers) * [[1], [3], [3], [1]])


@dataclass
class Room:
    """What a disk holds so far. Texts stay within ``reach`` of its centre, across and down.

    ``markers`` and ``radii`` are those of the nodes, and the heaviest ``edges`` come last.
    """

    center: complex
    radius: float
    reach: float
    markers: np.ndarray
    radii: np.ndarray
    edges: Curves
    # The middle and half the size of each text.
    _boxes: list[tuple[complex, complex]] = field(default_factory=list)
    _leaders: list[complex] = field(default_factory=list)

    def __post_init__(self) -> None:
        # How much of the edges lies above and to the left of each cell. A wide one counts more.
        controls, widths = self.edges.controls[-_MOST_EDGES:], self.edges.widths[-_MOST_EDGES:]
        across, down = self._cells(on_curves(controls, _ALONG_OTHERS).ravel())
        amounts = (0.2 + 2 * widths**2).repeat(len(_ALONG_OTHERS))
        counts = np.bincount(across * _CELLS + down, amounts, _CELLS**2).reshape(_CELLS, _CELLS)
        self._ink = counts.cumsum(axis=0).cumsum(axis=1)
        self._large = np.argsort(-self.radii, kind="stable")[:_MOST_MARKERS]

    def reserve(self, text: Text) -> None:
        """Keep clear of a centred text."""
        size = complex(text_width(text.text, text.size), text.size)
        self._boxes.append((text.place - 0.35j * text.size, size / 2))

    def badges(self, nodes: list[int]) -> Iterator[Shape]:
        """Each number takes the free place nearest to its node, and never meets another text."""
        gaps, heading = (
            one.ravel() for one in np.meshgrid(_BADGE_GAPS, _DIRECTIONS, indexing="ij")
        )
        half = (BADGE_RADIUS + 0.5) * (1 + 1j)
        numbers: list[Shape] = []
        for position, node in enumerate(nodes, 1):
            own, size = self.markers[node], self.radii[node]
            places = own + (size + BADGE_RADIUS + gaps) * heading
            near = abs(self.markers - own) < 2 * _BADGE_GAPS[-1]
            markers, radii = self.markers[near], self.radii[near]
            cover = (radii + BADGE_RADIUS + 1 - abs(places[:, None] - markers)).clip(0)
            # A leader that passes another marker would seem to point at it.
            passed = abs((own + (size + 1.5) * heading)[:, None] - markers) < radii + 1
            from_center = abs(places - self.center)
            cost = (
                gaps / 4
                + 4 * passed.sum(axis=1).clip(max=4)
                + 3 * cover.sum(axis=1)
                + self._edges_under(places, half + 1 + 1j)
                + 2 * (abs(from_center - self.radius) < BADGE_RADIUS + 1)
                + 1e5 * self._meets_text(places, half)
                + 1e4 * (from_center > self.radius + 2 * BADGE_RADIUS + 2)
            )
            best = int(cost.argmin())
            yield self._lead(own + size * heading[best], places[best], INK)
            self._boxes.append((places[best], half))
            numbers += badge(places[best], position)
        yield from numbers

    def shows(self, edge: np.ndarray) -> bool:
        """Whether some of the edge is clear of the markers, for a leader to point at."""
        return not self._is_covered(on_curves(edge, _ALONG_AN_EDGE)).all()

    def label(self, edge: np.ndarray, lines: list[str]) -> list[Shape]:
        """The lines beside an edge, with a leader to it; nothing where they would hide too much."""
        width = max(text_width(text, LABEL_FONT) for text in lines)
        half = complex(width + 2, _LABEL_LINE * len(lines) + 2) / 2
        grids = np.meshgrid(np.arange(len(_ALONG_AN_EDGE)), _LABEL_GAPS, _DIRECTIONS, indexing="ij")
        choice, gaps, heading = (one.ravel() for one in grids)
        marks = on_curves(edge, _ALONG_AN_EDGE)
        ends = marks[choice] + gaps * heading
        # The leader ends on the side or the corner of the text that faces it.
        sides = (2 * heading.real).clip(-1, 1), (2 * heading.imag).clip(-1, 1)
        places = ends + half.real * sides[0] + 1j * half.imag * sides[1]
        is_inside = _within(places - self.center, self.reach * (1 + 1j) - half)
        free = np.flatnonzero(is_inside & ~self._meets_text(places, half + 1 + 1j))
        if not len(free):
            return []
        choice, gaps, ends, places = choice[free], gaps[free], ends[free], places[free]

        markers, radii = self.markers[self._large], self.radii[self._large]
        hidden = _within(places[:, None] - markers, half + radii * (1 + 1j))
        leaders = marks[choice, None] + (ends - marks[choice])[:, None] * _ALONG_A_LEADER
        away = places - self.center
        farthest = np.hypot(abs(away.real) + half.real, abs(away.imag) + half.imag)
        nearest = np.hypot(
            (abs(away.real) - half.real).clip(0), (abs(away.imag) - half.imag).clip(0)
        )
        cost = (
            gaps / 3
            + choice
            + 20 * self._is_covered(marks)[choice]
            + 15 * _within(away, half + 3 + 3j)
            + 3 * self._is_covered(leaders.ravel()).reshape(leaders.shape).sum(axis=1)
            + hidden @ (4 + 6 * radii)
            + 2 * self._edges_under(places, half + 1 + 1j).clip(max=20)
            + 18 * ((nearest < self.radius) & (farthest > self.radius))
            + 1e3 * _within(places[:, None] - np.array(self._leaders, complex), half).any(axis=1)
            + 1e3 * self._meets_text(leaders.ravel(), 0j).reshape(leaders.shape).any(axis=1)
        )
        if cost[best := int(cost.argmin())] > _HIGHEST_COST:
            return []
        self._boxes.append((places[best], half))
        mark = marks[choice[best]]
        first = places[best] + 1j * (0.36 * LABEL_FONT - _LABEL_LINE * (len(lines) - 1) / 2)
        return [
            self._lead(mark, ends[best], MUTED),
            Ring(mark, 0.6, MUTED, 0.3, fill=MUTED),
            *(
                Text(first + 1j * _LABEL_LINE * row, text, LABEL_FONT, centered=True, halo=True)
                for row, text in enumerate(lines)
            ),
        ]

    def _cells(self, points: np.ndarray) -> np.ndarray:
        shares = (points - self.center) / (2 * self.reach) + (0.5 + 0.5j)
        return (_CELLS * np.array([shares.real, shares.imag])).astype(np.intp).clip(0, _CELLS - 1)

    def _edges_under(self, places: np.ndarray, half: complex) -> np.ndarray:
        (left, top), (right, bottom) = self._cells(places - half), self._cells(places + half)
        ink = self._ink
        return ink[right, bottom] - ink[left, bottom] - ink[right, top] + ink[left, top]

    def _is_covered(self, points: np.ndarray) -> np.ndarray:
        distances = abs(points[:, None] - self.markers[self._large])
        return (distances < self.radii[self._large] + 0.7).any(axis=1)

    def _lead(self, start: complex, end: complex, color: str) -> Shape:
        self._leaders += (start + (end - start) * _ALONG_A_LEADER).tolist()
        return line(start, end, color, 0.5 if color == INK else 0.35)

    def _meets_text(self, places: np.ndarray, half: complex) -> np.ndarray:
        middles, halves = np.array(self._boxes, complex).reshape(-1, 2).T
        return _within(places[:, None] - middles, halves + half).any(axis=1)


def _within(offsets: np.ndarray, half: np.ndarray | complex) -> np.ndarray:
    return (abs(offsets.real) < half.real) & (abs(offsets.imag) < half.imag)
