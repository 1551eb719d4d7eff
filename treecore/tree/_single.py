"""Estimators of one tree, with the methods and arguments of scikit-learn's."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treecore._core.options import check_flag
from treecore._core.tables import Matrix
from treecore.tree._model import TreeClassifier, TreeModel, TreeRegressor
from treecore.tree._tree import Tree, arrays_of


class SingleTree(TreeModel):
    """A model of one tree, ``tree_``.

    X is checked whatever ``check_input`` is, since compiled code trusts it. False only spares an
    array the warning that it lacks the columns' names.
    """

    tree_: Tree

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The node number of each row's leaf."""
        return self._leaves(_read(self, X, check_input))[:, 0].astype(np.intp)

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """A sparse matrix of rows by nodes, with a 1 for each node that a row passes."""
        leaves = self._leaves(_read(self, X, check_input))
        return arrays_of(self.tree_).paths(leaves[:, 0])

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        check_is_fitted(self)
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return self.tree_.n_leaves

    def _trees(self) -> list[Tree]:
        return [self.tree_]


class SingleClassifier(TreeClassifier):
    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The most probable class of each row; the first of ``classes_`` on a tie."""
        return self._most_probable(_read(self, X, check_input))

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Class probabilities of shape (rows, classes), or a list of them, one an output."""
        return self._probabilities(_read(self, X, check_input))


class SingleRegressor(TreeRegressor):
    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Predictions of shape (rows,), or (rows, outputs) if there are several."""
        return self._decide(self._average(_read(self, X, check_input)))


def _read(model: TreeModel, X: Any, check_input: Any) -> Matrix:
    return model._read_table(X, needs_names=check_flag("check_input", check_input))
