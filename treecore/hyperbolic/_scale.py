"""What confidence is, for each kind of value that a tree's nodes can have."""

from dataclasses import dataclass

import numpy as np

from treecore._core.options import check_choice, check_real
from treecore.hyperbolic._counts import LeafCounts, NodeValues, entries_of, root_of

MEASURES = ("posterior", "mean", "increment")
CENTERS = ("even", "prior")


@dataclass(frozen=True)
class Scale:
    """Turns the values of a tree's nodes, of shape (nodes, width), into confidences and groups.

    "posterior": values are class weights, and confidence is the log-odds of the top class against
    the next, with ``smoothing`` added to each. If ``center`` is "prior", it is the most by which a
    class's log-odds against all others exceed the root's. "mean" and "increment": values are
    predictions or a booster's steps, and confidence is their distance from the root's, in ``unit``.
    Steps for several classes at once are compared as log-odds are. ``groups`` names what colours
    stand for.
    """

    measure: str
    groups: tuple[str, ...]
    smoothing: float = 0.0
    unit: float = 1.0
    quantity: str = ""
    center: str = "even"

    @property
    def is_relative(self) -> bool:
        """Whether confidence is measured from the root, which then lies at the centre."""
        return self.measure != "posterior" or self.center == "prior"

    def check(self, width: int) -> None:
        check_choice("A monotonic tree's measure", self.measure, MEASURES)
        centers = CENTERS if self.measure == "posterior" else CENTERS[:1]
        check_choice("A monotonic tree's center", self.center, centers)
        check_real("A monotonic tree's smoothing", self.smoothing, 0)
        check_real("A monotonic tree's unit", self.unit, 0, above=True)
        n_groups = width if self.measure == "posterior" else max(width, 2)
        texts = (*self.groups, self.quantity)
        if len(self.groups) != n_groups or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"A monotonic tree of this width needs {n_groups} names of groups.")

    def confidence(self, values: NodeValues, weights: np.ndarray) -> np.ndarray:
        """0 at a node of no weight, so that it is never kept."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.center == "prior":
                _, result = self._against_prior(values, np.arange(len(weights)))
            elif self.measure == "posterior":
                first, second = _top_two(values)
                result = np.log((first + self.smoothing) / (second + self.smoothing))
            else:
                steps = np.asarray(values) / self.unit - root_of(values) / self.unit
                result = abs(np.subtract(*_top_two(steps)))
        return np.where((weights > 0) & (result > 0), result, 0.0)

    def added(self, values: NodeValues) -> np.ndarray:
        """The weight that smoothing adds to each class. From the prior, it has the base rates."""
        if self.center == "even":
            return np.full(values.shape[1], float(self.smoothing))
        return self.smoothing * relative_rates(values)

    def estimates(self, values: NodeValues, nodes: np.ndarray) -> np.ndarray:
        """What the nodes predict."""
        if self.measure == "posterior":
            return fractions(values[nodes], self.added(values))
        return values[nodes]

    def likeliest(self, values: NodeValues, nodes: np.ndarray) -> np.ndarray:
        """The class that each of the nodes predicts."""
        start = 0 if self.center == "even" else self.added(values)
        if isinstance(values, LeafCounts):
            return values.leaders(start).best[nodes].astype(np.intp)
        return row_argmax(values.take(nodes, axis=0) + start)

    def group(self, values: NodeValues, nodes: np.ndarray) -> np.ndarray:
        """The group of each of the nodes, of which the root is the first."""
        if self.center == "prior":
            return self._against_prior(values, nodes)[0]
        if self.measure == "posterior":
            return self.likeliest(values, nodes)
        if values.shape[1] == 1:
            return (values[nodes][:, 0] > root_of(values)[0]).astype(np.intp)
        return (values[nodes] - root_of(values)).argmax(axis=1)

    def _against_prior(
        self, values: NodeValues, nodes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each node, the root first: the class whose log-odds have risen most, and how far.

        A class that a node lacks is below its base rate there, so only entries need be looked at.
        """
        entries, root, added = entries_of(values, nodes), root_of(values), self.added(values)
        entries.sort_indices()
        sizes, classes = np.diff(entries.indptr), entries.indices
        others = entries.sum(axis=1).repeat(sizes) - entries.data + (added.sum() - added)[classes]
        with np.errstate(divide="ignore", invalid="ignore"):
            base = np.log(root) - np.log(root.sum() - root)
            rises = np.log(entries.data + added[classes]) - np.log(others) - base[classes]
        # A lone class is at its base rate everywhere.
        rises[~np.isfinite(base)[classes]] = 0
        best, most = np.full(len(nodes), root.argmax()), np.zeros(len(nodes))
        starts = entries.indptr[:-1][sizes > 0]
        most[sizes > 0] = np.maximum.reduceat(rises, starts)
        highest = np.flatnonzero(rises == most.repeat(sizes))
        best[sizes > 0] = classes[highest[np.searchsorted(highest, starts)]]
        best[0], most[0] = root.argmax(), 0
        return best, most


def fractions(weights: np.ndarray, smoothing: np.ndarray | float = 0.0) -> np.ndarray:
    """Rows that add up to 1, in a new array. A row of zeros becomes uniform."""
    result = weights + smoothing
    totals = row_sums(result)
    empty = np.flatnonzero(totals == 0)
    result[empty], totals[empty] = 1, weights.shape[1]
    result /= totals[:, None]
    return result


def row_sums(values: np.ndarray) -> np.ndarray:
    """Several times as fast as ``sum`` over so short an axis."""
    return values[:, 0] + values[:, 1] if values.shape[1] == 2 else np.einsum("ij->i", values)


def row_argmax(values: np.ndarray) -> np.ndarray:
    """Of finite values. For two columns, a comparison is several times as fast."""
    if values.shape[1] == 2:
        return (values[:, 1] > values[:, 0]).astype(np.intp)
    return values.argmax(axis=1)


def relative_rates(values: NodeValues) -> np.ndarray:
    """The root's class weights, with a mean of 1 over the classes that it has."""
    root = root_of(values)
    return root / (root.sum() or 1) * np.count_nonzero(root)


def _top_two(values: NodeValues) -> tuple[np.ndarray, np.ndarray]:
    """The two largest entries of each row; a lone entry and 0."""
    if isinstance(values, LeafCounts):
        return values.leaders(0)[1:]
    if values.shape[1] == 1:
        return values[:, 0], np.zeros(len(values))
    if values.shape[1] == 2:
        return np.maximum(values[:, 0], values[:, 1]), np.minimum(values[:, 0], values[:, 1])
    second, first = np.partition(values, -2, axis=1)[:, -2:].T
    return first, second
