"""A whole picture: a disk beside its rules, or a grid of disks, above a legend."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from treecore.hyperbolic import _captions
from treecore.hyperbolic._captions import Palette
from treecore.hyperbolic._conditions import Paths
from treecore.hyperbolic._disk import Disk
from treecore.hyperbolic._draw import BADGE_RADIUS, LEVERAGE_COLOR, DiskDrawing, badge
from treecore.hyperbolic._monotonic import MonotonicEnsemble, MonotonicTree
from treecore.hyperbolic._scene import (
    CIRCLE,
    MUTED,
    RING,
    SQUARE,
    Scene,
    Shape,
    Text,
    clip,
    line,
    marker,
    text_width,
    wrap,
)
from treecore.hyperbolic._words import count, number

# The text width of a two-column paper: 7 inches.
PAGE_WIDTH = 504.0
_FONT, _LINE = 7.0, 9.0
_PAD = 3.0
# Beyond the rim: for the rules' numbers, or for markers alone.
_MARGIN = 3 * BADGE_RADIUS + 3
_BARE_MARGIN = 6.0
_TITLE_HEIGHT = 22.0
_LEGEND_LINE = 12.0
_PANEL_WIDTH = 180.0
_TEXT_LEFT, _HANG = 2 * BADGE_RADIUS + 5, 6.0
_RULE_GAP, _HEADING_HEIGHT = 6.0, 14.0
_LEAST_RADIUS = 40.0
_NARROWEST_WITH_RULES = 400.0
_DEFAULT_RULES = 6
_MOST_CONDITIONS = 10
_MOST_LEVELS = 6
_KEY_COLOR = "#a6a6a6"

# The picture of a legend entry, given its centre.
Glyph = Callable[[complex], Shape]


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
    top = _LINE * bool(title)
    margin = _MARGIN if panel else _BARE_MARGIN
    radius = max(min(width - panel, height - top) / 2 - margin, _LEAST_RADIUS)
    side = 2 * (radius + margin)
    width = max(width, side + panel)
    left = (width - panel - side) / 2
    center = complex(left + side / 2, top + side / 2)

    paths = Paths(tree._tree, tree._source._schema)
    answering = list(request.answering.values())
    for n_tried in range(n_rules, -1, -1):
        marked = list(dict.fromkeys(answering + tree.strongest(n_tried).tolist()))
        rules = [_rule_lines(tree, paths, node) for node in marked]
        if request.n_rules is not None or n_tried <= 1 or _panel_height(rules) <= side:
            break
    drawing = DiskDrawing(
        disk, request.t, request.layout, center, radius, request.max_nodes, marked
    )
    scene = Scene(width, top + side, center, radius, _description(request))
    leverage = _captions.leverage_rings(request.model, index)
    scene.shapes += drawing.shapes(palette, leverage, labelled=True, numbered=True)
    if title:
        title = clip(title, side, _FONT + 1, bold=True)
        scene.shapes.append(
            Text(complex(center.real, _LINE), title, _FONT + 1, centered=True, bold=True)
        )
    if marked:
        y = top + max((side - _panel_height(rules)) / 2, _PAD)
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
    scene = Scene(width, n_rows * pitch.imag + _PAD, first, radius, _description(request))
    drawings = []
    for cell, (index, disk) in enumerate(request.disks.items()):
        row, column = divmod(cell, n_columns)
        center = first + complex(column * pitch.real, row * pitch.imag)
        marked = [request.answering[index]] if request.answering else []
        drawing = DiskDrawing(
            disk, request.t, request.layout, center, radius, request.max_nodes // n_disks, marked
        )
        drawings.append(drawing)
        leverage = _captions.leverage_rings(request.model, index)
        scene.shapes += drawing.shapes(palette, leverage, labelled=column == 0, numbered=False)
        title, weight = _captions.tree_title(request.model, index)
        base = center - 1j * (side / 2 + 1)
        title = clip(title, side, _FONT, bold=True)
        scene.shapes.append(Text(base - 1j * _LINE, title, _FONT, centered=True, bold=True))
        scene.shapes.append(Text(base, clip(weight, side, _FONT), _FONT, MUTED, centered=True))
    return scene, _add_legend(scene, request, palette, drawings)


def _rule_lines(tree: MonotonicTree, paths: Paths, node: int) -> list[tuple[float, str]]:
    """The node's conditions as lines, each with its indent."""
    [conditions] = paths.conditions([int(tree._nodes[node])])
    texts = []
    for column, merged in conditions.items():
        before, after, missing = paths.brief(merged, _MOST_LEVELS)
        name = clip(paths.name(column), _PANEL_WIDTH, _FONT)
        gap = " or missing" if missing and column in paths.columns_with_gaps else ""
        texts.append(before + name + after + gap)
    if len(texts) > _MOST_CONDITIONS:
        shown = _MOST_CONDITIONS - 1
        texts[shown:] = [f"and {len(texts) - shown} more conditions"]
    room = _PANEL_WIDTH - _TEXT_LEFT - _PAD
    return [
        (_HANG * (place > 0), part)
        for text in texts or ["all rows"]
        for place, part in enumerate(wrap(text, room, _FONT, _HANG, 4))
    ]


