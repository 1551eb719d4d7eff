"""An estimator's own ``fit``, with its heavy steps sent to a cluster."""

import copy
import functools
from typing import Any, TypeVar

from distributed import Client

from treecore.cart import Forest
from treecore.distributed._cluster import using
from treecore.distributed._forest import fit_on_cluster
from treecore.distributed._grid import GridSource
from treecore.distributed._ridge import RidgeSteps
from treecore.influence import GridCART
from treecore.ntk._ridge import TreeNTKRidge

Model = TypeVar("Model")

_STEPS = {TreeNTKRidge: RidgeSteps}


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
    if isinstance(estimator, Forest):
        with using(client) as cluster:
            fit_on_cluster(estimator, X, y, sample_weight, cluster)
        return estimator
    if isinstance(estimator, GridCART):
        with using(client) as cluster:
            fitted = copy.copy(estimator)
            fitted.fit(GridSource(X, cluster), y, sample_weight)
        estimator.__dict__ = fitted.__dict__
        return estimator
    steps = next((steps for base, steps in _STEPS.items() if isinstance(estimator, base)), None)
    if steps is None:
        raise TypeError(
            f"{type(estimator).__name__} has no distributed fit. Random and context forests, "
            "GridCART and the TreeNTK classifiers and regressors have one. Fit it locally: "
            "treecore.distributed.predict takes any fitted estimator."
        )
    with using(client) as cluster:
        kind: Any = type(estimator)
        stand_in: Any = object.__new__(_with_steps(kind, steps))
        stand_in.__dict__ = vars(estimator) | {"_cluster": cluster}
        stand_in.fit(X, y, sample_weight)
    del stand_in._cluster
    estimator.__dict__ = vars(stand_in)
    return estimator


@functools.cache
def _with_steps(model: Any, steps: Any) -> Any:
    """A subclass whose steps are the cluster's. It has the model's name, for messages."""
    return type(model.__name__, (steps, model), {})
