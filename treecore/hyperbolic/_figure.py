"""A whole picture: a disk beside its rules, or a grid of disks, above a legend."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from treecore._draw import (
    CIRCLE,
    FAINT,
    FONT,
    GREEN,
    INK,
    LINE,
    MUTED,
    PAD,
    PAGE_WIDTH,
    PAPER,
    SQUARE,
    Curves,
    Glyph,
    Key,
    Markers,
    Palette,
    Ring,
    Scene,
    Shape,
    Text,
    add_legend,
    clip,
    count,
    line,
    marker,
    number,
    text_width,
    tint,
    wrap,
)
from treecore.hyperbolic import _captions, tempered
from treecore.hyperbolic._disk import Disk, heaviest, lay_out, to_points
from treecore.hyperbolic._monotonic import MonotonicEnsemble, MonotonicTree
from treecore.tree import Paths

_BADGE_RADIUS = 5.2
_LEVERAGE_COLOR = GREEN
_RING_FONT = 6.5
_NEEDED_RINGS = 5
# A number tries 24 directions from its node, at each of these gaps.
_BADGE_GAPS = (4, 8, 13, 19, 26, 35, 46, 60)

# Beyond the rim: for the rules' numbers, or for markers alone.
_MARGIN = 3 * _BADGE_RADIUS + 3
_BARE_MARGIN = 6.0
_TITLE_HEIGHT = 22.0
_PANEL_WIDTH = 180.0
_TEXT_LEFT, _HANG = 2 * _BADGE_RADIUS + 5, 6.0
_RULE_GAP, _HEADING_HEIGHT = 6.0, 14.0
_LEAST_RADIUS = 40.0
_NARROWEST_WITH_RULES = 400.0
_DEFAULT_RULES = 6
_MOST_CONDITIONS = 10
_MOST_LEVELS = 6
_KEY_COLOR = "#a6a6a6"


@dataclass(frozen=True)
class Request:
    """The disks to show, by their trees' numbers, and the node in each that answers a given row."""

    model: MonotonicTree | MonotonicEnsemble
    disks: dict[int, Disk]
    t: float
    layout: str
    n_rules: int | None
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
        self._share = np.minimum(tree.weight[self.nodes] / tree.weight[0], 1)

    def marker_radius(self, share: np.ndarray | float) -> np.ndarray:
        """Area follows weight, above a floor that keeps every node visible."""
        least = np.clip(0.1 * self._radius / np.sqrt(len(self.nodes)), 0.6, 1.8)
        return least + (1.2 + 0.033 * self._radius) * np.sqrt(np.asarray(share))

    def shapes(self, palette: Palette, *, labelled: bool, numbered: bool) -> Iterator[Shape]:
        labels = list(self._ring_labels())
        yield Ring(self._center, self._radius, INK, 0.8)
        yield from (Ring(self._center, radius, FAINT, 0.4) for radius, _ in labels)
        for distance, dashed in zip(self._leverage, (False, True), strict=False):
            radius = self._radius * float(tempered.radius(distance, self._t))
            yield Ring(self._center, radius, _LEVERAGE_COLOR, 0.8, dashed)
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
        for position, node in enumerate(self._marked.tolist(), 1):
            gaps = np.repeat(_BADGE_GAPS, len(directions))
            heading = np.tile(directions, len(_BADGE_GAPS))
            places = centers[node] + (radii[node] + _BADGE_RADIUS + gaps) * heading
            near = abs(centers - centers[node]) < 2 * _BADGE_GAPS[-1]
            cover = (radii[near] + _BADGE_RADIUS + 1 - abs(places[:, None] - centers[near])).clip(0)
            # A leader that passes another marker would seem to point at it.
            leaders = centers[node] + (radii[node] + 1.5) * heading
            passed = abs(leaders[:, None] - centers[near]) < radii[near] + 1
            from_center = abs(places - self._center)
            cost = (
                gaps / 4
                + 4 * passed.sum(axis=1).clip(max=4)
                + 3 * cover.sum(axis=1)
                + (abs(places[:, None] - on_edges) < _BADGE_RADIUS + 2).sum(axis=1)
                + 2 * (abs(from_center - self._radius) < _BADGE_RADIUS + 1)
                + 1e5 * (abs(places[:, None] - texts) < 2 * _BADGE_RADIUS + 1.5).any(axis=1)
                + 1e4 * (from_center > self._radius + 2 * _BADGE_RADIUS + 2)
            )
            best = int(cost.argmin())
            texts.append(places[best])
            yield line(centers[node] + radii[node] * heading[best], places[best], INK, 0.5)
            numbers += badge(places[best], position)
        yield from numbers


