"""What all estimators made of trees share: limits, reading tables and targets, and predicting."""

import math
from abc import ABCMeta, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import are_classes
from treecore._core.labels import encode_labels, stack_outputs
from treecore._core.options import check_int, check_real, is_int
from treecore._core.scoring import Classifier, Regressor
from treecore._core.tables import Matrix, SchemaEstimator
from treecore._core.targets import read_numbers, read_y
from treecore.tree._ensemble import Link, TreeEnsemble, make_ensemble
from treecore.tree._tree import FEW_CLASSES, Tree, arrays_of, find_leaves, sum_values, vote

UNLIMITED = 2**31 - 1
_SHARED = ("_schema", "n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_")


@dataclass(frozen=True)
class SizeLimits:
    """The two options that every builder takes. Either may be `UNLIMITED`."""

    max_depth: int
    max_leaf_nodes: int

    @property
    def most_leaves(self) -> int:
        return min(self.max_leaf_nodes, 1 << min(self.max_depth, 31))


@dataclass(frozen=True)
class Limits(SizeLimits):
    """All the options that limit a tree's size, with scikit-learn's meaning."""

    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float


def read_limits(model: Any, n_rows: int) -> Limits:
    """Fractions become counts of rows, and None becomes `UNLIMITED`."""
    leaf = _row_count("min_samples_leaf", model.min_samples_leaf, 1, n_rows)
    split = _row_count("min_samples_split", model.min_samples_split, 2, n_rows)
    return Limits(
        max_depth=check_limit("max_depth", model.max_depth, 1),
        max_leaf_nodes=check_limit("max_leaf_nodes", model.max_leaf_nodes, 2),
        min_samples_split=max(split, 2 * leaf),
        min_samples_leaf=leaf,
        min_weight_fraction_leaf=check_real(
            "min_weight_fraction_leaf", model.min_weight_fraction_leaf, 0, 0.5
        ),
        min_impurity_decrease=check_real("min_impurity_decrease", model.min_impurity_decrease, 0),
    )


def check_limit(name: str, value: Any, low: int) -> int:
    if value is None:
        return UNLIMITED
    return min(check_int(name, value, low, alternatives="None"), UNLIMITED)


def _row_count(name: str, value: Any, low: int, n_rows: int) -> int:
    if is_int(value):
        return min(check_int(name, value, low, alternatives="a fraction in (0, 1]"), n_rows + 1)
    fraction = check_real(name, value, 0, 1, above=True, alternatives=f"an integer from {low} up")
    return max(low, math.ceil(fraction * n_rows))


class TreeModel(SchemaEstimator, metaclass=ABCMeta):
    """An estimator that predicts the mean of its trees' leaf values."""

    n_outputs_: int

    @abstractmethod
    def _trees(self) -> list[Tree]: ...

    @abstractmethod
    def _n_values(self) -> int:
        """How many values a node has for each output."""

    @abstractmethod
    def _decide(self, values: np.ndarray) -> np.ndarray:
        """Predictions from values of shape (rows, outputs, values)."""

    @abstractmethod
    def _learn_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Record the outputs, and return C-ordered targets of shape (outputs, rows)."""

    def apply(self, X: Any) -> np.ndarray:
        """The node number of each row's leaf in each tree, of shape (rows, trees)."""
        return self._leaves(self._read_table(X)).astype(np.intp)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity, averaged over the trees."""
        check_is_fitted(self)
        totals = np.sum([arrays_of(tree).importances() for tree in self._valid_trees()], axis=0)
        return totals / (totals.sum() or 1)

    def _columns_and_outputs(self) -> dict[str, Any]:
        """What an ensemble has learned that each of its trees needs too."""
        return {name: getattr(self, name) for name in _SHARED if hasattr(self, name)}

    def _read_y_shape(self, y: np.ndarray) -> np.ndarray:
        outputs = y.reshape(len(y), -1).T
        self.n_outputs_ = len(outputs)
        return outputs

    @property
    def _several_outputs(self) -> bool:
        return bool(self.__sklearn_tags__().target_tags.multi_output)

    def _valid_trees(self) -> list[Tree]:
        trees = self._trees()
        shape = (self._schema.n_columns, self.n_outputs_, self._n_values())
        if not trees:
            raise ValueError(f"{type(self).__name__} has no trees.")
        for tree in trees:
            if not isinstance(tree, Tree):
                raise ValueError(f"tree_ must be a treecore Tree, got {type(tree).__name__}.")
            arrays = tree._packed
            if (got := (arrays.n_features, arrays.n_outputs, arrays.n_values)) != shape:
                raise ValueError(
                    f"tree_ must have (features, outputs, classes) = {shape}, got {got}."
                )
        return trees

    def _classes(self) -> list[np.ndarray]:
        """The labels of each output of a classifier."""
        return []

    def _as_ensemble(self) -> TreeEnsemble:
        trees, link = self._valid_trees(), Link(classes=tuple(self._classes()))
        return make_ensemble(trees, self._schema, link, divisor=len(trees))

    def _leaves(self, X: Matrix) -> np.ndarray:
        return find_leaves(self._valid_trees(), X, self.n_jobs)

    def _average(self, matrix: Matrix) -> np.ndarray:
        """The mean of the trees' leaf values, of shape (rows, outputs, values)."""
        trees = self._valid_trees()
        sums = sum_values(trees, matrix, self.n_outputs_ * self._n_values(), self.n_jobs)
        if len(trees) > 1:
            sums /= len(trees)
        return sums.reshape(len(sums), self.n_outputs_, -1)

    def _check_state(self) -> None:
        super()._check_state()
        check_int("n_outputs_", self.n_outputs_, 1)
        self._valid_trees()


