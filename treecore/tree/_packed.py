"""The compact arrays behind a `Tree`, which are also its stored form."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from treecore._core.estimator import expect_array
from treecore._core.memory import check_memory
from treecore._core.options import check_int
from treecore._core.tables import MAX_COLUMNS
from treecore._ext import _nodes
from treecore._ext._branches import Branches

COUNT_TYPES = (np.uint8, np.uint16, np.uint32, np.float64)


class Leaders(NamedTuple):
    """Of each of some rows: the first highest column, its value, and the next highest value."""

    best: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class TreeArrays:
    """Arrays that were found to be a tree, and were then made read-only.

    What the methods derive is the caller's own, and unlike a `Tree`'s attributes it is not kept.

    See ``_ext/_nodes.pxd`` for ``nodes``, ``sets`` and the two forms of ``values``.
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
    # What compiled loops take.
    checked: _nodes.CheckedTree = field(init=False, repr=False)

    def __post_init__(self) -> None:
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
            if len(counts) not in (n_nodes, self.n_leaves):
                raise ValueError(f"A tree's {name} must have an entry for each node or each leaf.")
            if counts.dtype.kind == "f" and not (counts >= 0).all():
                raise ValueError(f"A tree's {name} must not be negative or NaN.")
        object.__setattr__(self, "checked", checked)

    @property
    def width(self) -> int:
        """How many values a node has."""
        return self.n_outputs * self.n_values

    @property
    def n_leaves(self) -> int:
        return (len(self.nodes) + 1) // 2

    def is_inner(self) -> np.ndarray:
        return self.nodes["right"] >= 0

    def features(self) -> np.ndarray:
        """0 at a leaf."""
        return (self.nodes["test"] & _nodes.FEATURE).astype(np.intp)

    def parents(self) -> np.ndarray:
        """-1 at the root."""
        inner, parents = np.flatnonzero(self.is_inner()), np.full(len(self.nodes), -1)
        parents[inner + 1] = parents[self.nodes["right"][inner]] = inner
        return parents

    def depths(self) -> np.ndarray:
        return self.checked.depths()

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """A float for each node, from a number for each node, or for each leaf to be added up."""
        if len(counts) == len(self.nodes):
            return counts.astype(np.float64)
        totals = np.zeros(len(self.nodes))
        totals[~self.is_inner()] = counts
        self.checked.sum_leaves(totals[:, None])
        return totals

    def node_weights(self) -> np.ndarray:
        return self.totals(self.weights)

    def node_sizes(self) -> np.ndarray:
        return self.totals(self.n_samples)

    def leaf_sizes(self) -> np.ndarray:
        counts = self.n_samples
        return counts if len(counts) == self.n_leaves else counts[~self.is_inner()]

    def node_values(self) -> np.ndarray:
        """Of shape (nodes, width). Dense values come as a read-only view."""
        n_nodes = len(self.nodes)
        if self.value_starts is None:
            return self.values.reshape(n_nodes, -1)
        check_memory(8 * n_nodes * self.width, "The value array", "Grow a smaller tree.")
        weights, node = self.node_weights(), self._entry_nodes()
        values = np.zeros((n_nodes, self.width))
        values[node, self.value_columns] = self.amounts()
        self.checked.sum_leaves(values)
        values /= np.where(weights > 0, weights, 1)[:, None]
        values[node, self.value_columns] = self.values
        return values

    def leaf_values(self) -> Any:
        """A CSR array of shape (nodes, width), with no zeros and nothing at an inner node."""
        if self.value_starts is None:
            return sparse.csr_array(self.node_values() * ~self.is_inner()[:, None])
        values = self.values * ~self.is_inner()[self._entry_nodes()]
        entries = values, self.value_columns, self.value_starts
        result = sparse.csr_array(entries, (len(self.nodes), self.width), copy=True)
        result.eliminate_zeros()
        return result

    def values_at(self, nodes: np.ndarray) -> Any:
        """Those rows of `node_values` as a CSR array, which costs no memory for the other nodes."""
        if self.value_starts is None:
            return sparse.csr_array(self.node_values()[nodes])
        weights, is_inner = self.node_weights(), self.is_inner()
        means = self.branch_sums(self.amounts(), nodes[is_inner[nodes]])
        means.data /= np.where(weights > 0, weights, 1).repeat(np.diff(means.indptr))
        return (means + self.leaf_values())[nodes]

    def amounts(self) -> np.ndarray:
        """Each sparse value times the weight of its leaf: for class fractions, class weights."""
        amounts = self.values * (self.node_weights() * ~self.is_inner())[self._entry_nodes()]
        # Undo the rounding of count / weight, so that equal fractions come out equal.
        whole = np.rint(amounts)
        return np.where(abs(amounts - whole) <= 4e-16 * amounts, whole, amounts)

    def branch_sums(self, amounts: np.ndarray, nodes: np.ndarray) -> Any:
        """A CSR array of shape (all nodes, width): at ``nodes``, the sum of the amounts below."""
        wanted = np.zeros(len(self.nodes), dtype=np.uint8)
        wanted[nodes] = 1
        entries = Branches(self.checked, amounts).sums(wanted)
        return sparse.csr_array(entries, (len(wanted), self.width))

    def leaders(self, amounts: np.ndarray, start: np.ndarray) -> Leaders:
        """For each node, of ``start`` plus the amounts below it, none of which is negative."""
        return Leaders(*Branches(self.checked, amounts).leaders(start))

    def impurity_drops(self) -> np.ndarray:
        """For each split, per unit of the tree's weight; 0 where it overflows."""
        inner, weights = np.flatnonzero(self.is_inner()), self.node_weights()
        with np.errstate(invalid="ignore", divide="ignore"):
            risk = weights / weights[0] * self.impurity
            drops = risk[inner] - risk[inner + 1] - risk[self.nodes["right"][inner]]
        return np.where(np.isfinite(drops), drops, 0).clip(min=0)

    def importances(self, *, normalize: bool = True) -> np.ndarray:
        """Each feature's decrease in impurity, by default as a share; all 0 if there is none."""
        columns = self.features()[self.is_inner()]
        totals = np.bincount(columns, self.impurity_drops(), self.n_features).astype(np.float64)
        return totals / (totals.sum() or 1) if normalize else totals

    def paths(self, leaves: np.ndarray) -> Any:
        """A CSR matrix with a 1 for each node on the way to each of these int32 leaves."""
        n_steps = int(self.depths()[leaves].sum()) + len(leaves)
        check_memory(12 * n_steps, "decision_path", "Pass fewer rows at a time.")
        indptr, indices = self.checked.paths(np.ascontiguousarray(leaves))
        ones = np.ones(n_steps, dtype=np.intp)
        return sparse.csr_matrix((ones, indices, indptr), shape=(len(leaves), len(self.nodes)))

    def categories(self) -> dict[int, np.ndarray]:
        """The codes of each node that tests a set."""
        nodes, sets, categories = self.nodes, self.sets, {}
        for node in np.flatnonzero(nodes["test"] & (_nodes.IS_MASK | _nodes.IS_LIST)).tolist():
            place = int(nodes["threshold"][node])
            if nodes["test"][node] & _nodes.IS_MASK:
                codes = np.flatnonzero((place >> np.arange(_nodes.MASK_SIZE)) & 1).astype(np.int32)
            else:
                codes = sets[place + 1 : place + 1 + sets[place]].copy()
            categories[node] = codes
        return categories

    def _entry_nodes(self) -> np.ndarray:
        assert self.value_starts is not None
        return np.repeat(np.arange(len(self.nodes)), np.diff(self.value_starts))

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
