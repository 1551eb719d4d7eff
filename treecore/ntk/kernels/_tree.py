"""The checked options of a kernel, and the compiled work on its rows.

The literature's α is ``hardness`` and its β is ``bias_scale``.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from treecore._core.alerts import warn
from treecore._core.jobs import run_job
from treecore._core.memory import blocks, check_memory
from treecore._core.options import bad_option, check_choice, check_flag, check_int, check_real
from treecore._core.state import Stored, stored_as
from treecore._core.threads import count_threads
from treecore._ext.ntk import _ntk_kernel, _ntk_products
from treecore._ext.ntk._ntk_kernel import MappedRows, Plan
from treecore.ntk._blas import run_blas_job
from treecore.ntk.kernels._shapes import (
    DEEPEST,
    Shape,
    check_shape,
    lists_features,
    paths,
    polynomials,
)
from treecore.tree import Tree

SPLITS = ("oblique", "axis", "axis-init")
# The weights of the leaves' share, the nodes' share, and the nodes' share of the normaliser.
PARTS = {"all": (1, 1, 1), "leaves": (1, 0, 1), "nodes": (0, 1, 1)}
_NNGP = (1, 0, 0)
_HARDEST = 1e300
_BLOCK_ROWS = 2**15
_LARGEST_NORM = {"float32": "1e18 (1e150 in float64)", "float64": "1e150"}


@stored_as("KernelOptions")
@dataclass(frozen=True)
class Kernel(Stored):
    """A tree kernel. Build one with `checked`."""

    depth: int | None
    hardness: float
    bias_scale: float
    shape: Shape
    splits: str
    normalize: bool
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
            splits,
            check_flag("normalize", normalize),
        )

    @property
    def fixes_features(self) -> bool:
        is_tree = isinstance(self.shape, Tree)
        return lists_features(self.shape) or (is_tree and self.splits != "oblique")

    def warn_of_origin(self) -> None:
        if self.splits != "oblique" and self.bias_scale == 0:
            warn(
                f"With splits={self.splits!r} and bias_scale=0 every threshold is at the origin. "
                "Give a positive bias_scale.",
            )

    def plan(
        self,
        n_features: int,
        *,
        part: str | None = "all",
        depths: list[int | None] | None = None,
        derivative: str | None = None,
        probabilities: Any = None,
    ) -> Plan:
        """``part=None`` is the output covariance, which is normalised by its own diagonal."""
        tables: dict[str, Any]
        if probabilities is not None and (
            self.splits == "oblique" or self.shape == "subsets" or self.fixes_features
        ):
            raise ValueError("feature_probabilities needs axis splits whose features are drawn.")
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
                tables["axes"] = enumerate(_check_probabilities(probabilities, n_features))
        return Plan(
            n_features=n_features,
            unit=self.splits,
            hardness=self.hardness,
            bias_scale=self.bias_scale,
            normalize=self.normalize,
            share_weights=_NNGP if part is None else PARTS[check_choice("part", part, PARTS)],
            derivative=derivative,
            **tables,
        )

    def map_rows(self, X: np.ndarray, n_jobs: int | None, name: str = "X") -> MappedRows:
        """All rows mapped by one kernel share a plan, so that they can meet in a tile."""
        if X.shape[1] not in self._plans:
            self._plans.setdefault(X.shape[1], self.plan(X.shape[1]))
        return map_rows(self._plans[X.shape[1]], X, n_jobs, name)

    def diagonal(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        parts = blocks(len(X), _BLOCK_ROWS)
        return np.concatenate([self.map_rows(X[rows], n_jobs).diagonal for rows in parts])

    def _to_state(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self) if one.init}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls.checked(**state)


def check_depth(depth: Any, shape: Shape) -> int | None:
    if depth is None and (shape == "list" or not isinstance(shape, str)):
        return None
    return check_int("depth", depth, 1, DEEPEST, alternatives="None with shape='list'")


def _check_probabilities(given: Any, n_features: int) -> list[float]:
    if given is None:
        return [1 / n_features] * n_features
    if np.shape(given) != (n_features,):
        raise bad_option("feature_probabilities", given, f"a sequence of {n_features} numbers")
    shares = np.array([check_real("Each of feature_probabilities", p, 0, 1e300) for p in given])
    if not shares.any():
        raise bad_option("feature_probabilities", given, "positive for some feature")
    return (shares / shares.sum()).tolist()


def map_rows(plan: Plan, X: np.ndarray, n_jobs: int | None, name: str = "X") -> MappedRows:
    """Prepare a C-ordered float matrix, with at least one row and column."""
    check_memory(
        len(X) * plan.row_bytes(X.itemsize), f"Preparing {len(X)} rows of {name}", "Use fewer rows."
    )
    work = len(X) * (X.shape[1] + 30 * plan.entry_work)
    n_threads = count_threads(n_jobs, work)
    rows = run_job(lambda monitor: MappedRows(X, plan, n_threads, monitor), work=work)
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
    out = np.empty((len(left.diagonals), len(left), len(right)), dtype)
    work = len(left) * len(right) * left.plan.entry_work
    n_threads = count_threads(n_jobs, work)
    run_job(lambda monitor: _ntk_kernel.fill(left, right, out, n_threads, monitor), work=work)
    return out


def kernel_matrix(left: MappedRows, right: MappedRows, n_jobs: int | None) -> np.ndarray:
    return kernel_matrices(left, right, np.float64, n_jobs)[0]


def kernel_product(
    left: MappedRows, right: MappedRows, vectors: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """``K(left, right) @ vectors``, without the matrix."""
    vectors = _packed(vectors)
    return run_blas_job(
        lambda n_threads, monitor: _ntk_products.multiply(left, right, vectors, n_threads, monitor),
        _product_work(left, right, vectors),
        n_jobs,
    )


def kernel_products(
    left: MappedRows, right: MappedRows, left_vectors: np.ndarray, right_vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``K(left, right) @ right_vectors`` and ``K(right, left) @ left_vectors``, on one thread."""
    sides = left, right, _packed(left_vectors), _packed(right_vectors)
    return run_blas_job(
        lambda _, monitor: _ntk_products.multiply_both_ways(*sides, monitor),
        _product_work(left, right, right_vectors),
        1,
    )


def _packed(vectors: np.ndarray) -> np.ndarray:
    return np.require(vectors, np.float64, ["C", "A"])


def _product_work(left: MappedRows, right: MappedRows, vectors: np.ndarray) -> float:
    return len(left) * len(right) * (left.plan.entry_work + vectors.shape[1] / 20)
