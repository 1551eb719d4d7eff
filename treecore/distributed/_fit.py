"""An estimator's own ``fit``, with its heavy steps sent to a cluster."""

import copy
from typing import Any, TypeVar

from distributed import Client

from treecore.cart import Forest
from treecore.distributed._cluster import using
from treecore.distributed._forest import fit_on_cluster
from treecore.distributed._grid import GridSource
from treecore.distributed._ridge import ridge_arguments
from treecore.influence import GridCART
from treecore.ntk import TreeNTKRidge

Model = TypeVar("Model")


def fit(
    estimator: Model,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    client: Client | None = None,
) -> Model:
    """Fit an estimator on a Dask cluster, and return it.

    Parameters
    ----------
    estimator : a random or context forest, GridCART, or a TreeNTK classifier or regressor
        It is fitted in place, and keeps no tie to the cluster. If the fit fails, it is unchanged.
    X : Dask array or frame, or any table that the estimator takes
        A forest needs all of it on the client and on every worker. GridCART reads it a partition
        at a time. Kernel ridge keeps it on the workers.
    y, sample_weight : Dask array, series or frame, or array-like
        Rows are matched with those of X by position, not by index.
    client : dask.distributed.Client, optional
        By default, the current one.

    Raises
    ------
    TypeError
        If the estimator has no distributed fit.
    """
    if not isinstance(estimator, Forest | GridCART | TreeNTKRidge):
        raise TypeError(
            f"{type(estimator).__name__} has no distributed fit. Random and context forests, "
            "GridCART and the TreeNTK classifiers and regressors have one. Fit it locally: "
            "treecore.distributed.predict takes any fitted estimator."
        )
    with using(client) as cluster:
        # A subclass's fit need not leave the estimator unchanged when it fails.
        model: Any = copy.copy(estimator)
        if isinstance(estimator, Forest):
            fit_on_cluster(model, X, y, sample_weight, cluster)
        elif isinstance(estimator, GridCART):
            model.fit(GridSource(X, cluster), y, sample_weight)
        else:
            model.fit(*ridge_arguments(model, X, y, sample_weight, cluster))
    estimator.__dict__ = vars(model)
    return estimator
