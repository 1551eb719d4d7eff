"""The likelihood of `TableBoltzmannForest` on public data, its synthetic rows, and its anomalies.

Every model has the default options, but for ``couplings``, and is the mean of three seeds.
Anomalies are test rows in which one cell is swapped for that of another row, and then differs.

    TREECORE_DATA=FOLDER python table_density.py [likelihood] [synthetic] [anomalies]

It takes about four minutes on two cores. Needs pandas.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from public_data import load_arrays, load_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from treecore import RandomForestClassifier, TableBoltzmannForest

SEEDS = (0, 1, 2)
ADULT_TRAINING_ROWS = 32_561
MODELS = {"auto": {}, "tree": {"couplings": "tree"}, "None": {"couplings": None}}


def as_columns(parts):
    """Each run of bits of which exactly one is set becomes a column of levels."""
    ones = np.vstack(parts).cumsum(axis=1)
    ends = np.flatnonzero(ones.min(axis=0) == ones.max(axis=0)) + 1
    return [np.transpose([run.argmax(axis=1) for run in np.hsplit(X, ends[:-1])]) for X in parts]


def likelihood():
    for name in ("mushrooms", "mushrooms as columns", "dna", "plants"):
        data = load_arrays(name.split()[0])
        train, test, listed = data["train"], data["test"], "auto"
        if name.endswith("columns"):
            train, test = as_columns([train, test])
            listed = list(range(train.shape[1]))
        for label, options in MODELS.items():
            scores = [
                TableBoltzmannForest(categorical_features=listed, random_state=seed, **options)
                .fit(train)
                .score(test)
                for seed in SEEDS
            ]
            print(f"{name} {train.shape}, {label}: {np.mean(scores):.2f}", np.round(scores, 2))


def synthetic():
    table = load_table("adult")
    real, test = table[:ADULT_TRAINING_ROWS], table[ADULT_TRAINING_ROWS:]

    def report(label, tables):
        forests = [RandomForestClassifier(random_state=seed) for seed in SEEDS]
        scores = [
            forest.fit(X.iloc[:, :-1], X["target"]).score(test.iloc[:, :-1], test["target"])
            for forest, X in zip(forests, tables, strict=True)
        ]
        copies = np.mean([len(X.merge(real.drop_duplicates())) / len(X) for X in tables])
        print(f"{label}: accuracy {np.mean(scores):.4f}, copies of real rows {copies:.4%}")

    report("real", [real] * len(SEEDS))
    report("shuffled", [real.apply(np.random.default_rng(seed).permutation) for seed in SEEDS])
    models = [TableBoltzmannForest(random_state=seed).fit(real) for seed in SEEDS]
    report("synthetic", [model.sample(len(real)) for model in models])


def anomalies():
    numbers = StandardScaler(), make_column_selector(dtype_include="number")
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    for name in ("abalone", "adult", "credit_g", "diamonds", "letter", "magic"):
        X = load_table(name).drop(columns="target").dropna()
        X = X.sample(min(len(X), 6000), random_state=0, ignore_index=True)
        train, test = X[: len(X) // 2], X[len(X) // 2 :].reset_index(drop=True)
        swapped = np.random.default_rng(0).integers(X.shape[1], size=(len(test), 1))
        odd = test.mask(swapped == np.arange(X.shape[1]), train.reset_index(drop=True))
        odd = odd[(odd != test).any(axis=1)].dropna()
        rows, is_real = pd.concat([test, odd]), np.arange(len(test) + len(odd)) < len(test)
        coded = make_column_transformer(numbers, remainder=levels)
        models = [
            TableBoltzmannForest(random_state=0),
            make_pipeline(coded, IsolationForest(random_state=0)),
            make_pipeline(coded, LocalOutlierFactor(novelty=True)),
        ]
        areas = [roc_auc_score(is_real, one.fit(train).score_samples(rows)) for one in models]
        print(name, "ours, IsolationForest, LocalOutlierFactor:", np.round(areas, 3))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (likelihood, synthetic, anomalies):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
