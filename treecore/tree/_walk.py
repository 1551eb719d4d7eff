"""One compiled predictor for a tree or a whole ensemble."""

import functools
from typing import Any

import numpy as np

from treecore._core.jobs import run_job
from treecore._core.memory import check_memory
from treecore._core.tables import Matrix
from treecore._core.threads import count_threads
from treecore._ext._nodes import CheckedTree
from treecore._ext._predict import Walk

_FEWER_ROWS = "Pass fewer rows at a time."


def find_leaves(trees: list[CheckedTree], X: Matrix, n_jobs: Any) -> np.ndarray:
    """Each row's leaf in each tree, as int32 of shape (rows, trees)."""
    check_memory(4 * X.shape[0] * len(trees), "The table of leaves", _FEWER_ROWS)
    leaves = np.empty((X.shape[0], len(trees)), dtype=np.int32)
    _run(Walk(trees, None, leaves), trees, X, n_jobs)
    return leaves


def sum_values(
    trees: list[CheckedTree], X: Matrix, width: int, n_jobs: Any, offsets: np.ndarray | None = None
) -> np.ndarray:
    """The sum of the trees' leaf values, tree t starting at column ``offsets[t]`` (default 0)."""
    check_memory(8 * X.shape[0] * width, "The prediction", _FEWER_ROWS)
    sums = np.zeros((X.shape[0], width))
    if offsets is None:
        offsets = np.zeros(len(trees), dtype=np.int32)
    _run(Walk(trees, offsets, sums), trees, X, n_jobs)
    return sums


def _run(walk: Walk, trees: list[CheckedTree], X: Matrix, n_jobs: Any) -> None:
    work = X.shape[0] * sum(tree.max_depth + 2 for tree in trees)
    if isinstance(X, np.ndarray):
        job = functools.partial(walk.dense, X, count_threads(n_jobs, work))
    else:
        work += 4 * X.nnz
        n_threads = count_threads(n_jobs, work)
        job = functools.partial(walk.sparse, X.data, X.indices, X.indptr, X.shape[1], n_threads)
    run_job(job, work=work)
