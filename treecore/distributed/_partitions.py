"""Tables as lists of lazy row partitions, with targets and weights cut at the same rows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from treecore._core.row_order import index_gap, warn_if_reordered
from treecore._core.tables import as_table
from treecore._core.targets import as_array, read_weights, read_y
from treecore.distributed._cluster import Cluster, call, constant

# Local tables are cut by size, so that a model does not depend on the number of workers.
_LOCAL_PARTITION_CELLS = 2**20


class Partition(NamedTuple):
    """Lazy on the client, and values in a task. ``number`` is the place among X's partitions."""

    number: int
    X: Any
    y: Any
    sample_weight: Any


def is_lazy(values: Any) -> bool:
    return isinstance(values, da.Array | dd.DataFrame | dd.Series)


def split_table(X: Any) -> tuple[list[Delayed], list[int] | None]:
    """The partitions of whole rows, and their lengths if those are known without reading them."""
    if not is_lazy(X):
        X = _as_local_table(X)
        size = max(_LOCAL_PARTITION_CELLS // X.shape[1], 1000)
        lengths = np.diff([*range(0, X.shape[0], size), X.shape[0]]).tolist()
        return _cut(X, lengths), lengths
    check_table(X, "X")
    return _split(X)


def check_table(X: Any, name: str) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D Dask array or a Dask frame as {name}, got {X.ndim} dimension(s). "
            f"For one feature, pass {name}[:, None] or {name}.to_frame()."
        )


def split_training(X: Any, y: Any, sample_weight: Any, cluster: Cluster) -> list[Partition]:
    if y is None:
        read_y(y, 0)
    tables, lengths = split_table(X)
    columns: list[Sequence[Any]] = []
    for name, values in (("y", y), ("sample_weight", sample_weight)):
        if values is None or np.isscalar(values):
            columns.append([values] * len(tables))
            continue
        parts, own_lengths = _split(values) if is_lazy(values) else ([], None)
        # Columns of one frame, or of one filtered array, pair up without a pass to count them.
        if len(parts) == len(tables) and own_lengths == lengths:
            columns.append(parts)
            continue
        lengths = lengths or cluster.compute([call(count_rows, table) for table in tables])
        if parts:
            own_lengths = own_lengths or cluster.compute([call(count_rows, one) for one in parts])
            _check_length(name, sum(own_lengths), sum(lengths))
            columns.append(_recut(parts, own_lengths, lengths))
        else:
            if name == "y" and not hasattr(values, "iloc"):
                values = read_y(values, sum(lengths), several_outputs=True)
            elif not hasattr(values, "iloc"):  # pandas keeps its index, for `index_gaps`.
                values = np.atleast_1d(as_array(values, name))
            _check_length(name, len(values), sum(lengths))
            columns.append(_cut(values, lengths))
    return [Partition(i, *parts) for i, parts in enumerate(zip(tables, *columns, strict=True))]


def on_partition(task: Callable[..., Any], partition: Partition, *args: Any) -> Delayed:
    """``task(partition, *args)``, or None if the partition has no rows."""

    @functools.wraps(task)  # Dask names a task after its function.
    def run(number: int, X: Any, y: Any, weights: Any, *args: Any) -> Any:
        try:
            for name, values in (("y", y), ("sample_weight", weights)):
                if np.ndim(values) and count_rows(values) != X.shape[0]:
                    raise ValueError(
                        f"A partition of X has {X.shape[0]} rows, and that of {name} has "
                        f"{count_rows(values)}. Partition them alike."
                    )
            return task(Partition(number, X, y, weights), *args) if X.shape[0] else None
        except (TypeError, ValueError) as error:
            error.add_note(f"This is in partition {number}, and rows count from its start.")
            raise

    return call(run, *partition, *args)


def partition_weights(partition: Partition) -> np.ndarray:
    """Checked weights, which in one partition may all be zero."""
    n_rows, given = partition.X.shape[0], partition.sample_weight
    if given is not None and np.shape(given) in ((), (n_rows,)) and (as_array(given) == 0).all():
        return np.zeros(n_rows)
    weights = read_weights(given, n_rows)
    return np.ones(n_rows) if weights is None else weights


def index_gaps(partition: Partition) -> tuple[int | None, int | None]:
    return index_gap(partition.X, partition.y), index_gap(partition.X, partition.sample_weight)


def check_partition_order(gaps: Iterable[tuple[int | None, int | None]]) -> None:
    """On the client, since a worker's warning would not reach the user."""
    for name, own in zip(("y", "sample_weight"), zip(*gaps, strict=True), strict=True):
        warn_if_reordered(name, own)


def count_rows(part: Any) -> int:
    return int(part.shape[0])


def take_rows(table: Any, rows: slice) -> Any:
    if sparse.issparse(table):
        return table.tocsr()[rows]
    return getattr(table, "iloc", table)[rows]


def _as_local_table(X: Any) -> Any:
    if dask.is_dask_collection(X):
        raise TypeError(f"X must be a Dask array or a Dask frame, got {type(X).__name__}.")
    X = as_table(X)
    return X.tocsr() if sparse.issparse(X) else X


def _split(values: Any) -> tuple[list[Delayed], list[int] | None]:
    if not isinstance(values, da.Array):
        return values.to_delayed(), None
    if not values.ndim:
        raise ValueError("A Dask array of targets or weights must have an entry for each row.")
    values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    lengths = list(values.chunks[0])
    return list(values.to_delayed().ravel()), None if math.isnan(sum(lengths)) else lengths


def _check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} rows and {length}."
        )


def _cut(values: Any, lengths: list[int]) -> list[Delayed]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [constant(take_rows(values, slice(*ends))) for ends in bounds]


def _recut(parts: list[Delayed], lengths: list[int], wanted: list[int]) -> list[Delayed]:
    starts, pieces = np.cumsum([0, *lengths]), []
    for start, stop in itertools.pairwise(itertools.accumulate(wanted, initial=0)):
        first = min(int(np.searchsorted(starts, start, "right")), len(parts)) - 1
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        offset = int(starts[first])
        pieces.append(call(_join, start - offset, stop - offset, *parts[first:last]))
    return pieces


def _join(start: int, stop: int, *parts: Any) -> Any:
    if hasattr(parts[0], "iloc"):
        return nw.dependencies.get_pandas().concat(parts).iloc[start:stop]
    return np.concatenate(list(map(as_array, parts)))[start:stop]
