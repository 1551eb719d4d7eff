"""Boosted trees under the log-loss, with leveraging coefficients."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import atomic, expect_array
from treecore._core.jobs import Bar, Job
from treecore._core.memory import check_memory
from treecore._core.options import check_int, check_real, draw_seed
from treecore._core.state import stored_as
from treecore._ext._runtime import Monitor
from treecore.cart._boost_rounds import Rounds, Step
from treecore.cart._cart import CARTClassifier
from treecore.cart._docs import documented
from treecore.cart._training import Training
from treecore.tree import (
    Link,
    Tree,
    TreeClassifier,
    TreeEnsemble,
    arrays_of,
    make_ensemble,
    sum_values,
    with_values,
)

_TREE_OPTIONS = (
    "max_leaf_nodes",
    "max_depth",
    "min_samples_leaf",
    "max_features",
    "categorical_features",
    "max_bins",
    "n_jobs",
)
_SHARED_WITH_TREES = ("_schema", "n_features_in_", "feature_names_in_", "n_outputs_")
_PER_TREE = ("estimator_weights_", "estimator_edges_", "estimator_confidences_")
# Python's share of one tree, in nanoseconds.
_TREE_OVERHEAD = 2e5
# Far beyond any rate that converges; it keeps every score finite.
_LARGEST_RATE = 100


@stored_as("treecore.LogisticBoostClassifier")
@documented
class LogisticBoostClassifier(TreeClassifier):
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
    learning_rate : float, default=1.0
        Multiplies every α. Up to 1, the training loss never rises.
    smoothing : float, default=0.5
        The weight, in rows, added to both classes of a node. With 0, a pure node scores ±100.
    max_features : int, float, "sqrt", "log2" or None, default=None
        {max_features}
    categorical_features : "auto" or list of names, indices or booleans, default="auto"
        Columns to treat as categories, beside those of text or of a category type.
    max_bins : int, optional
        Cut each numeric column only between this many bins of equal weight. None is exact.
    random_state : int, RandomState or Generator, optional
        Unused with all features.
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

    n_estimators: int
    learning_rate: float
    smoothing: float
    random_state: Any
    verbose: bool
    estimators_: list[CARTClassifier]
    estimator_weights_: np.ndarray
    estimator_edges_: np.ndarray
    estimator_confidences_: np.ndarray
    # The same trees with α h as their values.
    _score_trees: list[Tree]

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_leaf_nodes: int | None = 32,
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        learning_rate: float = 1.0,
        smoothing: float = 0.5,
        max_features: float | str | None = None,
        categorical_features: Any = "auto",
        max_bins: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees, one after another.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, booleans, text, categories and dates, with missing cells anywhere.
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
            A row of weight 0 is as good as absent.
        """
        n_rounds = check_int("n_estimators", self.n_estimators, 1)
        rate = check_real("learning_rate", self.learning_rate, 0, _LARGEST_RATE, above=True)
        smoothing = check_real("smoothing", self.smoothing, 0)
        bar = Bar(self.verbose, n_rounds, type(self).__name__, "round")
        matrix = self._learn_table(X)
        targets = self._learn_targets(y, matrix.shape[0])
        learner = self._learner(self.classes_)
        training = Training(learner, matrix, targets, sample_weight)
        seed = draw_seed(self.random_state) if training.is_random or self.random_state else 0
        rounds = Rounds(training, smoothing, rate)
        n_trees = n_rounds * rounds.width
        work = (training.work(worst=True) + _TREE_OVERHEAD) * n_trees
        job = Job(work, self.n_jobs, step=training.work())
        training.check_memory(job.n_threads, n_trees)
        check_memory(
            16 * rounds.width * training.n_rows + 4 * training.n_cells,
            f"Boosting {len(self.classes_):,} classes on {training.n_rows:,} rows",
            "Use fewer rows or classes.",
        )

        def boost(n_threads: int, monitor: Monitor) -> None:
            steps: list[Step] = []
            score_trees = []
            for grown in rounds.run(n_rounds, seed, n_threads, monitor):
                steps += grown
                score_trees += [step.tree_of_scores() for step in grown]
                bar.advance()
            self._keep(steps, score_trees, training.max_features)

        with bar:
            job.run(boost)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class; with more than two, a score for each class."""
        return self._squeezed(self._raw(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row; the first of ``classes_`` on a tie."""
        return self._labels(self._raw(X))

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

    def apply(self, X: Any) -> np.ndarray:
        """The node number of each row's leaf in each tree, of shape (rows, trees)."""
        return self._leaves(self._read_table(X)).astype(np.intp)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in entropy, with trees weighted by α ψ*."""
        check_is_fitted(self)
        self._check_state()
        reach = self.estimator_weights_ * self.estimator_confidences_
        shares = np.array([arrays_of(tree).importances() for tree in self._score_trees])
        totals = (reach[:, None] * shares).sum(axis=0)
        return totals / (totals.sum() or 1)

    def _learner(self, classes: np.ndarray) -> CARTClassifier:
        """A CART with this model's options and columns, and no tree yet."""
        options = {name: getattr(self, name) for name in _TREE_OPTIONS}
        learner = CARTClassifier(criterion="entropy", **options)
        shared = {name: getattr(self, name) for name in _SHARED_WITH_TREES if hasattr(self, name)}
        learner.__dict__ |= shared | {"classes_": classes, "n_classes_": len(classes)}
        return learner

    def _keep(self, steps: list[Step], score_trees: list[Tree], max_features: int) -> None:
        classes = self.classes_ if len(self.classes_) == 2 else np.array([False, True])
        self.estimators_ = [self._learner(classes) for _ in steps]
        for estimator, step in zip(self.estimators_, steps, strict=True):
            estimator.tree_, estimator.max_features_ = step.tree, max_features
        self.estimator_weights_ = np.array([step.leverage for step in steps])
        self.estimator_edges_ = np.array([step.edge for step in steps])
        self.estimator_confidences_ = np.array([step.confidence for step in steps])
        self._score_trees = score_trees

    @property
    def _width(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _offsets(self) -> np.ndarray:
        return (np.arange(len(self._score_trees)) % self._width).astype(np.int32)

    def _raw(self, X: Any) -> np.ndarray:
        matrix = self._read_table(X)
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
        return np.hstack([np.zeros_like(raw), raw]) if len(self.classes_) == 2 else raw

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self._decide(self._logits(raw)[:, None])

    def _as_ensemble(self) -> TreeEnsemble:
        """What `import_trees` gives for this model."""
        trees, base, classes = self._valid_trees(), np.zeros(self._width), (self.classes_,)
        if len(self.classes_) == 1:
            certain = with_values(trees[0], np.ones(trees[0].node_count))
            return make_ensemble([certain], self._schema, Link(classes=classes))
        link = Link("logistic" if self._width == 1 else "softmax", classes=classes)
        return make_ensemble(trees, self._schema, link, base=base, offsets=self._offsets())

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
