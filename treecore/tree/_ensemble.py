"""`TreeEnsemble`: trees whose leaf values add up, whichever library grew them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from numbers import Number
from typing import Any, NoReturn, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags
from sklearn.utils.metaestimators import available_if

from treecore._core.alerts import warn
from treecore._core.estimator import are_classes, expect_array
from treecore._core.labels import stack_outputs
from treecore._core.memory import by_row_blocks, check_memory
from treecore._core.options import check_choice, check_int, check_real
from treecore._core.scoring import accuracy, r_squared
from treecore._core.state import Record, Stored, migration, stored_as
from treecore._core.tables import Matrix, Schema, column_labels, densify, names_of, read_table
from treecore.tree._gains import Gains, as_shares, check_gains, derive_gains
from treecore.tree._missing import MissingCells
from treecore.tree._tree import (
    FEW_CLASSES,
    Tree,
    arrays_of,
    find_leaves,
    sum_values,
    vote,
    with_classes,
)

# XGBoost keeps each expectile this far above the one before.
LEAST_GAP = 1e-6


def _rising(raw: np.ndarray) -> np.ndarray:
    """The first score is a value, and the softplus of each later one is the gap to the next."""
    return np.hstack([raw[:, :1], LEAST_GAP + np.logaddexp(0, raw[:, 1:])]).cumsum(axis=1)


# Model files hold these names.
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda raw: raw,
    "exp": np.exp,
    "logistic": special.expit,
    "softmax": lambda raw: special.softmax(raw, axis=1),
    "softplus": lambda raw: np.logaddexp(0, raw),
    "signed_square": lambda raw: raw * abs(raw),
    "step": lambda raw: (raw > 0).astype(np.float64),
    "sorted": lambda raw: np.sort(raw, axis=1),
    "cumulative_softplus": _rising,
}
_YES_OR_NO = ("logistic", "step")


@dataclass(frozen=True)
class Link:
    """The function ``name`` of ``scale * raw``, and for a classifier the labels of each target.

    A classifier's raw scores are class fractions (``"identity"``, padded to one width for all
    targets), one score for each class, or one score for the second class of each target.
    A score of 0 for the second class picks it only if ``second_on_tie``.
    """

    name: str = "identity"
    scale: float = 1.0
    classes: tuple[np.ndarray, ...] = ()
    second_on_tie: bool = False

    @property
    def mixes_outputs(self) -> bool:
        """Whether a regressor's output depends on raw scores other than its own."""
        return not self.classes and self.name in ("softmax", "sorted", "cumulative_softplus")

    @property
    def holds_fractions(self) -> bool:
        return bool(self.classes) and self.name == "identity"

    def check(self, width: int) -> None:
        """Raise ValueError unless the link suits ``width`` raw scores."""
        check_choice("An ensemble's link", self.name, _FUNCTIONS)
        check_real("An ensemble's link_scale", self.scale, 0, above=True)
        if not isinstance(self.second_on_tie, bool):
            raise ValueError("An ensemble's second_on_tie must be True or False.")
        if not isinstance(self.classes, tuple) or not all(map(are_classes, self.classes)):
            raise ValueError("An ensemble's classes must be an array of labels for each target.")
        counts = list(map(len, self.classes))
        if self.holds_fractions:
            agree = width == len(counts) * max(counts)
        elif counts == [1]:
            raise ValueError("The model was fitted on one class only, so its scores mean nothing.")
        else:
            agree = not counts or counts == [width] or self.scores_second_class(width)
        if not agree:
            raise ValueError(f"{width} raw scores cannot stand for {counts} classes.")

    def predict(self, raw: np.ndarray) -> np.ndarray:
        if not self.classes:
            values = self._apply(raw)
            return values[:, 0] if values.shape[1] == 1 else values
        # Links keep order but saturate, so the raw scores decide.
        if self.scores_second_class(raw.shape[1]):
            best = list((raw >= 0 if self.second_on_tie else raw > 0).T.astype(np.intp))
        else:
            best = [scores.argmax(axis=1) for scores in self.by_target(raw)]
        return self.label(best)

    def label(self, best: Iterable[np.ndarray]) -> np.ndarray:
        """The labels for each target's codes."""
        labels = [classes.take(codes) for classes, codes in zip(self.classes, best, strict=True)]
        return stack_outputs(labels) if len(labels) > 1 else labels[0]

    def predict_proba(self, raw: np.ndarray) -> np.ndarray | list[np.ndarray]:
        proba = self._apply(raw)
        if self.scores_second_class(raw.shape[1]):
            return proba if len(self.classes) > 1 else np.hstack([1 - proba, proba])
        return self.by_target(proba) if len(self.classes) > 1 else proba

    def by_target(self, scores: np.ndarray) -> list[np.ndarray]:
        blocks = scores.reshape(len(scores), len(self.classes), -1)
        return [blocks[:, target, : len(labels)] for target, labels in enumerate(self.classes)]

    def scores_second_class(self, width: int) -> bool:
        return self.name in _YES_OR_NO and list(map(len, self.classes)) == [2] * width

    def _apply(self, raw: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.name](raw if self.scale == 1 else self.scale * raw)


