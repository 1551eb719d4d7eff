"""The kernel of an infinite forest that mixes architectures: K = Σ weight K_architecture.

*Axis-aligned* trees are hard. A number's place is a rising function of it, linear between the
``knots``, and thresholds fall evenly along the places. Splits on a text part two levels at the rate
``cut``. A path has a Poisson number of splits, so two rows share a leaf with the chance

    K = exp(−depth distance)        distance = Σ |place − place'| + Σ cut [level ≠ level']

*Oblique* trees are soft and perfect. K is their normalised tangent kernel, as in ``kernels``, for

    c z·z' = Σ scale² x x' + Σ length [level = level'] + bias

So a text costs as much as a number, however many levels it has. _ext/simd/ntk/mix.c evaluates K.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.options import check_int
from treecore._core.state import Stored, stored_as
from treecore._ext.ntk._tangent_kernel import MixPlan
from treecore.ntk.kernels._base import Kernel
from treecore.ntk.kernels._tree import TreeRows, map_rows

# Within these, nothing overflows.
LARGEST_ENTRY, _DEEPEST = 1e30, 64


class Tables(NamedTuple):
    """What is learned of a mix, or the derivatives by it.

    ``trees`` has a depth and a weight for each architecture, with the axis-aligned ones first.
    """

    places: np.ndarray
    scales: np.ndarray
    cuts: np.ndarray
    lengths: np.ndarray
    bias: np.ndarray
    trees: np.ndarray


@stored_as("MixedKernel")
@dataclass(frozen=True, eq=False)
class MixedKernel(Kernel, Stored):
    """On rows of ``n_features``, of which it reads the ``features``: numbers, and then texts."""

    n_features: int
    features: np.ndarray
    knots: np.ndarray
    tables: Tables
    n_axis: int
    # All rows mapped by one kernel share a plan, so that they can meet in a tile.
    _plan: MixPlan = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_plan", self.plan(self.tables, single=False))

    @property
    def weights(self) -> np.ndarray:
        return self.tables.trees[:, 1]

    def plan(self, tables: Tables, *, single: bool) -> MixPlan:
        """With any tables of the same shapes, and in float32 if ``single``."""
        return MixPlan(self.n_features, self.features, self.knots, tables, self.n_axis, single)

    def keeping(self, kept: np.ndarray) -> Self:
        """The mix of the architectures of this mask."""
        trees = self.tables.trees[kept] / [1, self.weights[kept].sum()]
        n_axis = int(kept[: self.n_axis].sum())
        return replace(self, tables=self.tables._replace(trees=trees), n_axis=n_axis)

    def ignoring_rare_levels(self, X: np.ndarray, least_rows: int) -> Self:
        """Without the texts whose levels have fewer of these rows, on average."""
        texts = X[:, self.features[len(self.knots) :]].T
        kept = np.array([least_rows * len(np.unique(codes)) <= len(X) for codes in texts], bool)
        cuts, lengths = self.tables.cuts * kept, self.tables.lengths * kept
        return replace(self, tables=self.tables._replace(cuts=cuts, lengths=lengths))

    def rates(self) -> np.ndarray:
        """For each of ``features``, the mean number of its splits on a path, at a depth of 1."""
        # A random set of levels parts two of them half of the time.
        return np.concatenate([np.ptp(self.tables.places, axis=1), 2 * self.tables.cuts])

    def squares(self, X: np.ndarray) -> np.ndarray:
        """For each of ``features``, its mean part of c z·z over these rows."""
        z = X[:, self.features[: len(self.knots)]].clip(-LARGEST_ENTRY, LARGEST_ENTRY)
        return np.concatenate([np.mean((z * self.tables.scales) ** 2, axis=0), self.tables.lengths])

    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return self.prepare(X, 1).matrix(self.prepare(Y, 1))

    def prepare(self, X: np.ndarray, n_jobs: int | None, name: str = "X") -> TreeRows:
        return TreeRows(self, X, n_jobs, map_rows(self._plan, X, n_jobs, name))

    def _to_state(self) -> dict[str, Any]:
        names = "n_features", "features", "knots", "n_axis"
        return {name: getattr(self, name) for name in names} | self.tables._asdict()

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        def table(name: str, *shape: int | None, low: float = 0) -> np.ndarray:
            array = expect_array(f"The mix's {name}", state[name], np.float64, shape)
            if not ((array >= low) & (array <= LARGEST_ENTRY)).all():
                raise ValueError(f"The mix's {name} must be from {low:g} to {LARGEST_ENTRY:g}.")
            return array

        knots, cuts = table("knots", None, None, low=-LARGEST_ENTRY), table("cuts", None)
        trees, n_used = table("trees", None, 2), len(knots) + len(cuts)
        numbers = table("places", *knots.shape), table("scales", len(knots))
        tables = Tables(*numbers, cuts, table("lengths", len(cuts)), table("bias", 1), trees)
        features = expect_array("The mix's features", state["features"], np.int64, (n_used,))
        n_features = check_int("The mix's n_features", state["n_features"], n_used, 2**31)
        n_axis = check_int("The mix's n_axis", state["n_axis"], 0, len(trees))
        if not (
            ((features >= 0) & (features < n_features)).all()
            and knots.shape[1] >= 2
            and (np.diff(knots) >= 0).all()
            and np.isin(trees[n_axis:, 0], range(1, _DEEPEST + 1)).all()
            and abs(trees[:, 1].sum() - 1) < 1e-9
        ):
            raise ValueError("The mix's tables do not make a kernel.")
        return cls(n_features, features, knots, tables, n_axis)
