"""The rules that are written out beside a disk."""

from dataclasses import dataclass

import numpy as np

from treecore._draw import (
    FAINT,
    FONT,
    LINE,
    MUTED,
    PAD,
    Palette,
    Shape,
    Text,
    clip,
    line,
    marker,
    text_width,
)
from treecore.hyperbolic import _captions
from treecore.hyperbolic._labels import BADGE_RADIUS, badge
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.tree import Paths, Phrase

PANEL_WIDTH = 180.0
_TEXT_LEFT, _HANG = 2 * BADGE_RADIUS + 5, 6.0
_RULE_GAP, _HEADING_HEIGHT, _FOOT_HEIGHT = 6.0, 14.0, 14.0
_MOST_CONDITIONS = 10
_MOST_LEVELS = 6


@dataclass(frozen=True)
class Rule:
    """A node's conditions as lines, each with its indent."""

    node: int
    lines: list[tuple[float, str]]
    is_rounded: bool


def write_rules(tree: MonotonicTree, paths: Paths, nodes: list[int]) -> list[Rule]:
    rules = []
    room = PANEL_WIDTH - _TEXT_LEFT - PAD - _HANG
    for node, conditions in zip(nodes, paths.conditions(tree._nodes[nodes].tolist()), strict=True):
        phrases = [Phrase.of(merged, paths, _MOST_LEVELS) for merged in conditions.values()]
        texts = [phrase.lines(room, FONT, 4) for phrase in phrases] or [["all rows"]]
        if len(texts) > _MOST_CONDITIONS:
            shown = _MOST_CONDITIONS - 1
            texts[shown:] = [[f"and {len(texts) - shown} more conditions"]]
        lines = [(_HANG * (place > 0), part) for text in texts for place, part in enumerate(text)]
        rules.append(Rule(node, lines, any(phrase.is_rounded for phrase in phrases)))
    return rules


def panel_height(rules: list[Rule]) -> float:
    heights = (_RULE_GAP + LINE * (1 + len(rule.lines)) + 1 for rule in rules)
    return _HEADING_HEIGHT + sum(heights) + _FOOT_HEIGHT


def draw_panel(
    tree: MonotonicTree, palette: Palette, rules: list[Rule], corner: complex, starts_with_row: bool
) -> list[Shape]:
    heading = "Strongest rules"
    if starts_with_row:
        heading = "The row's rule" + ", then the strongest" * (len(rules) > 1)
    shapes: list[Shape] = [
        Text(corner + 1j * (FONT + 1), heading, FONT + 1, bold=True),
        line(corner + 12j, corner + 12j + PANEL_WIDTH - PAD, FAINT, 0.5),
    ]
    nodes = np.array([rule.node for rule in rules])
    words = zip(
        rules, _captions.verdicts(tree, nodes), _captions.evidence(tree, nodes), strict=True
    )
    place = corner + complex(_TEXT_LEFT, _HEADING_HEIGHT)
    for position, (rule, name, evidence) in enumerate(words, 1):
        place += 1j * (_RULE_GAP + LINE - 1)
        middle, group = place - 0.36j * FONT, tree._group[rule.node]
        shapes += badge(middle - _TEXT_LEFT + BADGE_RADIUS + 1, position)
        shapes.append(marker(middle + 3, 2.8, palette.shapes[group], palette.colors[group], False))
        room = PANEL_WIDTH - _TEXT_LEFT - PAD - 13 - text_width(evidence, FONT)
        name = clip(name, room, FONT, bold=True)
        shapes.append(Text(place + 9, name, FONT, bold=True))
        shapes.append(Text(place + 13 + text_width(name, FONT, True), evidence, FONT, MUTED))
        place += 2j
        for indent, text in rule.lines:
            place += 1j * LINE
            shapes.append(Text(place + indent, text, FONT))
    ways = ["weighted"] * tree._is_weighted + ["smoothed"] * bool(tree._scale.smoothing)
    if ways and tree.measure == "posterior":
        place += 1j * (_FOOT_HEIGHT - 2)
        shapes.append(Text(place, f"Percentages are {' and '.join(ways)}.", FONT, MUTED))
    return shapes
