"""GridCART as an estimator: conventions, options, threads, and what it is for."""

import pickle
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_interruptible, run_python

from treecore.influence import GridCARTClassifier, GridCARTRegressor
from treecore.influence.grid import _growth

X_SMALL = np.arange(8.0).reshape(4, 2)
Y_SMALL = [0, 1, 0, 1]
FOLDS_DIFFER = {
    f"check_sample_weight_equivalence_on_{kind}_data": "folds" for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        GridCARTClassifier(weighting="product"),
        GridCARTRegressor(weighting="product"),
        GridCARTClassifier(criterion="entropy", n_bins="cv"),
    ],
    # Copies of a row can fall in different folds, and a weighted row cannot.
    expected_failed_checks=lambda model: FOLDS_DIFFER if model.n_bins == "cv" else {},
)
@pytest.mark.filterwarnings("ignore:Few rows share a line")
@pytest.mark.slow
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("order", [2, 3])
def test_noisy_parity_is_found_among_idle_features(order):
    rng = np.random.default_rng(0)
    X = rng.random((6000, 10))
    y = (X[:, :order] >= 0.5).sum(axis=1) % 2
    noisy = y[:4000] ^ (rng.random(4000) < 0.1)
    model = GridCARTClassifier(max_leaf_nodes=2**order).fit(X[:4000], noisy)
    assert model.score(X[4000:], y[4000:]) > 0.99


@pytest.mark.parametrize("estimator", [GridCARTClassifier, GridCARTRegressor])
@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
def test_cross_validation_finds_a_grid_that_fits_the_boundary(estimator, as_table):
    rng = np.random.default_rng(0)
    X = rng.random((8000, 4))
    X = X[X[:, 0].argsort()]
    y = (X >= 0.5).sum(axis=1) % 2 ^ (rng.random(8000) < 0.05)
    assert estimator().fit(X, y).n_bins_ == 5
    model = estimator(n_bins="cv").fit(as_table(X), y)
    assert model.n_bins_ in (4, 6)
    assert np.array_equal(model.predict(X), estimator(n_bins=model.n_bins_).fit(X, y).predict(X))


