"""Compare the influence trees with CART on public tables, which TREECORE_DATA must hold.

Scores are accuracy or R², over five shuffled folds, repeated three times on tables under 6000
rows. With --forests, it compares forests on one split instead.
"""

import argparse
import warnings

import numpy as np
from public_data import REGRESSION, load_table
from sklearn.model_selection import RepeatedKFold, cross_val_score, train_test_split

import treecore
from treecore import influence

NUMERIC = "banknote casp glass ionosphere letter magic pendigits phoneme sonar"
MIXED = "abalone adult credit_g diamonds hypothyroid penguins taxis titanic"
FOR_FORESTS = "abalone adult casp credit_g ionosphere letter magic phoneme"


def read(name):
    """The table, and a function that makes a model for its task."""
    table = load_table(name)
    task = "Regressor" if name in REGRESSION else "Classifier"

    def make(method, **options):
        return (getattr(influence, method + task, None) or getattr(treecore, method + task))(
            **options
        )

    return table, make


def trees(name):
    table, make = read(name)
    X, y = table.drop(columns="target"), table["target"]
    folds = RepeatedKFold(n_repeats=3 if len(y) < 6000 else 1, random_state=0)
    models = [make(method, max_leaf_nodes=32) for method in ("CART", "ContextCART", "GridCART")]
    return [cross_val_score(model, X, y, cv=folds).mean() for model in models]


def split(table):
    """At most 8000 rows, 60% of them to train."""
    table = table.sample(frac=1, random_state=0)[:8000]
    return train_test_split(
        table.drop(columns="target"), table["target"], test_size=0.4, random_state=0
    )


def forests(name):
    table, make = read(name)
    X, T, y, truth = split(table)
    models = [make(method, random_state=0) for method in ("RandomForest", "ContextForest")]
    return [model.fit(X, y).score(T, truth) for model in models]


def show(compare, names, headings):
    print(f"\n| table | {' | '.join(headings)} |\n" + "|---" * (len(headings) + 1) + "|")
    rows = {name: compare(name) for name in names.split()}
    for name, scores in (rows | {"mean": np.mean(list(rows.values()), axis=0)}).items():
        print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forests", action="store_true")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Few rows share a line")
    if arguments.forests:
        show(forests, FOR_FORESTS, ["random forest", "context forest"])
    else:
        for names in (NUMERIC, MIXED):
            show(trees, names, ["CART", "context CART", "GridCART"])
