"""`TableBoltzmannForest` fills gaps, beside iterative forests, nearest rows and medians.

Each table in TREECORE_DATA loses its labels, is cut to 5000 rows, and has a fifth of its cells
hidden at random. Every method then sees that table alone. A column's error is the mean absolute
error over its standard deviation, or for text the share of wrong levels. A table's is the mean over
its columns. The iterative forests follow missForest: five rounds of 100 trees for each column,
classifiers for text.

It takes about five minutes on two cores. Results are kept in table_imputation.csv, and only what
is missing there is run. Needs pandas.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from public_data import TABLES, load_table
from sklearn.impute import KNNImputer

import treecore

RESULTS = Path("table_imputation.csv")
N_ROWS, HIDDEN, N_ROUNDS = 5000, 0.2, 5
FORESTS = "iterative forests"


def read(table):
    """The whole table, and that with gaps. Dates are numbers, which every method takes."""
    X = load_table(table).drop(columns="target")
    X = X.sample(min(len(X), N_ROWS), random_state=0, ignore_index=True)
    for name in {"pickup", "dropoff"} & set(X):
        X[name] = pd.to_datetime(X[name]).astype("int64") / 1e6
    X = X.loc[:, X.nunique() > 1]
    return X, X.mask(np.random.default_rng(0).random(X.shape) < HIDDEN)


def text_columns(X):
    return list(X.select_dtypes(exclude="number"))


def by_medians(X):
    text = text_columns(X)
    return X.fillna({name: X[name].mode()[0] if name in text else X[name].median() for name in X})


def by_forests(X):
    filled, text = by_medians(X), text_columns(X)
    for seed in range(N_ROUNDS):
        for name in X.isna().sum().sort_values().index:
            is_text, gaps, rest = name in text, X[name].isna(), filled.drop(columns=name)
            kind = treecore.RandomForestClassifier if is_text else treecore.RandomForestRegressor
            forest = kind(100, max_features=0.5, random_state=seed).fit(rest[~gaps], X[name][~gaps])
            filled.loc[gaps, name] = forest.predict(rest[gaps])
    return filled


def by_neighbours(X):
    """On standardised numbers and an indicator for each level."""
    text = text_columns(X)
    numbers = X.drop(columns=text)
    parts = {name: pd.get_dummies(X[name], dtype=float).mask(X[name].isna()) for name in text}
    mean, deviation = numbers.mean(), numbers.std().replace(0, 1)
    wide = pd.concat(parts | {None: (numbers - mean) / deviation}, axis=1)
    wide[:] = KNNImputer().fit_transform(wide.to_numpy())
    filled = wide.iloc[:, -numbers.shape[1] :].droplevel(0, axis=1) * deviation + mean
    return X.fillna(filled.assign(**{name: wide[name].idxmax(axis=1) for name in text}))


def by_density(X, strategy="median", **options):
    model = treecore.TableBoltzmannForest(random_state=0, **options)
    return model.fit(X).impute(X, strategy=strategy)


METHODS = {
    FORESTS: by_forests,
    "KNNImputer": by_neighbours,
    "medians": by_medians,
    "defaults": by_density,
    "means": partial(by_density, strategy="mean"),
    "no couplings": partial(by_density, couplings=None),
    "one hidden unit": partial(by_density, n_trees=1, depth=0),
}


def errors(whole, gapped, filled):
    """The table's error, and the same with root mean squares for the numbers."""
    rows, text = [], text_columns(whole)
    for name in whole:
        hidden = gapped[name].isna() & whole[name].notna()
        truth, guess = whole[name][hidden], filled[name][hidden]
        if name in text:
            rows.append([(truth != guess).mean()] * 2)
        else:
            misses = (truth - guess) / whole[name].std()
            rows.append([misses.abs().mean(), np.sqrt((misses**2).mean())])
    return np.nanmean(rows, axis=0)


def main():
    warnings.simplefilter("ignore", UserWarning)
    rows = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    for table in TABLES:
        whole, gapped = read(table)
        for method in sys.argv[1:] or METHODS:
            if not any(row["table"] == table and row["method"] == method for row in rows):
                start = time.perf_counter()
                filled = METHODS[method](gapped)
                row = {"table": table, "method": method, "seconds": time.perf_counter() - start}
                row["absolute"], row["squared"] = errors(whole, gapped, filled)
                rows.append(row)
                pd.DataFrame(rows).to_csv(RESULTS, index=False)
    for measure in ("absolute", "squared"):
        found = pd.DataFrame(rows).pivot(index="table", columns="method", values=measure)
        found.loc["mean ratio to forests"] = found.div(found[FORESTS], axis=0).mean()
        print(measure, found.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
