"""`embed`, and the pictures of what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treecore._core.options import (
    bad_option,
    check_choice,
    check_flag,
    check_int,
    check_real,
    is_int,
)
from treecore._draw import FilePath, count, plot, to_svg, write_or_return
from treecore.hyperbolic._disk import LAYOUTS, Disk, make_disk
from treecore.hyperbolic._drawing import Request
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._extraction import monotonic_tree
from treecore.hyperbolic._figure import compose
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.hyperbolic._page import Explorer, make_page

Trees = int | Sequence[int] | None

_GRID_TREES = 6
_PICTURE_NODES = 1000
_PAGE_NODES = 50_000
_PAGE_TREES = 1000
_MOST_RULES = _MOST_LABELS = 30
_MOST_ROWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class DiskEmbedding:
    """A model in the Poincaré disk, where distance from the centre is confidence.

    Get one from `embed`. As the last value of a notebook cell, it shows the explorer.

    Attributes
    ----------
    disks : tuple of Disk
        One for each tree.
    model : MonotonicTree or MonotonicEnsemble
        What is drawn, as a model that predicts.
    t : float
    layout : str
    """

    disks: tuple[Disk, ...]
    model: MonotonicTree | MonotonicEnsemble
    t: float
    layout: str

    def plot(
        self,
        ax: Any = None,
        *,
        trees: Trees = None,
        n_rules: int | None = None,
        n_labels: int | None = None,
        row: Any = None,
        legend: bool = True,
        max_nodes: int = _PICTURE_NODES,
    ) -> Any:
        """Draw with matplotlib: one tree beside its strongest rules, or several as a grid.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The picture is laid out for its size. By default, a new figure 7 inches wide.
        trees : int or list of int, optional
            The number of one tree, or of several. By default, the first 6.
        n_rules : int, optional
            How many rules to write beside a single disk. By default as many as fit, up to 6.
        n_labels : int, optional
            How many of each disk's heaviest edges name their tests, where there is a free place.
            By default from 2 to about 6, by the size of the disk.
        row : table of one row, optional
            Show its path, and its rule.
        legend : bool, default=True
        max_nodes : int, default=1000
            Beyond this, only the heaviest nodes are laid out and drawn, and the legend says so.

        Returns
        -------
        matplotlib Axes
            Its data coordinates are those of the first disk, with nodes at ``1j * points``.
        """
        request = self._request(trees, n_rules, n_labels, row, legend, max_nodes)
        return plot(partial(compose, request), ax)

    def to_svg(
        self,
        path: FilePath | None = None,
        *,
        trees: Trees = None,
        n_rules: int | None = None,
        n_labels: int | None = None,
        row: Any = None,
        legend: bool = True,
        max_nodes: int = _PICTURE_NODES,
    ) -> str | None:
        """Write the picture of `plot` as SVG, without matplotlib. With no path, return the text."""
        return write_or_return(
            to_svg(compose(self._request(trees, n_rules, n_labels, row, legend, max_nodes))), path
        )

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        trees: Trees = None,
        rows: Any = None,
        max_nodes: int = _PAGE_NODES,
    ) -> str | None:
        """Write the explorer as one page that needs no network. With no path, return the text.

        Parameters
        ----------
        path : str or path, optional
        trees : int or list of int, optional
            By default, as many of the first trees as have ``max_nodes`` nodes together.
        rows : table, optional
            Up to 1000 rows whose paths can be shown. The page holds their paths, not their cells.
        max_nodes : int, default=50000
            Beyond this, only the heaviest nodes are kept, and the page says so.
        """
        return write_or_return(self.explore(trees=trees, rows=rows, max_nodes=max_nodes).page, path)

    def explore(
        self, *, trees: Trees = None, rows: Any = None, max_nodes: int = _PAGE_NODES
    ) -> Explorer:
        """The page of `to_html`, as an object that shows itself in a notebook."""
        max_nodes = check_int("max_nodes", max_nodes, 1)
        sizes = np.cumsum([disk.tree.node_count for disk in self.disks[:_PAGE_TREES]])
        disks = self._choose(trees, max(1, int((sizes <= max_nodes).sum())))
        answering = self._answering("rows", rows, disks, _MOST_ROWS)
        return Explorer(make_page(self.model, disks, self.t, self.layout, max_nodes, answering))

    def __repr__(self) -> str:
        n_nodes = sum(disk.tree.node_count for disk in self.disks)
        text = f"{count(len(self.disks), 'tree')}, {count(n_nodes, 'node')}, t = {self.t:g}"
        if self.disks[0].tree.measure == "increment":
            text += "; radii are the trees' steps"
            if self.model._parts.link.classes:
                text += ", and probabilities need labelled rows: embed(model, X, y)"
        return f"<DiskEmbedding of {text}>"

    def _repr_html_(self) -> str:
        return self.explore()._repr_html_()

    def _repr_svg_(self) -> str | None:
        """For front ends that run no script."""
        return self.to_svg()

    def _request(
        self,
        trees: Trees,
        n_rules: int | None,
        n_labels: int | None,
        row: Any,
        legend: bool,
        max_nodes: int,
    ) -> Request:
        disks = self._choose(trees, _GRID_TREES)
        if n_rules is not None:
            n_rules = check_int("n_rules", n_rules, 0, _MOST_RULES, alternatives="None")
            if n_rules and len(disks) > 1:
                raise ValueError("Rules are written beside a single disk. Choose one with trees=0.")
        if n_labels is not None:
            n_labels = check_int("n_labels", n_labels, 0, _MOST_LABELS, alternatives="None")
        answering = {
            index: int(nodes[0]) for index, nodes in self._answering("row", row, disks, 1).items()
        }
        max_nodes = check_int("max_nodes", max_nodes, 1)
        legend = check_flag("legend", legend)
        return Request(
            self.model, disks, self.t, self.layout, n_rules, n_labels, max_nodes, legend, answering
        )

    def _choose(self, trees: Any, n_by_default: int) -> dict[int, Disk]:
        if trees is None:
            return dict(enumerate(self.disks[:n_by_default]))
        numbers, n_trees = list(trees) if np.iterable(trees) else [trees], len(self.disks)
        if not numbers or not all(is_int(one) and -n_trees <= one < n_trees for one in numbers):
            expected = f"a tree's number from 0 to {n_trees - 1}, or a list of them"
            raise bad_option("trees", trees, expected)
        return {int(one) % n_trees: self.disks[one] for one in numbers}

    def _answering(
        self, name: str, rows: Any, disks: dict[int, Disk], most: int
    ) -> dict[int, np.ndarray]:
        if rows is None:
            return {}
        source = self.model._parts
        matrix = source.read(rows)
        if matrix.shape[0] > most:
            raise ValueError(f"{name} may hold {count(most, 'row')}, got {matrix.shape[0]:,}.")
        leaves = source.leaves(matrix, [source.trees[index] for index in disks])
        return {
            index: disk.tree._anchor[ends]
            for (index, disk), ends in zip(disks.items(), leaves.T, strict=True)
        }


def embed(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    t: float = 1.0,
    smoothing: float = 0.5,
    center: str = "even",
    layout: str = "cones",
    output: int | None = None,
) -> DiskEmbedding:
    """Place a model's monotonic trees in the Poincaré disk, each node as far out as it is sure.

    With two classes, t = 1 and no smoothing, a node of probability p lies at radius ``|2 p - 1|``.

    Parameters
    ----------
    model : any tree model of treecore, or anything that `treecore.import_trees` takes
        A result of `monotonic_tree` is drawn as it is.
    X, y : table and its targets, optional
        Labelled rows to count at every node. Gradient boosters need them to show probabilities,
        and otherwise show each tree's steps.
    t : float, default=1.0
        The temperature of the t-self. Below 1 it draws confident nodes in from the rim. Above 1,
        every finite confidence must be less than 1 / (t - 1).
    smoothing : float, default=0.5
        The weight, in rows, added to every class of a node. With 0, pure nodes lie on the rim.
    center : {"even", "prior"}, default="even"
        What the centre stands for: equal odds, or the class shares of each tree's root. Use
        "prior" if a class is rare, since the root is otherwise near the rim already.
    layout : {"cones", "sarkar"}, default="cones"
        Nested cones give exact radii and edges that never cross. The modified Sarkar layout of the
        paper gives exact edge lengths, and radii that fall short by ``Disk.error``.
    output : int, optional
        Which target to show, if the model has several.

    Returns
    -------
    DiskEmbedding

    Examples
    --------
    >>> from treecore import CARTClassifier
    >>> from treecore.hyperbolic import embed
    >>> tree = CARTClassifier().fit([[0], [1], [2], [3], [4]], ["a", "a", "a", "b", "b"])
    >>> abs(embed(tree, smoothing=0).disks[0].points).round(6).tolist()
    [0.2, 1.0, 1.0]
    """
    t, layout = check_real("t", t), check_choice("layout", layout, LAYOUTS)
    if not isinstance(model, MonotonicTree | MonotonicEnsemble):
        model = monotonic_tree(model, X, y, smoothing=smoothing, center=center, output=output)
    elif not (X is None and y is None and output is None and (smoothing, center) == (0.5, "even")):
        raise ValueError(
            "The model is already monotonic: X, y, smoothing, center and output cannot apply."
        )
    members = [(model, 1.0)]
    if isinstance(model, MonotonicEnsemble):
        members = list(zip(model.trees, model.leverage.tolist(), strict=True))
    disks = tuple(make_disk(tree, t, layout, leverage) for tree, leverage in members)
    return DiskEmbedding(disks, model, t, layout)
