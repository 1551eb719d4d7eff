"""`monotonic_tree`: from any tree model to its monotonic one."""

from typing import Any

from treecore.hyperbolic._monotonic import MonotonicEnsemble, MonotonicTree
from treecore.hyperbolic._readings import read_model


def monotonic_tree(
    model: Any, X: Any = None, y: Any = None, *, smoothing: float = 0.5, output: int | None = None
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
    output : int, optional
        Which target to take, if the model has several.

    Returns
    -------
    MonotonicTree, or MonotonicEnsemble for a forest or a booster

    References
    ----------
    Nock, Amid, Nielsen, Soen and Warmuth, "Hyperbolic Embeddings of Supervised Models", NeurIPS
    2024. Smoothing, many classes, regression and gradient boosters are our additions.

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
    readings = read_model(model, X, y, smoothing, output)
    scale = {"scale": vars(readings.scale)}
    trees = [MonotonicTree._from_state(vars(reading) | scale) for reading in readings.trees]
    if len(trees) == 1 and not readings.adds:
        return trees[0]
    state = vars(readings) | {"trees": trees}
    del state["scale"]
    return MonotonicEnsemble._from_state(state)