@dataclass(frozen=True)
class EnsembleParts:
    """What an ensemble is made of, checked and read-only.

    raw = base + (the sum of the leaves) / divisor, tree t adding from column offsets[t] on.
    """

    trees: tuple[Tree, ...]
    schema: Schema
    base: np.ndarray
    offsets: np.ndarray
    divisor: int
    link: Link
    missing: MissingCells
    # For each tree, the (nodes, classes) counts of the labelled rows given to `import_trees`.
    class_weights: tuple[np.ndarray, ...] | None
    # LightGBM keeps lists of levels but not their columns, and here other columns would fit too.
    guessed_columns: bool
    # What each column gained in training, where the trees cannot tell.
    gains: Gains | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.schema, Schema):
            raise ValueError("An ensemble's schema must be a Schema.")
        if not (isinstance(self.trees, tuple) and self.trees):
            raise ValueError("An ensemble must have a tuple of at least one tree.")
        base = expect_array("An ensemble's base", self.base, np.float64, (None,))
        if not np.isfinite(base).all():
            raise ValueError("An ensemble's base must be finite.")
        offsets = expect_array("An ensemble's offsets", self.offsets, np.int32, (len(self.trees),))
        for index, (tree, offset) in enumerate(zip(self.trees, offsets.tolist(), strict=True)):
            if not isinstance(tree, Tree) or tree.n_features != self.schema.n_columns:
                raise ValueError(f"Tree {index} must be a Tree over the ensemble's columns.")
            if not 0 <= offset <= len(base) - arrays_of(tree).width:
                raise ValueError(f"The values of tree {index} do not fit the ensemble's outputs.")
        check_int("An ensemble's divisor", self.divisor, 1, len(self.trees))
        if not isinstance(self.guessed_columns, bool):
            raise ValueError("An ensemble's guessed_columns must be True or False.")
        self.link.check(len(base))
        self.missing.check(self.schema.n_columns)
        if self.gains is not None:
            check_gains(self.gains, self.schema.n_columns)
        if self.class_weights is not None:
            if len(self.link.classes) != 1 or len(self.class_weights) != len(self.trees):
                raise ValueError("An ensemble's class_weights need one target, and every tree.")
            for tree, weights in zip(self.trees, self.class_weights, strict=True):
                shape = (tree.node_count, len(self.link.classes[0]))
                expect_array("A tree's class_weights", weights, np.float64, shape)
        for array in (base, offsets, *self.link.classes, *(self.class_weights or ())):
            array.flags.writeable = False

    def training_gains(self) -> Gains:
        if self.gains is not None:
            return self.gains
        is_mean = self.divisor == len(self.trees)
        return derive_gains(list(map(arrays_of, self.trees)), is_mean=is_mean)

    def read(self, X: Any) -> Matrix:
        labels = column_labels(X)
        schema = self.schema_for(X, labels)
        matrix = read_table(X, schema, "TreeEnsemble", labels=labels)
        if self.guessed_columns:
            self._warn_of_guess(X)
            for column in schema.levels:
                # To LightGBM an unseen level is missing, also where codes meet a threshold.
                matrix[matrix[:, column] < 0, column] = np.nan
        # Only a sparse matrix omits cells: the zeros of a sparse frame are values.
        return densify(matrix) if self.missing.absent and not sparse.issparse(X) else matrix

    def schema_for(self, X: Any, labels: Sequence[Any] | None) -> Schema:
        """The schema, with what LightGBM forgets: X's spaces in names, and its category columns."""
        schema = self.schema
        names, places, given = schema.names, tuple(sorted(schema.levels)), names_of(labels)
        if given and given != names and tuple(name.replace(" ", "_") for name in given) == names:
            names = given
        if self.guessed_columns and len(columns := pandas_categories(X)) == len(places):
            pairs = zip(places, columns.values(), strict=True)
            if tuple(columns) != places and all(
                _has_text(schema.levels[place]) == _has_text(own) for place, own in pairs
            ):
                places = tuple(columns)
        if names == schema.names and schema.levels.keys() == set(places):
            return schema
        return _adapted(schema, names, places)

    def _warn_of_guess(self, X: Any) -> None:
        """Text that the guess gave to the wrong column is refused when read, but numbers pass."""
        levels = self.schema.levels
        numeric = [c for c, values in levels.items() if values and not isinstance(values[0], str)]
        if numeric and len(pandas_categories(X)) != len(levels):
            warn(
                "LightGBM does not record which columns held pandas categories, and X does not "
                f"show it: {self.schema.describe(numeric[0])} is taken for one. Pass the training "
                "frame to import_trees as X."
            )

    def leaves(self, X: Matrix, trees: Sequence[Tree], n_jobs: int | None = None) -> np.ndarray:
        """`find_leaves`, for rows from `read`, whose missing cells may not be NaN yet."""
        return self.by_blocks(X, lambda block: find_leaves(trees, block, n_jobs))

    def raw(self, X: Matrix, n_jobs: int | None = None) -> np.ndarray:
        width = len(self.base)
        raw = self.by_blocks(
            X, lambda rows: sum_values(self.trees, rows, width, n_jobs, self.offsets)
        )
        raw /= self.divisor
        raw += self.base
        return raw

    def predict(self, X: Matrix, n_jobs: int | None = None) -> np.ndarray:
        """Labels take no memory for each row and class."""
        link, counts = self.link, list(map(len, self.link.classes))
        if max(counts, default=0) <= FEW_CLASSES:
            return link.predict(self.raw(X, n_jobs))
        is_mean = self.divisor == len(self.trees) and not (self.base.any() or self.offsets.any())
        if link.holds_fractions and is_mean:
            return link.label(
                self.by_blocks(X, lambda rows: vote(self.trees, rows, counts, n_jobs)).T
            )
        return by_row_blocks(lambda rows: link.predict(self.raw(rows, n_jobs)), X, len(self.base))

    def by_blocks(self, X: Matrix, walk: Callable[[Matrix], np.ndarray]) -> np.ndarray:
        results = list(map(walk, self.missing.blocks(X)))
        return np.concatenate(results) if len(results) > 1 else results[0]


