"""Accuracy of the tree kernel on small classification tables, beside three usual choices.

Every model sees the same five folds. The three kernels are tuned inside each fold by the
leave-one-out squared error of kernel ridge, on at most 2500 rows: the tree kernel over 24 pairs of
depth and hardness, the RBF kernel over 25 widths, the perceptron's kernel over 8 settings.

With TREECORE_DATA set to the folder of public tables, this takes about a quarter of an hour.
Without it, it takes a minute on the tables that scikit-learn ships. Name models on the command
line to run only those. Needs pandas and matplotlib. Writes ntk_tables.png.
"""

import os
import sys
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from public_data import load_table
from scipy.linalg import eigh, solve
from sklearn import datasets
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from treecore import RandomForestClassifier, ntk

PUBLIC = "banknote credit_g glass hypothyroid ionosphere penguins phoneme sonar titanic"
TUNING_ROWS = 2500
RIDGES = np.logspace(-8, 3, 45)


class TunedKernelRidge(ClassifierMixin, BaseEstimator):
    """Ridge on targets of 1 and -1, with the best of ``kernels``, whose diagonals are 1."""

    def __init__(self, kernels):
        self.kernels = kernels

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        targets = np.where(y[:, None] == self.classes_, 1.0, -1.0)
        self.intercept_ = targets.mean(axis=0)
        targets -= self.intercept_
        self.scale_ = np.sqrt(X.var(axis=0).sum())
        self.X_ = X / self.scale_
        sample = np.random.default_rng(0).permutation(len(X))[:TUNING_ROWS]
        errors = [
            leave_one_out_errors(kernel(self.X_[sample]), targets[sample])
            for kernel in self.kernels
        ]
        best, ridge = np.unravel_index(np.argmin(errors), np.shape(errors))
        self.kernel_ = self.kernels[best]
        matrix = self.kernel_(self.X_) + RIDGES[ridge] * np.eye(len(X))
        self.coef_ = solve(matrix, targets, assume_a="pos")
        return self

    def predict(self, X):
        scores = self.kernel_(X / self.scale_, self.X_) @ self.coef_ + self.intercept_
        return self.classes_[scores.argmax(axis=1)]


def leave_one_out_errors(K, targets):
    values, vectors = eigh(K, driver="evd")
    inverses = 1 / (np.maximum(values, 0)[:, None] + RIDGES)
    diagonals = vectors**2 @ inverses
    return sum(
        ((vectors @ (inverses * column[:, None]) / diagonals) ** 2).sum(axis=0)
        for column in targets.T @ vectors
    )


def encoded(kernels):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, TunedKernelRidge(kernels))


def perceptron():
    kernel = partial(ntk.mlp_ntk, activation="relu", weight_scale=2**0.5, normalize=True)
    return encoded([partial(kernel, depth=d, bias_scale=b) for d in (1, 2, 4, 8) for b in (0.1, 1)])


MODELS = {
    "tree kernel": lambda: ntk.TreeNTKClassifierCV(),
    "RBF": lambda: encoded([partial(rbf_kernel, gamma=g) for g in np.logspace(-2, 2, 25)]),
    "MLP kernel": perceptron,
    "forest": lambda: RandomForestClassifier(500, random_state=0),
}


def tables():
    if os.environ.get("TREECORE_DATA"):
        for name in PUBLIC.split():
            frame = load_table(name)
            yield name, frame.drop(columns="target"), frame["target"].to_numpy()
    else:
        for name in ("breast_cancer", "iris", "wine"):
            X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
            yield name, X, y.to_numpy()


def main():
    warnings.filterwarnings("ignore", "The least populated class|Skipping features")
    names = sys.argv[1:] or list(MODELS)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    rows = {}
    print("table".ljust(14), *(name.rjust(12) for name in names))
    for table, X, y in tables():
        rows[table] = [
            cross_val_score(MODELS[name](), X, y, cv=folds, error_score="raise").mean()
            for name in names
        ]
        print(table.ljust(14), *(f"{score:12.4f}" for score in rows[table]), flush=True)
    rows["mean"] = np.mean(list(rows.values()), axis=0)
    print("mean".ljust(14), *(f"{score:12.4f}" for score in rows["mean"]))
    draw(pd.DataFrame(rows, index=names))


def draw(scores):
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    for place, ((name, row), marker) in enumerate(zip(scores.iterrows(), "osD^", strict=False)):
        ax.plot(row, np.arange(len(row)) + 0.14 * place - 0.21, marker, markersize=5, label=name)
    ax.set(yticks=range(scores.shape[1]), yticklabels=scores.columns, xlabel="five-fold accuracy")
    ax.invert_yaxis()
    ax.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig("ntk_tables.png", dpi=90)


if __name__ == "__main__":
    main()
