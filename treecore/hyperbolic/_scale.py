"""What a node's confidence measures: one number that is 0 where the node says nothing."""

from dataclasses import dataclass

import numpy as np

from treecore._core.options import check_choice, check_real

MEASURES = ("posterior", "mean", "increment")


@dataclass(frozen=True)
class Scale:
    """Turns the values of a tree's nodes, of shape (nodes, width), into confidences and groups.

    "posterior": values are class weights, and confidence is the log-odds of the top class against
    the next, with ``smoothing`` added to each. "mean" and "increment": values are predictions or
    a booster's steps, and confidence is their distance from the root's, in ``unit``. Steps for
    several classes at once are compared as log-odds are. ``groups`` names what colours stand for.
    """

    measure: str
    groups: tuple[str, ...]
    smoothing: float = 0.0
    unit: float = 1.0
    quantity: str = ""

    def check(self, width: int) -> None:
        check_choice("A monotonic tree's measure", self.measure, MEASURES)
        check_real("A monotonic tree's smoothing", self.smoothing, 0)
        check_real("A monotonic tree's unit", self.unit, 0, above=True)
        n_groups = width if self.measure == "posterior" else max(width, 2)
        texts = (*self.groups, self.quantity)
        if len(self.groups) != n_groups or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"A monotonic tree of this width needs {n_groups} names of groups.")

    def confidence(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """0 at a node of no weight, so that it is never kept."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.measure == "posterior":
                first, second = _top_two(values)
                result = np.log((first + self.smoothing) / (second + self.smoothing))
            else:
                first, second = _top_two(values / self.unit - values[0] / self.unit)
                result = abs(first - second)
        return np.where((weights > 0) & (result > 0), result, 0.0)

    def estimates(self, values: np.ndarray) -> np.ndarray:
        """What the nodes predict."""
        return fractions(values, self.smoothing) if self.measure == "posterior" else values

    def group(self, values: np.ndarray) -> np.ndarray:
        """The group of each node, given the root first."""
        if self.measure == "posterior":
            return values.argmax(axis=1)
        if values.shape[1] == 1:
            return (values[:, 0] > values[0, 0]).astype(np.intp)
        return (values - values[0]).argmax(axis=1)


def fractions(weights: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    """Rows that add up to 1, in a new array. A row of zeros becomes uniform."""
    result = weights + smoothing
    totals = row_sums(result)
    empty = totals == 0
    result[empty], totals[empty] = 1, weights.shape[1]
    result /= totals[:, None]
    return result


def row_sums(values: np.ndarray) -> np.ndarray:
    """Several times as fast as ``sum`` over so short an axis."""
    return np.einsum("ij->i", values)


def _top_two(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two largest entries of each row; a lone entry and 0."""
    if values.shape[1] == 1:
        return values[:, 0], np.zeros(len(values))
    if values.shape[1] == 2:
        return np.maximum(values[:, 0], values[:, 1]), np.minimum(values[:, 0], values[:, 1])
    second, first = np.partition(values, -2, axis=1)[:, -2:].T
    return first, second
