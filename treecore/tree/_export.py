"""A model's rules as indented text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treecore._core.memory import check_memory
from treecore.tree._ensemble import EnsembleParts, Link, parts_of
from treecore.tree._rules import branch, column_text, describe, label_text, number_text
from treecore.tree._tree import Tree, arrays_of, fresh_view
from treecore.tree.importers import import_trees

_INDENT = "|   "
_USUAL_LINE = 100


def export_text(model: Any) -> str:
    """The rules of a model, which send every row where the model sends it.

    Each split gives two lines, of which a row meets exactly one. A missing cell meets only the
    line that says "is missing", and a level not seen in training the one that says "is unseen".
    Thresholds have the fewest digits that give the same float64, and dates are instants in UTC.
    Names that are not plain words, levels and labels are Python literals.

    Parameters
    ----------
    model : Tree, TreeEnsemble, or any model that `import_trees` takes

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
    ensemble = parts_of(import_trees(model))
    n_characters = sum(
        2 * (len(_INDENT) * int(arrays_of(tree).depths().sum()) + _USUAL_LINE * tree.node_count)
        for tree in ensemble.trees
    )
    check_memory(2 * n_characters, "The text of the rules", "Export fewer or smaller trees.")
    lines = list(_preamble(ensemble))
    for index, tree in enumerate(ensemble.trees):
        if len(ensemble.trees) > 1:
            lines += ["", _heading(ensemble, index)]
        lines += _tree_lines(fresh_view(tree), ensemble)
    return "\n".join([*lines, ""])


def _preamble(ensemble: EnsembleParts) -> Iterator[str]:
    link, missing = ensemble.link, ensemble.missing
    if len(ensemble.trees) > 1 or ensemble.base.any() or link.name != "identity":
        total = "the sum of the trees"
        if ensemble.divisor > 1:
            total += f" / {ensemble.divisor}"
        if ensemble.base.any():
            total = f"{_values_text(ensemble.base)} + {total}"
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


def _tree_lines(tree: Tree, ensemble: EnsembleParts) -> Iterator[str]:
    """Nodes are in preorder, which is also the order of their lines."""
    depths = arrays_of(tree).depths().tolist()
    for node, parent in enumerate(arrays_of(tree).parents().tolist()):
        if node:
            condition = branch(tree, parent, left=node == parent + 1)
            yield _INDENT * depths[parent] + describe(condition, ensemble.schema)
        if tree.children_right[node] < 0:
            yield f"{_INDENT * depths[node]}-> {_leaf_text(tree, node, ensemble.link)}"


def _leaf_text(tree: Tree, node: int, link: Link) -> str:
    values = tree.value[node].reshape(-1)
    if link.holds_fractions:
        targets = zip(link.classes, link.by_target(values[None]), strict=True)
        text = "; ".join(_class_text(labels, fractions[0]) for labels, fractions in targets)
    else:
        text = _values_text(values)
    if not tree.n_node_samples[0]:
        return text
    n_rows = tree.n_node_samples[node]
    return f"{text} ({n_rows} row{'' if n_rows == 1 else 's'})"


def _class_text(labels: np.ndarray, fractions: np.ndarray) -> str:
    best = fractions.argmax()
    return f"{label_text(labels[best])}, p = {fractions[best]:.4g}"


def _values_text(values: np.ndarray) -> str:
    text = ", ".join(map(number_text, values))
    return f"[{text}]" if len(values) > 1 else text
