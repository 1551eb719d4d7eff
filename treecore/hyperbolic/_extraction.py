"""`monotonic_tree`: from any tree model to its monotonic model."""

from typing import Any

from treecore._core.alerts import warn
from treecore._core.labels import label_keys
from treecore._core.tables import listing
from treecore.hyperbolic._ensemble import MonotonicEnsemble
from treecore.hyperbolic._monotonic import MonotonicTree
from treecore.hyperbolic._readings import read_model
from treecore.hyperbolic._scale import Scale


def monotonic_tree(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    smoothing: float = 0.5,
    center: str = "even",
    output: int | None = None,
) -> MonotonicTree | MonotonicEnsemble:
    """The model that keeps only the nodes which are more confident than all their ancestors.

    Confidence is the log-odds of a node's class against the runner-up. In regression it is the
    distance from the root's mean, in standard deviations. The trees of gradient boosters hold no
    classes: without X and y, confidence is the size of a node's step.

    Parameters
    ----------
    model : any tree model of treecore, or anything that `treecore.import_trees` takes
    X, y : table and its targets, optional
        Labelled rows to count at every node, in place of what the model recorded.
    smoothing : float, default=0.5
        The weight, in rows, added to every class of a node. With 0, a pure node has infinite
        confidence, and a single row outranks any mixed node.
    center : {"even", "prior"}, default="even"
        Where confidence is 0: at equal odds, or at the class shares of each tree's root. Use
        "prior" if a class is rare. Smoothing is then shared among the classes as the root's weight
        is. Means and steps are always measured from the root's.
    output : int, optional
        Which target to take, if the model has several.

    Returns
    -------
    MonotonicTree, or MonotonicEnsemble for a forest or a booster

    Warns
    -----
    UserWarning
        If a class that the source predicts vanishes. For a booster, this needs X.

    References
    ----------
    Nock, Amid, Nielsen, Soen and Warmuth, "Hyperbolic Embeddings of Supervised Models", NeurIPS
    2024. Smoothing, the prior, many classes, regression and gradient boosters are our additions.

    Examples
    --------
    >>> from treecore import CARTClassifier
    >>> from treecore.hyperbolic import monotonic_tree
    >>> tree = CARTClassifier().fit([[0], [1], [2], [3], [4]], ["a", "a", "a", "b", "b"])
    >>> for rule in monotonic_tree(tree).rules():
    ...     print(rule)
    always -> 'a', p = 0.5833 (5 rows)
    x[0] <= 2.5 or is missing -> 'a', p = 0.875 (3 rows)
    x[0] > 2.5 -> 'b', p = 0.8333 (2 rows)
    """
    readings = read_model(model, X, y, smoothing, center, output)
    trees = [MonotonicTree._extract(reading, readings.scale) for reading in readings.trees]
    result: MonotonicTree | MonotonicEnsemble = trees[0]
    if len(trees) > 1 or readings.adds:
        parts = readings.source, trees, readings.adds, readings.leverage, readings.reach
        fidelity = None if X is None else MonotonicEnsemble._gather(*parts)._compare(X, None)
        result = MonotonicEnsemble._gather(*parts, fidelity)
    if len(result._lost):
        warn(_vanishing(result, readings.scale, X is not None))
    return result


def _vanishing(model: MonotonicTree | MonotonicEnsemble, scale: Scale, has_rows: bool) -> str:
    names = listing(label_keys(model.classes_[model._lost]))
    if isinstance(model, MonotonicTree):
        where = "the monotonic tree"
    elif has_rows:
        where = "the monotonic ensemble's predictions for X"
    else:
        where = "most of the monotonic trees"
    if scale.measure != "posterior":
        remedy = 'Pass y as well, with center="prior".'
    elif scale.center == "even":
        remedy = 'If that is for rarity, use center="prior", which measures from the base rates.'
    else:
        remedy = "Less smoothing keeps more small nodes." if scale.smoothing else ""
    return (
        f"Classes that the source predicts vanish from {where}: {names}. "
        f"Surer nodes of other classes answer for their rows. {remedy}"
    ).rstrip()
