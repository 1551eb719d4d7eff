"""Each feature's influence on a model: its mean variance along the lines through X's rows."""

from typing import Any

import numpy as np

from treecore._core.docs import documented
from treecore._core.jobs import Job
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._lines import lines_through
from treecore.explain._model import SHARED_DOCS, Model

_LARGEST = 1e140


@documented(SHARED_DOCS)
def influences(
    model: Any, X: Any, *, n_jobs: int | None = None, verbose: bool = False
) -> np.ndarray:
    """How much the raw scores vary along each feature while all the others stay as they are.

    One cell of a row runs through all the values of its column in X, missing ones included. The
    influence is the variance of the score on the way, averaged over all rows. It is exact, and it
    counts what a feature does through interactions. Where X holds every combination of its
    columns' values, it is the total Sobol effect, before division by the variance of the score.

    Parameters
    ----------
    {model}
    X : table
    {running}

    Returns
    -------
    ndarray of shape (features, outputs)
        In the square of the raw scores' unit.

    Examples
    --------
    >>> import numpy as np
    >>> from treecore import CARTRegressor, explain
    >>> X = np.indices((2, 2, 2)).reshape(3, -1).T
    >>> model = CARTRegressor().fit(X, X[:, 0] ^ X[:, 1])
    >>> explain.influences(model, X)[:, 0].tolist()
    [0.25, 0.25, 0.0]
    """
    read = Model(model, X)
    size = read.chunk_size(len(read.paths.features) * read.width // _explain.TILE_ROWS)

    def measure(n_threads: int, monitor: Monitor) -> np.ndarray:
        along = _explain.Influences(*lines_through(read, monitor))
        sums = np.zeros((len(read.features), read.width))
        for chunk in read.chunks(read.X, size, monitor, grouped=True):
            by_tile = along.sum_variances(chunk.cells, len(chunk), n_threads, monitor)
            sums[read.paths.features] += by_tile.sum(axis=0)
        return sums / (read.n_rows * read.parts.divisor**2)

    depths = np.array([tree.checked.max_depth for tree in read.trees], dtype=np.float64)
    visits = np.minimum(read.n_leaves, depths**2).sum() * read.width + read.n_nodes / 16
    work = read.n_rows * (2 * visits + 50 * len(read.paths.features)) + 50 * read.n_nodes
    if read.sizes.max() > _LARGEST:
        raise ValueError(
            f"The model's scores reach {read.sizes.max():.0e}, so their variances could overflow. "
            "Fit it on rescaled targets."
        )
    return Job(work, n_jobs).run(measure, read.progress(verbose, "influences"))
