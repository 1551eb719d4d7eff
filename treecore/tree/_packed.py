"""The compact arrays behind a `Tree`, which are also its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.options import check_int
from treecore._core.tables import MAX_COLUMNS
from treecore._ext import _nodes

COUNT_TYPES = (np.uint8, np.uint16, np.uint32, np.float64)


@dataclass(frozen=True)
class Packed:
    """See ``_ext/_nodes.pxd`` for ``nodes``, ``sets`` and the two forms of ``values``.

    Sparse values exist for leaves only; an inner node's is then the weighted mean of its leaves.
    ``n_samples`` and ``weights`` have an entry for each node, or for each leaf if they add up.
    """

    n_features: int
    n_outputs: int
    n_values: int
    nodes: np.ndarray
    sets: np.ndarray
    values: np.ndarray
    value_starts: np.ndarray | None
    value_columns: np.ndarray | None
    impurity: np.ndarray
    n_samples: np.ndarray
    weights: np.ndarray
    source_ids: np.ndarray | None = None

    def check(self) -> _nodes.CheckedTree:
        """Raise ValueError unless this is a tree, and make its arrays read-only."""
        check_int("A tree's n_features", self.n_features, 1, MAX_COLUMNS)
        check_int("A tree's n_outputs", self.n_outputs, 1, 2**31 - 1)
        check_int("A tree's n_values", self.n_values, 1, (2**31 - 1) // self.n_outputs)
        checked = _nodes.CheckedTree(
            self._array("nodes", _nodes.NODE),
            self._array("sets", np.int32),
            self.n_features,
            self.n_outputs * self.n_values,
            self._array("values", np.float64),
            None if self.value_starts is None else self._array("value_starts", np.int32),
            None if self.value_columns is None else self._array("value_columns", np.int32),
        )
        n_nodes = len(self.nodes)
        self._array("impurity", np.float64, n_nodes)
        if self.source_ids is not None:
            self._array("source_ids", np.int32, n_nodes)
        if not np.isfinite(self.values).all():
            raise ValueError("A tree's values must be finite.")
        for name in ("n_samples", "weights"):
            counts = self._array(name, COUNT_TYPES)
            if len(counts) not in (n_nodes, (n_nodes + 1) // 2):
                raise ValueError(f"A tree's {name} must have an entry for each node or each leaf.")
            if counts.dtype.kind == "f" and not (counts >= 0).all():
                raise ValueError(f"A tree's {name} must not be negative or NaN.")
        return checked

    def _array(self, name: str, dtype: Any, length: int | None = None) -> np.ndarray:
        array = expect_array(f"A tree's {name}", getattr(self, name), dtype, (length,))
        array.flags.writeable = False
        return array


def narrow(counts: np.ndarray) -> np.ndarray:
    """The same numbers in the smallest type that holds them."""
    if counts.min() >= 0 and (largest := counts.max()) < 2**32:
        whole = counts.astype(np.min_scalar_type(int(largest)))
        if (whole == counts).all():
            return whole
    return counts.astype(np.float64)


def pack_sets(nodes: np.ndarray, categories: Mapping[int, np.ndarray]) -> np.ndarray:
    """Turn the given nodes into tests of membership, and return the ``sets`` that they need."""
    lists: list[int] = []
    for node, given in sorted(categories.items()):
        codes = np.unique(given).tolist()
        if not all(isinstance(code, int) and 0 <= code < 2**31 - 1 for code in codes):
            raise ValueError(f"Category codes must be integers from 0 to 2^31 - 2, got {given}.")
        if not codes or codes[-1] < _nodes.MASK_SIZE:
            nodes["test"][node] |= _nodes.IS_MASK
            nodes["threshold"][node] = sum(1 << code for code in codes)
        else:
            nodes["test"][node] |= _nodes.IS_LIST
            nodes["threshold"][node] = len(lists)
            lists += [len(codes), *codes]
    return np.array(lists, dtype=np.int32)


def unpack_sets(nodes: np.ndarray, sets: np.ndarray) -> dict[int, np.ndarray]:
    categories = {}
    for node in np.flatnonzero(nodes["test"] & (_nodes.IS_MASK | _nodes.IS_LIST)).tolist():
        place = int(nodes["threshold"][node])
        if nodes["test"][node] & _nodes.IS_MASK:
            codes = np.flatnonzero((place >> np.arange(_nodes.MASK_SIZE)) & 1).astype(np.int32)
        else:
            codes = sets[place + 1 : place + 1 + sets[place]].copy()
        categories[node] = codes
    return categories
