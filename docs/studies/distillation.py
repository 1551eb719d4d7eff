"""How faithful one tree is to LightGBM on the public tables, which TREECORE_DATA must hold.

Fidelity is the agreement, or for numbers R², with LightGBM's predictions on held-out rows, over
three shuffled folds. The controls are CART on LightGBM's labels for the training rows, and CART
regression on its probabilities. LightGBM is asked through `import_trees`, which is faster.
"""

import argparse
import warnings

import lightgbm
import numpy as np
import pandas as pd
from public_data import REGRESSION, TABLES, load_table
from sklearn.model_selection import KFold

import treecore

DATES = {"pickup", "dropoff"}
HEADINGS = ["CART, labels", "CART, probabilities", '`"independent"`', '`"rows"`']


def read(table):
    """LightGBM takes text as categories, and dates as numbers."""
    X = load_table(table)
    y = X.pop("target")
    for name in X.select_dtypes(exclude="number"):
        if name in DATES:
            X[name] = (pd.to_datetime(X[name]) - pd.Timestamp(0)).dt.total_seconds()
        else:
            X[name] = X[name].astype("category")
    return X, y


def fidelities(X, y, T, task, n_leaves):
    model = getattr(lightgbm, f"LGBM{task}")(verbose=-1, n_jobs=1).fit(X, y)
    oracle, truth = treecore.import_trees(model), model.predict(T)
    plain = getattr(treecore, f"CART{task}")(max_leaf_nodes=n_leaves).fit(X, oracle.predict(X))
    scores = [plain.score(T, truth)] * 2
    if task == "Classifier":
        soft = treecore.CARTRegressor(max_leaf_nodes=n_leaves).fit(X, oracle.predict_proba(X))
        scores[1] = np.mean(model.classes_[soft.predict(T).argmax(axis=1)] == truth)
    student = getattr(treecore, f"InfCART{task}")(oracle, max_leaf_nodes=n_leaves, random_state=0)
    for lines in ("independent", "rows"):
        scores.append(student.set_params(lines=lines).fit(X).score(T, truth))
    return scores


def cross_validate(X, y, task, n_leaves):
    folds = KFold(3, shuffle=True, random_state=0).split(X)
    scores = [fidelities(X.iloc[a], y.iloc[a], X.iloc[b], task, n_leaves) for a, b in folds]
    return np.mean(scores, axis=0)


def show(name, scores):
    print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leaves", type=int)
    n_leaves = parser.parse_args().leaves
    warnings.filterwarnings("ignore", "The tree never predicts")
    print(f"| table | {' | '.join(HEADINGS)} |\n" + "|---" * (len(HEADINGS) + 1) + "|")
    rows = []
    for name in TABLES:
        task = "Regressor" if name in REGRESSION else "Classifier"
        rows.append(cross_validate(*read(name), task, n_leaves))
        show(name, rows[-1])
    show("mean", np.mean(rows, axis=0))
