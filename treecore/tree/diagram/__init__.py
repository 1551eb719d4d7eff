"""`plot_tree`: fold a tree to a readable size, write a card for each node, and lay them out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from treecore._core.options import bad_option, check_choice, check_int
from treecore._draw import FilePath, count, plot, to_svg, write_or_return
from treecore.tree._conditions import Paths
from treecore.tree._ensemble import parts_of
from treecore.tree._model import check_limit
from treecore.tree._tree import arrays_of
from treecore.tree.diagram._cards import Contents, n_targets, target_of, write
from treecore.tree.diagram._figure import ORIENTATIONS, compose, fits_a_page
from treecore.tree.diagram._folding import Branches
from treecore.tree.importers import import_trees

_MOST_LEAVES = 1024
# With no limit given, a tree of up to so many leaves is whole, and a larger one tries these.
_WHOLE_LEAVES, _PAGE_LEAVES = 16, (32, 24, 20, 16, 14, 12, 10, 8)


class TreeDiagram:
    """The picture of one tree, from `plot_tree`. As the last value of a notebook cell, it shows."""

    def __init__(self, contents: Contents, orientation: str) -> None:
        self._contents, self._compose = contents, partial(compose, contents, orientation)

    def plot(self, ax: Any = None) -> Any:
        """Draw with matplotlib, and return the Axes.

        A new figure is as large as 7-point text needs. On given axes, all is scaled to fit.
        """
        return plot(self._compose, ax)

    def to_svg(self, path: FilePath | None = None) -> str | None:
        """Write the picture as SVG, without matplotlib. With no path, return the text."""
        return write_or_return(to_svg(self._compose()), path)

    def __repr__(self) -> str:
        outline = self._contents.outline
        n_drawn, n_nodes = len(outline.nodes), 2 * int(outline.n_leaves[0]) - 1
        part = f"{n_drawn:,} of " * (n_drawn < n_nodes)
        return f"<TreeDiagram of {part}{count(n_nodes, 'node')}: call .plot() or .to_svg(path)>"

    def _repr_svg_(self) -> str | None:
        return self.to_svg()


def plot_tree(
    model: Any,
    *,
    tree: int = 0,
    max_depth: int | None = None,
    max_leaves: int | None = None,
    output: int = 0,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    orientation: str = "auto",
) -> TreeDiagram:
    """One tree of a model as a diagram of boxes, which needs no Graphviz.

    A box has the condition that leads to it, merged with earlier tests of the same column; its
    class shares or its value; and its rows. An edge is as wide as the weight that takes it.

    Parameters
    ----------
    model : Tree, TreeEnsemble, or any model that `import_trees` takes
        To show other rows than those of training, pass ``import_trees(model, X, y)``.
    tree : int, default=0
        Which tree of an ensemble.
    max_depth : int, optional
        Fold the branches that lie deeper than so many splits.
    max_leaves : int, optional
        Draw at most so many leaves and folded branches, up to 1024. The branches whose leaves
        differ most are opened first. With neither limit, a tree of up to 16 leaves is drawn whole,
        and a larger one is folded until it fits a page.
    output : int, default=0
        Which target to show, if the tree has several.
    feature_names : list of str, optional
        By default those of the training frame, or else x[0], x[1] and so on.
    class_names : list of str, optional
        In the order of ``classes_``. By default the labels themselves.
    orientation : {"auto", "down", "right"}, default="auto"
        The way that the tree grows. "auto" is down, unless the other way suits the page or the
        axes much better.

    Returns
    -------
    TreeDiagram
        ``plot(ax=None)`` draws it with matplotlib, and ``to_svg(path=None)`` writes or returns
        SVG. As the last value of a notebook cell, it shows itself.

    Examples
    --------
    >>> from treecore import CARTClassifier, plot_tree
    >>> model = CARTClassifier().fit([[1], [2], [3]], ["low", "mid", "top"])
    >>> "1.5 &lt; dose ≤ 2.5" in plot_tree(model, feature_names=["dose"]).to_svg()
    True
    """
    orientation = check_choice("orientation", orientation, ORIENTATIONS)
    depth = check_limit("max_depth", max_depth, 0)
    parts = parts_of(import_trees(model))
    n_trees = len(parts.trees)
    index = check_int("tree", tree, -n_trees, n_trees - 1) % n_trees
    output = check_int("output", output, 0, n_targets(parts, index) - 1)
    limits: Sequence[int] = [_MOST_LEAVES]
    if max_leaves is not None:
        limits = [check_int("max_leaves", max_leaves, 1, _MOST_LEAVES, alternatives="None")]
    elif max_depth is None and parts.trees[index].n_leaves > _WHOLE_LEAVES:
        limits = _PAGE_LEAVES
    classes = parts.link.classes
    n_classes = len(classes[target_of(parts, index, output)]) if classes else 0
    columns = _read_names("feature_names", feature_names, parts.schema.n_columns, "column")
    labels = _read_names("class_names", class_names, n_classes, "class")
    branches, paths = (
        Branches(arrays_of(parts.trees[index])),
        Paths(parts.trees[index], parts.schema),
    )
    for limit in limits:
        contents = write(parts, index, paths, branches.fold(depth, limit), output, columns, labels)
        if limit == limits[-1] or fits_a_page(contents, orientation):
            break
    return TreeDiagram(contents, orientation)


def _read_names(option: str, names: Any, length: int, noun: str) -> list[str] | None:
    if names is None:
        return None
    is_list = np.iterable(names) and not isinstance(names, str | bytes | set | dict)
    if not is_list or len(texts := list(map(str, names))) != length:
        raise bad_option(option, names, f"None or a list of {length}, with a name for each {noun}")
    return texts
