"""Limits are refused at once, and what lies within them is indexed with 64 bits."""

import mmap
import sys
import tracemalloc

import numpy as np
import pytest
from public import ESTIMATORS, small
from sklearn.base import is_classifier
from support import SANITIZED, run_python

from treecore import CARTClassifier, RestrictedBoltzmannForest

pytestmark = pytest.mark.skipif(sys.platform != "linux" or SANITIZED, reason="needs plain Linux")


def test_limits_are_refused_within_a_little_memory():
    printed = run_python("""
        import resource, numpy as np, treecore
        from treecore.ntk import tree_ntk
        X, y = np.random.default_rng(0).random((100_000, 2)), np.arange(100_000) % 2
        ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
        forest = lambda **options: treecore.RestrictedBoltzmannForest(**options).fit(ones(9, 99))
        calls = [
            lambda: treecore.CARTClassifier().fit(ones(2**30, 1), y),
            lambda: treecore.CARTClassifier().fit(ones(2, 2**28), y[:2]),
            lambda: treecore.CARTClassifier().fit(ones(100_000, 100_000), y),
            lambda: treecore.GridCARTClassifier(n_bins=2**16 + 1).fit(X, y),
            lambda: treecore.SoftTreeEnsembleClassifier(depth=25).fit(X, y),
            lambda: treecore.TreeNTKClassifier(solver="cholesky").fit(X, y),
            lambda: tree_ntk(X),
            lambda: forest(depth=29),
            lambda: forest(n_trees=30, method="exact"),
        ]
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29, -1))
        for call in calls:
            try:
                call()
            except (ValueError, MemoryError) as error:
                print(error)
    """)
    causes = [
        "limit",
        "limit",
        "GB",
        "n_bins",
        "leaf counts",
        "solver",
        "GB",
        "depth",
        "hidden states",
    ]
    for cause, message in zip(causes, printed.splitlines(), strict=True):
        assert cause in message
        assert "Unable to allocate" not in message


@pytest.mark.parametrize("order", ["C", "F"])
def test_cells_past_two_to_the_31_are_read(order):
    n_rows, n_columns = 2**16 + 8, 2**15
    training = np.zeros((2, n_columns), dtype=np.float32)
    training[1, -1] = 1
    model = CARTClassifier().fit(training, [0, 1])
    # Pages that are never written take no memory.
    no_reserve = 0x4000
    pages = mmap.mmap(-1, 4 * n_rows * n_columns, mmap.MAP_PRIVATE | no_reserve)
    X = np.ndarray((n_rows, n_columns), np.float32, pages, order=order)
    X[-2, -1] = 1
    assert np.flatnonzero(model.predict(X)).tolist() == [n_rows - 2]


@pytest.mark.parametrize(
    "kind", [kind for kind in ESTIMATORS if is_classifier(kind())], ids=lambda kind: kind.__name__
)
def test_labels_take_no_memory_for_each_row_and_class(kind, monkeypatch):
    monkeypatch.setattr("treecore._core.memory._BLOCK_CELLS", 2**15)
    monkeypatch.setattr("treecore.ntk._model._BLOCK_CELLS", 2**15)
    n_rows, n_classes = 20_000, 120
    X = np.random.default_rng(0).random((n_rows, 2))
    layers = [RestrictedBoltzmannForest(n_trees=2, depth=1, n_epochs=1)]
    model = small(kind, n_jobs=1, n_estimators=2, layers=layers, depths=(1,), hardnesses=(1,))
    model.fit(X[: 3 * n_classes], np.arange(3 * n_classes) % n_classes)
    tracemalloc.start()
    labels = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_rows * n_classes / 3
    scores = getattr(model, "decision_function", None) or model.predict_proba
    np.testing.assert_array_equal(labels[::50], scores(X[::50]).argmax(axis=1))
