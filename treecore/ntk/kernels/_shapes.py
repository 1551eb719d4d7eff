"""The shapes of trees, as the tables that simd/ntk/kernel.h describes.

A shape is kept as leaf masses, the count of leaves at depth d times 2^-d, since 2^d overflows.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from treecore._core.options import bad_option, check_int, check_real, is_int
from treecore._ext.ntk._tangent_kernel import Plan
from treecore.tree import Tree, arrays_of

# A name, leaf counts by depth, weights of oblivious trees by their features, or a tree.
Shape = str | dict[Any, Any] | Tree

# A power multiplies rounding errors by the depth, and float32 has two digits left here.
DEEPEST = 100_000
NAMES = ("perfect", "oblivious", "rule", "list", "subsets")
# A term this small beside a shallower one changes no bit, as its base is at most 1.
_NEGLIGIBLE = 1e-18
_LONGEST_LIST = 70
_HEAVIEST = 1e30

# The enums and structs of simd/ntk/kernel.h.
_UNITS = ("oblique", "axis", "axis-init", "erf", "relu")
_COMBINATIONS = ("random", "paths", "subsets")
_DERIVATIVES = (None, "hardness", "bias_scale")
_SHAPE = np.dtype([("lead", "i8"), ("first", "i8"), ("count", "i8"), ("scale", "f8")])
_TERM = np.dtype([("step", "i8"), ("mass", "f8")])
_NODE = np.dtype([("level", "i8"), ("axis", "i8"), ("mass", "f8")])
_AXIS = np.dtype([("feature", "i8"), ("probability", "f8")])


def check_shape(shape: Any) -> Shape:
    if isinstance(shape, Tree):
        if shape.node_count == 1:
            raise ValueError("shape is a tree without a split. Give one with at least two leaves.")
        return shape
    if isinstance(shape, str) and shape in NAMES:
        return shape
    if not (isinstance(shape, Mapping) and shape):
        names = ", ".join(map(repr, NAMES))
        others = "{depth: leaf count}, {features: weight} or a Tree, such as a model's tree_"
        raise bad_option("shape", shape, f"one of {names}, {others}")
    if all(isinstance(key, tuple) and key for key in shape):
        checked: dict[Any, Any] = {
            tuple(check_int("A feature in shape", j, 0, 2**31) for j in path): check_real(
                "A weight in shape", weight, 0, _HEAVIEST
            )
            for path, weight in shape.items()
        }
        masses = list(checked.values())
    else:
        checked = {
            check_int("A depth in shape", depth, 1, DEEPEST): _check_count(depth, count)
            for depth, count in shape.items()
        }
        masses = list(_masses_of(checked).values())
    if not any(masses):
        raise ValueError("shape must have a leaf count or weight that is not zero beside 2**depth.")
    return checked


def _check_count(depth: int, count: Any) -> int | float:
    check = check_int if is_int(count) else check_real
    count = check("A leaf count in shape", count, 0)
    if count > int(_HEAVIEST) << int(depth):
        raise ValueError(f"shape has over {_HEAVIEST:g} times 2**{depth} leaves at depth {depth}.")
    return count


def _masses_of(counts: Mapping[int, Any]) -> dict[int, float]:
    return {depth: float(Fraction(count) / 2**depth) for depth, count in counts.items()}


def lists_features(shape: Shape) -> bool:
    return isinstance(shape, dict) and isinstance(next(iter(shape)), tuple)


def leaf_counts(shape: Shape, depth: int) -> dict[int, Any]:
    if isinstance(shape, Tree):
        depths, counts = np.unique(
            arrays_of(shape).depths()[shape.children_left < 0], return_counts=True
        )
        return dict(zip(depths.tolist(), counts.tolist(), strict=True))
    if isinstance(shape, dict):
        return shape
    if shape == "list":
        return dict.fromkeys(range(1, depth), 1) | {depth: 2}
    return {depth: 1 if shape == "rule" else 2**depth}


def polynomials(shape: Shape, depths: list[int | None]) -> dict[str, Any]:
    """The tables of shapes whose splits are all alike, one shape for each depth."""
    shapes: list[tuple[int, int, int, float]] = []
    terms: list[tuple[int, float]] = []
    for depth in depths:
        if shape == "list" and (depth is None or depth > _LONGEST_LIST):
            shapes.append((1, 0, -1, 1.0))
            continue
        masses = _masses_of(leaf_counts(shape, depth or 1))
        kept, heaviest = [], 0.0
        for level, mass in sorted(masses.items()):
            if level * mass > _NEGLIGIBLE * heaviest or len(masses) == 1:
                kept.append(level)
                heaviest = max(heaviest, mass)
        shapes.append((kept[0], len(terms), len(kept) * (len(kept) > 1), heaviest))
        if len(kept) > 1:
            deeper = [kept[-1], *kept[:0:-1]]
            terms += [
                (a - b, masses[b] / heaviest) for a, b in zip(deeper, kept[::-1], strict=True)
            ]
    return {"shapes": shapes, "terms": terms}


def paths(shape: Shape) -> dict[str, Any]:
    """The tables of a shape that fixes the feature of each split."""
    nodes = _tree_nodes(shape) if isinstance(shape, Tree) else _path_nodes(shape)
    features, nodes["axis"] = np.unique(nodes["axis"], return_inverse=True)
    heaviest = nodes["mass"].max()
    nodes["mass"] /= heaviest
    return {
        "combine": "paths",
        "shapes": [(1, 0, 0, heaviest)],
        "nodes": nodes,
        "axes": [(feature, 0) for feature in features.tolist()],
    }


def _tree_nodes(tree: Tree) -> np.ndarray:
    is_leaf = tree.children_left < 0
    inner = np.flatnonzero(~is_leaf)
    nodes = np.zeros(len(inner), _NODE)
    nodes["level"], nodes["axis"] = arrays_of(tree).depths()[inner], tree.feature[inner]
    n_leaves = is_leaf[tree.children_left[inner]] * 1.0 + is_leaf[tree.children_right[inner]]
    nodes["mass"] = np.ldexp(n_leaves, -1 - nodes["level"])
    return nodes


def _path_nodes(weights: Any) -> np.ndarray:
    """Paths share their common beginnings. A path's order does not matter, so each is sorted."""
    totals: dict[tuple[int, ...], float] = {}
    for path, weight in weights.items():
        path = tuple(sorted(path))
        for length in range(len(path), 0, -1):
            if path[:length] in totals:
                break
            totals[path[:length]] = 0.0
        totals[path] += weight
    return np.array([(len(path) - 1, path[-1], totals[path]) for path in sorted(totals)], _NODE)


