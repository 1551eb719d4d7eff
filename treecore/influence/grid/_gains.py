"""What GridCART sees at the root: the gain of every cut, and the influence of every feature."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse, special

from treecore._core.docs import documented
from treecore._core.extras import import_extra
from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_int, is_auto
from treecore._core.tables import Schema
from treecore._core.targets import as_array
from treecore._core.threads import count_threads
from treecore._draw import BLUE, LITERAL, ORANGE
from treecore._ext.influence import _grids
from treecore.influence._bounds import MOST_BINS, read_bounds
from treecore.influence._tallies import ClassTally, NumberTally, Targets
from treecore.influence.grid._cells import Cells, Grid
from treecore.influence.grid._chance import ADVICE, Lines, Scatter, warn_if_chance
from treecore.influence.grid._growth import find_lines, is_unlinked, link_cells, warn_if_unlinked
from treecore.influence.grid._rows import LocalRows

# Whole numbers with more distinct values are more likely counts or prices than classes.
_MOST_NUMBERED_CLASSES = 32
_BAR = 0.36
_LONGEST_NAME = 40

_OPTIONS = """
    n_bins : "auto" or int, default="auto"
    weighting : {"joint", "product"}, default="joint"
    bounds : (low, high) or a sequence of one such pair for each feature, optional
    categorical_features : "auto" or a list of names, indices or booleans, default="auto"
        These four describe the grid, as for `GridCARTClassifier`.
    criterion : {"auto", "gini", "entropy", "squared_error"}, default="auto"
        "auto" is Gini impurity, 1 - sum(p^2), if y is text or has at most 32 distinct values, all
        whole; otherwise it is the variance. Entropy is in bits.
    sample_weight : array of shape (rows,), optional
    n_jobs : int, optional
"""


@documented({"options": _OPTIONS})
def split_gains(
    X: Any,
    y: Any,
    method: str = "influence",
    *,
    n_bins: int | str = "auto",
    weighting: str = "joint",
    bounds: Any = None,
    categorical_features: Any = "auto",
    criterion: str = "auto",
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The gain of every cut of the root along a grid line, for each unit of weight.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (rows, features)
    y : array of shape (rows,)
    method : {"influence", "cart"}, default="influence"
        GridCART's gain on the cells, or CART's gain on the rows, which ignores ``weighting``.
    {options}

    Returns
    -------
    ndarray of shape (features, n_bins - 1)
        Entry (j, b) is for the cut between bins b and b + 1 of feature j, with missing values on
        their better side. Every entry of a categorical feature is the gain of its best subset.

    Examples
    --------
    >>> from treecore.influence import split_gains
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> split_gains(X, y, "cart", n_bins=2).tolist(), split_gains(X, y, n_bins=2).tolist()
    ([[0.0], [0.0]], [[0.5], [0.5]])
    """
    check_choice("method", method, ("influence", "cart"))
    root = Root.of(
        X, y, n_bins, weighting, bounds, categorical_features, criterion, sample_weight, n_jobs
    )
    if method == "influence":
        root.warn_if_unlinked()
    return root.gains(method)


