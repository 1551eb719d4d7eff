"""Read the trees of a fitted model. No source library is imported: the model brings its own."""

from typing import Any

from treecore.tree._ensemble import TreeEnsemble
from treecore.tree._model import TreeModel
from treecore.tree._tree import Tree
from treecore.tree.importers import _catboost, _lightgbm, _sklearn, _treecore, _xgboost
from treecore.tree.importers._counts import count_rows
from treecore.tree.importers._source import unknown_model

__all__ = ["import_trees"]

# In this order, since the others' wrappers derive from scikit-learn's classes.
_READERS = {
    "xgboost": _xgboost.read,
    "lightgbm": _lightgbm.read,
    "catboost": _catboost.read,
    "sklearn": _sklearn.read,
}


def import_trees(model: Any, X: Any = None, y: Any = None) -> TreeEnsemble:
    """The trees of a fitted model, sending every row to the leaves that the model sends it to.

    Parameters
    ----------
    model : fitted model
        A tree model of treecore; a scikit-learn tree, random forest, extra trees or gradient
        boosting of either kind; or a model of XGBoost, LightGBM or CatBoost, wrapped or native.
    X : table, optional
        Rows to count at every node, in place of the source's own counts and weights. A few
        models do not record their categories, and ask for the training frame here.
    y : array of shape (rows,), optional
        The targets of X. Classes are then counted at every node too.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    TypeError
        If the model is of no kind listed above.
    ValueError
        If it has a part that trees cannot represent, such as linear leaves.

    Examples
    --------
    >>> from sklearn.ensemble import GradientBoostingRegressor
    >>> from treecore import import_trees
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 4, 4]
    >>> model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.5).fit(X, y)
    >>> import_trees(model).predict([[0], [3]]).tolist()
    [0.5, 3.5]
    """
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass the rows that it belongs to.")
    ensemble = _read(model, X)
    return ensemble if X is None else count_rows(ensemble, X, y)


def _read(model: Any, X: Any) -> TreeEnsemble:
    if isinstance(model, TreeEnsemble):
        return model
    if isinstance(model, Tree | TreeModel):
        return _treecore.read(model)
    libraries = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    for library, read in _READERS.items():
        if library in libraries:
            return read(model, X)
    raise unknown_model(model)
