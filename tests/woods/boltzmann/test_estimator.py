import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from support import assert_interruptible
from woods.reference import random_model, random_rows

from treecore._core.tables import Schema
from treecore.woods import RestrictedBoltzmannForest


def fit(X, **options):
    return RestrictedBoltzmannForest(**{"n_epochs": 2, "random_state": 0} | options).fit(X)


def with_long_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, _: np.asfortranarray(X),
        lambda X, _: X.repeat(2, axis=1)[:, ::2],
        lambda X, _: X[::-1].copy()[::-1],
        lambda X, _: X.astype(">f8"),
        lambda X, _: X.astype(bool),
        lambda X, _: np.asfortranarray(X, np.uint8),
        lambda X, _: X.astype(np.int64),
        lambda X, _: np.where(X, 1, -0.0),
        lambda X, _: X.tolist(),
        lambda X, _: sparse.csr_array(X),
        lambda X, _: sparse.csc_matrix(X.astype(bool)),
        lambda X, _: with_long_indices(sparse.csr_array(X)),
        memory_mapped,
    ],
)
def test_layout_and_type_of_input_do_not_matter(simd, convert, tmp_path):
    X = random_rows(35, 150)
    other = convert(X, tmp_path)
    assert_array_equal(fit(other).transform(other), fit(X).transform(X))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_binarize_counts_values_above_the_threshold(simd, dtype):
    X = load_digits().data[:70].astype(dtype)
    bits = (X > 7).astype(dtype)
    assert_array_equal(fit(X, binarize=7).score_samples(X), fit(bits).score_samples(bits))


