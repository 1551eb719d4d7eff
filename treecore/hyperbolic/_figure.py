"""A whole picture: a disk beside its rules, or a grid of disks, above a legend."""

import math

from treecore._draw import (
    FONT,
    INK,
    LINE,
    MUTED,
    PAD,
    PAGE_WIDTH,
    Palette,
    Scene,
    Text,
    add_legend,
    clip,
    count,
    wrap,
)
from treecore.hyperbolic import _captions
from treecore.hyperbolic._drawing import DiskDrawing, Request
from treecore.hyperbolic._labels import BADGE_RADIUS
from treecore.hyperbolic._legend import legend_keys, legend_notes
from treecore.hyperbolic._panel import PANEL_WIDTH, draw_panel, panel_height, write_rules

# Beyond the rim: for the rules' numbers, or for markers alone.
_MARGIN = 3 * BADGE_RADIUS + 3
_BARE_MARGIN = 6.0
_TITLE_HEIGHT = 31.0
_LEAST_RADIUS = 40.0
_NARROWEST_WITH_RULES = 400.0
_DEFAULT_RULES = 6


def compose(request: Request, width: float | None = None, height: float = math.inf) -> Scene:
    """The picture, laid out for this room. Where that is too small, it comes out larger."""
    palette = _captions.make_palette([disk.tree for disk in request.disks.values()])
    build = _single if len(request.disks) == 1 else _grid
    if width is None:
        lone = len(request.disks) == 1 and request.n_rules == 0 and not request.answering
        width = PAGE_WIDTH - PANEL_WIDTH * lone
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
    panel = PANEL_WIDTH * bool(n_rules or request.answering)
    title = ", ".join(filter(None, _captions.tree_title(request.model, index)))
    agreement = wrap(_captions.agreement(tree), width - 2 * PAD, FONT + 0.5, 3)
    top = LINE * (bool(title) + len(agreement)) + PAD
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
        rules = write_rules(tree, paths, marked)
        if request.n_rules is not None or n_tried <= 1 or panel_height(rules) <= side:
            break
    drawing = DiskDrawing(request, index, center, radius, marked)
    scene = Scene(width, top + side, center, radius, _description(request))
    scene.shapes += drawing.shapes(palette, margin, labelled=True, numbered=True)
    if title:
        title = clip(title, width - 2 * PAD, FONT + 1, bold=True)
        scene.shapes.append(
            Text(complex(width / 2, LINE), title, FONT + 1, centered=True, bold=True)
        )
    for row, text in enumerate(agreement, 1 + bool(title)):
        scene.shapes.append(Text(complex(width / 2, row * LINE), text, FONT + 0.5, centered=True))
    if marked:
        y = top + max((side - panel_height(rules)) / 2, PAD)
        scene.shapes += draw_panel(tree, palette, rules, complex(left + side, y), bool(answering))
        scene.height = max(scene.height, y + panel_height(rules))
    is_rounded = drawing.is_rounded or any(rule.is_rounded for rule in rules)
    return scene, _add_legend(scene, request, palette, [drawing], is_rounded)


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
        scene.shapes += drawing.shapes(
            palette, _BARE_MARGIN - 1, labelled=column == 0, numbered=False
        )
        title, weight = _captions.tree_title(request.model, index)
        base = center - 1j * (side / 2 + 1)
        title = clip(title, side, FONT, bold=True)
        scene.shapes.append(Text(base - 2j * LINE, title, FONT, centered=True, bold=True))
        agreement = _captions.short_agreement(request.disks[index].tree)
        for place, text, color in ((base - 1j * LINE, weight, MUTED), (base, agreement, INK)):
            scene.shapes.append(Text(place, clip(text, side, FONT), FONT, color, centered=True))
    is_rounded = any(drawing.is_rounded for drawing in drawings)
    return scene, _add_legend(scene, request, palette, drawings, is_rounded)


def _add_legend(
    scene: Scene, request: Request, palette: Palette, drawings: list[DiskDrawing], is_rounded: bool
) -> float:
    """Put the legend below the scene, and return its height."""
    if not request.legend:
        return 0
    keys = [palette.keys(), legend_keys(request, drawings)]
    return add_legend(scene, keys, legend_notes(request, drawings, is_rounded))


def _description(request: Request) -> str:
    meaning = _captions.ring_meaning(next(iter(request.disks.values())).tree._scale)
    trees = count(len(request.disks), "monotonic tree")
    return f"{trees} in the Poincaré disk. Distance from the centre shows {meaning}."
