"""The infinite forest beside CatBoost, LightGBM, our forest and the tuned tree kernel.

All have their default options, and see the same folds of every table in TREECORE_DATA. A fold's
training part is cut to ``--rows``, and its test part to 3000 rows. The boosters get text as
categories, and dates as numbers. Tables of under 500 rows are dealt into folds three times.

On two cores this takes under ten minutes, and a quarter of an hour with ``--rows 10000 --folds 2``.
Results are kept in infinite_forest.csv, and only what is missing there is run, unless ``--again``.
Needs pandas, CatBoost and LightGBM.
"""

import argparse
import time
import warnings
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from public_data import REGRESSION, TABLES, load_table
from sklearn.metrics import r2_score
from sklearn.model_selection import RepeatedKFold

import treecore

RESULTS = Path("infinite_forest.csv")
# The infinite forest was designed on these, and only checked on the others.
DESIGN = [
    "abalone",
    "adult",
    "glass",
    "hypothyroid",
    "letter",
    "magic",
    "sonar",
    "taxis",
    "titanic",
]
DATES = ["pickup", "dropoff"]
TEST_ROWS, LEAST_PROBABILITY, COVERAGE = 3000, 1e-4, 0.9
OURS = "infinite forest"

# The library, the class's name around its task, and options that change nothing but seed and noise.
MODELS = {
    OURS: (treecore, "InfiniteForest{}", {}),
    "CatBoost": (catboost, "CatBoost{}", {"verbose": 0, "allow_writing_files": False}),
    "LightGBM": (lightgbm, "LGBM{}", {"verbose": -1}),
    "forest": (treecore, "RandomForest{}", {"random_state": 0}),
    "tree kernel": (treecore, "TreeNTK{}CV", {}),
}


def for_boosters(X):
    dates = {name: pd.to_datetime(X[name]).astype("int64") / 1e6 for name in DATES if name in X}
    X = X.assign(**dates)
    text = X.select_dtypes(exclude="number").fillna("missing").astype("category")
    return X.assign(**text), list(text)


def folds(n_rows, most_rows, n_folds):
    """The first ``n_folds`` of five. A table that is too small to be cut always has them all."""
    dealer = RepeatedKFold(n_splits=5, n_repeats=3 if n_rows < 500 else 1, random_state=0)
    shuffled = np.random.default_rng(0).permutation
    parts = [
        (shuffled(a)[:most_rows], shuffled(b)[:TEST_ROWS]) for a, b in dealer.split(range(n_rows))
    ]
    return parts if n_rows <= 1250 else parts[:n_folds]


def intervals(name, model, X_train, y_train, X_test):
    if name == OURS:
        return model.predict_interval(X_test, COVERAGE)
    # The control is a quantile forest, with the leaves that its manual advises.
    model.set_params(min_samples_leaf=20).fit(X_train, y_train)
    return model.predict_quantiles(X_test, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2])


def measure(name, X, y, train, test, is_regression):
    library, pattern, options = MODELS[name]
    if library is not treecore:
        X, text = for_boosters(X)
        options = options | ({"cat_features": text} if library is catboost else {})
    model = getattr(library, pattern.format("Regressor" if is_regression else "Classifier"))(
        **options
    )
    X_train, X_test, actual = X.iloc[train], X.iloc[test], y[test]
    start = time.perf_counter()
    model.fit(X_train, y[train])
    found = {"seconds": time.perf_counter() - start}
    if not is_regression:
        probabilities, classes = model.predict_proba(X_test), np.asarray(model.classes_)
        own = (probabilities * (classes == actual[:, None])).sum(axis=1)
        found["score"] = np.mean(classes[probabilities.argmax(axis=1)] == actual)
        return found | {"log-loss": -np.log(np.maximum(own, LEAST_PROBABILITY)).mean()}
    found["score"] = r2_score(actual, model.predict(X_test))
    if name in (OURS, "forest"):
        low, high = intervals(name, model, X_train, y[train], X_test).T
        found["coverage"] = np.mean((low <= actual) & (actual <= high))
        found["width"] = np.mean(high - low) / y.std()
    return found


def show(results, measures):
    table = results.pivot(index="table", columns="model", values=measures).dropna(how="all")
    table = table.reindex(columns=list(MODELS), level="model").dropna(axis=1, how="all")
    designed = table.index.isin(DESIGN)
    means = {"mean": table, "mean, design": table[designed], "mean, others": table[~designed]}
    for label, rows in {label: rows.mean() for label, rows in means.items()}.items():
        table.loc[label] = rows
    print(table.to_string(float_format="{:.3f}".format), end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Column 'ticket'")
    keys = ["table", "rows", "folds", "model"]
    kept = pd.read_csv(RESULTS).set_index(keys).to_dict("index") if RESULTS.exists() else {}
    wanted = []
    for table in TABLES:
        X = load_table(table)
        y, parts = X.pop("target").to_numpy(), folds(len(X), arguments.rows, arguments.folds)
        for name in arguments.models:
            wanted.append(key := (table, len(parts[0][0]), len(parts), name))
            if key not in kept or arguments.again:
                found = [measure(name, X, y, *part, table in REGRESSION) for part in parts]
                kept[key] = pd.DataFrame(found).mean().to_dict()
                pd.DataFrame.from_dict(kept, "index").rename_axis(keys).to_csv(RESULTS)
    results = pd.read_csv(RESULTS).set_index(keys).loc[wanted].reset_index()
    for measures in (["score"], ["log-loss"], ["seconds"], ["coverage", "width"]):
        show(results, measures)


if __name__ == "__main__":
    main()
