"""Test log-likelihood and live clusters after default training, from each of the two starts.

    TREECORE_DATA=FOLDER python woods_start.py

FOLDER/binary/NAME.npz holds the arrays train and test, or for MNIST X_train and X_test. The run
takes about two minutes on one core.
"""

import warnings

import numpy as np
from public_data import load_arrays
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from treecore.woods import RestrictedBoltzmannForest


def read(name):
    if name == "digits":
        return np.split(np.random.default_rng(0).permutation(load_digits().data > 7), [1200])
    data = load_arrays(name)
    if name == "mnist_10k":
        return data["X_train"] > 127, data["X_test"] > 127
    return data["train"], data["test"]


def measure(train, test, **options):
    model = RestrictedBoltzmannForest(random_state=0, **options).fit(train.astype(np.float32))
    n_live = sum(len(np.unique(clusters)) for clusters in model.apply(train).T)
    return f"{model.score(test):.2f} ({n_live})"


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| data | one tree, random | clusters | four trees, random | clusters |")
    print("|---|---|---|---|---|")
    for name in ("mushrooms", "plants", "nltcs", "digits", "mnist_10k", "dna", "nips"):
        train, test = read(name)
        cells = [
            measure(train, test, n_trees=n_trees, depth=depth, init=init)
            for n_trees, depth in ((1, 6), (4, 3))
            for init in ("random", "clusters")
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