def badge(center: complex, position: int) -> list[Shape]:
    size = 6.5 if position < 10 else 5.5
    return [
        Ring(center, _BADGE_RADIUS, INK, 0.6, fill=PAPER),
        Text(center + 0.36j * size, str(position), size, centered=True, bold=True),
    ]


def geodesics(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The arcs that meet the rim at right angles, each as the 4 control points of a cubic."""
    bend = np.angle(1 - np.conj(start) * end).clip(-np.pi / 2, np.pi / 2)
    handle = (end - start) / (3 * np.cos(bend / 2) ** 2)
    turn = np.exp(1j * bend)
    return np.column_stack([start, start + handle / turn, end - handle * turn, end])


def compose(request: Request, width: float | None = None, height: float = math.inf) -> Scene:
    """The picture, laid out for this room. Where that is too small, it comes out larger."""
    palette = _captions.make_palette([disk.tree for disk in request.disks.values()])
    build = _single if len(request.disks) == 1 else _grid
    if width is None:
        lone = len(request.disks) == 1 and request.n_rules == 0 and not request.answering
        width = PAGE_WIDTH - _PANEL_WIDTH * lone
    width = max(width, 2 * (_LEAST_RADIUS + _MARGIN) + 60)
    scene, legend_height = build(request, palette, width, height)
    if scene.height > height:
        scene, _ = build(request, palette, width, height - legend_height)
    return scene


def _single(request: Request, palette: Palette, width: float, height: float) -> tuple[Scene, float]:
    [(index, disk)] = request.disks.items()
    tree, n_rules = disk.tree, request.n_rules
    if n_rules is None:
        n_rules = _DEFAULT_RULES * (width >= _NARROWEST_WITH_RULES and not request.answering)
    panel = _PANEL_WIDTH * bool(n_rules or request.answering)
    title = ", ".join(filter(None, _captions.tree_title(request.model, index)))
    top = LINE * bool(title)
    margin = _MARGIN if panel else _BARE_MARGIN
    radius = max(min(width - panel, height - top) / 2 - margin, _LEAST_RADIUS)
    side = 2 * (radius + margin)
    width = max(width, side + panel)
    left = (width - panel - side) / 2
    center = complex(left + side / 2, top + side / 2)

    paths = tree._conditions()
    answering = list(request.answering.values())
    for n_tried in range(n_rules, -1, -1):
        marked = list(dict.fromkeys(answering + tree.strongest(n_tried).tolist()))
        rules = [_rule_lines(tree, paths, node) for node in marked]
        if request.n_rules is not None or n_tried <= 1 or _panel_height(rules) <= side:
            break
    drawing = DiskDrawing(request, index, center, radius, marked)
    scene = Scene(width, top + side, center, radius, _description(request))
    scene.shapes += drawing.shapes(palette, labelled=True, numbered=True)
    if title:
        title = clip(title, side, FONT + 1, bold=True)
        scene.shapes.append(
            Text(complex(center.real, LINE), title, FONT + 1, centered=True, bold=True)
        )
    if marked:
        y = top + max((side - _panel_height(rules)) / 2, PAD)
        scene.shapes += _panel(
            tree, palette, marked, rules, complex(left + side, y), bool(answering)
        )
        scene.height = max(scene.height, y + _panel_height(rules))
    return scene, _add_legend(scene, request, palette, [drawing])


def _grid(request: Request, palette: Palette, width: float, height: float) -> tuple[Scene, float]:
    n_disks = len(request.disks)

    def side_with(n_columns: int) -> float:
        return min(width / n_columns, height / math.ceil(n_disks / n_columns) - _TITLE_HEIGHT)

    n_columns = n_disks if n_disks < 4 else 2 if n_disks == 4 else 3 if n_disks < 10 else 4
    if height < math.inf:
        n_columns = max(range(1, n_disks + 1), key=side_with)
    side = max(side_with(n_columns), 2 * (_LEAST_RADIUS + _BARE_MARGIN))
    width = max(width, n_columns * side)
    radius, pitch = side / 2 - _BARE_MARGIN, complex(width / n_columns, side + _TITLE_HEIGHT)
    first = complex(pitch.real / 2, _TITLE_HEIGHT + side / 2)
    n_rows = math.ceil(n_disks / n_columns)
    scene = Scene(width, n_rows * pitch.imag + PAD, first, radius, _description(request))
    drawings = []
    for cell, index in enumerate(request.disks):
        row, column = divmod(cell, n_columns)
        center = first + complex(column * pitch.real, row * pitch.imag)
        marked = [request.answering[index]] if request.answering else []
        drawing = DiskDrawing(request, index, center, radius, marked)
        drawings.append(drawing)
        scene.shapes += drawing.shapes(palette, labelled=column == 0, numbered=False)
        title, weight = _captions.tree_title(request.model, index)
        base = center - 1j * (side / 2 + 1)
        title = clip(title, side, FONT, bold=True)
        scene.shapes.append(Text(base - 1j * LINE, title, FONT, centered=True, bold=True))
        scene.shapes.append(Text(base, clip(weight, side, FONT), FONT, MUTED, centered=True))
    return scene, _add_legend(scene, request, palette, drawings)


def _rule_lines(tree: MonotonicTree, paths: Paths, node: int) -> list[tuple[float, str]]:
    """The node's conditions as lines, each with its indent."""
    [conditions] = paths.conditions([int(tree._nodes[node])])
    texts = []
    for column, merged in conditions.items():
        before, after, missing = paths.brief(merged, _MOST_LEVELS)
        name = clip(paths.name(column), _PANEL_WIDTH, FONT)
        gap = " or missing" if missing and column in paths.columns_with_gaps else ""
        texts.append(before + name + after + gap)
    if len(texts) > _MOST_CONDITIONS:
        shown = _MOST_CONDITIONS - 1
        texts[shown:] = [f"and {len(texts) - shown} more conditions"]
    room = _PANEL_WIDTH - _TEXT_LEFT - PAD
    return [
        (_HANG * (place > 0), part)
        for text in texts or ["all rows"]
        for place, part in enumerate(wrap(text, room, FONT, _HANG, 4))
    ]


def _panel_height(rules: list[list[tuple[float, str]]]) -> float:
    return _HEADING_HEIGHT + sum(_RULE_GAP + LINE * (1 + len(lines)) + 1 for lines in rules)


def _panel(
    tree: MonotonicTree,
    palette: Palette,
    nodes: list[int],
    rules: list[list[tuple[float, str]]],
    corner: complex,
    starts_with_row: bool,
) -> list[Shape]:
    heading = "Strongest rules"
    if starts_with_row:
        heading = "The row's rule" + ", then the strongest" * (len(nodes) > 1)
    shapes: list[Shape] = [
        Text(corner + 1j * (FONT + 1), heading, FONT + 1, bold=True),
        line(corner + 12j, corner + 12j + _PANEL_WIDTH - PAD, FAINT, 0.5),
    ]
    place = corner + complex(_TEXT_LEFT, _HEADING_HEIGHT)
    for position, (node, lines) in enumerate(zip(nodes, rules, strict=True), 1):
        place += 1j * (_RULE_GAP + LINE - 1)
        middle, group = place - 0.36j * FONT, tree._group[node]
        shapes += badge(middle - _TEXT_LEFT + _BADGE_RADIUS + 1, position)
        shapes.append(marker(middle + 3, 2.8, palette.shapes[group], palette.colors[group], False))
        name, evidence = _captions.verdict(tree, node), _captions.evidence(tree, node)
        room = _PANEL_WIDTH - _TEXT_LEFT - PAD - 13 - text_width(evidence, FONT)
        name = clip(name, room, FONT, bold=True)
        shapes.append(Text(place + 9, name, FONT, bold=True))
        shapes.append(Text(place + 13 + text_width(name, FONT, True), evidence, FONT, MUTED))
        place += 2j
        for indent, text in lines:
            place += 1j * LINE
            shapes.append(Text(place + indent, text, FONT))
    return shapes


def _add_legend(
    scene: Scene, request: Request, palette: Palette, drawings: list[DiskDrawing]
) -> float:
    """Put the legend below the scene, and return its height."""
    if not request.legend:
        return 0
    keys = [palette.keys(), _keys(request, drawings)]
    return add_legend(scene, keys, _notes(request, drawings))


def _keys(request: Request, drawings: list[DiskDrawing]) -> list[Key]:
    def dot(radius: float, shape: int = CIRCLE, outlined: bool = False) -> Glyph:
        return partial(marker, radius=radius, shape=shape, color=_KEY_COLOR, outlined=outlined)

    def stroke(color: str, dashed: bool) -> Glyph:
        return lambda center: line(center - 6, center + 6, color, 0.9, dashed)

    trees = [disk.tree for disk in request.disks.values()]
    keys: list[Key] = [(dot(3.4, SQUARE), "root")]
    for share, noun in ((0.01, ""), (0.25, " of the weight")):
        keys.append((dot(float(drawings[0].marker_radius(share))), f"{share:.0%}{noun}"))
    if any(tree.tagged.any() for tree in trees):
        keys.append((dot(3, outlined=True), "some rows stop here"))
    if any((tree.n_tests > 1).any() for tree in trees):
        keys.append((stroke(MUTED, True), "several tests"))
    if _captions.leverage_rings(request.model, 0):
        keys += [
            (stroke(_LEVERAGE_COLOR, False), "κ"),
            (stroke(_LEVERAGE_COLOR, True), "ψ* (α = κ/ψ*)"),
        ]
    return keys


def _notes(request: Request, drawings: list[DiskDrawing]) -> list[str]:
    disks = list(request.disks.values())
    tree, model = disks[0].tree, request.model
    rings = f"Rings: {_captions.ring_meaning(tree._scale)}"
    if tree.measure == "mean" and len(disks) == 1:
        rings += f" ({number(tree.value[0, 0], 4)})"
    notes = [rings + (f", at t\xa0=\xa0{request.t:g}." if request.t != 1 else ".")]
    if request.layout == "sarkar":
        error = np.mean([disk.error for disk in disks])
        notes.append(f"Sarkar layout: nodes fall {error:.1f}% short of their confidence.")
    if isinstance(model, MonotonicEnsemble) and len(disks) < len(model.trees):
        notes.append(f"Shown are {len(disks):,} of {len(model.trees):,} trees.")
    n_drawn = sum(len(drawing.nodes) for drawing in drawings)
    if n_drawn < (n_nodes := sum(disk.tree.node_count for disk in disks)):
        notes.append(f"The heaviest {n_drawn:,} of {n_nodes:,} nodes.")
    if request.answering and len(disks) > 1:
        notes.append("Dark edges: the row's path.")
    return [" ".join(notes)]


def _description(request: Request) -> str:
    meaning = _captions.ring_meaning(next(iter(request.disks.values())).tree._scale)
    trees = count(len(request.disks), "monotonic tree")
    return f"{trees} in the Poincaré disk. Distance from the centre shows {meaning}."
