"""The sums of every term over the trees, a chunk of rows at a time, so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from treecore._core.memory import check_memory
from treecore._core.tables import Matrix
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._model import CHUNK_CELLS, Chunk, Model, zero_columns

# What a batch of trees may learn from the background.
BATCH_BYTES = 2**28

Adder = _explain.Weighted | _explain.Background
# Given the threads and the monitor, all that adds to one chunk.
Adders = Callable[[int, Monitor], Iterator[Adder]]
Batch = Callable[[], _explain.Background]


def make_terms(model: Model, paired: np.ndarray | None, remedy: str) -> _explain.Terms:
    """``paired`` is a mask over the tested features, or None for no pairs."""
    if paired is not None:
        check_memory(8 * len(paired) ** 2, "The table of pairs", remedy)
    terms = _explain.Terms(model.paths, paired)
    n_rows = min(model.chunk_size(terms.n_sums), model.n_rows) + 2 * _explain.ROW_PADDING
    check_memory(16 * terms.n_sums * n_rows, "Summing over the trees", remedy)
    return terms


def sum_terms(
    model: Model, terms: _explain.Terms, adders: Adders, n_threads: int, monitor: Monitor
) -> Iterator[tuple[slice, np.ndarray]]:
    """Each chunk of X's rows, and its sums of shape (terms, outputs, rows)."""
    for chunk in model.chunks(model.X, model.chunk_size(terms.n_sums), monitor):
        sums = zero_columns(terms.n_sums, len(chunk))
        for adder in adders(n_threads, monitor):
            adder.add(chunk.cells, sums, len(chunk), n_threads, monitor)
            monitor.check()
        yield chunk.rows, sums.reshape(-1, model.width, sums.shape[1])[:, :, : len(chunk)]


def in_batches(trees: np.ndarray, n_bytes: np.ndarray) -> list[list[int]]:
    """Runs of these trees. ``n_bytes`` bounds what each tree of the model learns."""
    runs = n_bytes[trees].cumsum() // BATCH_BYTES
    return [trees[runs == run].tolist() for run in np.unique(runs)]


class Learners:
    """`Adders` that learn from background rows. Their sums add up over chunks of those rows.

    What they learn is kept for the next chunk of X if it ``fits`` in memory, and else found again.
    """

    def __init__(
        self, model: Model, background: Matrix, batches: Sequence[Batch], fits: bool
    ) -> None:
        self._model, self._background, self._batches = model, background, batches
        self._size = model.chunk_size(n_cells=4 * CHUNK_CELLS)
        self.n_rounds = -(-background.shape[0] // self._size)
        self._keeps = fits and self.n_rounds == 1
        self._kept: list[Adder] = []

    def __call__(self, n_threads: int, monitor: Monitor) -> Iterator[Adder]:
        if self._kept:
            yield from self._kept
            return
        for chunk in self._model.chunks(self._background, self._size, monitor):
            for batch in self._batches:
                yield self._learn(batch(), chunk, n_threads, monitor)

    def _learn(
        self, learner: _explain.Background, chunk: Chunk, n_threads: int, monitor: Monitor
    ) -> Adder:
        learner.learn(chunk.cells, len(chunk), n_threads, monitor)
        self._kept += [learner] * self._keeps
        return learner
