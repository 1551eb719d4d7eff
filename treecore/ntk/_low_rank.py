"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky.

Pivots are drawn in proportion to what the factor still misses of the diagonal, as in
arXiv:2304.12465. Here they are drawn in blocks, so that the work
is matrix products, and a pivot that the rest of its block explains is dropped.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from treecore._core.memory import check_memory
from treecore._core.threads import one_blas_thread
from treecore._ext.ntk._ntk_kernel import MappedRows
from treecore.ntk._blas import inverse_root, matmul
from treecore.ntk._kernel import kernel_matrix, map_rows
from treecore.ntk._model import progress

_BLOCK = 192
# A row is explained once this share of its diagonal entry is left.
_EXPLAINED = 1e-10


class LowRank(NamedTuple):
    """K is about ``factor @ factor.T``, whose rows ``pivots`` are exact and lower triangular."""

    factor: np.ndarray
    pivots: np.ndarray
    missed: np.ndarray


def pivoted_cholesky(
    X: np.ndarray,
    rows: MappedRows,
    weights: np.ndarray,
    rank: int,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
) -> LowRank:
    rank = min(rank, len(X))
    check_memory(
        8 * (len(X) + 6 * rank) * rank,
        f"A factor of rank {rank} for {len(X)} rows",
        "Lower n_components.",
    )
    random = np.random.default_rng(seed)
    factor, pivots = np.zeros((len(X), rank)), np.zeros(0, np.intp)
    missed = rows.diagonal.copy()
    floor = _EXPLAINED * np.maximum(missed, 1e-100 * missed.max())
    with progress(verbose, rank, "Pivots", "row") as advance:
        while (done := len(pivots)) < rank and len(open_rows := np.flatnonzero(missed > floor)):
            # The largest of these keys are a sample without replacement.
            keys = missed[open_rows] * weights[open_rows] / random.exponential(size=len(open_rows))
            drawn = open_rows[np.argsort(-keys, kind="stable")[: min(_BLOCK, rank - done)]]
            columns = kernel_matrix(rows, map_rows(rows.plan, X[drawn], n_jobs), n_jobs)
            matmul(factor[:, :done], -factor[drawn, :done].T, n_jobs, add_to=columns)

            scale = 1 / np.sqrt(floor[drawn])
            with one_blas_thread():
                root, order, count, _ = dpstrf(columns[drawn] * np.outer(scale, scale), 1, lower=1)
            missed[drawn] = 0
            if not count or not root[0, 0] > 1:
                continue
            kept = order[:count] - 1
            solver = np.zeros((len(drawn), count))
            solver[kept] = (inverse_root(root[:count, :count], 1, is_factor=True) * scale[kept]).T
            new = matmul(columns, solver, n_jobs, add_to=factor[:, done : done + count])
            missed = np.maximum(missed - np.einsum("ij,ij->i", new, new), 0)
            pivots = np.concatenate([pivots, drawn[kept]])
            advance(count)
    return LowRank(factor[:, : len(pivots)], pivots, missed)