@stored_as("treecore.TreeEnsemble")
class TreeEnsemble(Stored):
    """The trees of a fitted model, with all that is needed to predict as it does.

    Get one from `import_trees`. It is immutable, and needs nothing of the source's library.
    scikit-learn's scorers, displays and inspection take it as a fitted estimator.

    Attributes
    ----------
    trees : tuple of Tree
        In the source's order. Leaf values include any learning rate.
    classes_ : array, or a list of them for several targets
        The labels of a classifier.
    feature_importances_ : ndarray of shape (features,)
        Each column's share of what the splits gained in training.
    n_features_in_, feature_names_in_
        The number of columns, and their names if they have any.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from treecore import import_trees
    >>> ensemble = import_trees(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]))
    >>> ensemble.predict([[0.9]]).tolist(), ensemble.apply([[0.9]]).tolist()
    (['yes'], [[2]])
    """

    trees: tuple[Tree, ...]
    _parts: EnsembleParts

    def __init__(self) -> None:
        raise TypeError("A TreeEnsemble is made by import_trees(model).")

    @property
    def classes_(self) -> Any:
        classes = self._parts.link.classes
        if not classes:
            raise AttributeError("This ensemble is a regressor, so it has no classes_.")
        return list(classes) if len(classes) > 1 else classes[0]

    @property
    def n_features_in_(self) -> int:
        return self._parts.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self._parts.schema.names) is None:
            raise AttributeError("This ensemble has no feature_names_in_: its columns are unnamed.")
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of what the splits gained in training; all 0 if there are none.

        That is the source's ``feature_importances_`` for treecore and scikit-learn, XGBoost's
        "total_gain", and the "gain" of LightGBM and histogram boosting. CatBoost records no gain,
        so a split counts by the variance of the tree's output that it explains.
        """
        return as_shares(self._parts.training_gains(), self.n_features_in_)

    def fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> NoReturn:
        """Raise TypeError. scikit-learn's tools want the method, even where they never call it."""
        raise TypeError(
            "A TreeEnsemble cannot be fitted again: fit its source, and import that. To keep it as "
            "it is inside a tool that fits, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Each row's leaf in each tree, of shape (rows, trees).

        ``trees[t].source_ids`` turns column t into the source's own numbers.
        """
        matrix = self._parts.read(X)
        check_memory(
            12 * matrix.shape[0] * len(self.trees), "The table of leaves", "Pass fewer rows."
        )
        return self._parts.leaves(matrix, self.trees, n_jobs).astype(np.intp)

    def predict_raw(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The base score plus the leaves' sum or mean, before any link: (rows, outputs)."""
        return self._parts.raw(self._parts.read(X), n_jobs)

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Labels or values, of shape (rows,) or (rows, targets)."""
        return self._parts.predict(self._parts.read(X), n_jobs)

    @available_if(lambda self: bool(self._parts.link.classes))
    def predict_proba(self, X: Any, *, n_jobs: int | None = None) -> Any:
        """Class probabilities, shaped as the source's. Only classifiers have it."""
        return self._parts.link.predict_proba(self.predict_raw(X, n_jobs=n_jobs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted accuracy of a classifier, or else R², whatever loss the source had."""
        measure = accuracy if self._parts.link.classes else r_squared
        return measure(self.predict(X), X, y, sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        classes = self._parts.link.classes
        several = (len(classes) or len(self._parts.base)) > 1
        return Tags(
            estimator_type="classifier" if classes else "regressor",
            target_tags=TargetTags(required=True, multi_output=several),
            classifier_tags=ClassifierTags(multi_label=several) if classes else None,
            regressor_tags=None if classes else RegressorTags(),
            input_tags=InputTags(allow_nan=True, sparse=self._parts.schema.is_numeric),
        )

    def __repr__(self) -> str:
        count = len(self.trees)
        return f"<TreeEnsemble of {count} tree{'s' * (count > 1)}, {self._parts.link.name} link>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A TreeEnsemble is immutable: {name} cannot be set.")

    def _adopt(self, parts: EnsembleParts) -> Self:
        vars(self).update(trees=parts.trees, _parts=parts)
        return self

    def _to_state(self) -> dict[str, Any]:
        parts = self._parts
        return vars(parts) | {"link": dict(vars(parts.link)), "missing": dict(vars(parts.missing))}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        state = {"gains": None} | state
        if odd := set(state) ^ {part.name for part in fields(EnsembleParts)}:
            raise ValueError(f"An ensemble's state has {sorted(odd)} missing or in excess.")
        nested: Any = {"link": Link(**state["link"]), "missing": MissingCells(**state["missing"])}
        return cls.__new__(cls)._adopt(EnsembleParts(**state | nested))


@migration("TreeEnsemble", to=3)
def _add_guessed_columns(record: Record) -> None:
    record["state"]["guessed_columns"] = False


@migration("TreeEnsemble", to=3)
def _record_class_counts(record: Record) -> None:
    state = record["state"]
    link = Link(**state["link"])
    if link.holds_fractions and len(link.classes) > 1:
        counts = list(map(np.size, link.classes))
        state["trees"] = tuple(with_classes(tree, counts) for tree in state["trees"])


def pandas_categories(X: Any) -> dict[int, Any]:
    """The categories of each such column of a pandas frame; nothing for any other X."""
    if not nw.dependencies.is_pandas_dataframe(X):
        return {}
    category = nw.dependencies.get_pandas().CategoricalDtype
    return {
        column: dtype.categories
        for column, dtype in enumerate(X.dtypes.tolist())
        if isinstance(dtype, category)
    }


@lru_cache(maxsize=8)
def _adapted(schema: Schema, names: tuple[str, ...] | None, places: tuple[int, ...]) -> Schema:
    """With its lists of levels at ``places``. Kept, as it indexes them on first use."""
    levels = map(schema.levels.__getitem__, sorted(schema.levels))
    return schema.replace(names=names, levels=dict(zip(places, levels, strict=True)))


def _has_text(categories: Iterable[Any]) -> bool:
    return not all(isinstance(one, Number | np.bool_) for one in categories)


def parts_of(ensemble: TreeEnsemble) -> EnsembleParts:
    return ensemble._parts


def ensemble_of(parts: EnsembleParts) -> TreeEnsemble:
    return TreeEnsemble.__new__(TreeEnsemble)._adopt(parts)


def with_trees(ensemble: TreeEnsemble, trees: Iterable[Tree]) -> TreeEnsemble:
    """The same ensemble with another tree in the place of each, and no class counts or gains."""
    return ensemble_of(replace(ensemble._parts, trees=tuple(trees), class_weights=None, gains=None))


def make_ensemble(
    trees: Iterable[Tree],
    schema: Schema,
    link: Link,
    *,
    base: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    divisor: int = 1,
    missing: MissingCells | None = None,
    guessed_columns: bool = False,
    gains: Gains | None = None,
) -> TreeEnsemble:
    """By default the base is 0, and every tree adds to every output."""
    trees = tuple(trees)
    if not trees:
        raise ValueError("The model has no trees.")
    parts = EnsembleParts(
        trees=trees,
        schema=schema,
        base=np.array([0] * arrays_of(trees[0]).width if base is None else base, float).ravel(),
        offsets=np.array([0] * len(trees) if offsets is None else offsets, dtype=np.int32),
        divisor=divisor,
        link=replace(link, classes=tuple(map(np.array, link.classes))),
        missing=missing or MissingCells(),
        class_weights=None,
        guessed_columns=guessed_columns,
        gains=gains,
    )
    return ensemble_of(parts)
