"""Rows are matched by position. Where pandas' index would pair them otherwise, the user is told."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw

from treecore._core.alerts import warn


def check_order(X: Any, **given: Any) -> None:
    """Warn of each named argument that has X's index in another order."""
    for name, values in given.items():
        warn_if_reordered(name, [index_gap(X, values, is_whole=True)])


def index_gap(X: Any, values: Any, *, is_whole: bool = False) -> int | None:
    """None unless two indexes differ; then the difference between the sums of their hashes.

    A sum ignores order, so the gaps of a reordered table's partitions add up to 0, modulo 2^64.
    """
    if not (_has_index(X) and _has_index(values)):
        return None
    ours, theirs = X.index, values.index
    is_comparable = len(ours) == len(theirs) and ours.nlevels == theirs.nlevels
    # So names or dates beside a default index are never hashed.
    is_comparable &= (ours.dtype.kind in "iuf") == (theirs.dtype.kind in "iuf")
    if not is_comparable or ours.equals(theirs):
        return None
    try:
        if is_whole and not theirs.isin(ours[:1]).any():
            return None
        return _sum_of_hashes(ours) - _sum_of_hashes(theirs)
    except (TypeError, ValueError):  # pandas cannot hash such labels, so nothing can be told.
        return None


def _sum_of_hashes(index: Any) -> int:
    """Equal labels hash alike, whatever their unit or type of number."""
    if hasattr(index, "as_unit"):
        index = index.as_unit("us")
    elif index.dtype.kind in "if" and (index.to_numpy() % 1 == 0).all():
        index = index.astype("int64")
    return int(nw.dependencies.get_pandas().util.hash_pandas_object(index).to_numpy().sum())


def warn_if_reordered(name: str, gaps: Iterable[int | None]) -> None:
    differing = [gap for gap in gaps if gap is not None]
    if differing and sum(differing) % 2**64 == 0:
        table = "X_val" if name.endswith("_val") else "X"
        warn(
            f"{name} has the index of {table} in another order, and rows are matched by position. "
            f"To match them by index, pass {name}.loc[{table}.index]. If the positions are right, "
            f"pass {name}.to_numpy()."
        )


def _has_index(values: Any) -> bool:
    return nw.dependencies.is_pandas_dataframe(values) or nw.dependencies.is_pandas_series(values)
