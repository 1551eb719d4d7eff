"""Read the trees of a fitted model. No source library is imported: the model brings its own."""

from itertools import takewhile
from typing import Any

from sklearn.utils.validation import check_is_fitted

from treecore._core.alerts import warn
from treecore._core.tables import Schema
from treecore.tree._ensemble import Link, TreeEnsemble, make_ensemble
from treecore.tree._model import TreeModel
from treecore.tree._tree import Tree
from treecore.tree.importers import _catboost, _lightgbm, _sklearn, _xgboost
from treecore.tree.importers._counting import count_rows
from treecore.tree.importers._naming import with_names
from treecore.tree.importers._source import refusal, unknown_model

__all__ = ["import_trees"]

# In this order, since the others' wrappers derive from scikit-learn's classes.
_READERS = {
    "xgboost": _xgboost.read,
    "lightgbm": _lightgbm.read,
    "catboost": _catboost.read,
    "sklearn": _sklearn.read,
}
_ANSWERING = ("predict", "predict_proba", "decision_function")


def import_trees(
    model: Any, X: Any = None, y: Any = None, *, feature_names: Any = None
) -> TreeEnsemble:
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
    feature_names : list of str, optional
        Names for the columns of a model that was fitted without any. They must agree with those
        that the model or X has. Later frames are checked against them, and arrays still serve.

    Returns
    -------
    TreeEnsemble

    Raises
    ------
    TypeError
        If the model is of no kind listed above.
    ValueError
        If it has a part that trees cannot represent, such as linear leaves, or a field,
        kind of split, objective or option of prediction that treecore does not know.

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
    ensemble = read_trees(model, X)
    if feature_names is not None:
        ensemble = with_names(ensemble, feature_names, X)
    return ensemble if X is None else count_rows(ensemble, X, y)


def read_trees(model: Any, X: Any) -> TreeEnsemble:
    """With the source's own weights. X only supplies the categories that the source forgot."""
    if isinstance(model, TreeEnsemble):
        return model
    # Our own trees are shared, and not copied.
    if isinstance(model, Tree):
        return make_ensemble([model], Schema(model.n_features, is_known=False), Link())
    if isinstance(model, TreeModel):
        check_is_fitted(model)
        _warn_of_overrides(model, "treecore")
        return model._as_ensemble()
    libraries = set(map(_library_of, type(model).__mro__))
    for library, read in _READERS.items():
        if library in libraries:
            try:
                ensemble = read(model, X)
            except KeyError as error:
                raise refusal(
                    model, f"it lacks the field {error}, so its format is not one known here"
                ) from error
            _warn_of_overrides(model, library)
            return ensemble
    raise unknown_model(model)


def _library_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _warn_of_overrides(model: Any, library: str) -> None:
    """An override may only log or check, so it is no ground for a refusal."""
    own = set(vars(model))
    for cls in takewhile(lambda cls: _library_of(cls) != library, type(model).__mro__):
        own.update(vars(cls))
    if overridden := [name for name in _ANSWERING if name in own]:
        warn(
            f"This {type(model).__name__} overrides {' and '.join(overridden)}, which cannot be "
            f"imported: its trees will answer as they do in {library} itself."
        )
