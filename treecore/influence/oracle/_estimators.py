"""The InfCART estimators."""

import math
from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from treecore._core.docs import documented
from treecore._core.estimator import atomic, expect_array, with_options
from treecore._core.jobs import Bar
from treecore._core.memory import check_memory
from treecore._core.options import (
    bad_option,
    check_choice,
    check_flag,
    check_int,
    check_real,
    draw_seed,
)
from treecore._core.row_order import check_order
from treecore._core.state import stored_as
from treecore._core.tables import ValueCounts, densify
from treecore._core.threads import count_threads
from treecore.cart import RandomForestClassifier, RandomForestRegressor
from treecore.influence._bounds import MOST_BINS, read_bounds
from treecore.influence._squeeze import FEWEST_ROWS, warn_if_squeezed
from treecore.influence.oracle._growth import Explorer, grow_branches
from treecore.influence.oracle._marginals import Marginals, learn_marginals
from treecore.influence.oracle._oracle import Oracle, QueryTable
from treecore.influence.oracle._tree import build_tree
from treecore.tree import (
    UNLIMITED,
    SingleClassifier,
    SingleRegressor,
    SingleTree,
    TreeClassifier,
    TreeEnsemble,
    check_limit,
    import_trees,
    sum_values,
)

# About the queries that sampling needs for a tree of the default size on a grid this large.
_MOST_CELLS_BY_DEFAULT = 2**18

_OPTIONS = """
    oracle : callable or estimator, optional
        A function of a table like X that answers for all its rows at once, or a model.
        A ``FrozenEstimator``, or a model without ``fit``, is asked as it is. Any other estimator
        is cloned and fitted on X and y first. None is treecore's random forest.
    n_bins : int, default=8
        How many values stand for each numeric or date feature: the medians of bins with equal
        shares of X. A category has all its levels, and missing is one more value.
    n_lines : int, default=64
        In sampled mode, the lines drawn along each feature at each node. A leaf draws eight
        times as many points for its value.
    mode : {"auto", "exact", "sampled"}, default="auto"
        "exact" asks every combination of the values once. "auto" does so if there are at most
        262144.
    bounds : (low, high) or a sequence of one such pair for each feature, optional
        Use bins of equal width between these ends. Their midpoints stand for a column of floats.
    refine : bool, default=True
        Move each threshold, between its two values, to where the oracle's answers change.
    leaf_values : {"draws", "rows"}, default="draws"
        A leaf predicts the mean answer under the product of the marginals, or at its rows of X
        with that mean as one more row. "rows" is more faithful if features depend on each other.
    max_leaf_nodes : int or None, default=64
        The leaf of greatest gain is split first. None grows until every gain is 0, which for a
        smooth oracle means a leaf for each cell of the grid.
    max_depth : int, optional
    min_gain : float, default=0.0
        The least influence gain for a split, the leaf's mass included.
    {categorical}
    random_state : int, RandomState or Generator, optional
        Decides the lines, and the default forest.
    n_jobs : int, optional
        Threads for the default forest and for predictions. It never changes the result.
    verbose : bool, default=False
        Show a progress bar.
"""

_ATTRIBUTES = """
    Attributes
    ----------
    tree_ : Tree
        Values, impurities and weights follow ``leaf_values``; under "draws" a node weighs its mass
        times the rows of X. ``n_node_samples`` counts the rows of X.
    influences_ : ndarray of shape (features,)
        The mean Gini impurity or variance of the answers along a line of each feature.
    mode_ : "exact" or "sampled"
    n_queries_ : int
        The rows that the oracle answered.
    {features_in}

    Notes
    -----
    The features are taken as independent, so the oracle is also asked far from the rows of X.

    The criterion is that of [1]_, which gives no procedure to compute it. The grid, the sampling
    and the refinement are treecore's.

    References
    ----------
    .. [1] Zheng, Lyu, Zhang, Jiang and Zhou, "On the Consistency Rate of Decision Tree Learning
       Algorithms", AISTATS 2023.
"""


