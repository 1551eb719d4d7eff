"""Score the default forest beside scikit-learn's on every public table, over 5 shuffled folds.

treecore reads each table as it is; scikit-learn gets its text as ordinal codes.
"""

import warnings

from benchmarks.datasets import ordinal, table
from fetch_data import TABLES
from sklearn import ensemble
from sklearn.model_selection import KFold, cross_val_score

import treecore

REGRESSION = {"abalone", "casp", "diamonds", "taxis"}


def main() -> None:
    warnings.filterwarnings("ignore", "The text in column")
    folds = KFold(5, shuffle=True, random_state=0)
    print("| table | score | treecore | scikit-learn | difference |\n" + "|---" * 5 + "|")
    for name in TABLES:
        X, y = table(name)
        kind = "RandomForestRegressor" if name in REGRESSION else "RandomForestClassifier"
        ours = cross_val_score(getattr(treecore, kind)(random_state=0), X, y, cv=folds).mean()
        peer = getattr(ensemble, kind)(random_state=0, n_jobs=-1)
        theirs = cross_val_score(peer, ordinal(X), y, cv=folds).mean()
        score = "R²" if name in REGRESSION else "accuracy"
        print(
            f"| {name} | {score} | {ours:.4f} | {theirs:.4f} | {ours - theirs:+.4f} |", flush=True
        )


if __name__ == "__main__":
    main()
