"""The explorer page: the files of explorer/, and the model as JSON, in one document.

All wording of rules is done here. Each node carries only the conditions that differ from its
parent's, and the script takes the nearest one for each column.
"""

import json
import math
import re
from dataclasses import dataclass
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from treecore._draw import POLYGONS
from treecore.hyperbolic import _captions
from treecore.hyperbolic._disk import Disk, heaviest
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.tree import Conditions, Merged, Paths, reading_notes

_SCRIPTS = ("geometry.js", "painter.js", "labels.js", "panel.js", "explorer.js")
_MOST_LEVELS = 12
_MOST_CLASSES = 4
# Of each tree, the heaviest edges: those that may be labelled, as the view leaves room.
_LABELLED = 60
_FRAME_HEIGHT = 640


@dataclass(frozen=True, repr=False)
class Explorer:
    """A page that shows itself in a notebook."""

    page: str

    def _repr_html_(self) -> str:
        # A frame keeps the notebook's styles and other explorers out, and this one's in.
        quoted = self.page.replace("&", "&amp;").replace("'", "&#39;").replace("<", "&lt;")
        return (
            "<iframe title='Tree explorer' sandbox='allow-scripts' "
            f"style='width:100%;height:{_FRAME_HEIGHT}px;border:0' srcdoc='{quoted}'></iframe>"
        )

    def __repr__(self) -> str:
        return "<Explorer>"