@with_options
class _InfCART(SingleTree):
    oracle: Any = field(default=None, kw_only=False)
    n_bins: int = 8
    n_lines: int = 64
    mode: str = "auto"
    bounds: Any = None
    refine: bool = True
    leaf_values: str = "draws"
    max_leaf_nodes: int | None = 64
    max_depth: int | None = None
    min_gain: float = 0.0
    categorical_features: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    @documented()
    def fit(self, X: Any, y: Any = None, *, check_input: bool = True) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Its columns give the marginal distributions. The oracle gets tables of the same kind,
            but dense.
        y : array of shape (rows,), optional
            Needed only to fit the oracle. It also names the classes of a function's probabilities.
        {check_input}
        """
        check_flag("check_input", check_input)
        n_bins = check_int("n_bins", self.n_bins, 2, MOST_BINS)
        n_lines = check_int("n_lines", self.n_lines, 1, 2**24)
        check_choice("mode", self.mode, ("auto", "exact", "sampled"))
        refine = check_flag("refine", self.refine)
        leaf_values = check_choice("leaf_values", self.leaf_values, ("draws", "rows"))
        max_leaves = check_limit("max_leaf_nodes", self.max_leaf_nodes, 2)
        max_depth = check_limit("max_depth", self.max_depth, 1)
        min_gain = check_real("min_gain", self.min_gain, 0)
        verbose = check_flag("verbose", self.verbose)
        count_threads(self.n_jobs, 0)
        seed = draw_seed(self.random_state)

        matrix = densify(self._learn_table(X))
        bounds = read_bounds(self.bounds, self._schema)
        table = QueryTable(X, matrix, self._schema)
        # Bins have equal widths only where a bound is given, and the data set any other end.
        if len(matrix) >= FEWEST_ROWS:
            is_half_open = (np.isnan(bounds).sum(axis=1) == 1) & (self._schema.n_levels == 0)
            values = ValueCounts.of(matrix, None, np.flatnonzero(is_half_open))
            warn_if_squeezed(values, self._schema, bounds, n_bins)
        marginals = learn_marginals(matrix, self._schema, table.holds_floats, bounds, n_bins)
        self.mode_ = self._choose_mode(marginals, n_lines)
        oracle = self._find_oracle(X, y, len(matrix), table, seed)

        is_exact = self.mode_ == "exact"
        # The few lines that refine an exact tree are always the same.
        rng = np.random.default_rng(0 if is_exact else seed)
        total = 0 if max_leaves == UNLIMITED else max_leaves - 1
        with Bar(verbose, total, "InfCART", "split") as bar:
            explorer = Explorer(oracle, marginals, 0 if is_exact else n_lines, rng)
            branches = grow_branches(explorer, max_depth, max_leaves, min_gain, bar)
        self.tree_ = build_tree(
            explorer,
            branches,
            matrix,
            refine=refine,
            values_from_rows=leaf_values == "rows",
            n_jobs=self.n_jobs,
        )
        self.influences_, self.n_queries_ = explorer.influences, oracle.n_queries
        self.n_outputs_ = 1
        if isinstance(self, TreeClassifier):
            self.classes_ = oracle.classes()
            self.n_classes_ = len(self.classes_)
        return self

    def _choose_mode(self, marginals: Marginals, n_lines: int) -> str:
        sizes = np.diff(marginals.offsets)
        log_cells = np.log2(sizes).sum()
        is_small = log_cells <= math.log2(_MOST_CELLS_BY_DEFAULT) + 1e-9
        if self.mode == "sampled" or (self.mode == "auto" and not is_small):
            n_numbers = n_lines * (int(sizes.sum()) + 32 * len(sizes))
            check_memory(16 * n_numbers, "InfCART's lines", "Lower n_lines or n_bins.")
            return "sampled"
        remedy = "Use mode='sampled', or lower n_bins."
        if log_cells >= 31:
            raise ValueError(
                f"mode='exact' would ask the oracle about 10^{log_cells * math.log10(2):.0f} "
                f"times, and the limit is 2^31. {remedy}"
            )
        check_memory(64 * 2**log_cells, "mode='exact'", remedy)
        return "exact"

    def _find_oracle(self, X: Any, y: Any, n_rows: int, table: QueryTable, seed: int) -> Oracle:
        model, classifies = self.oracle, is_classifier(self)
        response = getattr(self, "response_method", "predict")
        check_choice("response_method", response, ("auto", "predict", "predict_proba"))
        is_model = model is None or hasattr(model, "predict")
        if isinstance(model, type) or not (is_model or callable(model)):
            raise bad_option("oracle", model, "None, a function or a model with predict")
        is_frozen = isinstance(model, FrozenEstimator | TreeEnsemble)
        is_estimator = is_model and hasattr(model, "fit") and not is_frozen
        if y is None and (model is None or is_estimator):
            raise ValueError(
                "This estimator requires y to be passed, but the target y is None. To explain a "
                "model that is already fitted, pass oracle=sklearn.frozen.FrozenEstimator(model)."
            )
        classes = None
        if y is not None:
            targets = self._learn_targets(y, n_rows)[0]
            check_order(X, y=y)
            classes = getattr(self, "classes_", None)
            y = targets if classes is None else classes[targets]
        if model is None:
            kind = RandomForestClassifier if classifies else RandomForestRegressor
            options = {"categorical_features": self.categorical_features, "n_jobs": self.n_jobs}
            model = kind(random_state=seed, **options).fit(X, y)
            trees = import_trees(model).trees
        elif is_estimator:
            model = clone(model).fit(X, y)
        if is_model and hasattr(model, "classes_"):
            classes = np.asarray(model.classes_)
        if classes is not None and len(classes) == 1:
            response = "predict"
        elif response == "auto":
            response = "predict_proba" if hasattr(model, "predict_proba") else "predict"
        if is_model and not hasattr(model, response):
            raise ValueError(f"response_method is {response!r}, which the oracle lacks.")

        def ask_user(points: np.ndarray) -> Any:
            return (getattr(model, response) if is_model else model)(table.build(points))

        def ask_forest(points: np.ndarray) -> Any:
            # It codes the columns as we do, so it takes our points as they are.
            values = sum_values(trees, points, 1 if classes is None else len(classes), self.n_jobs)
            values /= len(trees)
            if classes is None or response == "predict_proba":
                return values
            return classes[values.argmax(axis=1)]

        answer = ask_forest if self.oracle is None else ask_user
        return Oracle(answer, self.n_features_in_, classifies=classifies, classes=classes)

    def _check_state(self) -> None:
        expect_array("influences_", self.influences_, np.float64, (self.n_features_in_,))
        check_choice("mode_", self.mode_, ("exact", "sampled"))
        check_int("n_queries_", self.n_queries_, 0)
        super()._check_state()


@stored_as("treecore.InfCARTClassifier")
@documented({"shared": _OPTIONS, "attributes": _ATTRIBUTES})
@with_options
class InfCARTClassifier(SingleClassifier, _InfCART):
    """A decision tree that splits on the influence of features on a function that can be asked.

    The oracle is asked along lines on which one feature varies, so a feature that it ignores has
    no gain however many there are. With a fitted model as the oracle, this distils it into a tree.
    A function returns labels, or probabilities of shape (rows, classes).

    Parameters
    ----------
    {shared}
    response_method : {"auto", "predict", "predict_proba"}, default="auto"
        What to ask a model. "auto" asks for probabilities if it has them.

    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import InfCARTClassifier
    >>> def parity(X):
    ...     return (X[:, :3] >= 0.5).sum(axis=1) % 2
    >>> X = np.random.default_rng(0).random((1000, 50))
    >>> model = InfCARTClassifier(parity, random_state=0).fit(X)
    >>> model.get_n_leaves(), model.score(X, parity(X))
    (8, 1.0)
    """

    response_method: str = "auto"


@stored_as("treecore.InfCARTRegressor")
@documented({"shared": _OPTIONS, "attributes": _ATTRIBUTES})
class InfCARTRegressor(SingleRegressor, _InfCART):
    """A regression tree that splits on the influence of features on a function that can be asked.

    The oracle is asked along lines on which one feature varies, so a feature that it ignores has
    no gain however many there are. With a fitted model as the oracle, this distils it into a tree.

    Parameters
    ----------
    {shared}

    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from treecore.influence import InfCARTRegressor
    >>> X = np.random.default_rng(0).uniform(-1, 1, (1000, 20))
    >>> model = InfCARTRegressor(lambda X: np.sign(X[:, 4] * X[:, 7]), random_state=0).fit(X)
    >>> np.flatnonzero(model.influences_).tolist()
    [4, 7]
    """
