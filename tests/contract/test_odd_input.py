"""Odd tables, options, fitted arrays and files give a result or a clear error, never a crash."""

import copy
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opened import ODD_VALUES, Opened
from public import METHODS, assert_close, every_estimator, fitted, outputs, problem, small
from scipy import sparse
from sklearn.utils import get_tags

from treecore import KernelGradientDescent, ReconstructionTrees, RestrictedBoltzmannForest
from treecore.tree import TreeModel

# A fit may warn of what it was given. NumPy's warnings of overflow or NaN stay errors.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::scipy.linalg.LinAlgWarning")

COLUMNS = {
    "unit": lambda rng, n: rng.random(n),
    "bits": lambda rng, n: rng.random(n) < 0.5,
    "zero": lambda rng, n: np.zeros(n),
    "tiny": lambda rng, n: rng.random(n) * 1e-310,
    "huge": lambda rng, n: rng.choice([-1.7e308, 1e300, 1.7e308], n),
    "integers": lambda rng, n: rng.integers(-(2**63), 2**63, n),
    "infinite": lambda rng, n: rng.choice([-np.inf, 0, np.inf], n),
    "gaps": lambda rng, n: rng.choice([np.nan, 0, 1], n),
    "empty": lambda rng, n: np.full(n, np.nan),
    "text": lambda rng, n: rng.choice(["a", "", "é", None], n),
    "dates": lambda rng, n: rng.integers(10**4, size=n).astype("datetime64[D]"),
}
ODD_OPTIONS = [None, True, -1, 0, 1, 2, 1e-300, 0.5, 1e300, 2**70, np.nan, "auto", "", [], [2], {}]
# With these, a huge count is a fair request for endless work.
LENGTHS_OF_WORK = {"n_epochs", "fine_tune_epochs", "gibbs_steps", "max_iter"}


def assert_sound(model, X):
    for name, result in outputs(model, X).items():
        assert len(result) == X.shape[0]
        assert result.dtype.kind != "f" or np.isfinite(result).all(), name


def due_refusals(model, X):
    """What the error may say. With nothing here, the fit must succeed."""
    # A stack hands the table to its first layer, if it is given one.
    kind, causes = type((getattr(model, "layers", None) or [model])[0]), []
    if sparse.issparse(X) and not get_tags(model).input_tags.sparse:
        return ["X is sparse"]
    frame = pd.DataFrame(X.toarray()) if sparse.issparse(X) else X
    for label, column in frame.items():
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float)
            unfit = np.isinf(values) & (not isinstance(model, TreeModel))
            unfit |= np.isnan(values) & (not get_tags(model).input_tags.allow_nan)
            if kind is RestrictedBoltzmannForest:
                unfit |= (values < 0) | (values > 1)
            if kind is ReconstructionTrees:
                unfit |= abs(values) > 1e140
            if kind is KernelGradientDescent and (abs(values) > 1e150).any():
                causes.append("X is too large for the kernel")
        else:
            unfit = np.array(kind in (KernelGradientDescent, RestrictedBoltzmannForest))
        if unfit.any():
            causes.append(f"in column {label!r}")
    return causes


@every_estimator
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([1, 2, 3, 17, 65]),
    columns=st.lists(st.sampled_from(["unit"] * 3 + list(COLUMNS)), min_size=1, max_size=3),
    one_target=st.booleans(),
    is_sparse=st.booleans(),
)
def test_odd_tables(kind, seed, n_rows, columns, one_target, is_sparse):
    rng, model = np.random.default_rng(seed), small(kind)
    X = pd.DataFrame({f"{name} {i}": COLUMNS[name](rng, n_rows) for i, name in enumerate(columns)})
    if is_sparse and not {"text", "dates"} & set(columns):
        X = sparse.csr_array(X.to_numpy(float))
    y = problem(model, n_rows)[1]
    y = y[:1].repeat(n_rows) if one_target and y is not None else y
    if causes := due_refusals(model, X):
        with pytest.raises((ValueError, TypeError), match="|".join(map(re.escape, causes))):
            model.fit(X, y)
    else:
        assert_sound(model.fit(X, y), X)


@every_estimator
def test_odd_options(kind):
    X, y = problem(small(kind), 20)
    assert_sound(small(kind).fit(X, y), X)
    unclear = []
    for name in small(kind).get_params(deep=False):
        for value in ODD_OPTIONS:
            if name in LENGTHS_OF_WORK and value in (2**70, 1e300):
                continue
            model = small(kind).set_params(**{name: value})
            try:
                assert_sound(model.fit(X, y), X)
            except (ValueError, TypeError, MemoryError) as error:
                if not re.search(rf"\b{name}\b", str(error)):
                    unclear.append((name, value, error))
            except Exception as error:
                unclear.append((name, value, error))
    assert not unclear


REPLACEMENTS = {
    "shorter": lambda array: array[:-1],
    "narrower": lambda array: array[..., :-1],
    "empty": lambda array: array[:0],
    "deeper": lambda array: array[..., None],
    "bytes": lambda array: np.ones(array.shape, np.int8),
    "objects": lambda array: np.full(array.shape, None),
    "none": lambda array: None,
}


@every_estimator
def test_a_replaced_array_is_refused_or_was_never_read(kind):
    model, X, _ = fitted(kind)
    expected = outputs(model, X)
    unclear = []
    for name, array in vars(model).items():
        if not (isinstance(array, np.ndarray) and array.ndim):
            continue
        for how, replace in REPLACEMENTS.items():
            if name == "classes_" and how in ("bytes", "objects"):
                continue  # other labels, as many as before
            changed = copy.copy(model)
            setattr(changed, name, replace(array))
            try:
                assert_close(outputs(changed, X), expected)
            except (ValueError, TypeError):
                continue
            except Exception as error:
                unclear.append((name, how, error))
    assert not unclear


@every_estimator
def test_damaged_files(kind, tmp_path):
    model, X, _ = fitted(kind, 20)
    original = Opened(model, tmp_path / "model")
    assert_close(outputs(copy.deepcopy(original).load(), X), outputs(model, X))
    rng = np.random.default_rng(0)
    n_refused = 0
    for _ in range(150):
        file = copy.deepcopy(original)
        if rng.random() < 0.5:
            file.change_any_value(rng, ODD_VALUES[rng.integers(len(ODD_VALUES))])
        else:
            file.change_any_entry(rng)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            try:
                loaded = file.load()
                for name in METHODS:
                    if hasattr(loaded, name):
                        assert getattr(loaded, name)(X).shape[0] == len(X)
            except (ValueError, MemoryError):
                n_refused += 1
    assert 0 < n_refused < 150
