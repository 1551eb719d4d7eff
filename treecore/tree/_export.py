"""A model's rules as indented text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treecore._core.memory import check_memory, dense_rows
from treecore._core.options import check_int
from treecore.tree._ensemble import EnsembleParts, Link, parts_of
from treecore.tree._model import check_limit
from treecore.tree._rules import branch, column_text, describe, label_text, number_text
from treecore.tree._tree import Tree, arrays_of, fresh_view
from treecore.tree.importers import import_trees

_INDENT = "|   "
_USUAL_LINE = 100
_MOST_DECIMALS = 324


def export_text(model: Any, *, max_depth: int | None = None, decimals: int | None = None) -> str:
    """The rules of a model, which send every row where the model sends it.

    Each split gives two lines, of which a row meets exactly one. A missing cell meets only the
    line that says "is missing", and a level not seen in training the one that says "is unseen".
    Thresholds have the fewest digits that give the same float64, and dates are instants in UTC.
    Names that are not plain words, levels and labels are Python literals.

    Parameters
    ----------
    model : Tree, TreeEnsemble, or any model that `import_trees` takes
    max_depth : int, optional
        Print at most so many splits on a path. A line that starts with "..." stands for each
        deeper branch, with its leaves and the value of the node where it starts.
    decimals : int, optional
        Round thresholds and values. A threshold that is rounded up is written with ``<`` and
        ``>=``, so the rules stay exact for cells of at most so many decimals.

    Returns
    -------
    str
        The trees one after another. Lines that start with "#" say how they combine.

    Examples
    --------
    >>> from treecore import Tree, export_text
    >>> stump = Tree(children_left=[1, -1, -1], children_right=[2, -1, -1], feature=[0, 0, 0],
    ...              threshold=[0.5, 0, 0], value=[2, 1, 3], n_node_samples=[5, 1, 4])
    >>> print(export_text(stump), end="")
    x[0] <= 0.5
    |   -> 1 (1 row)
    x[0] > 0.5 or is missing
    |   -> 3 (4 rows)
    """
    max_depth = check_limit("max_depth", max_depth, 0)
    if decimals is not None:
        decimals = check_int("decimals", decimals, 0, _MOST_DECIMALS, alternatives="None")
    ensemble = parts_of(import_trees(model))
    n_characters = 0
    for tree in ensemble.trees:
        depths = arrays_of(tree).depths()
        n_characters += 2 * int((len(_INDENT) * depths[depths <= max_depth] + _USUAL_LINE).sum())
    check_memory(2 * n_characters, "The text of the rules", "Lower max_depth.")
    lines = list(_preamble(ensemble, decimals))
    for index, tree in enumerate(ensemble.trees):
        if len(ensemble.trees) > 1:
            lines += ["", _heading(ensemble, index)]
        lines += _tree_lines(fresh_view(tree), ensemble, max_depth, decimals)
    return "\n".join([*lines, ""])


def _preamble(ensemble: EnsembleParts, decimals: int | None) -> Iterator[str]:
    link, missing = ensemble.link, ensemble.missing
    if len(ensemble.trees) > 1 or ensemble.base.any() or link.name != "identity":
        total = "the sum of the trees"
        if ensemble.divisor > 1:
            total += f" / {ensemble.divisor}"
        if ensemble.base.any():
            total = f"{_values_text(ensemble.base, decimals)} + {total}"
        yield f"# raw = {total}"
    if link.name != "identity":
        scaled = "raw" if link.scale == 1 else f"{number_text(link.scale)} * raw"
        yield f"# {_meaning(link, len(ensemble.base))} = {link.name}({scaled})"
    if missing.columns:
        names = ", ".join(column_text(column, ensemble.schema) for column in missing.columns)
        span = f"{number_text(missing.low)} to {number_text(missing.high)}"
        yield f"# values from {span} count as missing in {names}"
    if ensemble.guessed_columns:
        yield "# which columns hold levels is a guess: pass the training frame to import_trees as X"


def _meaning(link: Link, width: int) -> str:
    if not link.classes:
        return "prediction"
    if len(link.classes) > 1:
        return "probability of each label"
    labels = link.classes[0][-width:]
    return "probability of " + ", ".join(map(label_text, labels))


def _heading(ensemble: EnsembleParts, index: int) -> str:
    if arrays_of(ensemble.trees[index]).width == len(ensemble.base):
        return f"# tree {index}"
    return f"# tree {index}, added to raw[{ensemble.offsets[index]}]"


def _tree_lines(
    tree: Tree, ensemble: EnsembleParts, max_depth: int, decimals: int | None
) -> Iterator[str]:
    """Nodes are in preorder, which is also the order of their lines."""
    depths, parents = arrays_of(tree).depths(), arrays_of(tree).parents()
    shown = np.flatnonzero(depths <= max_depth).tolist()
    is_end = (depths == max_depth) | (tree.children_right < 0) & (depths < max_depth)
    values = dense_rows(arrays_of(tree).values_at(np.flatnonzero(is_end)))
    for node, following in zip(shown, [*shown[1:], tree.node_count], strict=True):
        indent = _INDENT * depths[node]
        if node:
            condition = branch(tree, int(parents[node]), left=node == parents[node] + 1)
            yield indent[len(_INDENT) :] + describe(condition, ensemble.schema, decimals)
        if tree.children_right[node] < 0:
            yield f"{indent}-> {_node_text(tree, node, next(values), ensemble.link, decimals)}"
        elif depths[node] == max_depth:
            text = _node_text(tree, node, next(values), ensemble.link, decimals)
            yield f"{indent}... {(following - node + 1) // 2} leaves: {text}"


def _node_text(tree: Tree, node: int, values: np.ndarray, link: Link, decimals: int | None) -> str:
    if link.holds_fractions:
        targets = zip(link.classes, link.by_target(values[None]), strict=True)
        text = "; ".join(_class_text(labels, shares[0], decimals) for labels, shares in targets)
    else:
        text = _values_text(values, decimals)
    if not tree.n_node_samples[0]:
        return text
    n_rows = tree.n_node_samples[node]
    return f"{text} ({n_rows} row{'' if n_rows == 1 else 's'})"


def _class_text(labels: np.ndarray, fractions: np.ndarray, decimals: int | None) -> str:
    best = fractions.argmax()
    share = f"{fractions[best]:.4g}" if decimals is None else _rounded(fractions[best], decimals)
    return f"{label_text(labels[best])}, p = {share}"


def _values_text(values: np.ndarray, decimals: int | None) -> str:
    text = ", ".join(_rounded(value, decimals) for value in values)
    return f"[{text}]" if len(values) > 1 else text


def _rounded(value: float, decimals: int | None) -> str:
    return number_text(value if decimals is None else round(float(value), decimals))
