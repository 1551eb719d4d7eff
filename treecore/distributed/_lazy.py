"""Predictions and kernel matrices as lazy Dask arrays."""

import copy
import functools
import math
import operator
import pickle
import sys
import uuid
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.dataframe.utils import meta_nonempty
from dask.highlevelgraph import HighLevelGraph
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import ThreadpoolController

from treecore import ntk
from treecore._core.options import check_int
from treecore._core.tables import as_matrix
from treecore._core.threads import one_blas_thread
from treecore.distributed._cluster import call, default_client, large_graphs
from treecore.distributed._partitions import check_table, is_lazy, split_table, take_rows

# Methods whose result has a row for each row of X, and depends on that row alone.
_METHODS = (
    "predict",
    "transform",
    "predict_proba",
    "predict_log_proba",
    "predict_quantiles",
    "predict_raw",
    "decision_function",
    "apply",
    "score_samples",
    "free_energy",
    "inverse_transform",
)
# A larger model goes to the cluster once, and not again with every graph.
_MOST_BYTES_IN_GRAPH = 5_000_000


def predict(estimator: Any, X: Any, *, method: str | None = None, **options: Any) -> Any:
    """Apply a fitted estimator to each partition of X, lazily.

    Parameters
    ----------
    estimator : any fitted estimator or pipeline
        It is copied, so a later change to it does not reach the result.
    X : Dask array or frame, or a local table
    method : str, optional
        "predict", "transform", "predict_proba", "predict_log_proba", "predict_quantiles",
        "predict_raw", "decision_function", "apply", "score_samples", "free_energy" or
        "inverse_transform". By default "predict", or "transform" if there is no "predict".
    **options
        Passed to the method, as ``quantiles=[0.05, 0.95]`` or ``return_std=True``.

    Returns
    -------
    dask.array.Array
        With a chunk for each partition. A tuple or list of them, if the method returns one.
    """
    method = _choose_method(estimator, method)
    if isinstance(estimator, BaseEstimator):
        check_is_fitted(estimator)
    tables, lengths = split_table(X)
    model = _on_one_thread(estimator)
    example = _example(getattr(model, method), X, tables, options)
    several = isinstance(example, tuple | list)
    metas = [_as_block(one)[:0] for one in (example if several else [example])]

    shipped = _ship(functools.partial(_apply, model, method, options, metas))
    name = f"{method}-{uuid.uuid4().hex}"
    layer: Any = {(name, i): (operator.call, shipped.key, one.key) for i, one in enumerate(tables)}
    dependencies: list[Any] = [shipped, *tables]
    graph = HighLevelGraph.from_collections(name, layer, dependencies)
    outputs = []
    for place, meta in enumerate(metas):
        own, zeros = f"output{place}-{name}", (0,) * (meta.ndim - 1)
        picks: Any = {(own, i, *zeros): (_pick, (name, i), place) for i in range(len(tables))}
        whole = HighLevelGraph({**graph.layers, own: picks}, {**graph.dependencies, own: {name}})
        chunks = (tuple(lengths or [math.nan] * len(tables)), *((n,) for n in meta.shape[1:]))
        outputs.append(da.Array(whole, own, chunks, meta=meta))
    return type(example)(outputs) if several else outputs[0]


def tree_ntk(X: Any, Y: Any = None, *, chunks: int = 4096, **options: Any) -> da.Array:
    """`treecore.ntk.tree_ntk` as a lazy Dask array.

    Parameters
    ----------
    X, Y : Dask arrays or frames of numbers, or local tables
        Partitions of unknown length, as those of a frame, are counted at once.
    chunks : int, default=4096
        The most rows and columns in a chunk of the result. Longer partitions are cut.
    **options
        Those of `treecore.ntk.tree_ntk`. A chunk is computed on one thread, whatever ``n_jobs``.

    Examples
    --------
    >>> import dask.array as da
    >>> from treecore.distributed import tree_ntk
    >>> tree_ntk(da.ones((100_000, 8), chunks=(2000, 8)), depth=5).numblocks
    (50, 50)
    """
    chunks = check_int("chunks", chunks, 1)
    left = _as_rows(X, "X", chunks)
    right = left if Y is None or Y is X else _as_rows(Y, "Y", chunks)
    if np.iterable(options.get("depth")) and not isinstance(options["depth"], str):
        options["depth"] = list(options["depth"])
    # One entry checks the options, and shows the type and the number of depths.
    example = ntk.tree_ntk(
        *(np.zeros((1, rows.shape[1]), rows.dtype) for rows in (left, right)), **options
    )
    options["n_jobs"] = 1
    return da.blockwise(
        functools.partial(ntk.tree_ntk, **options),
        "dij"[-example.ndim :],
        *(left, "if", right, "jg"),
        new_axes={"d": len(example)} if example.ndim == 3 else None,
        concatenate=True,
        align_arrays=False,
        meta=example[:0],
        name=f"tree_ntk-{uuid.uuid4().hex}",
    )