class TreeClassifier(Classifier, TreeModel):
    """Values are class fractions. With several outputs, ``classes_`` is a list of arrays."""

    classes_: Any
    n_classes_: Any

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row; the first of ``classes_`` on a tie."""
        return self._most_probable(self._read_table(X))

    def predict_proba(self, X: Any) -> Any:
        """Class probabilities of shape (rows, classes), or a list of them, one an output."""
        return self._probabilities(self._read_table(X))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, with -inf for 0."""
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [np.log(part) for part in proba] if self.n_outputs_ > 1 else np.log(proba)

    def _most_probable(self, matrix: Matrix) -> np.ndarray:
        counts = list(map(len, self._classes()))
        if max(counts) <= FEW_CLASSES:
            return self._decide(self._average(matrix))
        return self._label(vote(self._valid_trees(), matrix, counts, self.n_jobs))

    def _probabilities(self, matrix: Matrix) -> Any:
        values = self._average(matrix)
        outputs = [values[:, k, : len(classes)] for k, classes in enumerate(self._classes())]
        return outputs if self.n_outputs_ > 1 else outputs[0]

    def _decide(self, values: np.ndarray) -> np.ndarray:
        if values.shape[2] == 2:  # argmax is slow over so short an axis
            best = (values[:, :, 1] > values[:, :, 0]).astype(np.intp)
        else:
            best = values.argmax(axis=2)
        return self._label(best)

    def _label(self, codes: np.ndarray) -> np.ndarray:
        labels = [classes.take(codes[:, k]) for k, classes in enumerate(self._classes())]
        return stack_outputs(labels) if self.n_outputs_ > 1 else labels[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    def _classes(self) -> list[np.ndarray]:
        return list(self.classes_) if self.n_outputs_ > 1 else [self.classes_]

    def _n_values(self) -> int:
        return max(map(len, self._classes()))

    def _learn_targets(self, y: Any, n_rows: int) -> np.ndarray:
        outputs = self._read_y_shape(read_y(y, n_rows, several_outputs=self._several_outputs))
        classes, codes = zip(*map(encode_labels, outputs), strict=True)
        if self.n_outputs_ == 1:
            self.classes_, self.n_classes_ = classes[0], len(classes[0])
            return codes[0][None]
        self.classes_, self.n_classes_ = list(classes), np.array(list(map(len, classes)))
        return np.stack(codes)

    def _check_state(self) -> None:
        classes = self._classes()
        if len(classes) != self.n_outputs_ or not all(map(are_classes, classes)):
            raise ValueError("classes_ must be an array of labels for each output.")
        super()._check_state()


class TreeRegressor(Regressor, TreeModel):
    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (rows,), or (rows, outputs) if there are several."""
        return self._decide(self._average(self._read_table(X)))

    def _decide(self, values: np.ndarray) -> np.ndarray:
        return values[:, :, 0] if self.n_outputs_ > 1 else values[:, 0, 0]

    def _n_values(self) -> int:
        return 1

    def _learn_targets(self, y: Any, n_rows: int) -> np.ndarray:
        numbers = read_numbers(y, n_rows, several_outputs=self._several_outputs)
        return np.ascontiguousarray(self._read_y_shape(numbers))
