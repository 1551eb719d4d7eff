"""One fit: its data and options, checked and scaled for the compiled builder; and pruning."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from treecore._core.labels import label_keys
from treecore._core.memory import check_memory
from treecore._core.options import bad_option, check_choice, check_int, check_real, is_int
from treecore._core.tables import Matrix, Schema, find_column, listing
from treecore._core.targets import read_weights, scale_weights
from treecore._ext._runtime import Monitor
from treecore._ext.cart._cart import (
    ExtraSearch,
    Grower,
    RankedTable,
    collapse_prices,
    rank_dense,
    rank_sparse,
)
from treecore.cart._criterion import for_builder, read_criterion, warn_if_offset
from treecore.tree import Tree, check_limit, collapse, make_tree, read_limits, with_classes

# Sorting a feature in a node costs about as much as keeping this many features' lists sorted.
_LISTS_PER_SORT = 12
# Beyond 2 to the power of ± this, targets are rescaled so that their squares stay in range.
_SAFE_EXPONENT = 100
# In nanoseconds: a job that Ctrl-C must be able to stop.
_LONG_WORK = 1e9
# The cells of a node on which calls to Python are long enough for threads to share.
_SHARED_PYTHON_CELLS = 20_000


class Training:
    """One fit of ``model``, which has already learned its table and its targets.

    Rows of zero weight are dropped here, so nothing later can tell that they were there.
    As in scikit-learn, "balanced" evens out the classes' counts in a lone tree, and their weights
    in an ensemble, which sets ``balances_weights``.
    """

    def __init__(
        self,
        model: Any,
        X: Matrix,
        targets: np.ndarray,
        sample_weight: Any,
        *,
        class_weight: Any = None,
        balances_weights: bool = False,
        in_forest: bool = False,
        shuffles: bool = False,
    ) -> None:
        self.X, self.targets = X, targets
        self.kept = np.ones(X.shape[0], dtype=bool)
        self.weights: np.ndarray | None = None
        self._reweigh(read_weights(sample_weight, X.shape[0]))
        if class_weight is not None:
            balanced = self.weights if balances_weights else None
            self._reweigh(class_factors(class_weight, model._classes(), self.targets, balanced))

        self.n_rows, self.n_features = self.X.shape
        self.n_outputs = len(targets)
        self.n_classes = model._n_values() if is_classifier(model) else 0
        self._class_counts = list(map(len, model._classes()))
        self.n_levels = model._schema.n_levels
        self.in_forest, self.shuffles = in_forest, in_forest or shuffles
        self.criterion = read_criterion(model.criterion, classifier=self.n_classes > 0)
        if in_forest and isinstance(model.splitter, str) and model.splitter == "lookahead":
            raise ValueError(
                "splitter='lookahead' is for a single CARTClassifier or CARTRegressor. A forest "
                "takes 'best' or 'random'."
            )
        splitters = ("best", "random") if in_forest else ("best", "random", "lookahead")
        self.random_cuts = check_choice("splitter", model.splitter, splitters) == "random"
        self.limits = read_limits(model, self.n_rows)
        self.max_features = _read_max_features(model.max_features, self.n_features)
        self.max_bins = min(check_limit("max_bins", model.max_bins, 2), self.n_rows)
        self.ccp_alpha = check_real("ccp_alpha", model.ccp_alpha, 0)
        self.directions = read_directions(
            model.monotonic_cst, model._schema, self.n_outputs, self.n_classes
        )
        self._scale_targets()
        with np.errstate(over="ignore", under="ignore"):
            decrease = np.ldexp(self.limits.min_impurity_decrease, -self._impurity_exponent)
        self._min_decrease = float(decrease)

    @property
    def n_cells(self) -> int:
        return int(self.X.nnz if sparse.issparse(self.X) else self.X.size)

    @property
    def is_random(self) -> bool:
        return self.random_cuts or self.shuffles or self.max_features < self.n_features

    @property
    def scaled_targets(self) -> np.ndarray:
        """Labels, or numbers as the builder has them."""
        return self.targets if self.n_classes else np.asarray(self._y)

    @property
    def most_threads(self) -> float:
        """Threads that call Python on small nodes spend their time in waiting for the GIL."""
        if not callable(self.criterion):
            return math.inf
        fewest_rows = max(2 * self.n_rows / self.limits.most_leaves, self.limits.min_samples_split)
        return math.inf if fewest_rows * self.max_features >= _SHARED_PYTHON_CELLS else 1

    def work(self, *, worst: bool = False) -> float:
        """About how many nanoseconds a tree takes; at worst, it peels off a few rows a level."""
        depth = max(self.n_rows / 10, 16) if worst else math.log2(self.n_rows + 1)
        depth = min(depth, self.limits.max_depth, self.limits.max_leaf_nodes)
        per_cell = (30 if self.criterion == "absolute_error" else 2) * self.n_outputs
        if not isinstance(self.criterion, str):
            if worst:
                return _LONG_WORK  # the user's function may take any time
            per_cell *= 2 * max(self.n_classes, 2)
        return (self.n_cells * self.max_features / self.n_features + self.n_rows) * depth * per_cell

    def check_memory(self, n_threads: int, n_trees: int = 1) -> None:
        per_cell = 20 if sparse.issparse(self.X) else 12 + 4 * n_threads * self.in_forest
        scratch = n_threads * self.n_rows * (16 + 12 * self.n_outputs)
        scratch += n_threads * self.n_features * (0 if sparse.issparse(self.X) else 200)
        check_memory(
            per_cell * self.n_cells + scratch + 2000 * n_trees,
            f"Growing {n_trees:,} tree(s) on {self.n_rows:,} rows of {self.n_features:,} features",
            "Use fewer rows or features, or lower n_estimators or n_jobs.",
        )

    def rank(self, n_threads: int, monitor: Monitor) -> RankedTable:
        X, weights = self.X, scale_weights(self.weights)[0]
        if sparse.issparse(X):
            rows, starts = X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)
            return rank_sparse(
                X.data, rows, starts, self.n_rows, weights, self.max_bins, n_threads, monitor
            )
        keep_order = self.max_features * _LISTS_PER_SORT >= self.n_features
        return rank_dense(X, self.n_levels, weights, self.max_bins, keep_order, n_threads, monitor)

    def extra_search(self) -> ExtraSearch | None:
        """A subclass's own search, which may improve on CART's split at each node."""
        return None

    def lone_grower(self, n_threads: int, monitor: Monitor) -> Grower:
        """Rank the table, for one tree."""
        return self.grower(self.rank(n_threads, monitor), n_threads)

    def grower(
        self, ranked: RankedTable, n_threads: int, *, reusable: bool = False, **changes: Any
    ) -> Grower:
        options: dict[str, Any] = {
            "criterion": for_builder(self._compiled_criterion),
            "y": self._y,
            "labels": self.targets if self.n_classes else None,
            "n_classes": self.n_classes,
            "directions": self.directions,
            "max_features": self.max_features,
            "random_cuts": self.random_cuts,
            "shuffles": self.shuffles,
            "max_depth": self.limits.max_depth,
            "max_leaves": self.limits.max_leaf_nodes,
            "min_split_rows": self.limits.min_samples_split,
            "min_leaf_rows": self.limits.min_samples_leaf,
            "extra_search": self.extra_search(),
            "lookahead": None,
            "owns": not (self.in_forest or reusable),
            "n_threads": n_threads,
        }
        return Grower(ranked, **options | changes)

    def grow(
        self,
        grower: Grower,
        weights: np.ndarray | None,
        seed: int,
        monitor: Monitor,
        share: float = 1.0,
        *,
        are_counts: bool = False,
    ) -> Tree:
        """``weights`` add up to this ``share`` of what ``min_weight_fraction_leaf`` refers to.

        If they ``are_counts`` of draws, they need no scaling.
        """
        weights, weight_unit = (weights, 1.0) if are_counts else scale_weights(weights)
        is_limited = self.limits.min_weight_fraction_leaf or self._min_decrease
        total = float(weights.sum()) if weights is not None and is_limited else self.n_rows
        arrays = grower.grow(
            weights,
            self.limits.min_weight_fraction_leaf * total / share,
            self._min_decrease * total / self._impurity_unit,
            seed,
            monitor,
        )
        if self._impurity_unit != 1:
            arrays["impurity"] *= self._impurity_unit
        if self._exponent:
            with np.errstate(over="ignore", under="ignore"):
                arrays["impurity"] = np.ldexp(arrays["impurity"], self._impurity_exponent)
                arrays["values"] = np.ldexp(arrays["values"], self._exponent)
        if self.n_classes and self.directions is not None:
            second = arrays["values"].clip(0, 1)
            arrays["values"] = np.column_stack([1 - second, second])
        if weight_unit != 1:
            arrays["weights"] *= weight_unit
        tree = make_tree(
            n_features=self.n_features,
            n_outputs=self.n_outputs,
            n_values=max(self.n_classes, 1),
            **arrays,
        )
        tree = _prune(tree, self.ccp_alpha) if self.ccp_alpha else tree
        return with_classes(tree, self._class_counts)

    def _reweigh(self, factors: np.ndarray | None) -> None:
        if factors is None:
            return
        with np.errstate(over="ignore"):
            self.weights = factors if self.weights is None else self.weights * factors
            total = self.weights.sum()
        if not 0 < total < np.inf:
            raise ValueError(
                f"sample_weight and class_weight add up to {total} over the rows. The sum must be "
                "above zero and finite."
            )
        positive = self.weights > 0
        if not positive.all():
            self.kept[self.kept] = positive
            self.weights = self.weights[positive]
            self.targets = np.ascontiguousarray(self.targets[:, positive])
            self.X = self.X[positive]

    def _scale_targets(self) -> None:
        """The builder's impurity, times ``unit`` and 2^``exponent``, is the user's."""
        self._compiled_criterion = self.criterion
        self._impurity_unit = 1 / self.n_outputs
        self._exponent = self._impurity_exponent = 0
        if self.n_classes:
            as_mean = self.criterion == "gini" and self.n_classes == 2 and self.n_outputs == 1
            needs_y = as_mean or self.directions is not None
            self._y = self.targets.astype(np.float64) if needs_y else None
            if as_mean:
                self._compiled_criterion, self._impurity_unit = "squared_error", 2
            elif self.criterion == "entropy":
                self._impurity_unit /= math.log(2)
            return
        self._y = self.targets
        if not isinstance(self.criterion, str):
            self._impurity_unit = 1  # one impurity of all the outputs, as they are
            warn_if_offset(self.targets)
            return
        least, greatest = self.targets.min(), self.targets.max()
        if self.criterion == "poisson" and (least < 0 or greatest == 0):
            raise ValueError(
                "criterion='poisson' needs y with no negative value and a positive sum, got "
                f"values from {least} to {greatest}."
            )
        exponent = math.frexp(max(-least, greatest))[1]
        if abs(exponent) > _SAFE_EXPONENT:
            self._y = np.ldexp(self.targets, -exponent)
            self._exponent = exponent
            self._impurity_exponent = exponent * (2 if self.criterion == "squared_error" else 1)


def _read_max_features(value: Any, n_features: int) -> int:
    others = "'sqrt', 'log2' or None"
    if value is None:
        return n_features
    if isinstance(value, str) and value in ("sqrt", "log2"):
        return max(1, math.isqrt(n_features) if value == "sqrt" else n_features.bit_length() - 1)
    if is_int(value):
        count = check_int("max_features", value, 1, alternatives=f"a fraction, {others}")
        return min(count, n_features)
    share = check_real("max_features", value, 0, 1, above=True, alternatives=f"a count, {others}")
    return max(1, int(share * n_features))


def read_directions(value: Any, schema: Schema, n_outputs: int, n_classes: int) -> Any:
    """``monotonic_cst`` as int8 for each column, or None if nothing is constrained."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        directions = np.zeros(schema.n_columns, dtype=object)
        for column, direction in value.items():
            index = find_column("monotonic_cst", column, schema.labels, schema.n_columns)
            directions[index] = direction
    else:
        directions = np.asarray(value, dtype=object)
    if directions.shape != (schema.n_columns,) or any(d not in (-1, 0, 1) for d in directions):
        expected = f"-1, 0 or 1 for each of the {schema.n_columns} features, or a dict of those"
        raise bad_option("monotonic_cst", value, expected)
    if n_outputs > 1 or n_classes > 2:
        kind = "multiple outputs" if n_outputs > 1 else "multiclass classification"
        raise ValueError(f"monotonic_cst is not supported with {kind}. Leave it None.")
    for column, levels in schema.levels.items():
        if levels and directions[column]:
            raise ValueError(
                f"monotonic_cst constrains {schema.describe(column)}, whose categories have no "
                "order. Give it 0, or make it an ordered category."
            )
    return directions.astype(np.int8) if directions.any() and n_classes != 1 else None