def _panel_height(rules: list[list[tuple[float, str]]]) -> float:
    return _HEADING_HEIGHT + sum(_RULE_GAP + _LINE * (1 + len(lines)) + 1 for lines in rules)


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
        Text(corner + 1j * (_FONT + 1), heading, _FONT + 1, bold=True),
        line(corner + 12j, corner + 12j + _PANEL_WIDTH - _PAD, RING, 0.5),
    ]
    place = corner + complex(_TEXT_LEFT, _HEADING_HEIGHT)
    for position, (node, lines) in enumerate(zip(nodes, rules, strict=True), 1):
        place += 1j * (_RULE_GAP + _LINE - 1)
        middle, group = place - 0.36j * _FONT, tree._group[node]
        shapes += badge(middle - _TEXT_LEFT + BADGE_RADIUS + 1, position)
        shapes.append(marker(middle + 3, 2.8, palette.shapes[group], palette.colors[group], False))
        name, evidence = _captions.verdict(tree, node), _captions.evidence(tree, node)
        room = _PANEL_WIDTH - _TEXT_LEFT - _PAD - 13 - text_width(evidence, _FONT)
        name = clip(name, room, _FONT, bold=True)
        shapes.append(Text(place + 9, name, _FONT, bold=True))
        shapes.append(Text(place + 13 + text_width(name, _FONT, True), evidence, _FONT, MUTED))
        place += 2j
        for indent, text in lines:
            place += 1j * _LINE
            shapes.append(Text(place + indent, text, _FONT))
    return shapes


def _add_legend(
    scene: Scene, request: Request, palette: Palette, drawings: list[DiskDrawing]
) -> float:
    """Put the legend below the scene, and return its height."""
    if not request.legend:
        return 0
    before = scene.height
    classes: list[tuple[Glyph, str]] = [
        (partial(marker, radius=3.2, shape=shape, color=color, outlined=False), name)
        for name, color, shape in palette.entries
    ]
    room = scene.width - 2 * _PAD
    notes = [part for note in _notes(request, drawings) for part in wrap(note, room, _FONT, 0, 4)]
    _flow(scene, classes)
    _flow(scene, _keys(request, drawings))
    for note in notes:
        scene.height += _LINE + 1
        place = complex(scene.width / 2, scene.height - 1)
        scene.shapes.append(Text(place, note, _FONT, MUTED, centered=True))
    scene.height += 2 * _PAD
    return scene.height - before


def _flow(scene: Scene, entries: list[tuple[Glyph, str]]) -> None:
    """Entries side by side in centred lines."""
    glyph_width, gap, room = 16.0, 7.0, scene.width - 2 * _PAD
    lines: list[list[tuple[Glyph, str, float]]] = [[]]
    for glyph, text in entries:
        text = clip(text, min(room - glyph_width - gap, 220), _FONT)
        width = glyph_width + text_width(text, _FONT) + gap
        if sum(entry[2] for entry in lines[-1]) + width > room:
            lines.append([])
        lines[-1].append((glyph, text, width))
    for row in lines:
        x = (scene.width - sum(entry[2] for entry in row) + gap) / 2
        y = scene.height + _LEGEND_LINE / 2
        for glyph, text, width in row:
            scene.shapes.append(glyph(complex(x + glyph_width / 2 - 1, y)))
            scene.shapes.append(Text(complex(x + glyph_width, y + 0.36 * _FONT), text, _FONT))
            x += width
        scene.height += _LEGEND_LINE


def _keys(request: Request, drawings: list[DiskDrawing]) -> list[tuple[Glyph, str]]:
    def dot(radius: float, shape: int = CIRCLE, outlined: bool = False) -> Glyph:
        return partial(marker, radius=radius, shape=shape, color=_KEY_COLOR, outlined=outlined)

    def stroke(color: str, dashed: bool) -> Glyph:
        return lambda center: line(center - 6, center + 6, color, 0.9, dashed)

    trees = [disk.tree for disk in request.disks.values()]
    keys: list[tuple[Glyph, str]] = [(dot(3.4, SQUARE), "root")]
    for share, noun in ((0.01, ""), (0.25, " of the weight")):
        keys.append((dot(float(drawings[0].marker_radius(share))), f"{share:.0%}{noun}"))
    if any(tree.tagged.any() for tree in trees):
        keys.append((dot(3, outlined=True), "some rows stop here"))
    if any((tree.n_tests > 1).any() for tree in trees):
        keys.append((stroke(MUTED, True), "several tests"))
    if _captions.leverage_rings(request.model, 0):
        keys += [
            (stroke(LEVERAGE_COLOR, False), "κ"),
            (stroke(LEVERAGE_COLOR, True), "ψ* (α = κ/ψ*)"),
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
