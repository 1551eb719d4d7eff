"""One monotonic tree, laid out in the Poincaré disk. This knows nothing of drawing."""

from dataclasses import dataclass

import numpy as np

from treecore._draw import count
from treecore._ext.hyperbolic._hyperbolic import nested_cones, sarkar
from treecore.hyperbolic import tempered
from treecore.hyperbolic._monotonic import MonotonicTree

LAYOUTS = ("cones", "sarkar")


@dataclass(frozen=True, eq=False, repr=False)
class Disk:
    """The places of a monotonic tree's nodes. Arrays have an entry for each, in preorder.

    Attributes
    ----------
    tree : MonotonicTree
    points : ndarray of complex
        In the unit disk, with the root at angle 0. Pictures show ``1j * points``: the root on top.
    distance, angle : ndarray
        The same points by their ordinary hyperbolic distance from the centre, which keeps its
        digits where ``abs(points)`` rounds to 1.
    parent, confidence, node_ids : ndarray
        As in ``tree``.
    error : float
        ρ: the mean of (confidence - t-self distance) / confidence, in percent. 0 for nested cones.
    leverage : float
        The tree's coefficient in its ensemble.
    """

    tree: MonotonicTree
    distance: np.ndarray
    angle: np.ndarray
    error: float
    leverage: float

    @property
    def points(self) -> np.ndarray:
        return to_points(self.distance, self.angle)

    @property
    def parent(self) -> np.ndarray:
        return self.tree.parent

    @property
    def confidence(self) -> np.ndarray:
        return self.tree.confidence

    @property
    def node_ids(self) -> np.ndarray:
        return self.tree.node_ids

    @property
    def lorentz(self) -> np.ndarray:
        """The points on the hyperboloid of curvature -1, of shape (nodes, 3), time first."""
        with np.errstate(over="ignore"):
            time, norm = np.cosh(self.distance), np.sinh(self.distance)
        if np.isinf(time).any():
            raise ValueError(
                "Nodes on the rim have no Lorentz coordinates. Use smoothing above 0 or a lower t."
            )
        return np.column_stack([time, norm * np.cos(self.angle), norm * np.sin(self.angle)])

    def __repr__(self) -> str:
        return f"<Disk of {count(self.tree.node_count, 'node')}, ρ = {self.error:.3g}%>"


def to_points(distance: np.ndarray, angle: np.ndarray) -> np.ndarray:
    return np.tanh(distance / 2) * np.exp(1j * angle)


def lay_out(
    parent: np.ndarray, confidence: np.ndarray, t: float, layout: str
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and angles."""
    wanted = tempered.untemper(confidence, t)
    on_rim = np.isinf(wanted)
    if (lost := on_rim & np.isfinite(confidence)).any():
        largest = confidence[lost].max()
        raise ValueError(
            f"With t = {t:g}, no point is as far as {1 / (t - 1):.4g} from the centre, and a node "
            f"has confidence {largest:.4g}. Use t below {1 + 1 / largest:.4g}."
        )
    if layout == "cones":
        return wanted, nested_cones(parent, wanted)
    if on_rim.any():
        raise ValueError(
            "layout='sarkar' cannot place a pure node, whose confidence is infinite. Use "
            "smoothing above 0, or layout='cones'."
        )
    return sarkar(parent, wanted)


def make_disk(tree: MonotonicTree, t: float, layout: str, leverage: float) -> Disk:
    distance, angle = lay_out(tree.parent, tree.confidence, t, layout)
    distance.flags.writeable = angle.flags.writeable = False
    error = 0.0
    if layout == "sarkar":
        reached = tempered.temper(distance[1:], t) / tree.confidence[1:]
        error = 100 * float((1 - reached).sum()) / tree.node_count
    return Disk(tree, distance, angle, error, leverage)


def heaviest(tree: MonotonicTree, n: int, also: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """A subtree of the n heaviest nodes and those in ``also``: its nodes, and their parents in it.

    ``also`` must hold the ancestors of its nodes.
    """
    kept = np.zeros(tree.node_count, dtype=bool)
    kept[np.argsort(-tree.weight, kind="stable")[:n]] = kept[also] = kept[0] = True
    # A hand-built tree, or rounding, can make a child heavier than its parent.
    while not kept[above := tree.parent[kept][1:]].all():
        kept[above] = True
    return np.flatnonzero(kept), np.append(-1, (np.cumsum(kept) - 1)[above])