def balanced_weights(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, the factor that gives every class of every output the same total weight."""
    factors = np.ones(labels.shape[1])
    for codes in labels:
        totals = np.bincount(codes, weights)
        present = totals > 0
        mean = totals.sum() / present.sum()
        factors *= np.divide(mean, totals, out=np.zeros(len(totals)), where=present)[codes]
    return factors


def class_factors(
    option: Any, classes: list[np.ndarray], labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Each row's ``class_weight``: "balanced", a dict from label to weight, or a list of dicts."""
    if isinstance(option, str) and option == "balanced":
        return balanced_weights(labels, weights)
    tables = [option] if isinstance(option, Mapping) else option
    if not (
        isinstance(tables, list | tuple)
        and len(tables) == len(classes)
        and all(isinstance(table, Mapping) for table in tables)
    ):
        expected = f"None, 'balanced', or a dict from label to weight for each of {len(classes)}"
        raise bad_option("class_weight", option, f"{expected} output(s)")
    factors = np.ones(labels.shape[1])
    for table, known, codes in zip(tables, classes, labels, strict=True):
        names = label_keys(known)
        table = dict(zip(label_keys(table), table.values(), strict=True))
        # A fold may lack a class; but an unknown key beside a class without one is a misspelling.
        unknown = list(set(table).difference(names))
        if unknown and not set(table).issuperset(names):
            raise ValueError(
                f"class_weight has {listing(unknown)}, and the classes are {listing(names)}."
            )
        given = [check_real(f"class_weight[{name!r}]", table.get(name, 1), 0) for name in names]
        factors *= np.array(given)[codes]
    return factors


def _prune(tree: Tree, ccp_alpha: float) -> Tree:
    prices, _, _ = collapse_prices(tree.children_right.astype(np.int64), _risk(tree))
    return collapse(tree, prices <= ccp_alpha)


def pruning_path(tree: Tree) -> Bunch:
    risk = _risk(tree)
    prices, added, is_step = collapse_prices(tree.children_right.astype(np.int64), risk)
    order = np.argsort(prices[is_step], kind="stable")
    unpruned = risk[tree.children_right < 0].sum()
    return Bunch(
        ccp_alphas=np.append(0.0, prices[is_step][order]),
        impurities=np.append(unpruned, added[is_step][order]).cumsum(),
    )


def _risk(tree: Tree) -> np.ndarray:
    weights = tree.weighted_n_node_samples
    if not np.isfinite(tree.impurity).all():
        raise ValueError("The impurities overflow, so the tree cannot be pruned. Scale y down.")
    return weights / weights[0] * tree.impurity
