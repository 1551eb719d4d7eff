"""The GridCART estimators."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from treecore._core.docs import documented
from treecore._core.estimator import atomic, with_options
from treecore._core.options import check_choice, check_flag, check_int
from treecore._core.state import stored_as
from treecore._core.tables import record_columns
from treecore._core.threads import count_threads
from treecore.cart import read_class_criterion
from treecore.influence._bounds import MOST_BINS, read_bounds
from treecore.influence.grid._cells import Cells, Grid
from treecore.influence.grid._growth import Grown, grow_tree, warn_if_unlinked
from treecore.influence.grid._rows import GridRows, LocalRows, RowSource
from treecore.tree import SingleClassifier, SingleRegressor, SingleTree, check_limit

_N_FOLDS = 5

_SHARED = """
    n_bins : "auto", "cv" or int, default="auto"
        The number of equal bins on each numeric or date feature, from 2 to 65536. "auto" is the
        least N with N^(d + 2) >= n, for d features. n is the total weight, or the number of rows
        of positive weight if that is more. "cv" chooses among N - 1, N and N + 1 by the error in
        five fixed folds. The bins of a categorical feature are its levels, and missing values have
        a bin of their own.
    weighting : {"joint", "product"}, default="joint"
        A cell weighs as much as its rows, or the product of its bins' frequencies. Under
        "product" empty cells count too, with the target of the data as a whole.
    bounds : (low, high) or a sequence of one such pair for each feature, default=None
        The ends of the grid; values beyond them fall in the end bins. None, for all or in place
        of a single end, is the finite extreme of the training data. A lone pair applies to the
        numeric features. The pair of a date feature holds dates; that of a category is unused.
    max_depth : int, default=None
        The most splits between the root and a leaf.
    max_leaf_nodes : int, default=None
        Split the leaf of greatest gain first, until there are this many.
    {categorical}
    {running}

    Attributes
    ----------
    tree_ : Tree
        Its thresholds are in the units of X. Its values and impurities are those of the training
        rows; a leaf without rows has its parent's value.
    n_bins_ : int
        The number of bins used for numeric and date features.
    n_fallback_splits_ : int
        The splits that CART's gain chose, because every influence gain at the node was 0.
    {features_in}

    Warns
    -----
    UserWarning
        If few rows share a line, as happens with many features. Use context CART then. And if far
        cells, such as 999999 among ages, leave the rest of a column few bins. Set ``bounds`` then.

    Notes
    -----
    Gains within a relative 1e-12 are tied: the lowest feature wins, then the lowest cut, then
    missing values on the right. Levels and missing values that a node did not see, or that have no
    bearing on its gain, go to the heavier child.

    The method is that of [1]_. The fallback, best-first growth, the tie rule, categories and
    missing values are treecore's additions.

    References
    ----------
    .. [1] Zheng, Lyu, Zhang, Jiang and Zhou, "On the Consistency Rate of Decision Tree Learning
       Algorithms", AISTATS 2023.