def test_cross_validation_heeds_weights_and_any_scale():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 2))
    is_heavy = np.arange(1000) % 4 == 0
    y = np.where(is_heavy, X[:, 0] // (1 / 7) % 2, X[:, 0] // (1 / 5) % 2)
    model = GridCARTRegressor(n_bins="cv", bounds=(0, 1))
    for scale in (1, 1e200, 1e-200):
        assert model.fit(X, y * scale).n_bins_ == 5
        assert model.fit(X, y * scale, np.where(is_heavy, 1, 1e-3)).n_bins_ == 7
    assert model.fit(X[:3], y[:3]).n_bins_ == 2


@pytest.mark.parametrize("weighting", ["joint", "product"])
@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
def test_a_warning_points_to_context_cart_when_few_rows_share_a_line(weighting, as_table):
    X = np.random.default_rng(0).integers(2, size=(4000, 20))
    y = X[:, 0] ^ X[:, 1]
    model = GridCARTClassifier(weighting=weighting, max_leaf_nodes=4)
    bits = 1 << np.arange(20)
    share = np.isin((X @ bits)[:, None] ^ bits, X @ bits).mean()
    with pytest.warns(UserWarning, match=f" {share:.1%} of them.*ContextCARTClassifier") as caught:
        model.fit(as_table(X), y)
    assert caught[0].filename == __file__
    model.fit(as_table(X[:, :14]), y)


def test_a_chain_of_3000_leaves_grows_and_pickles():
    X, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = pickle.loads(pickle.dumps(GridCARTClassifier(n_bins=3000).fit(X, y)))
    assert (model.get_depth(), model.score(X, y)) == (2999, 1)
    assert model.set_params(max_depth=5).fit(X, y).get_depth() == 5


@pytest.mark.parametrize("estimator", [GridCARTClassifier, GridCARTRegressor])
@pytest.mark.parametrize("weighting", ["joint", "product"])
@pytest.mark.parametrize(("n_bins", "max_leaf_nodes"), [(4, None), (9, 200)])
def test_threads_do_not_change_a_byte(estimator, weighting, n_bins, max_leaf_nodes):
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((10_000, 5)), rng.integers(3, size=10_000), rng.random(10_000)
    X[:, 0] = rng.integers(14, size=len(X))
    X[rng.random(X.shape) < 0.05] = np.nan
    model = estimator(
        n_bins=n_bins, weighting=weighting, max_leaf_nodes=max_leaf_nodes, categorical_features=[0]
    )
    trees = {pickle.dumps(model.set_params(n_jobs=n).fit(X, y, weights).tree_) for n in (1, 2, 3)}
    assert len(trees) == 1


def test_ctrl_c_leaves_nothing_fitted():
    X = np.indices((2**16, 4)).reshape(2, -1).T
    model = GridCARTClassifier(n_bins=2**16)
    assert_interruptible(lambda: model.fit(X, X[:, 0] % 2))
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_tree_that_outgrows_memory_is_refused_and_the_last_fit_stays(monkeypatch):
    X, y = np.arange(100)[:, None], np.arange(100) % 2
    model = GridCARTClassifier(n_bins=100).fit(X_SMALL, Y_SMALL)
    monkeypatch.setattr(_growth, "_BYTES_PER_NODE", _growth.memory_limit() / 50)
    for budget in (None, 90):
        with pytest.raises(MemoryError, match="max_leaf_nodes"):
            model.set_params(max_leaf_nodes=budget).fit(X, y)
    assert model.score(X_SMALL, Y_SMALL) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_failed_allocation_is_a_memory_error():
    printed = run_python("""
        import resource
        import numpy as np
        from treecore._core.threads import count_threads
        from treecore.influence import GridCARTRegressor

        count_threads(None)  # LLVM's OpenMP starts at its first call, and aborts without memory
        X = np.random.default_rng(0).random((50_000, 3))
        for megabytes in range(0, 200, 2):
            pages = int(open("/proc/self/statm").read().split()[0])
            limit = pages * resource.getpagesize() + megabytes * 2**20
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
            try:
                GridCARTRegressor(n_bins=100, max_depth=4, n_jobs=1).fit(X, X[:, 0])
                print("fitted")
                break
            except MemoryError:
                print("refused")
    """)
    assert set(printed.split()) == {"refused", "fitted"}


@pytest.mark.parametrize(("budget", "shown"), [(None, "4/4"), (3, "3/3")])
def test_verbose_shows_a_bar(capsys, budget, shown):
    GridCARTClassifier(n_bins=4, max_leaf_nodes=budget, verbose=True).fit(X_SMALL, Y_SMALL)
    assert shown in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_bins", [1, 2**16 + 1, 2.5, "many", None, True]),
        ("weighting", ["both", None]),
        ("criterion", ["squared_error", None]),
        ("bounds", [3, "ab", (1, 1), (2, 1), (0, np.inf), (0, np.nan), [(0, 1)] * 3, [(0, 1), 2]]),
        ("max_depth", [0, 1.5]),
        ("max_leaf_nodes", [1, "3"]),
        ("categorical_features", [[5], "all"]),
        ("n_jobs", [0, 1.5]),
        ("verbose", ["yes"]),
    ],
)
def test_a_bad_option_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"^{name} "):
            GridCARTClassifier(**{name: value}).fit(X_SMALL, Y_SMALL)


@pytest.mark.parametrize("weights", [[0, 0, 0, 0], [1, -1, 1, 1], [1, np.nan, 1, 1], [1, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        GridCARTRegressor().fit(X_SMALL, Y_SMALL, weights)


def test_a_tampered_state_is_refused():
    model = GridCARTClassifier().fit(X_SMALL, Y_SMALL)
    model.n_bins_ = "2"
    with pytest.raises(ValueError, match="n_bins_"):
        pickle.loads(pickle.dumps(model))
