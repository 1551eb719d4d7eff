"""Seeded workloads, shared by the asv suite and the comparisons with peers."""

import functools
import itertools
import os
from collections.abc import Sequence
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


def sparse_table(n_rows: int = 100_000) -> tuple[Any, np.ndarray]:
    """50000 columns with 0.1% of the cells set, as words are in texts: by Zipf's law.

    The label is the sign of a linear function of 20 of the 40 commonest, with 5% flipped.
    """
    rng, n_columns = np.random.default_rng(0), 50_000
    weights = np.zeros(n_columns)
    weights[:40:2] = rng.normal(size=20)
    odds = 1 / np.arange(10, n_columns + 10)
    rows = np.arange(n_rows, dtype=np.int32).repeat(50)
    columns = rng.choice(n_columns, len(rows), p=odds / odds.sum()).astype(np.int32)
    cells = rng.uniform(0.5, 1.5, len(rows)).astype(np.float32)
    X = sparse.csc_array((cells, (rows, columns)), shape=(n_rows, n_columns))
    scores = X @ weights
    return X, ((scores > np.median(scores)) ^ (rng.random(n_rows) < 0.05)).astype(int)


def wide_frame(dtypes: Sequence[str]) -> tuple[Any, np.ndarray]:
    """200 x 1000 bits in pandas, whose columns take these types in turn, and labels."""
    import pandas as pd

    bits = np.random.default_rng(0).integers(2, size=(200, 1000))
    frame = pd.DataFrame(bits).add_prefix("x")
    # The copy joins the columns of each type, as a frame that was built whole has them.
    return frame.astype(dict(zip(frame, itertools.cycle(dtypes)))).copy(), bits[:, :3].max(axis=1)


def held_by(library: str, frame: Any) -> Any:
    """A pandas frame as "pandas", "polars" or "Arrow" holds it."""
    if library == "pandas":
        return frame
    import polars as pl
    import pyarrow as pa

    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    return pl.from_arrow(arrow) if library == "polars" else arrow


def with_gaps(X: np.ndarray) -> np.ndarray:
    """A copy with a fifth of the cells missing."""
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
