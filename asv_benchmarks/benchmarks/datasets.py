"""Seeded workloads, shared by the asv suite and the comparisons with peers."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import make_classification


def data_file(name: str) -> Path:
    """A file of the public data sets. FileNotFoundError says how to supply them."""
    folder = os.environ.get("TREECORE_DATA")
    if not folder:
        raise FileNotFoundError("set TREECORE_DATA to the folder of data sets")
    return Path(folder) / name


@functools.cache
def synthetic() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The set called S: 200000 rows to train and 50000 to test, 28 float32 features."""
    X, y = make_classification(250_000, 28, n_informative=14, flip_y=0.05, random_state=0)
    X = X.astype(np.float32)
    return X[:200_000], y[:200_000], X[200_000:], y[200_000:]


def table(name: str) -> tuple[Any, np.ndarray]:
    """A public table as ``pandas.read_csv`` leaves it, shuffled, and its targets."""
    import pandas as pd

    frame = pd.read_csv(data_file(f"tables/{name}.csv.gz")).sample(frac=1, random_state=0)
    return frame.drop(columns="target"), frame["target"].to_numpy()


def ordinal(frame: Any, training: Any = None) -> np.ndarray:
    """The frame with text replaced by its rank in ``training``, for libraries that need numbers."""
    training = frame if training is None else training
    codes = {}
    for name in frame.select_dtypes(exclude="number"):
        levels = sorted(training[name].dropna().unique())
        codes[name] = frame[name].map(dict(zip(levels, range(len(levels)), strict=True)))
    return frame.assign(**codes).to_numpy(dtype=np.float64)


def sparse_table() -> tuple[Any, np.ndarray]:
    """100000 x 50000 with 0.1% of the cells set, and the sign of a random linear function."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000, 50_000), density=1e-3, format="csc", rng=rng, dtype="f4")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, (X @ rng.normal(size=50_000) > 0).astype(int)


def with_gaps(X: np.ndarray) -> np.ndarray:
    """A copy with a fifth of the cells missing."""
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