class _Table(dict[Any, int]):
    """Numbers its keys in the order in which they are first asked for."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


class _Wording:
    """Conditions by number: (column, gaps, words before its name, words after).

    ``gaps`` is 1 if it takes missing cells, and 2 if a counted row may also have one.
    """

    def __init__(self) -> None:
        self.names, self.phrases, self.conditions = _Table(), _Table(), _Table()
        self._known: dict[Merged, int] = {}

    def number(self, merged: Merged, paths: Paths) -> int:
        if merged not in self._known:
            before, after, missing = paths.brief(merged, _MOST_LEVELS)
            column = self.names[merged.column, paths.name(merged.column)]
            # Sets of levels differ far more often than the levels in them do.
            pieces = (self.phrases[piece] for piece in re.split("(?<=[{,])|(?=})", after))
            gaps = missing + (missing and merged.column in paths.columns_with_gaps)
            key = (column, gaps, self.phrases[before], *pieces)
            self._known[merged] = self.conditions[key]
        return self._known[merged]


def make_page(
    model: MonotonicTree | MonotonicEnsemble,
    disks: dict[int, Disk],
    t: float,
    layout: str,
    max_nodes: int,
    answering: dict[int, np.ndarray],
) -> str:
    trees = [disk.tree for disk in disks.values()]
    scale, palette, wording = trees[0]._scale, _captions.make_palette(trees), _Wording()
    kept_share = min(1, max_nodes / sum(tree.node_count for tree in trees))
    tree_data = [
        _tree_data(
            disk.tree, math.ceil(kept_share * disk.tree.node_count), answering.get(index), wording
        )
        | {
            "rootColor": _captions.root_color(disk.tree, palette),
            "title": _captions.tree_title(model, index),
            "leverage": _captions.leverage_rings(model, index),
        }
        for index, disk in disks.items()
    ]
    data = {
        "t": t,
        "layout": layout,
        "measure": scale.measure,
        "isRelative": scale.is_relative,
        "groups": scale.groups,
        "colors": palette.colors.tolist(),
        "shapes": palette.shapes.tolist(),
        "legend": palette.entries,
        "polygons": {
            shape: np.column_stack([corners.real, corners.imag]).round(3).tolist()
            for shape, corners in POLYGONS.items()
        },
        "rings": _captions.rings(scale),
        "note": _note(model, disks),
        "names": [name for _, name in wording.names],
        "phrases": list(wording.phrases),
        "conditions": list(wording.conditions),
        "trees": tree_data,
    }
    # With no "<" in it, no text of the user's can end the script element or open a comment.
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    folder = resources.files("treecore.hyperbolic") / "explorer"
    template, style, *scripts = (
        (folder / name).read_text(encoding="utf-8")
        for name in ("page.html", "style.css", *_SCRIPTS)
    )
    return Template(template).substitute(
        style=style,
        script="\n".join(scripts),
        data=text.replace("<", "\\u003c"),
        meaning=escape(_captions.ring_meaning(scale)),
    )


def _note(model: MonotonicTree | MonotonicEnsemble, disks: dict[int, Disk]) -> str:
    notes = _captions.ensemble_notes(model) + reading_notes(model._parts, disks, is_rounded=False)
    if isinstance(model, MonotonicTree):
        return " ".join(notes)
    if model.trees[0].measure == "increment" and model._parts.link.classes:
        notes.append("Probabilities need labelled rows: embed(model, X, y).")
    if len(disks) < len(model.trees):
        notes.append(f"This page holds {len(disks):,} of {len(model.trees):,} trees.")
    return " ".join(notes)


def _tree_data(
    tree: MonotonicTree, max_nodes: int, answering: np.ndarray | None, wording: _Wording
) -> dict[str, Any]:
    ends = [] if answering is None else answering.tolist()
    nodes, parent = heaviest(tree, max_nodes, [step for end in ends for step in tree._path(end)])
    paths = tree._conditions()
    changes = []
    ancestors: list[tuple[int, Conditions]] = [(-1, {})]
    for node, conditions in enumerate(paths.conditions(tree._nodes[nodes].tolist())):
        while ancestors[-1][0] != parent[node]:
            ancestors.pop()
        above = ancestors[-1][1]
        changed = (one for column, one in conditions.items() if above.get(column) is not one)
        changes.append([wording.number(merged, paths) for merged in changed])
        ancestors.append((node, conditions))
    return {
        "agreement": _captions.agreement(tree),
        "notes": " ".join(_captions.scale_notes([tree])),
        **_smoothing(tree),
        "nodeCount": tree.node_count,
        "sourceCount": tree._tree.node_count,
        "parent": parent.tolist(),
        "id": tree.node_ids[nodes].tolist(),
        # JSON has no infinity.
        "confidence": [
            None if one == math.inf else one for one in _short(tree.confidence[nodes], 8)
        ],
        "share": _short(tree.weight[nodes] / tree.weight[0], 3),
        "rows": tree._n_rows[nodes].tolist(),
        "group": tree._group[nodes].tolist(),
        "dashed": (tree.n_tests[nodes] > 1).astype(int).tolist(),
        "tagged": tree.tagged[nodes].astype(int).tolist(),
        "changes": changes,
        "answers": _answers(tree, nodes),
        "labelled": (1 + np.argsort(-tree._heft[nodes[1:]], kind="stable"))[:_LABELLED].tolist(),
        "rowNodes": np.searchsorted(nodes, ends).tolist(),
    }


def _smoothing(tree: MonotonicTree) -> dict[str, Any]:
    """What is added to a node's total, and to each class: one number if all get the same."""
    if tree.measure != "posterior":
        return {}
    added = tree._scale.added(tree._values)
    each = _short(added if tree.center == "prior" else added[:1], 7)
    return {"addedInAll": float(added.sum()), "added": each}


def _answers(tree: MonotonicTree, nodes: np.ndarray) -> list[Any]:
    """A text for each node; or its total weight, then (class, weight) for its heaviest classes."""
    if tree.measure != "posterior":
        return _captions.verdicts(tree, nodes)
    weights = tree._class_weights(nodes)
    rows = np.repeat(np.arange(len(nodes)), np.diff(weights.indptr))
    # A node's own class comes first, though from the prior it need not be heavy.
    is_other = weights.indices != tree._group[nodes][rows]
    order = np.lexsort((weights.indices, -weights.data, is_other, rows))
    order = order[np.arange(len(rows)) - weights.indptr[rows] < _MOST_CLASSES]
    answers = [[total] for total in _short(tree.weight[nodes], 7)]
    parts = rows[order].tolist(), weights.indices[order].tolist(), _short(weights.data[order], 7)
    for row, *pair in zip(*parts, strict=True):
        answers[row] += pair
    return answers


def _short(values: np.ndarray, digits: int) -> list[float]:
    """Rounded, so that they print briefly."""
    rounded = (float(f"{value:.{digits}g}") for value in values.tolist())
    return [int(value) if value.is_integer() and value < 1e15 else value for value in rounded]