@documented({"options": _OPTIONS})
def feature_influences(
    X: Any,
    y: Any,
    *,
    n_bins: int | str = "auto",
    weighting: str = "joint",
    bounds: Any = None,
    categorical_features: Any = "auto",
    criterion: str = "auto",
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """How much the target varies along each feature while all the others stay in their bins.

    The influence of a feature is the mean impurity of the cells' targets within its lines. No
    cut of the feature can gain more. Noise in the cells' targets adds to every influence.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (rows, features)
    y : array of shape (rows,)
    {options}

    Returns
    -------
    ndarray of shape (features,)

    Warns
    -----
    UserWarning
        On 100 rows or more, if few rows share a line, or if chance can explain an influence that
        is large or outranks a feature related to y. Both are usual on ordinary tables. Fit a
        forest then, and call ``treecore.explain.influences(forest, X)``.

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import feature_influences
    >>> X = np.indices((2, 2, 2)).reshape(3, -1).T
    >>> feature_influences(X, X[:, 0] ^ X[:, 1]).tolist()
    [0.5, 0.5, 0.0]
    """
    root = Root.of(
        X, y, n_bins, weighting, bounds, categorical_features, criterion, sample_weight, n_jobs
    )
    return root.checked_influences()


def plot_split_gains(
    X: Any, y: Any, *, max_features: int = 20, ax: Any = None, **options: Any
) -> Any:
    """Draw each feature's best gain for CART and for GridCART as bars, and its influence as a mark.

    A long influence bar beside a short CART bar is a feature that acts through an interaction.
    It warns as `feature_influences` does.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (rows, features)
    y : array of shape (rows,)
    max_features : int, default=20
        Show this many features at most, those of the largest gain first.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **options
        The keyword options of `split_gains`.

    Returns
    -------
    matplotlib Axes
    """
    max_features = check_int("max_features", max_features, 1)
    pyplot = import_extra("matplotlib.pyplot", "plot") if ax is None else None
    root = Root.of(X, y, **options)
    influences = root.checked_influences()
    cart, influence = (root.gains(method).max(axis=1) for method in ("cart", "influence"))
    shown = np.argsort(-np.maximum(cart, influence), kind="stable")[:max_features]
    if pyplot is not None:
        ax = pyplot.subplots(figsize=(6.4, 1.5 + 0.32 * len(shown)), layout="constrained")[1]

    places = np.arange(len(shown))
    handles = [
        ax.barh(places - _BAR / 2, cart[shown], _BAR, color=ORANGE, label="CART gain"),
        ax.barh(places + _BAR / 2, influence[shown], _BAR, color=BLUE, label="influence gain"),
        *ax.plot(influences[shown], places + _BAR / 2, "|k", ms=9, label="influence"),
    ]
    names = [f"x{j}" if root.schema.names is None else root.schema.names[j] for j in shown]
    names = [
        name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names
    ]
    ax.set_yticks(places, names, **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlim(left=0)
    ax.set_xlabel(f"fall in impurity at the best cut of the root, on {root.n_bins} bins")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return ax


@dataclass(frozen=True)
class Root:
    rows: LocalRows
    grid: Grid
    cells: Cells
    n_bins: int
    weighting: str
    n_jobs: Any

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        n_bins: int | str = "auto",
        weighting: str = "joint",
        bounds: Any = None,
        categorical_features: Any = "auto",
        criterion: str = "auto",
        sample_weight: Any = None,
        n_jobs: Any = None,
    ) -> "Root":
        check_choice("weighting", weighting, ("joint", "product"))
        check_choice("criterion", criterion, ("auto", "gini", "entropy", "squared_error"))
        count_threads(n_jobs, 0)
        if criterion == "auto":
            criterion = "gini" if _holds_classes(as_array(y)) else "squared_error"
        if sparse.issparse(X) and weighting == "product":
            # The masses of sparse cells are known only up to a common factor.
            check_memory(32 * math.prod(X.shape), "Product weighting", "Use weighting='joint'.")
            X = X.toarray()
        rows = LocalRows.read(X, y, sample_weight, categorical_features, criterion, n_jobs)
        if is_auto(n_bins):
            n_bins = rows.survey.default_bins
        n_bins = check_int("n_bins", n_bins, 2, MOST_BINS, alternatives="'auto'")
        limits = read_bounds(bounds, rows.survey.schema)
        grid, cells = rows.on_grid(n_bins, limits)
        rows.warn_if_squeezed(grid, cells, n_bins, limits)
        return cls(rows, grid, cells, n_bins, weighting, n_jobs)

    @property
    def schema(self) -> Schema:
        return self.rows.survey.schema

    def warn_if_unlinked(self, advice: str = "") -> None:
        if len(self.cells.weights) > 1:
            warn_if_unlinked(self._lines[1], self.cells, len(self.grid.n_bins), self.n_bins, advice)

    def checked_influences(self) -> np.ndarray:
        """The influences, with at most one warning that they cannot be trusted."""
        self.warn_if_unlinked(ADVICE)
        influences = self.influences()
        if influences.any() and not is_unlinked(self._lines[1], self.cells):
            # Joint weighting leaves out the lines whose cells agree.
            members, _ = self._lines if self.weighting == "product" else self._find_lines("product")
            scatter = Scatter.of(self.rows, self.grid, self.cells)
            lines = Lines.of(members, self.grid)
            warn_if_chance(
                influences, scatter, lines, self.grid, self.cells, self.schema, self.weighting
            )
        return influences

    def gains(self, method: str) -> np.ndarray:
        grid, tally = self.grid, self.cells.tally
        shape = (len(grid.n_bins), self.n_bins)
        check_memory(32 * math.prod(shape), "The table of gains", "Lower n_bins.")

        is_cart = method == "cart"
        if is_cart:
            linked = self._without_lines()
        else:
            linked = link_cells(grid, self.cells, self.weighting, self._lines[0])
        traced = Job(self._work).run(lambda _, monitor: linked.root_gains(is_cart, monitor))
        # A feature with no order, or with no second bin, repeats its first entry.
        is_ordered = ~grid.is_category & (grid.n_bins > 1)
        gains = traced[grid.offsets[:-1, None] + np.outer(is_ordered, np.arange(self.n_bins))]
        latest = np.maximum.accumulate(np.where(np.isnan(gains), -1, np.arange(self.n_bins)), 1)
        # A cut below every value, like one above them, can only part them from the missing ones.
        latest = np.where(latest < 0, latest[:, -1:], latest)
        gains = np.nan_to_num(np.take_along_axis(gains, latest, 1)[:, :-1]).clip(min=0)
        if is_cart or self.weighting == "joint":
            gains /= tally.weights.sum()
        return self._in_user_units(gains)

    def influences(self) -> np.ndarray:
        lines, targets = Lines.of(self._lines[0], self.grid), self.cells.tally.targets
        cells = lines.cells
        owners = np.repeat(np.arange(len(lines.features), dtype=np.int32), np.diff(lines.starts))
        if self.weighting == "product":
            return self._in_user_units(self._product_influences(cells, owners, lines.features))
        losses = self._losses(owners, targets[cells], self.cells.weights[cells])
        return self._in_user_units(lines.by_feature(losses) / self.cells.weights.sum())

    def _product_influences(
        self, cells: np.ndarray, lines: np.ndarray, features: np.ndarray
    ) -> np.ndarray:
        """Every cell is on one line of each feature, where the empty cells are one more item."""
        tally, n_features = self.cells.tally, len(self.grid.n_bins)
        shares = self.cells.marginals(self.grid)[self.cells.bins].reshape(-1, n_features)
        with np.errstate(under="ignore"):
            masses = shares.prod(axis=1)
        ends = np.searchsorted(features[lines], np.arange(n_features + 1))
        n_cells, influences = len(masses), np.zeros(n_features)
        targets = np.append(tally.targets, np.full(n_cells, tally.overall_target()))
        # A line is named after its first cell.
        names = cells[np.searchsorted(lines, lines)]
        for feature, share in enumerate(shares.T):
            line_of = np.arange(n_cells, dtype=np.int32)
            own = slice(ends[feature], ends[feature + 1])
            line_of[cells[own]] = names[own]
            empty = 1 - np.bincount(line_of, share, n_cells)
            weights = np.append(share, np.where(empty > 1e-14, empty, 0))
            groups = np.append(line_of, np.arange(n_cells, dtype=np.int32))
            influences[feature] = np.sum(self._losses(groups, targets, weights) * masses / share)
        return influences

    def _losses(self, groups: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each group's weight times its impurity, in the units of the sweep."""
        tally = self.cells.tally
        if not len(groups):
            return np.zeros(0)
        n_groups = int(groups.max()) + 1
        if isinstance(tally, NumberTally):
            lines = Targets(targets, 0, weights).tally(groups, n_groups)
            assert isinstance(lines, NumberTally)
            return np.ldexp(lines.moments[2], -2 * lines.exponent)
        table = sparse.csr_array((weights, (groups, targets.astype(np.int32))))
        table.eliminate_zeros()
        owners = np.repeat(np.arange(n_groups), np.diff(table.indptr))
        totals = np.bincount(owners, table.data, n_groups)[owners]
        shares = table.data / totals
        terms = special.entr(shares) if tally.entropy else shares * (1 - shares)
        return np.bincount(owners, totals * terms, n_groups) / (2 if tally.n_labels == 1 else 1)

    def _without_lines(self) -> _grids.SparseGrid:
        """A grid on which the fallback is CART on the rows: each class of a cell is a cell."""
        cells, tally = self.cells, self.cells.tally
        targets = tally.targets
        if isinstance(tally, ClassTally):
            table = tally.class_weights
            owners = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
            stored = cells.stored(self.grid, bool)[owners]
            starts, bins = stored.indptr.astype(np.int64), stored.indices.astype(np.int32)
            cells = Cells(starts, bins, replace(tally, weights=table.data))
            targets = table.indices.astype(np.float64)
        no_lines = np.empty(0, dtype=_grids.MEMBER)
        return _grids.SparseGrid(
            self.grid, cells, targets, no_lines, tally.n_labels, None, 0, tally.entropy
        )

    def _in_user_units(self, gains: np.ndarray) -> np.ndarray:
        tally = self.cells.tally
        if isinstance(tally, NumberTally):
            with np.errstate(over="ignore", under="ignore"):
                return np.ldexp(gains, -2 * tally.exponent)
        return gains / math.log(2) if tally.entropy else gains * (2 if tally.n_labels == 1 else 1)

    @property
    def _work(self) -> float:
        return 50.0 * (len(self.cells.bins) + len(self.cells.weights) + self.n_bins**2)

    @cached_property
    def _lines(self) -> tuple[np.ndarray, float]:
        return self._find_lines(self.weighting)

    def _find_lines(self, weighting: str) -> tuple[np.ndarray, float]:
        job = Job(self._work, self.n_jobs, step=50 * len(self.cells.bins))
        return job.run(partial(find_lines, self.grid, self.cells, weighting))


def _holds_classes(y: np.ndarray) -> bool:
    kinds = set(map(type, y.flat)) if y.dtype == object else ()
    if kinds and all(issubclass(kind, Real | Decimal) for kind in kinds):
        y = y.astype(np.float64)
    if y.dtype.kind not in "iuf":
        return True
    distinct = np.unique(y)
    return len(distinct) <= _MOST_NUMBERED_CLASSES and bool((distinct == np.floor(distinct)).all())
