"""The sums of every term over the trees, a chunk of rows at a time, so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from treecore._core.memory import check_memory
from treecore._core.tables import Matrix
from treecore._ext._runtime import Monitor
from treecore._ext.explain import _explain
from treecore.explain._model import CHUNK_CELLS, Model, zero_columns

# What a batch of trees may learn from the background.
BATCH_BYTES = 2**28

Learner = _explain.Tables | _explain.Lists | _explain.Products
Adder = Learner | _explain.Weighted


class Adders:
    """All that adds to a chunk: what is ``ready``, and ``batches`` that must learn first.

    They learn from the background, a chunk at a time, and their sums add up over those chunks. With
    no background they are tables of the trees' weights. What they learned is kept for the next rows
    if it ``fits`` in memory, and else found again.
    """

    def __init__(
        self,
        model: Model,
        background: Matrix | None,
        batches: Sequence[Callable[[], Learner]],
        *,
        fits: bool,
        ready: Sequence[Adder] = (),
    ) -> None:
        self._model, self._background = model, background
        self._batches, self._ready = batches, ready
        self._size = model.chunk_size(n_cells=4 * CHUNK_CELLS)
        self.n_rounds = 1 if background is None else -(-background.shape[0] // self._size)
        self.are_kept = fits and self.n_rounds == 1
        self._kept: list[Learner] = []

    def __call__(self, n_threads: int, monitor: Monitor) -> Iterator[Adder]:
        yield from self._ready
        if self.are_kept:
            self._kept = self._kept or list(self._learn(n_threads, monitor))
        yield from self._kept or self._learn(n_threads, monitor)

    def _learn(self, n_threads: int, monitor: Monitor) -> Iterator[Learner]:
        if self._background is None:
            for batch in self._batches:
                tables = batch()
                assert isinstance(tables, _explain.Tables)
                tables.learn_weights(n_threads, monitor)
                yield tables
            return
        for chunk in self._model.chunks(self._background, self._size, monitor, grouped=True):
            for batch in self._batches:
                learner = batch()
                learner.learn(chunk.cells, len(chunk), n_threads, monitor)
                yield learner


def make_terms(model: Model, with_pairs: bool, remedy: str) -> _explain.Terms:
    check_memory(
        8 * with_pairs * float(model.paths.is_chosen.sum()) ** 2, "The table of pairs", remedy
    )
    terms = _explain.Terms(model.paths, with_pairs)
    n_rows = min(model.chunk_size(terms.n_sums), model.n_rows) + 2 * _explain.ROW_PADDING
    check_memory(16 * terms.n_sums * n_rows, "Summing over the trees", remedy)
    return terms


def sum_terms(
    model: Model, terms: _explain.Terms, adders: Adders, n_threads: int, monitor: Monitor
) -> Iterator[tuple[slice, np.ndarray]]:
    """Each chunk of X's rows, and its sums of shape (terms, outputs, rows), until the next."""
    # Adders that must learn afresh for each chunk are worth larger ones.
    size = model.chunk_size(terms.n_sums, CHUNK_CELLS * (1 if adders.are_kept else 8))
    sums = zero_columns(terms.n_sums, min(size, model.n_rows))
    for chunk in model.chunks(model.X, size, monitor):
        if chunk.rows.start:
            sums.fill(0)
        for adder in adders(n_threads, monitor):
            adder.add(chunk.cells, sums, len(chunk), n_threads, monitor)
            monitor.check()
        yield chunk.rows, sums.reshape(-1, model.width, sums.shape[1])[:, :, : len(chunk)]


def in_batches(trees: np.ndarray, n_bytes: np.ndarray) -> list[list[int]]:
    """Runs of these trees. ``n_bytes`` bounds what each tree of the model learns."""
    runs = n_bytes[trees].cumsum() // BATCH_BYTES
    return [trees[runs == run].tolist() for run in np.unique(runs)]
