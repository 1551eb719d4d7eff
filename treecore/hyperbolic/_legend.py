"""The keys and notes below a picture of disks."""

from functools import partial

import numpy as np

from treecore._draw import CIRCLE, MUTED, SQUARE, Glyph, Key, line, marker, number
from treecore.hyperbolic import _captions
from treecore.hyperbolic._drawing import LEVERAGE_COLOR, DiskDrawing, Request
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.tree import reading_notes

_KEY_COLOR = "#a6a6a6"


def legend_keys(request: Request, drawings: list[DiskDrawing]) -> list[Key]:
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
            (stroke(LEVERAGE_COLOR, False), "κ"),
            (stroke(LEVERAGE_COLOR, True), "ψ* (α = κ/ψ*)"),
        ]
    return keys


def legend_notes(request: Request, drawings: list[DiskDrawing], is_rounded: bool) -> list[str]:
    disks = list(request.disks.values())
    tree, model = disks[0].tree, request.model
    rings = f"Rings: {_captions.ring_meaning(tree._scale)}"
    if tree.measure == "mean" and len(disks) == 1:
        rings += f" ({number(tree.value[0, 0], 4)})"
    notes = [rings + (f", at t\xa0=\xa0{request.t:g}." if request.t != 1 else ".")]
    notes += _captions.scale_notes([disk.tree for disk in disks])
    if len(disks) > 1:
        notes.append("Each monotonic tree is compared with its own source tree.")
    notes += _captions.ensemble_notes(model)
    notes += reading_notes(model._parts, request.disks, is_rounded)
    if request.layout == "sarkar":
        error = np.mean([disk.error for disk in disks])
        notes.append(f"Sarkar layout: nodes fall {error:.1f}% short of their confidence.")
    left_out = []
    if isinstance(model, MonotonicEnsemble) and len(disks) < len(model.trees):
        left_out.append(f"Shown are {len(disks):,} of {len(model.trees):,} trees.")
    n_drawn = sum(len(drawing.nodes) for drawing in drawings)
    if n_drawn < (n_nodes := sum(disk.tree.node_count for disk in disks)):
        left_out.append(f"The heaviest {n_drawn:,} of {n_nodes:,} nodes.")
    if request.answering and len(disks) > 1:
        notes.append("Dark edges: the row's path.")
    return [" ".join(part) for part in (notes, left_out) if part]
