"""Our own models, whose trees are shared and not copied."""

from sklearn.utils.validation import check_is_fitted

from treecore._core.tables import Schema
from treecore.tree._ensemble import TreeEnsemble, make_ensemble
from treecore.tree._link import Link
from treecore.tree._model import TreeModel
from treecore.tree._tree import Tree


def read(model: Tree | TreeModel) -> TreeEnsemble:
    if isinstance(model, Tree):
        return make_ensemble([model], Schema(model.n_features), Link())
    check_is_fitted(model)
    return model._as_ensemble()