def _choose_method(estimator: Any, method: str | None) -> str:
    offered = [name for name in _METHODS if hasattr(estimator, name)]
    owner = type(estimator).__name__
    if not offered:
        raise TypeError(f"{owner} neither predicts nor transforms.")
    if method is not None and method not in offered:
        raise ValueError(f"For {owner}, method must be one of {offered}, got {method!r}.")
    return method or offered[0]


def _on_one_thread(estimator: Any) -> Any:
    # The memo lists every copy, so this reaches the steps of a pipeline and fitted parts too.
    copies: dict[int, Any] = {}
    model = copy.deepcopy(estimator, copies)
    for part in copies.values():
        for option, value in (("n_jobs", 1), ("verbose", False)):
            if isinstance(part, BaseEstimator) and getattr(part, option, None):
                setattr(part, option, value)
    return model


def _example(method: Any, X: Any, tables: list[Any], options: dict[str, Any]) -> Any:
    """The result for a row or two. X is read only if the model refuses a made-up row."""
    for made_up in _made_up_rows(X):
        # A warning would be about these rows, and not about the user's.
        with suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            return method(made_up, **options)
    for table in tables:
        with large_graphs():
            row = call(take_rows, table, slice(1)).compute(scheduler=None if is_lazy(X) else "sync")
        if row.shape[0]:
            break
    return method(row, **options)


def _made_up_rows(X: Any) -> Iterator[Any]:
    if isinstance(X, da.Array):
        yield np.zeros((1, X.shape[1]), X.dtype)
    elif isinstance(X, dd.DataFrame):
        yield (rows := meta_nonempty(X._meta))
        # Dask's made-up text is no date, number or boolean, but a missing cell is any of them.
        is_text = np.array([dtype.kind in "OU" for dtype in rows.dtypes])
        yield rows.mask(np.tile(is_text, (len(rows), 1)))


def _ship(function: Any) -> Any:
    pickled = cloudpickle.dumps(function)
    client = default_client()
    if client is None or client.asynchronous or len(pickled) <= _MOST_BYTES_IN_GRAPH:
        return call(pickle.loads, pickled)
    with large_graphs():
        return call(_pick, [client.submit(pickle.loads, pickled, pure=False)], 0)


def _pick(items: Any, place: int) -> Any:
    return items[place]


def _apply(model: Any, method: str, options: dict[str, Any], metas: list[Any], X: Any) -> list[Any]:
    if not X.shape[0]:
        return metas
    # OpenMP's limit belongs to the calling thread, so tasks do not disturb each other.
    with one_blas_thread(), _openmp_libraries(len(sys.modules)).limit(limits=1):
        result = getattr(model, method)(X, **options)
    return [_as_block(one) for one in (result if isinstance(result, tuple | list) else [result])]


@functools.lru_cache(maxsize=1)
def _openmp_libraries(n_modules: int) -> ThreadpoolController:
    """The search is slow, so it is made again only after an import."""
    return ThreadpoolController().select(user_api="openmp")


def _as_block(result: Any) -> Any:
    return result.tocsr() if sparse.issparse(result) else np.asarray(result)


def _as_rows(X: Any, name: str, most_rows: int) -> da.Array:
    if not is_lazy(X):
        return da.from_array(as_matrix(X, name).copy(), chunks=(most_rows, -1), name=False)
    check_table(X, name)
    if isinstance(X, dd.DataFrame):
        dtype = as_matrix(meta_nonempty(X._meta), name).dtype
        X = X.astype(dtype).to_dask_array(lengths=True)
    elif math.isnan(X.size):
        X = X.copy().compute_chunk_sizes()
    if not X.size:
        raise ValueError(f"{name} is empty: it has shape {X.shape}.")
    lengths = [
        min(most_rows, length - start)
        for length in X.chunks[0]
        for start in range(0, length, most_rows)
    ]
    return X.rechunk((tuple(lengths), -1))