"""


@with_options
class GridCART(SingleTree):
    n_bins: int | str = "auto"
    weighting: str = "joint"
    bounds: Any = None
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    @documented()
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
            A whole weight acts as that many copies of the row.
        {check_input}
        """
        check_flag("check_input", check_input)
        weighting = check_choice("weighting", self.weighting, ("joint", "product"))
        max_depth = check_limit("max_depth", self.max_depth, 1)
        max_leaves = check_limit("max_leaf_nodes", self.max_leaf_nodes, 2)
        verbose = check_flag("verbose", self.verbose)
        count_threads(self.n_jobs, 0)
        is_rule = isinstance(self.n_bins, str) and self.n_bins in ("auto", "cv")
        if not is_rule:
            self.n_bins_ = check_int(
                "n_bins", self.n_bins, 2, MOST_BINS, alternatives="'auto' or 'cv'"
            )
        rows = self._learn_rows(X, y, sample_weight)
        bounds = read_bounds(self.bounds, rows.survey.schema)

        def grow(grid: Grid, cells: Cells) -> Grown:
            return grow_tree(
                grid,
                cells,
                weighting=weighting,
                max_depth=max_depth,
                max_leaves=max_leaves,
                weight_unit=rows.survey.weight_unit,
                n_jobs=self.n_jobs,
                verbose=verbose,
            )

        if self.n_bins == "cv":
            self.n_bins_ = _cross_validate_bins(rows, bounds, grow)
        elif is_rule:
            self.n_bins_ = rows.survey.default_bins
        grid, cells = rows.on_grid(self.n_bins_, bounds)
        rows.warn_if_squeezed(grid, cells, self.n_bins_, bounds)
        grown = grow(grid, cells)
        self.tree_, self.n_fallback_splits_ = grown.tree, grown.n_fallbacks
        if self.tree_.n_leaves > 1:
            warn_if_unlinked(grown.linked_share, cells, self.n_features_in_, self.n_bins_)
        return self

    def _learn_rows(self, X: Any, y: Any, sample_weight: Any) -> GridRows:
        criterion = "squared_error"
        if isinstance(self, GridCARTClassifier):
            criterion = read_class_criterion(self.criterion)
        given = y, sample_weight, self.categorical_features, criterion
        rows = (
            X.survey(*given) if isinstance(X, RowSource) else LocalRows.read(X, *given, self.n_jobs)
        )
        gaps = np.flatnonzero(rows.survey.spans[:, -1]).tolist()
        self._schema, self.n_outputs_ = rows.survey.schema.replace(gaps=gaps), 1
        record_columns(self, self._schema.names, self._schema.n_columns)
        if (classes := rows.survey.classes) is not None:
            self.classes_, self.n_classes_ = classes, len(classes)
        return rows

    def _check_state(self) -> None:
        check_int("n_bins_", self.n_bins_, 2)
        check_int("n_fallback_splits_", self.n_fallback_splits_, 0)
        super()._check_state()


def _cross_validate_bins(
    rows: GridRows, bounds: np.ndarray, grow: Callable[[Grid, Cells], Grown]
) -> int:
    """Of the default number of bins and its two neighbours, the one of least held-out error."""
    N, n_rows = rows.survey.default_bins, rows.survey.n_rows
    if n_rows < _N_FOLDS:
        return N
    candidates = [n_bins for n_bins in (N, N - 1, N + 1) if 2 <= n_bins <= MOST_BINS]
    # Shuffled, as tables are often sorted. RandomState's stream is the same in every NumPy.
    folds = np.resize(np.arange(_N_FOLDS, dtype=np.int8), n_rows)
    np.random.RandomState(0).shuffle(folds)
    errors = np.zeros(len(candidates))
    for fold in range(_N_FOLDS):
        seen, held_out = rows.take(folds != fold), rows.take(folds == fold)
        for place, n_bins in enumerate(candidates):
            errors[place] += held_out.error(grow(*seen.on_grid(n_bins, bounds)).tree)
    return candidates[np.flatnonzero(errors <= errors.min() * (1 + 1e-12))[0]]


@stored_as("treecore.GridCARTClassifier")
@documented({"shared": _SHARED})
@with_options
class GridCARTClassifier(SingleClassifier, GridCART):
    """A decision tree that splits on influence, estimated on a grid.

    Rows fall into the cells of a grid, and each cell takes its majority class. A cut is scored by
    the fall in Gini impurity within each line of cells that differ in its feature only. So it finds
    interactions such as XOR, where no single feature says anything. It suits few features: with
    many, cells seldom share a line, and it becomes CART on a coarse grid.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The last two are the same.
    {shared}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import GridCARTClassifier
    >>> X = np.random.default_rng(0).random((2000, 6))
    >>> y = (X[:, 0] >= 0.5) ^ (X[:, 1] >= 0.5)
    >>> model = GridCARTClassifier(n_bins=2, bounds=(0, 1)).fit(X, y)
    >>> model.get_n_leaves(), model.score(X, y)
    (4, 1.0)
    """

    criterion: str = "gini"


@stored_as("treecore.GridCARTRegressor")
@documented({"shared": _SHARED})
class GridCARTRegressor(SingleRegressor, GridCART):
    """A regression tree that splits on influence, estimated on a grid.

    Rows fall into the cells of a grid, and each cell takes their mean. A cut is scored by the fall
    in variance within each line of cells that differ in its feature only. So it finds interactions
    where no single feature says anything. It suits few features: with many, cells seldom share a
    line, and it becomes CART on a coarse grid.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import GridCARTRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 4))
    >>> y = np.sign(X[:, 0] * X[:, 1])
    >>> model = GridCARTRegressor(n_bins=4, bounds=(-1, 1)).fit(X, y)
    >>> model.get_n_leaves(), model.score(X, y)
    (4, 1.0)
    """
