"""Look-ahead beside greedy CART at 24 leaves, and beside ConTree's optimal trees at depth 3.

    python docs/studies/small_trees.py leaves
    python docs/studies/small_trees.py optimal

Every table in TREECORE_DATA is cross-validated over 5 shuffled folds. For `leaves` that is repeated
until 20000 rows have been tested, at most 10 times, since small tables are noisy. `optimal` takes
the tables that ConTree does: classes, with numbers in every cell. It gives both one thread,
and takes some ten minutes. Needs pandas, and pycontree.
"""

import sys
import time
import warnings

import numpy as np
from public_data import REGRESSION, TABLES, load_table
from sklearn.base import clone
from sklearn.model_selection import RepeatedKFold

from treecore import CARTClassifier, CARTRegressor

CONTREE_SECONDS = 60


def tables():
    """From the fewest rows to the most."""
    frames = {name: load_table(name) for name in TABLES}
    for name, X in sorted(frames.items(), key=lambda item: len(item[1])):
        y = X.pop("target").to_numpy()
        yield name, X, y if name in REGRESSION else np.unique(y, return_inverse=True)[1]


def cross_validate(model, X, y, n_repeats=1):
    """The means of the training score, the test score and the seconds of a fit."""
    results = []
    for train, test in RepeatedKFold(n_splits=5, n_repeats=n_repeats, random_state=0).split(X):
        fitted, start = clone(model), time.perf_counter()
        fitted.fit(X.iloc[train], y[train])
        seconds = time.perf_counter() - start
        results.append([*(fitted.score(X.iloc[rows], y[rows]) for rows in (train, test)), seconds])
    return np.mean(results, axis=0)


def line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def leaves():
    line("table", "rows", "CART", "look-ahead", "difference", "seconds")
    scores = []
    for name, X, y in tables():
        kind = CARTRegressor if name in REGRESSION else CARTClassifier
        n_repeats = min(-(-20_000 // len(y)), 10)
        (_, greedy, _), (_, ahead, seconds) = (
            cross_validate(kind(splitter=splitter, max_leaf_nodes=24), X, y, n_repeats)
            for splitter in ("best", "lookahead")
        )
        scores.append([greedy, ahead])
        cells = f"{greedy:.3f}", f"{ahead:.3f}", f"{ahead - greedy:+.3f}", f"{seconds:.2f}"
        line(name, str(len(y)), *cells)
    greedy, ahead = np.mean(scores, axis=0)
    line("mean", "", f"{greedy:.3f}", f"{ahead:.3f}", f"{ahead - greedy:+.4f}", "")


def optimal():
    from pycontree import ConTree

    models = {
        "CART": CARTClassifier(max_depth=3),
        "look-ahead": CARTClassifier(splitter="lookahead", max_depth=3, n_jobs=1),
        "ConTree": ConTree(max_depth=3, time_limit=CONTREE_SECONDS),
    }
    line("table", *(f"{name}: test (train)" for name in models), "seconds: look-ahead", "ConTree")
    results = []
    for name, X, y in tables():
        if name not in REGRESSION and X.select_dtypes("number").count().sum() == X.size:
            results.append([cross_validate(model, X, y) for model in models.values()])
            report(name, results[-1])
    report("mean", np.mean(results, axis=0))


def report(name, results):
    scores = (f"{test:.3f} ({train:.3f})" for train, test, _ in results)
    line(name, *scores, *(f"{seconds:.2g}" for _, _, seconds in results[1:]))


if __name__ == "__main__":
    # A fold may lack a rare class or level. ConTree's time shows when it reached its limit.
    warnings.simplefilter("ignore")
    {"leaves": leaves, "optimal": optimal}[sys.argv[1]]()
