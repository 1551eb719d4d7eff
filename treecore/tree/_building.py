"""Trees from arrays in any order of nodes. Many at once cost NumPy's overhead only once."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.tables import MAX_COLUMNS
from treecore._ext import _nodes
from treecore.tree._packed import TreeArrays, narrow


def pack_trees(
    sizes: ArrayLike,
    *,
    children_left: ArrayLike,
    children_right: ArrayLike,
    feature: ArrayLike,
    threshold: ArrayLike,
    value: ArrayLike,
    n_features: int | None = None,
    missing_go_to_left: ArrayLike | None = None,
    impurity: ArrayLike | None = None,
    n_node_samples: ArrayLike | None = None,
    weighted_n_node_samples: ArrayLike | None = None,
    categories: Mapping[int, ArrayLike] | None = None,
    categories_go_left: ArrayLike | None = None,
    source_ids: ArrayLike | None = None,
    from_leaves: bool = False,
) -> list[TreeArrays]:
    """Trees of these ``sizes``, from the arrays that `Tree` takes, laid end to end.

    Children are numbered within their tree, and the keys of ``categories`` over all the trees.
    With ``from_leaves``, inner values and weights are those of `_fill_inner`.
    """
    given_spans = _spans(sizes)
    n_given = given_spans[-1].stop
    left = _per_node("children_left", children_left, np.int64, n_given)
    right = _per_node("children_right", children_right, np.int64, n_given)
    orders = [_nodes.preorder(left[span], right[span]) for span in given_spans]
    kept = list(map(len, orders))
    spans, old_ids, new_ids = _spans(kept), np.concatenate(orders), places_within(kept)
    roots = np.repeat([span.start for span in given_spans], kept)
    order = roots + old_ids

    def ordered(name: str, given: ArrayLike | None, dtype: Any, default: int = 0) -> np.ndarray:
        if given is None:
            return np.full(len(order), default, dtype)
        return _per_node(name, given, dtype, n_given)[order]

    places = np.full(n_given, -1)
    places[order] = np.arange(len(order))
    is_inner = right[order] >= 0
    new_right = np.where(is_inner, new_ids[places[roots + right[order]]], -1)
    tested = ordered("feature", feature, np.int64) * is_inner
    if not 0 <= tested.min() <= tested.max() < MAX_COLUMNS:
        raise ValueError(f"feature must be from 0 to {MAX_COLUMNS - 1} at every inner node.")
    n_features = int(tested.max()) + 1 if n_features is None else n_features
    missing_left = (ordered("missing_go_to_left", missing_go_to_left, float) != 0).astype(np.int64)
    cuts = ordered("threshold", threshold, np.float64)

    subsets: list[list[tuple[int, np.ndarray, bool]]] = [[] for _ in spans]
    goes_left = ordered("categories_go_left", categories_go_left, np.float64, 1)
    owners = np.repeat(np.arange(len(kept)), kept)
    for node, codes in (categories or {}).items():
        if not 0 <= node < n_given or right[node] < 0:
            raise ValueError(f"categories has a set for node {node}, which is no inner node.")
        if (place := places[node]) >= 0:
            subset = int(new_ids[place]), _rising_codes(codes), not goes_left[place]
            subsets[owners[place]].append(subset)
    packed = [
        _nodes.pack_nodes(
            new_right[span], tested[span], cuts[span], missing_left[span], sorted(own)
        )
        for span, own in zip(spans, subsets, strict=True)
    ]

    values = np.asarray(value, dtype=np.float64)
    if not 1 <= values.ndim <= 3 or len(values) != n_given:
        raise ValueError(
            f"value must have shape ({n_given}, outputs, classes), got {values.shape}."
        )
    n_outputs, n_values = (*values.shape, 1, 1)[1:3]
    values = values[order].reshape(len(order), n_outputs * n_values)
    if weighted_n_node_samples is None:
        weighted_n_node_samples = n_node_samples
    counts = narrow(ordered("n_node_samples", n_node_samples, np.int64))
    weights = ordered("weighted_n_node_samples", weighted_n_node_samples, np.float64)
    if from_leaves:
        values, weights = _fill_inner(packed, spans, is_inner, values, weights)
    else:
        weights = narrow(weights)
    impurities = ordered("impurity", impurity, np.float64)
    sources = old_ids if source_ids is None else ordered("source_ids", source_ids, np.int64)
    is_renumbered = np.logical_or.reduceat(sources != new_ids, [span.start for span in spans])
    return [
        TreeArrays(
            n_features=n_features,
            n_outputs=n_outputs,
            n_values=n_values,
            nodes=nodes,
            sets=sets,
            values=values[span].reshape(-1),
            value_starts=None,
            value_columns=None,
            impurity=impurities[span],
            n_samples=counts[span],
            weights=weights[span],
            source_ids=sources[span].astype(np.int32) if renumbered else None,
        )
        for (nodes, sets), span, renumbered in zip(packed, spans, is_renumbered, strict=True)
    ]


def places_within(sizes: ArrayLike) -> np.ndarray:
    """For trees of these sizes laid end to end, each node's number in its own tree."""
    counts = np.asarray(sizes, dtype=np.int64)
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _spans(sizes: Any) -> list[slice]:
    ends = itertools.accumulate(map(int, sizes), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _fill_inner(
    packed: list[tuple[np.ndarray, np.ndarray]],
    spans: list[slice],
    is_inner: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The values and weights, with those of inner nodes taken from their leaves.

    An inner value is the weighted mean of the leaves below, or their plain mean if none has weight.
    """
    plain = np.column_stack([np.ones(len(values)), values])
    # What is not finite is refused with its tree.
    with np.errstate(invalid="ignore"):
        both = np.hstack([weights[:, None] * plain, plain])
        for (nodes, sets), span in zip(packed, spans, strict=True):
            shape = _nodes.CheckedTree(nodes, sets, MAX_COLUMNS, 1, weights[span], None, None)
            shape.sum_leaves(both[span])
        sums = np.where(both[:, :1] > 0, *np.hsplit(both, 2))
        return np.where(is_inner[:, None], sums[:, 1:] / sums[:, :1], values), both[:, 0].copy()


def _rising_codes(given: ArrayLike) -> np.ndarray:
    codes = np.asarray(given).ravel().tolist()
    are_whole = set(map(type, codes)) <= {int, bool}
    if not are_whole or (codes and not 0 <= min(codes) <= max(codes) < 2**31 - 1):
        raise ValueError(f"Category codes must be integers from 0 to 2^31 - 2, got {given!s}.")
    return np.array(sorted(set(codes)), dtype=np.int32)


def _per_node(name: str, given: ArrayLike, dtype: Any, n_nodes: int) -> np.ndarray:
    array = np.asarray(given)
    if array.shape != (n_nodes,) or not (n_nodes == 0 or np.can_cast(array, dtype, "same_kind")):
        raise ValueError(
            f"{name} must hold {n_nodes} values of {np.dtype(dtype)}, one a node, got "
            f"{array.dtype} of shape {array.shape}."
        )
    return np.ascontiguousarray(array, dtype=dtype)
