"""The neural tangent kernel of infinitely many soft trees.

The literature's α is ``hardness`` and its β is ``bias_scale``.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.jobs import run_job
from treecore._core.matrix import as_matrix
from treecore._core.memory import check_memory
from treecore._core.options import check_choice, check_flag, check_int, check_real
from treecore._core.threads import count_threads
from treecore._ext.ntk import _ntk_kernel
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._integers import warn_of_rounded_integers

# A power multiplies rounding errors by the depth, and float32 has two digits left here.
_DEEPEST = 100_000
_HARDEST = 1e300
_LARGEST_NORM = {"float32": "1e18 (1e150 in float64)", "float64": "1e150"}


@dataclass(frozen=True)
class Kernel:
    """The checked options of one kernel."""

    depth: int
    hardness: float
    bias_scale: float
    shape: str
    splits: str
    normalize: bool

    @classmethod
    def checked(
        cls, depth: Any, hardness: Any, bias_scale: Any, shape: Any, splits: Any, normalize: Any
    ) -> Self:
        return cls(
            check_int("depth", depth, 1, _DEEPEST),
            check_real("hardness", hardness, 0, _HARDEST, above=True),
            check_real("bias_scale", bias_scale, 0),
            check_choice("shape", shape, ("perfect", "oblivious")),
            check_choice("splits", splits, ("oblique",)),
            check_flag("normalize", normalize),
        )

    def map_rows(self, X: np.ndarray, n_jobs: int | None, name: str = "X") -> MappedRows:
        """Prepare a C-ordered float matrix, with at least one row and column."""
        work = len(X) * (40 + X.shape[1])
        options = (self.depth, self.hardness, self.bias_scale, self.normalize)
        n_threads = count_threads(n_jobs, work)
        rows = run_job(lambda monitor: MappedRows(X, *options, n_threads, monitor), work=work)
        if not rows.in_range:
            raise ValueError(
                f"{name} is too large for the kernel: hardness times the length of a row, "
                f"bias_scale included, must stay below {_LARGEST_NORM[X.dtype.name]}. "
                f"Scale {name} down, or lower hardness."
            )
        return rows


def kernel_work(n_entries: float, n_features: int) -> float:
    """Roughly the nanoseconds that so many entries take on one thread."""
    return n_entries * (1 + n_features / 40)


def tree_ntk(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    depth: int = 3,
    hardness: float = 2.0,
    bias_scale: float = 0.0,
    shape: str = "perfect",
    splits: str = "oblique",
    normalize: bool = False,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The neural tangent kernel of an infinite ensemble of soft trees.

    With α = ``hardness``, β = ``bias_scale`` and d = ``depth``::

        ρ = 2α² (x·y + β²) / sqrt((1 + 2α² (x·x + β²)) (1 + 2α² (y·y + β²)))
        T = 1/4 + asin(ρ) / (2π)
        U = ρ / (2π sqrt(1 − ρ²))
        K = (2T)^(d − 1) (2T + 2dU)

    Parameters
    ----------
    X : array-like of shape (n_rows_X, n_features)
        Finite numbers. Rows are used as given: nothing is centred or scaled.
    Y : array-like of shape (n_rows_Y, n_features), default=None
        None means X, and takes half the arithmetic.
    depth : int, default=3
        The splits on a path from root to leaf, from 1 to 100000.
    hardness : float, default=2.0
        A node sends the share ``1/2 + erf(hardness * (w·x + bias_scale * b)) / 2`` of a row to
        its first child.
    bias_scale : float, default=0.0
        The weight of a node's bias. At 0 every split passes through the origin.
    shape : {"perfect", "oblivious"}, default="perfect"
        Whether each node has a split of its own, or each level. Both give the same kernel.
    splits : {"oblique"}, default="oblique"
        Every split weighs all features.
    normalize : bool, default=False
        Divide by ``sqrt(K(x, x) K(y, y))``. This holds at depths where K itself underflows.
    n_jobs : int, default=None
        The threads to use. None is all that the process may use. The result does not depend on it.

    Returns
    -------
    ndarray of shape (n_rows_X, n_rows_Y)
        float32 if all input is float32, else float64.

    Notes
    -----
    The formula as written loses every digit for long rows that are nearly parallel. Such entries
    are recomputed from sums of positive terms, which is treecore's addition, as is ``normalize``.

    References
    ----------
    Kanoh and Sugiyama, ICLR 2022, arXiv:2109.04983 (perfect and oblivious trees).

    Examples
    --------
    >>> from treecore.ntk import tree_ntk
    >>> tree_ntk([[1.0, 0.0], [0.0, 1.0]]).round(4)
    array([[1.9449, 0.125 ],
           [0.125 , 1.9449]])
    """
    kernel = Kernel.checked(depth, hardness, bias_scale, shape, splits, normalize)
    left = as_matrix(X)
    warn_of_rounded_integers(X, left, "X", stacklevel=3)
    right = left
    if Y is not None and Y is not X:
        right = as_matrix(Y, "Y")
        warn_of_rounded_integers(Y, right, "Y", stacklevel=3)
    if left.shape[1] != right.shape[1]:
        raise ValueError(
            f"X and Y must have the same number of features, got {left.shape[1]} and {right.shape[1]}."
        )
    if left.dtype != right.dtype:
        left, right = left.astype(np.float64, copy=False), right.astype(np.float64, copy=False)

    n_entries = len(left) * len(right)
    check_memory(
        n_entries * left.itemsize + 2 * (left.nbytes + right.nbytes),
        f"A kernel matrix of {len(left)} by {len(right)} rows",
        "Compute it for a block of rows at a time, as tree_ntk(X[start:stop], Y).",
    )
    mapped_left = kernel.map_rows(left, n_jobs)
    mapped_right = mapped_left if right is left else kernel.map_rows(right, n_jobs, "Y")
    out = np.empty((len(left), len(right)), left.dtype)
    work = kernel_work(n_entries, left.shape[1])
    n_threads = count_threads(n_jobs, work)
    run_job(
        lambda monitor: _ntk_kernel.fill(mapped_left, mapped_right, out, n_threads, monitor),
        work=work,
    )
    return out
