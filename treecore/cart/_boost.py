"""Boosted trees under the log-loss, with leveraging coefficients."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils.validation import check_is_fitted

from treecore._core.docs import documented
from treecore._core.estimator import atomic, expect_array, with_options
from treecore._core.jobs import Bar, Job
from treecore._core.labels import known_codes
from treecore._core.memory import by_row_blocks, check_memory
from treecore._core.options import check_int, check_real, draw_seed
from treecore._core.row_order import check_order
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import Matrix
from treecore._core.targets import read_y
from treecore._core.training import (
    Report,
    check_history,
    hold_out_by_class,
    is_validated,
    read_fraction,
    read_patience,
    reading_validation,
    train,
)
from treecore._ext._runtime import Monitor
from treecore.cart._boost_rounds import HeldOut, Rounds, Step, as_logits
from treecore.cart._cart import CARTClassifier
from treecore.cart._members import Members
from treecore.cart._options import CART_DOCS
from treecore.cart._training import Training, class_factors
from treecore.tree import (
    Link,
    Tree,
    TreeClassifier,
    TreeEnsemble,
    arrays_of,
    make_ensemble,
    sum_values,
    weigh_gains,
    with_values,
)

_TREE_OPTIONS = (
    "max_leaf_nodes",
    "max_depth",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "categorical_features",
    "max_bins",
    "n_jobs",
)
_HISTORY = ("n_trees", "train")
_PER_TREE = ("estimator_weights_", "estimator_edges_", "estimator_confidences_")
# Python's share of one tree, and a validation row's, in nanoseconds.
_TREE_OVERHEAD = 2e5
_HELD_ROW_WORK = 50
# Far beyond any rate that converges; it keeps every score finite.
_LARGEST_RATE = 100


@stored_as("treecore.LogisticBoostClassifier")
@documented(CART_DOCS)
@with_options
class LogisticBoostClassifier(Members, TreeClassifier):
    """Trees that output log-odds, boosted under the log-loss.

    The score is the sum of α h over the trees, where h is the log-odds of a row's leaf under the
    boosting weights. The leveraging coefficient α is the ratio of two distances in the Poincaré
    disk, which `treecore.hyperbolic.embed` draws. With more than two classes, each round grows one
    tree for each class.

    Parameters
    ----------
    n_estimators : int, default=100
        The most rounds. Boosting stops early if no tree helps, or if no training loss is left.
    max_leaf_nodes : int or None, default=32
        The leaf with the largest drop in weighted entropy is always split next.
    max_depth : int, optional
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf. A float is a fraction of all rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of the total weight in a leaf. In the leaf, a row counts by its weight times
        the probability of its wrong side, so rows that are light or already fitted get no leaf.
    learning_rate : float, default=1.0
        Multiplies every α. Up to 1, the training loss never rises.
    smoothing : float, default=0.5
        The weight, in rows, added to both classes of a node. With 0, a pure node scores ±100.
    max_features : int, float, "sqrt", "log2" or None, default=None
        {max_features}
    class_weight : dict or "balanced", optional
        Multiplies the sample weights, and weighs the validation loss too.
    validation_fraction : float or None, default=None
        The share of each class that `fit` holds out if it gets no ``X_val``. With validation, the
        rounds up to the lowest validation loss are kept.
    n_iter_no_change : int or None, default=10
        With validation, boosting ends after this many rounds without a new lowest loss.
    {categorical}
    max_bins : int, optional
        Cut each numeric column only between this many bins of equal weight. None is exact.
    random_state : int, RandomState or Generator, optional
        Seeds the features that are drawn, and the held-out rows.
    {running}

    Attributes
    ----------
    estimators_ : list of CARTClassifier
        Round after round. With K > 2 classes, tree j tells class j % K from the rest.
    estimator_weights_ : ndarray of shape (trees,)
        The leveraging coefficients α.
    estimator_edges_ : ndarray of shape (trees,)
        The edges e, from 0 for a useless tree to 1 for a perfect one.
    estimator_confidences_ : ndarray of shape (trees,)
        Each tree's largest absolute log-odds, ψ*.
    history_ : dict of ndarray
        After each round that was grown, kept or not: ``n_trees``, and the mean log-loss ``train``
        and, with validation, ``validation``.
    classes_ : ndarray
    {attributes}

    References
    ----------
    Nock, Amid, Nielsen, Soen and Warmuth, "Hyperbolic Embeddings of Supervised Models", NeurIPS
    2024. Smoothing, the learning rate, growth by gain and many classes are our additions.

    Examples
    --------
    >>> from treecore.cart import LogisticBoostClassifier
    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["a", "a", "b", "b", "a", "a"]
    >>> LogisticBoostClassifier(20, max_leaf_nodes=2).fit(X, y).predict([[0], [2], [5]]).tolist()
    ['a', 'b', 'a']
    """

    n_estimators: int = field(default=100, kw_only=False)
    max_leaf_nodes: int | None = 32
    max_depth: int | None = None
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    learning_rate: float = 1.0
    smoothing: float = 0.5
    max_features: float | str | None = None
    class_weight: Any = None
    validation_fraction: float | None = None
    n_iter_no_change: int | None = 10
    categorical_features: Any = "auto"
    max_bins: int | None = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    @documented()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Grow the trees, one after another.

        Parameters
        ----------
        {table}
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
            A row of weight 0 is as good as absent. Held-out rows keep their weights.
        X_val, y_val : optional
            Rows like those of X and their labels, on which to choose the number of rounds.
        """
        n_rounds = check_int("n_estimators", self.n_estimators, 1)
        rate = check_real("learning_rate", self.learning_rate, 0, _LARGEST_RATE, above=True)
        smoothing = check_real("smoothing", self.smoothing, 0)
        patience, fraction = read_patience(self), read_fraction(self)
        bar = Bar(self.verbose, n_rounds, type(self).__name__, "round")
        matrix = self._learn_table(X)
        targets = self._learn_targets(y, matrix.shape[0])
        check_order(X, y=y, sample_weight=sample_weight)
        training = self._training(matrix, targets, sample_weight, self.class_weight)
        held = self._read_validation(X_val, y_val) if is_validated(X_val, y_val) else None
        is_random = training.is_random or (held is None and fraction is not None)
        seed = draw_seed(self.random_state) if is_random or self.random_state else 0
        if held is None and fraction is not None:
            training, held = self._hold_out(training, fraction, seed)
        rounds = Rounds(training, smoothing, rate)
        n_trees = n_rounds * rounds.width
        n_held = held.n_rows if held else 0
        work = (training.work(worst=True) + _TREE_OVERHEAD + _HELD_ROW_WORK * n_held) * n_trees
        job = Job(work, self.n_jobs, step=training.work())
        training.check_memory(job.n_threads, n_trees)
        check_memory(
            16 * rounds.width * (training.n_rows + 2 * n_held) + 4 * training.n_cells,
            f"Boosting {len(self.classes_):,} classes on {training.n_rows:,} rows",
            "Use fewer rows or classes.",
        )

        steps: list[Step] = []
        score_trees: list[Tree] = []

        def boost(n_threads: int, monitor: Monitor) -> Iterator[Report]:
            for grown, loss in rounds.run(n_rounds, seed, n_threads, monitor):
                trees = [step.tree_of_scores() for step in grown]
                steps.extend(grown)
                score_trees.extend(trees)
                row = {"n_trees": len(steps), "train": loss}
                if held:
                    row["validation"] = held.loss_after(trees, n_threads)
                bar.advance()
                yield Report(row, row.get("validation"))

        with bar:
            n_kept, _, self.history_ = job.run(
                lambda n_threads, monitor: train(boost(n_threads, monitor), steps.__len__, patience)
            )
        self._keep(steps[:n_kept], score_trees[:n_kept], training.max_features)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class; with more than two, a score for each class."""
        return self._squeezed(self._raw(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row; the first of ``classes_`` on a tie."""
        matrix = self._read_table(X)
        return by_row_blocks(lambda rows: self._labels(self._sums(rows)), matrix, self._width)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities of shape (rows, classes)."""
        return special.softmax(self._logits(self._raw(X)), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return special.log_softmax(self._logits(self._raw(X)), axis=1)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(self._squeezed, self._stages(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(self._labels, self._stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return (special.softmax(self._logits(raw), axis=1) for raw in self._stages(X))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in entropy, with trees weighted by α ψ*."""
        check_is_fitted(self)
        self._check_state()
        reach = self.estimator_weights_ * self.estimator_confidences_
        shares = np.array([arrays_of(tree).importances() for tree in self._score_trees])
        totals = (reach[:, None] * shares).sum(axis=0)
        return totals / (totals.sum() or 1)

    def _training(
        self, X: Matrix, targets: np.ndarray, weights: Any, class_weight: Any = None
    ) -> Training:
        learner = self._learner(self.classes_)
        return Training(
            learner, X, targets, weights, class_weight=class_weight, balances_weights=True
        )

    def _read_validation(self, X_val: Any, y_val: Any) -> HeldOut:
        with reading_validation():
            matrix = self._read_table(X_val)
            codes = known_codes("y_val", read_y(y_val, matrix.shape[0]), self.classes_)
        check_order(X_val, y_val=y_val)
        weights = None
        if self.class_weight is not None:
            weights = class_factors(self.class_weight, [self.classes_], codes[None], None)
            if not weights.any():
                raise ValueError("class_weight is 0 for every label of y_val, so it has no loss.")
        return HeldOut(matrix, codes, weights, self.n_classes_)

    def _hold_out(self, whole: Training, fraction: float, seed: int) -> tuple[Training, HeldOut]:
        """Rows of weight 0 are gone by now, so they do not change which others are held out."""
        X, codes, weights = whole.X, whole.targets[0], whole.weights
        kept, held = hold_out_by_class(codes, fraction, np.random.default_rng(seed))
        kept_weights, held_weights = (
            (None, None) if weights is None else (weights[kept], weights[held])
        )
        X_held = X[held].tocsr() if sparse.issparse(X) else X[held]
        return (
            self._training(X[kept], codes[kept][None], kept_weights),
            HeldOut(X_held, codes[held], held_weights, self.n_classes_),
        )

    def _learner(self, classes: np.ndarray) -> CARTClassifier:
        """A CART with this model's options and columns, and no tree yet."""
        options = {name: getattr(self, name) for name in _TREE_OPTIONS}
        learner = CARTClassifier(criterion="entropy", **options)
        learner.__dict__ |= self._columns_and_outputs()
        learner.classes_, learner.n_classes_ = classes, len(classes)
        return learner

    def _keep(self, steps: list[Step], score_trees: list[Tree], max_features: int) -> None:
        classes = self.classes_ if len(self.classes_) == 2 else np.array([False, True])
        self.estimators_ = [self._learner(classes) for _ in steps]
        for estimator, step in zip(self.estimators_, steps, strict=True):
            estimator.tree_, estimator.max_features_ = step.tree, max_features
        self.estimator_weights_ = np.array([step.leverage for step in steps])
        self.estimator_edges_ = np.array([step.edge for step in steps])
        self.estimator_confidences_ = np.array([step.confidence for step in steps])
        # The same trees with α h as their values.
        self._score_trees = score_trees

    @property
    def _width(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _offsets(self) -> np.ndarray:
        return (np.arange(len(self._score_trees)) % self._width).astype(np.int32)

    def _raw(self, X: Any) -> np.ndarray:
        return self._sums(self._read_table(X))

    def _sums(self, matrix: Matrix) -> np.ndarray:
        return sum_values(self._valid_trees(), matrix, self._width, self.n_jobs, self._offsets())

    def _stages(self, X: Any) -> Iterator[np.ndarray]:
        matrix, width = self._read_table(X), self._width
        trees, offsets = self._valid_trees(), self._offsets()[:width]
        raw: Any = 0
        for start in range(0, len(trees), width):
            raw = raw + sum_values(
                trees[start : start + width], matrix, width, self.n_jobs, offsets
            )
            yield raw.copy()

    def _squeezed(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if self._width == 1 else raw

    def _logits(self, raw: np.ndarray) -> np.ndarray:
        return as_logits(raw, len(self.classes_))

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self._decide(self._logits(raw)[:, None])

    def _as_ensemble(self) -> TreeEnsemble:
        """What `import_trees` gives for this model."""
        trees, base, classes = self._valid_trees(), np.zeros(self._width), (self.classes_,)
        if len(self.classes_) == 1:
            certain = with_values(trees[0], np.ones(trees[0].node_count))
            return make_ensemble([certain], self._schema, Link(classes=classes))
        link = Link("logistic" if self._width == 1 else "softmax", classes=classes)
        reach = self.estimator_weights_ * self.estimator_confidences_
        gains = weigh_gains(list(map(arrays_of, trees)), reach)
        return make_ensemble(
            trees, self._schema, link, base=base, offsets=self._offsets(), gains=gains
        )

    def _n_values(self) -> int:
        return 1

    def _trees(self) -> list[Tree]:
        if len(self.classes_) != self.n_classes_:
            raise ValueError(f"classes_ must hold {self.n_classes_} labels, as n_classes_ says.")
        lengths = {len(self._score_trees), len(self.estimators_), len(self.estimator_weights_)}
        if len(lengths) > 1 or len(self._score_trees) % self._width:
            raise ValueError(
                "estimators_ and estimator_weights_ no longer match the fitted model. To predict "
                "with fewer rounds, use staged_predict."
            )
        return self._score_trees

    def _check_state(self) -> None:
        if not (isinstance(self._score_trees, list) and isinstance(self.estimators_, list)):
            raise ValueError("estimators_ must be a list of fitted CARTClassifier.")
        for name in _PER_TREE:
            values = expect_array(name, getattr(self, name), np.float64, (len(self._score_trees),))
            if not (np.isfinite(values) & (values >= 0)).all():
                raise ValueError(f"{name} must be finite and not negative.")
        check_history(self.history_, _HISTORY, (*_HISTORY, "validation"))
        if self.n_outputs_ != 1:
            raise ValueError(f"n_outputs_ must be 1, got {self.n_outputs_!r}.")
        super()._check_state()
        for estimator, tree in zip(self.estimators_, self._score_trees, strict=True):
            own = getattr(estimator, "tree_", None)
            if not (
                isinstance(estimator, CARTClassifier)
                and isinstance(own, Tree)
                and arrays_of(own).n_values == 2
                and np.array_equal(arrays_of(own).nodes, arrays_of(tree).nodes)
            ):
                raise ValueError("estimators_ must be the fitted CARTClassifier of each round.")


@migration("LogisticBoostClassifier", to=2)
def _add_empty_history(record: Record) -> None:
    if "estimators_" in (state := record["attributes"]):
        state["history_"] = {"n_trees": np.empty(0, np.int64), "train": np.empty(0)}
