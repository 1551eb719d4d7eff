"""The tree kernel: its checked options, and the compiled work on its rows."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from treecore._core.alerts import warn
from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_flag, check_int, check_real
from treecore._core.state import Stored, stored_as
from treecore._ext._runtime import Monitor
from treecore._ext.ntk import _tangent_kernel
from treecore._ext.ntk._tangent_kernel import MappedRows, Plan, Triangle
from treecore.ntk.kernels._base import Kernel, KernelRows
from treecore.ntk.kernels._probabilities import Probabilities, check_count, check_probabilities
from treecore.ntk.kernels._shapes import (
    DEEPEST,
    Shape,
    check_shape,
    lists_features,
    make_plan,
    paths,
    polynomials,
)
from treecore.tree import Tree

SPLITS = ("oblique", "axis", "axis-init")
# The weights of the leaves' share, the nodes' share, and the nodes' share of the normaliser.
PARTS = {"all": (1, 1, 1), "leaves": (1, 0, 1), "nodes": (0, 1, 1)}
_NNGP = (1, 0, 0)
_HARDEST = 1e300
_LARGEST_NORM = {"float32": "1e18 (1e150 in float64)", "float64": "1e150"}


@stored_as("KernelOptions")
@dataclass(frozen=True)
class TreeKernel(Kernel, Stored):
    """A tree kernel. Build one with `checked`."""

    depth: int | None
    hardness: float
    bias_scale: float
    shape: Shape
    splits: str
    normalize: bool
    feature_probabilities: Probabilities | None = None
    _plans: dict[int, Plan] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def checked(
        cls, depth: Any, hardness: Any, bias_scale: Any, shape: Any, splits: Any, normalize: Any
    ) -> Self:
        shape, splits = check_shape(shape), check_choice("splits", splits, SPLITS)
        if splits == "oblique" and (shape == "subsets" or lists_features(shape)):
            raise ValueError("A shape made of sets of features needs splits='axis' or 'axis-init'.")
        return cls(
            check_depth(depth, shape),
            check_real("hardness", hardness, 0, _HARDEST, above=True),
            check_real("bias_scale", bias_scale, 0),
            shape,
            str(splits),
            check_flag("normalize", normalize),
        )

    @property
    def fixes_features(self) -> bool:
        is_tree = isinstance(self.shape, Tree)
        return lists_features(self.shape) or (is_tree and self.splits != "oblique")

    def drawing(self, probabilities: Any) -> Self:
        """This kernel, with splits that draw features in these proportions, or evenly if None."""
        if probabilities is not None:
            if self.splits == "oblique" or self.shape == "subsets" or self.fixes_features:
                raise ValueError(
                    "feature_probabilities needs axis splits whose features are drawn. Use "
                    "splits='axis' or 'axis-init', and a shape that does not fix the features."
                )
            probabilities = check_probabilities(probabilities)
        return replace(self, feature_probabilities=probabilities)

    def feature_shares(self, n_features: int) -> list[float]:
        """The probability that a split draws each feature."""
        if self.feature_probabilities is None:
            return [1 / n_features] * n_features
        shares = np.array(check_count(self.feature_probabilities, n_features))
        return (shares / shares.sum()).tolist()

    def warn_of_origin(self) -> None:
        if self.splits != "oblique" and self.bias_scale == 0:
            warn(
                f"With splits={self.splits!r} and bias_scale=0 every threshold is at the origin. "
                "Give a positive bias_scale."
            )

    def plan(
        self,
        n_features: int,
        *,
        part: str | None = "all",
        depths: list[int | None] | None = None,
        derivative: str | None = None,
    ) -> Plan:
        """``part=None`` is the output covariance, which is normalised by its own diagonal."""
        tables: dict[str, Any]
        if self.fixes_features:
            tables = paths(self.shape)
            if (last := tables["axes"][-1][0]) >= n_features:
                raise ValueError(f"shape splits on feature {last}, and X has only {n_features}.")
        else:
            if self.shape == "subsets":
                tables = {"combine": "subsets", "depth": min(self.depth or 1, n_features)}
            else:
                tables = polynomials(self.shape, depths or [self.depth])
            if self.splits != "oblique":
                shares = self.feature_shares(n_features)
                tables["axes"] = [(axis, share) for axis, share in enumerate(shares) if share]
        return make_plan(
            n_features=n_features,
            unit=self.splits,
            hardness=self.hardness,
            bias_scale=self.bias_scale,
            normalize=self.normalize,
            share_weights=_NNGP if part is None else PARTS[check_choice("part", part, PARTS)],
            derivative=derivative,
            **tables,
        )

    def matrix(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return self.prepare(X, 1).matrix(self.prepare(Y, 1))

    def prepare(self, X: np.ndarray, n_jobs: int | None, name: str = "X") -> "TreeRows":
        # All rows mapped by one kernel share a plan, so that they can meet in a tile.
        if X.shape[1] not in self._plans:
            self._plans.setdefault(X.shape[1], self.plan(X.shape[1]))
        return TreeRows(self, X, n_jobs, map_rows(self._plans[X.shape[1]], X, n_jobs, name))

    def row_bytes(self, n_features: int) -> int:
        return self.plan(n_features).row_bytes(8)

    def _to_state(self) -> dict[str, Any]:
        state = {one.name: getattr(self, one.name) for one in fields(self) if one.init}
        if self.feature_probabilities is None:
            del state["feature_probabilities"]
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        options = dict(state)
        probabilities = options.pop("feature_probabilities", None)
        return cls.checked(**options).drawing(probabilities)


class TreeRows(KernelRows):
    """Each operation is one compiled loop, which uses a tile of the kernel while it is in cache."""

    def __init__(
        self, kernel: Kernel, X: np.ndarray, n_jobs: int | None, mapped: MappedRows
    ) -> None:
        super().__init__(kernel, X, n_jobs)
        self.mapped, self.diagonal = mapped, mapped.diagonals[0]

    @property
    def entry_work(self) -> float:
        return self.mapped.plan.entry_work

    def matrix(self, other: Self) -> np.ndarray:
        return kernel_matrices(self.mapped, other.mapped, np.float64, self.n_jobs)[0]

    def product(self, other: Self, vectors: np.ndarray) -> np.ndarray:
        vectors = _packed(vectors)
        job = Job(self._product_work(other, vectors), self.n_jobs, blas=True)
        return job.run(
            lambda *run: _tangent_kernel.multiply(self.mapped, other.mapped, vectors, *run)
        )

    def products(
        self, other: Self, own_vectors: np.ndarray, other_vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sides = self.mapped, other.mapped, _packed(own_vectors), _packed(other_vectors)
        job = Job(self._product_work(other, other_vectors), blas=True)
        return job.run(lambda _, monitor: _tangent_kernel.multiply_both_ways(*sides, monitor))

    def fill(self, triangle: Triangle, n_threads: int, monitor: Monitor) -> None:
        triangle.fill(self.mapped, n_threads, monitor)

    def explained_variance(
        self, queries: Self, factor: Triangle, n_threads: int, monitor: Monitor
    ) -> np.ndarray:
        return factor.explained_variance(self.mapped, queries.mapped, n_threads, monitor)

    def _product_work(self, other: Self, vectors: np.ndarray) -> float:
        return len(self) * len(other) * (self.entry_work + vectors.shape[1] / 20)


def check_depth(depth: Any, shape: Shape) -> int | None:
    if depth is None and (shape == "list" or not isinstance(shape, str)):
        return None
    return check_int("depth", depth, 1, DEEPEST, alternatives="None with shape='list'")


def map_rows(plan: Plan, X: np.ndarray, n_jobs: int | None, name: str = "X") -> MappedRows:
    """Prepare a C-ordered float matrix, with at least one row and column."""
    check_memory(
        len(X) * plan.row_bytes(X.itemsize), f"Preparing {len(X)} rows of {name}", "Use fewer rows."
    )
    job = Job(len(X) * (X.shape[1] + 30 * plan.entry_work), n_jobs)
    rows = job.run(lambda *run: MappedRows(X, plan, *run))
    if not rows.in_range:
        raise ValueError(
            f"{name} is too large for the kernel: hardness (a perceptron's weight_scale) times the "
            "length of a row, bias_scale included, must stay below "
            f"{_LARGEST_NORM[X.dtype.name]}, and the kernel's diagonal must fit in {X.dtype}. "
            f"Scale {name} down, or lower hardness or depth."
        )
    return rows


def kernel_matrices(left: MappedRows, right: MappedRows, dtype: Any, n_jobs: int | None) -> Any:
    """An array of shape (shapes, left rows, right rows)."""
    job = Job(len(left) * len(right) * left.plan.entry_work, n_jobs)
    out = np.empty((len(left.diagonals), len(left), len(right)), dtype)
    job.run(lambda *run: _tangent_kernel.fill(left, right, out, *run))
    return out


def _packed(vectors: np.ndarray) -> np.ndarray:
    ready = vectors.dtype == np.float64 and vectors.flags.carray
    return vectors if ready else np.require(vectors, np.float64, ["C", "A"])