def make_plan(
    n_features: int,
    unit: str,
    hardness: float,
    bias_scale: float,
    normalize: bool,
    *,
    depth: int = 1,
    combine: str = "random",
    derivative: str | None = None,
    share_weights: tuple[float, float, float] = (1, 1, 1),
    shapes: Any = ((1, 0, 0, 1),),
    terms: Any = (),
    nodes: Any = (),
    axes: Any = (),
) -> Plan:
    """One kernel on rows of ``n_features``. Compiled code trusts the indices that pass here."""
    given = zip((shapes, terms, nodes, axes), (_SHAPE, _TERM, _NODE, _AXIS), strict=True)
    shapes, terms, nodes, axes = tables = [
        np.array(table if isinstance(table, np.ndarray) else list(table), dtype)
        for table, dtype in given
    ]
    if not (
        min(depth, len(shapes), shapes["lead"].min()) >= 1
        and _within(shapes["first"], len(terms) + 1)
        and (shapes["count"] <= len(terms) - shapes["first"]).all()
        and _within(nodes["axis"], len(axes))
        and _within(nodes["level"], len(nodes))
        and _within(axes["feature"], n_features)
    ):
        raise ValueError("The kernel's tables do not agree with each other.")
    kinds = _UNITS.index(unit), _COMBINATIONS.index(combine), _DERIVATIVES.index(derivative)
    numbers, n_levels = (hardness, bias_scale, share_weights), nodes["level"].max(initial=0) + 1
    return Plan(n_features, (*kinds, normalize, depth), numbers, tables, n_levels)


def _within(indices: np.ndarray, end: int) -> bool:
    return not len(indices) or bool(((indices >= 0) & (indices < end)).all())


def count_subsets(n_features: int, largest: int) -> int:
    return sum(math.comb(n_features, k) for k in range(1, min(largest, n_features) + 1))