@pytest.mark.parametrize("threshold", [-1.5, 0.5])
def test_the_zeros_of_sparse_input_are_thresholded_too(simd, threshold):
    X = np.random.default_rng(0).integers(-2, 3, (35, 20)).astype(np.float32)
    first, second = (fit(rows, binarize=threshold) for rows in (X, sparse.csr_array(X)))
    assert_array_equal(first.transform(X), second.transform(sparse.csr_array(X)))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (load_digits().data, r"got 5.0 in column 2 \(row 0\). Scale X.*binarize"),
        (np.array([[0, 2]], np.uint8), "got 2 in column 1"),
        (pd.DataFrame({"a": [0, 1], "b": [1, -1e-9]}), "in column 'b'"),
        (sparse.csr_array([[0, 0], [0, -1]]), r"got -1.0 in column 1 \(row 1\)"),
        (sparse.csr_array([[0, np.nan]]), "NaN or infinity in column 1"),
        ([[0, np.nan]], "NaN in column 1"),
        (pd.DataFrame({"a": [0, 1], "b": ["x", "y"]}), "text in column 'b'"),
        (pd.DataFrame({"a": [0, 1], "b": pd.date_range("2020", periods=2)}), "dates in column 'b'"),
        (pd.DataFrame({"a": [0, 1], "b": pd.array([1, None])}), "NaN in column 'b'"),
        (np.empty((0, 3)), "0 sample"),
        ([0, 1], "2D array"),
    ],
)
def test_bad_input_is_explained(X, message):
    with pytest.raises(ValueError, match=message):
        fit(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_trees", 0),
        ("depth", -1),
        ("depth", 2.0),
        ("depth", 1000),
        ("method", "gibbs"),
        ("units", "ternary"),
        ("rate_decay", 0.5),
        ("l1_penalty", -1),
        ("validation_fraction", 0),
        ("n_iter_no_change", 0),
        ("gibbs_steps", 0),
        ("optimizer", "newton"),
        ("learning_rate", 0),
        ("learning_rate", np.inf),
        ("batch_size", "all"),
        ("n_epochs", 0),
        ("binarize", np.nan),
        ("output", "bits"),
        ("random_state", -1),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        fit(random_rows(5, 3), **{name: value})


@pytest.mark.parametrize("name", ["n_samples", "n_steps"])
def test_bad_counts_of_sample_are_named(name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        random_model(1, 1, 3).sample(**{name: 0})


def test_jobs_too_large_for_memory_are_refused():
    with pytest.raises(MemoryError, match=r"GB.*Lower depth"):
        fit(random_rows(5, 1000), depth=28, n_trees=1000)
    with pytest.raises(MemoryError, match="fewer rows"):
        random_model(1, 1, 3).sample(10**15)


@pytest.mark.parametrize("method", ["log_partition", "sample"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(RestrictedBoltzmannForest(), method)()


@pytest.mark.parametrize(("output", "width"), [("marginals", 14), ("reach", 14), ("clusters", 16)])
def test_frames_come_out_with_a_name_for_each_column(output, width):
    X = pd.DataFrame(random_rows(9, 3), columns=list("abc"))
    model = fit(X, n_trees=2, depth=2, output=output).set_output(transform="pandas")
    names = [f"restrictedboltzmannforest{i}" for i in range(width)]
    assert list(model.transform(X).columns) == list(model.get_feature_names_out()) == names
    model._check_state()


def test_fitted_state_is_plain_and_whole():
    model = fit(random_rows(9, 3), method="pcd", optimizer="adam")
    assert {type(value) for value in vars(model).values()} <= {
        np.ndarray,
        float,
        int,
        str,
        bool,
        type(None),
        Schema,
    }
    for name in set(vars(model)) - set(model.get_params()) - {"_chains", "_moments"}:
        damaged = pickle.loads(pickle.dumps(model))
        damaged._check_state()
        delattr(damaged, name)
        with pytest.raises(ValueError, match=name):
            damaged._check_state()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("components_", lambda a: a[:-1]),
        ("components_", lambda a: a[:, :-1]),
        ("components_", lambda a: a * np.nan),
        ("components_", lambda a: a * 0 + 1e308),
        ("components_", np.ndarray.tolist),
        ("intercept_hidden_", lambda a: a[1:]),
        ("intercept_visible_", lambda a: a - np.inf),
        ("unit_parent_", lambda a: a[::-1]),
        ("unit_parent_", lambda a: a + 10**6),
        ("unit_parent_", lambda a: a * 0 - 1),
        ("unit_tree_", lambda a: a[:0]),
        ("unit_side_", lambda a: a + 1),
        ("unit_node_", lambda a: a * 0),
        ("unit_node_", lambda a: a + 1),
        ("_chains", lambda a: a[:, 1:]),
        ("_chains", lambda a: a + 2),
        ("_moments", lambda a: a[:, 1:]),
        ("_moments", lambda a: a - 1),
        ("_feature_means", lambda a: a + np.nan),
        ("_n_updates", lambda _: -1),
        ("_seed", lambda _: 2**64),
    ],
)
def test_damaged_state_never_reaches_compiled_code(name, damage):
    X = random_rows(9, 3)
    model = fit(X, method="pcd", optimizer="adam")
    setattr(model, name, damage(getattr(model, name)))
    calls = [lambda _: model._check_state(), model.partial_fit]
    if not name.startswith("_"):
        calls += [model.transform, model.apply, model.score, model.gibbs]
    for call in calls:
        with pytest.raises(ValueError, match=name):
            call(X)


def test_assigned_parameters_may_have_any_layout_and_are_never_written_to():
    model, X = random_model(2, 2, 9), random_rows(20, 9)
    expected = model.score_samples(X)
    assigned = model.components_ = np.asfortranarray(model.components_)
    assigned.flags.writeable = False
    assert_array_equal(model.score_samples(X), expected)
    assert not np.array_equal(model.partial_fit(X).components_, assigned)


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((4, 3, 50), lambda model, X: model.set_params(n_epochs=10**9).fit(X)),
        ((4, 3, 50), lambda model, X: model.set_params(gibbs_steps=10**9).partial_fit(X)),
        ((4, 3, 50), lambda model, X: model.gibbs(X, n_steps=10**9)),
        (
            (4, 3, 50),
            lambda model, X: model.set_params(n_epochs=10**9, n_iter_no_change=None).fit(
                X, X_val=X
            ),
        ),
        ((4, 3, 50), lambda model, _: model.estimate_log_partition(n_steps=10**9)),
        ((26, 0, 3000), lambda model, X: model.set_params(method="exact").partial_fit(X)),
        ((26, 0, 3000), lambda model, X: model.impute(X * np.nan, method="exact")),
        ((26, 0, 3000), lambda model, _: model.sample()),
        ((26, 0, 5000), lambda model, _: model.log_partition()),
        ((300, 1, 26), lambda model, _: model.log_partition()),
    ],
)
def test_ctrl_c_stops_a_call_and_changes_nothing(shape, call):
    model, X = random_model(*shape, 0.1), random_rows(100, shape[2])

    def fitted_state():
        return pickle.dumps({k: v for k, v in vars(model).items() if k not in model.get_params()})

    before = fitted_state()
    assert_interruptible(lambda: call(model, X))
    assert fitted_state() == before


def test_verbose_shows_a_bar(capsys):
    fit(random_rows(50, 3), verbose=True)
    assert "100/100" in capsys.readouterr().err
