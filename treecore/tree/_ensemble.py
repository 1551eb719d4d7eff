"""`TreeEnsemble`: trees whose leaf values add up, whichever library grew them."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.estimator import expect_array
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._core.tables import Matrix, Schema, column_names, read_table
from treecore.tree._link import Link
from treecore.tree._missing import MissingCells
from treecore.tree._tree import Tree
from treecore.tree._walk import find_leaves, sum_values


@stored_as("treecore.TreeEnsemble")
class TreeEnsemble(Stored):
    """The trees of a fitted model, with all that is needed to predict as it does.

    Get one from `import_trees`. It is immutable, and needs nothing of the source's library.

    Attributes
    ----------
    trees : tuple of Tree
        In the source's order. Leaf values include any learning rate.
    classes_ : array, or a list of them for several targets
        The labels of a classifier.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from treecore import import_trees
    >>> ensemble = import_trees(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]))
    >>> ensemble.predict([[0.9]]).tolist(), ensemble.apply([[0.9]]).tolist()
    (['yes'], [[2]])
    """

    trees: tuple[Tree, ...]
    _schema: Schema
    # raw = _base + (the sum of the leaves) / _divisor, tree t adding from column _offsets[t] on.
    _base: np.ndarray
    _offsets: np.ndarray
    _divisor: int
    _link: Link
    _missing: MissingCells
    # For each tree, the (nodes, classes) counts of the labelled rows given to `import_trees`.
    _class_weights: tuple[np.ndarray, ...] | None

    def __init__(self) -> None:
        raise TypeError("A TreeEnsemble is made by import_trees(model).")

    @property
    def classes_(self) -> Any:
        classes = self._link.classes
        if not classes:
            raise AttributeError("This ensemble is a regressor, so it has no classes_.")
        return list(classes) if len(classes) > 1 else classes[0]

    def apply(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Each row's leaf in each tree, of shape (rows, trees).

        ``trees[t].source_ids`` turns column t into the source's own numbers.
        """
        matrix = self._read(X)
        check_memory(
            12 * matrix.shape[0] * len(self.trees), "The table of leaves", "Pass fewer rows."
        )
        return self._leaves(matrix, self.trees, n_jobs).astype(np.intp)

    def predict_raw(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """The base score plus the leaves' sum or mean, before any link: (rows, outputs)."""
        trees = [tree._checked for tree in self.trees]
        raw = self._by_blocks(
            self._read(X),
            lambda block: sum_values(trees, block, len(self._base), n_jobs, self._offsets),
        )
        raw /= self._divisor
        raw += self._base
        return raw

    def predict(self, X: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Labels (the first on a tie) or values, of shape (rows,) or (rows, targets)."""
        return self._link.predict(self.predict_raw(X, n_jobs=n_jobs))

    @property
    def predict_proba(self) -> Callable[..., Any]:
        """``predict_proba(X, *, n_jobs=None)``: class probabilities, shaped as the source's.

        Only classifiers have it.
        """
        if not self._link.classes:
            raise AttributeError("This ensemble is a regressor, so it has no predict_proba.")
        return self._predict_proba

    def __repr__(self) -> str:
        count = len(self.trees)
        return f"<TreeEnsemble of {count} tree{'s' * (count > 1)}, {self._link.name} link>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A TreeEnsemble is immutable: {name} cannot be set.")

    def _predict_proba(self, X: Any, *, n_jobs: int | None = None) -> Any:
        return self._link.predict_proba(self.predict_raw(X, n_jobs=n_jobs))

    def _read(self, X: Any) -> Matrix:
        return read_table(X, self._schema_for(X), "TreeEnsemble")

    def _schema_for(self, X: Any) -> Schema:
        """The schema, with X's names if they are the ones that LightGBM stored without spaces."""
        schema, names = self._schema, column_names(X)
        if names is None or tuple(names) == schema.names:
            return schema
        if tuple(name.replace(" ", "_") for name in names) != schema.names:
            return schema
        return Schema(schema.n_columns, names, schema.levels, schema.dates)

    def _leaves(self, X: Matrix, trees: Iterable[Tree], n_jobs: int | None) -> np.ndarray:
        checked = [tree._checked for tree in trees]
        return self._by_blocks(X, lambda block: find_leaves(checked, block, n_jobs))

    def _by_blocks(self, X: Matrix, walk: Callable[[Matrix], np.ndarray]) -> np.ndarray:
        results = list(map(walk, self._missing.blocks(X)))
        return np.concatenate(results) if len(results) > 1 else results[0]

    def _check(self) -> None:
        if not isinstance(self._schema, Schema):
            raise ValueError("An ensemble's schema must be a Schema.")
        if not (isinstance(self.trees, tuple) and self.trees):
            raise ValueError("An ensemble must have a tuple of at least one tree.")
        base = expect_array("An ensemble's base", self._base, np.float64, (None,))
        if not np.isfinite(base).all():
            raise ValueError("An ensemble's base must be finite.")
        offsets = expect_array("An ensemble's offsets", self._offsets, np.int32, (len(self.trees),))
        for index, (tree, offset) in enumerate(zip(self.trees, offsets.tolist(), strict=True)):
            if not isinstance(tree, Tree) or tree.n_features != self._schema.n_columns:
                raise ValueError(f"Tree {index} must be a Tree over the ensemble's columns.")
            if not 0 <= offset <= len(base) - tree.n_outputs * tree._packed.n_values:
                raise ValueError(f"The values of tree {index} do not fit the ensemble's outputs.")
        check_int("An ensemble's divisor", self._divisor, 1, len(self.trees))
        self._link.check(len(base))
        self._missing.check(self._schema.n_columns)
        if self._class_weights is not None:
            if len(self._link.classes) != 1 or len(self._class_weights) != len(self.trees):
                raise ValueError("An ensemble's class_weights need one target, and every tree.")
            for tree, weights in zip(self.trees, self._class_weights, strict=True):
                shape = (tree.node_count, len(self.classes_))
                expect_array("A tree's class_weights", weights, np.float64, shape)
        for array in (base, offsets, *self._link.classes, *(self._class_weights or ())):
            array.flags.writeable = False

    def _to_state(self) -> dict[str, Any]:
        return {
            "trees": self.trees,
            "schema": self._schema,
            "base": self._base,
            "offsets": self._offsets,
            "divisor": self._divisor,
            "link": dict(vars(self._link)),
            "missing": dict(vars(self._missing)),
            "class_weights": self._class_weights,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        if odd := set(state) ^ _STATE_KEYS:
            raise ValueError(f"An ensemble's state has {sorted(odd)} missing or in excess.")
        ensemble = cls.__new__(cls)
        vars(ensemble).update(
            trees=state["trees"],
            _schema=state["schema"],
            _base=state["base"],
            _offsets=state["offsets"],
            _divisor=state["divisor"],
            _link=Link(**state["link"]),
            _missing=MissingCells(**state["missing"]),
            _class_weights=state["class_weights"],
        )
        ensemble._check()
        return ensemble


_STATE_KEYS = {"trees", "schema", "base", "offsets", "divisor", "link", "missing", "class_weights"}


def make_ensemble(
    trees: Iterable[Tree],
    schema: Schema,
    link: Link,
    *,
    base: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    divisor: int = 1,
    missing: MissingCells | None = None,
) -> TreeEnsemble:
    """By default the base is 0, and every tree adds to every output."""
    trees = tuple(trees)
    if not trees:
        raise ValueError("The model has no trees.")
    if base is None:
        base = np.zeros(trees[0].n_outputs * trees[0]._packed.n_values)
    return TreeEnsemble._from_state(
        {
            "trees": trees,
            "schema": schema,
            "base": np.array(base, dtype=np.float64).reshape(-1),
            "offsets": np.array([0] * len(trees) if offsets is None else offsets, dtype=np.int32),
            "divisor": divisor,
            "link": vars(link) | {"classes": tuple(map(np.array, link.classes))},
            "missing": vars(missing or MissingCells()),
            "class_weights": None,
        }
    )
