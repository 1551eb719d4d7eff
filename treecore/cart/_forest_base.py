"""Fitting a forest: seeds, warm starts, growth and the out-of-bag estimate."""

import threading
from abc import abstractmethod
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.metrics import r2_score

from treecore._core.alerts import warn
from treecore._core.estimator import atomic
from treecore._core.jobs import progress_bar, run_job
from treecore._core.options import check_flag, check_int, draw_seed
from treecore._core.tables import Matrix, extend_table
from treecore._core.threads import count_threads
from treecore._ext._runtime import Monitor
from treecore._ext.cart._bagging import derive_seed
from treecore.cart._bagging import Bag, Bags, map_trees
from treecore.cart._cart import CART
from treecore.cart._out_of_bag import try_out_of_bag
from treecore.cart._training import Training
from treecore.tree._model import TreeModel
from treecore.tree._tree import Tree

_FITTED_ON_TREES_TOO = (
    "_schema",
    "n_features_in_",
    "feature_names_in_",
    "n_outputs_",
    "classes_",
    "n_classes_",
)
# Python's share of growing one tree, in nanoseconds. Threads gain nothing on trees smaller than it.
_TREE_OVERHEAD = 1e5


class Forest(MultiOutputMixin, TreeModel):
    _tree_type: ClassVar[type[CART]]
    _keeps_bags: ClassVar[bool] = False

    n_estimators: int
    bootstrap: bool
    oob_score: Any
    warm_start: bool
    random_state: Any
    verbose: bool
    estimators_: list[CART]

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, booleans, text, categories and dates, with missing cells anywhere.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
            With ``bootstrap``, how likely each row is to be drawn. Weight 0 is as good as absent.
        """
        n_trees = check_int("n_estimators", self.n_estimators, 1)
        warm = check_flag("warm_start", self.warm_start) and hasattr(self, "estimators_")
        earlier = list(self.estimators_) if warm else []
        if n_trees < len(earlier):
            raise ValueError(
                f"With warm_start, n_estimators must be at least the {len(earlier)} trees that "
                f"the forest has, got {n_trees}."
            )
        wants_oob = callable(self.oob_score) or check_flag("oob_score", self.oob_score)
        matrix, targets = self._learn_data(X, y, warm=warm)
        class_weight = getattr(self, "class_weight", None)
        balance_each = isinstance(class_weight, str) and class_weight == "balanced_subsample"
        if balance_each:
            class_weight = None if self.bootstrap else "balanced"
        training = self._tree_type._training_type(
            self, matrix, targets, sample_weight, class_weight=class_weight, in_forest=True
        )
        bags = Bags(self, training, balance_each=balance_each)
        worth_threads = training.work() > _TREE_OVERHEAD
        n_threads = count_threads(self.n_jobs, training.work() * n_trees * worth_threads)
        training.check_memory(n_threads, n_trees)

        seed = draw_seed(self.random_state)
        seeds = [derive_seed(seed, index) for index in range(len(earlier), n_trees)]
        if seeds:
            trees, grown_bags = self._grow(training, bags, seeds, n_threads)
            self.estimators_ = earlier + self._wrap(trees, seeds, training)
            self._keep_bags(grown_bags, training, warm=warm)
        elif not wants_oob or hasattr(self, "oob_score_"):
            warn("warm_start grows no tree unless n_estimators is raised.")
        for name in [name for name in vars(self) if name.startswith("oob_") and name[-1] == "_"]:
            delattr(self, name)
        if wants_oob:
            self._estimate_out_of_bag(matrix, training, bags, n_threads)
        return self

    def apply(self, X: Any) -> np.ndarray:
        """The node number of each row's leaf in each tree, of shape (rows, trees)."""
        return self._leaves(self._read_table(X)).astype(np.intp)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse matrix of rows by the nodes of all trees, and the column where each starts."""
        leaves = self._leaves(self._read_table(X))
        trees = self._trees()
        paths = [tree._paths(ends) for tree, ends in zip(trees, leaves.T, strict=True)]
        return sparse.hstack(paths, "csr"), np.cumsum([0, *(tree.node_count for tree in trees)])

    def _trees(self) -> list[Tree]:
        return [estimator.tree_ for estimator in self.estimators_]

    def _keep_bags(self, bags: list[Bag], training: Training, *, warm: bool) -> None:
        """Only a forest that `_keeps_bags` is given any."""

    @abstractmethod
    def _keep_out_of_bag(self, values: np.ndarray) -> None: ...

    def _learn_data(self, X: Any, y: Any, *, warm: bool) -> tuple[Matrix, np.ndarray]:
        if not warm:
            matrix = self._learn_table(X)
            return matrix, self._learn_targets(y, matrix.shape[0])
        matrix, self._schema = extend_table(X, self._schema, type(self).__name__)
        before = self._outputs()
        targets = self._learn_targets(y, matrix.shape[0])
        if self._outputs() != before:
            raise ValueError(
                "With warm_start, y must have the same outputs and classes as before: "
                f"{before}, got {self._outputs()}."
            )
        return matrix, targets

    def _outputs(self) -> list[Any]:
        if hasattr(self, "classes_"):
            return [classes.tolist() for classes in self._classes()]
        return ["number"] * self.n_outputs_

    def _grow(
        self, training: Training, bags: Bags, seeds: list[int], n_threads: int
    ) -> tuple[list[Tree], list[Bag]]:
        """`treecore.distributed` overrides this, to grow the trees on a cluster."""
        verbose = check_flag("verbose", self.verbose)

        def grow_all(monitor: Monitor) -> tuple[list[Tree], list[Bag]]:
            ranked = training.rank(n_threads, monitor)
            mine = threading.local()

            def grow_one(seed: int) -> tuple[Tree, list[Bag]]:
                if not hasattr(mine, "grower"):
                    mine.grower = training.grower(ranked, 1)
                return bags.grow(mine.grower, seed, monitor, keep=self._keeps_bags)

            trees, kept = [], []
            for tree, bag in map_trees(grow_one, seeds, n_threads):
                trees.append(tree)
                kept += bag
                if bar is not None:
                    bar.update()
            return trees, kept

        label = type(self).__name__
        with progress_bar(len(seeds), label, "tree") if verbose else nullcontext() as bar:
            work = (training.work(worst=True) + _TREE_OVERHEAD) * len(seeds)
            return run_job(grow_all, work=work)

    def _wrap(self, trees: list[Tree], seeds: list[int], training: Training) -> list[CART]:
        """Each tree as a fitted estimator, whose ``random_state`` also decides its bag."""
        state = self._tree_type().get_params()
        own = {"class_weight", "verbose"}
        state |= {name: getattr(self, name) for name in state.keys() - own}
        state |= {name: getattr(self, name) for name in _FITTED_ON_TREES_TOO if hasattr(self, name)}
        state["max_features_"] = training.max_features
        estimators = [self._tree_type.__new__(self._tree_type) for _ in trees]
        for estimator, tree, seed in zip(estimators, trees, seeds, strict=True):
            estimator.__dict__ = state | {"tree_": tree, "random_state": seed}
        return estimators

    def _estimate_out_of_bag(
        self, matrix: Matrix, training: Training, bags: Bags, n_threads: int
    ) -> None:
        seeds = [draw_seed(estimator.random_state) for estimator in self.estimators_]
        trees = list(zip(self._valid_trees(), seeds, strict=True))
        values, self.oob_importances_ = run_job(
            lambda monitor: try_out_of_bag(trees, training, bags, n_threads, monitor),
            work=training.work(worst=True) * len(trees),
        )
        scored = ~np.isnan(values[:, 0, 0])
        if not scored.all():
            warn(
                f"{np.count_nonzero(~scored)} of {len(scored)} rows were never out of bag. Their "
                "predictions are NaN and are left out of oob_score_. Use more trees.",
            )
        self.oob_score_ = self._score(training, values, scored) if scored.any() else np.nan
        if not training.kept.all():
            # Rows of weight 0 are out of every bag.
            of_kept, values = values, np.empty((len(training.kept), *values.shape[1:]))
            dropped = matrix[~training.kept]
            values[training.kept] = of_kept
            values[~training.kept] = self._average(
                dropped.tocsr() if sparse.issparse(dropped) else dropped
            )
        self._keep_out_of_bag(values)

    def _score(self, training: Training, values: np.ndarray, scored: np.ndarray) -> float:
        truth = training.targets[:, scored].T[:, :, None]
        predicted = self._decide(values[scored])
        actual = self._label(truth[:, :, 0]) if training.n_classes else self._decide(truth)
        if callable(self.oob_score):
            return float(self.oob_score(actual, predicted))
        if training.n_classes:
            return float((actual == predicted).reshape(len(actual), -1).all(axis=1).mean())
        return float(r2_score(actual, predicted))

    def _check_state(self) -> None:
        if not isinstance(self.estimators_, list) or not all(
            isinstance(estimator, self._tree_type) and hasattr(estimator, "tree_")
            for estimator in self.estimators_
        ):
            raise ValueError(f"estimators_ must be a list of fitted {self._tree_type.__name__}.")
        super()._check_state()
