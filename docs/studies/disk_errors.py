"""Test error of trees and of boosting, each beside its monotonic model, as Markdown tables.

Reads the tables in the folder that TREECORE_DATA names. Errors are means over stratified 10-fold
cross-validation. It takes a few minutes; ``disk_errors.py trees`` prints the first table alone.
"""

import sys
import warnings

import numpy as np
from public_data import load_table
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from treecore import CARTClassifier
from treecore.cart import LogisticBoostClassifier
from treecore.hyperbolic import monotonic_tree

TWO_CLASSES = ["adult", "credit_g", "magic", "phoneme", "banknote", "ionosphere", "sonar"]
MANY_CLASSES = ["penguins", "pendigits"]
RARE = {"hypothyroid": "primary_hypothyroid", "letter": "H", "abalone": 5, "adult": ">50K"}
CENTERS = ("even", "prior")


def folds(name, label=None):
    X = load_table(name)
    y = X.pop("target").to_numpy()
    y = y if label is None else y == label
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    for train, test in StratifiedKFold(10, shuffle=True, random_state=0).split(X, y):
        yield (X.iloc[train], y[train]), (X.iloc[test], y[test])


def error(model, test):
    return 100 * (1 - model.score(*test))


def trees():
    print("| data | tree | monotonic | p | agreement | nodes |\n|---|---|---|---|---|---|")
    for name in TWO_CLASSES + MANY_CLASSES:
        results = []
        for train, test in folds(name):
            tree = CARTClassifier(criterion="entropy", max_leaf_nodes=100, min_samples_leaf=5)
            monotonic = monotonic_tree(tree.fit(*train))
            errors = error(tree, test), error(monotonic, test)
            sizes = tree.tree_.node_count, monotonic.node_count
            results.append([*errors, 100 * monotonic.agreement(test[0]), *sizes])
        before, after = np.transpose(results)[:2]
        p = 1.0 if np.allclose(before, after) else stats.ttest_rel(before, after).pvalue
        p = f"{p:.3f}" if p >= 0.0005 else "< 0.001"
        row = "| {} | {:.2f} | {:.2f} | {p} | {:.1f} | {:.0f} → {:.0f} |"
        print(row.format(name, *np.mean(results, axis=0), p=p))


def rare():
    """Each test row is predicted once. Recall is that of the rare class, in percent."""
    print("| rare class | share | recall: tree | even | prior | error: tree | even | prior |")
    print("|---|---|---|---|---|---|---|---|")
    warnings.filterwarnings("ignore", "Classes that the source predicts vanish")
    for name, label in RARE.items():
        results = []
        for (X, y), (X_test, y_test) in folds(name, label):
            tree = CARTClassifier(criterion="entropy", max_leaf_nodes=100, min_samples_leaf=5)
            models = [tree.fit(X, y), *(monotonic_tree(tree, center=one) for one in CENTERS)]
            results.append([y_test, *(model.predict(X_test) for model in models)])
        truth, *answers = np.hstack(results)
        cells = [f"{100 * one[truth].mean():.1f}" for one in answers]
        cells += [f"{100 * (one != truth).mean():.2f}" for one in answers]
        print(f"| {name}: {label} | {100 * truth.mean():.1f} | {' | '.join(cells)} |")


def boosting():
    print("| data | LogisticBoost | its monotonic ensemble | histogram boosting |")
    print("|---|---|---|---|")
    for name in TWO_CLASSES + MANY_CLASSES:
        results = []
        for train, test in folds(name):
            booster = LogisticBoostClassifier().fit(*train)
            peer = HistGradientBoostingClassifier(random_state=0).fit(*train)
            results.append(
                [
                    (error(model, test), log_loss(test[1], model.predict_proba(test[0])))
                    for model in (booster, monotonic_tree(booster), peer)
                ]
            )
        cells = [f"{wrong:.2f} ({loss:.3f})" for wrong, loss in np.mean(results, axis=0)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    for table in (trees, rare, boosting):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
            print()
