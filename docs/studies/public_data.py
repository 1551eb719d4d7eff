"""The public data sets of docs/data.md, from the folder that TREECORE_DATA names."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

# Named here, so that a folder which lacks one cannot give a mean over fewer tables.
TABLES = (
    *("abalone", "adult", "banknote", "casp", "credit_g", "diamonds", "glass", "hypothyroid"),
    *("ionosphere", "letter", "magic", "pendigits", "penguins", "phoneme", "sonar", "taxis"),
    "titanic",
)
REGRESSION = {"abalone", "casp", "diamonds", "taxis"}


def data_file(name: str) -> Path:
    if not (folder := os.environ.get("TREECORE_DATA")):
        sys.exit("Set TREECORE_DATA to the folder that asv_benchmarks/fetch_data.py builds.")
    if not (path := Path(folder, name)).exists():
        sys.exit(f"{path} is missing. Run: python asv_benchmarks/fetch_data.py {folder}")
    return path


def load_table(name: str) -> pd.DataFrame:
    """In the file's order, with the label in the last column, `target`."""
    return pd.read_csv(data_file(f"tables/{name}.csv.gz"))


def load_arrays(name: str) -> dict[str, np.ndarray]:
    """`train`, `valid` and `test`, or for mnist_10k `X_train`, `y_train`, `X_test` and `y_test`."""
    with np.load(data_file(f"binary/{name}.npz")) as arrays:
        return dict(arrays)
