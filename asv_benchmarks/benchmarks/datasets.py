"""Seeded workloads, shared by the asv suite and the comparisons with peers."""

import functools
import os
from pathlib import Path

import numpy as np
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
