"""Test accuracy on 10000 MNIST digits: pixels, Reconstruction Tree codes, and a fine-tuned stack.

Each linear classifier's penalty is chosen on the last 2000 training rows. The run takes about two
minutes on one core.

    TREECORE_DATA=FOLDER python woods_mnist.py

FOLDER/binary/mnist_10k.npz holds X_train, y_train, X_test and y_test, with grey levels 0 to 255.
"""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from treecore.woods import DeepWoodsClassifier, ReconstructionTrees

N_HELD = 2000


def linear_accuracy(train, labels, test, test_labels):
    def held_accuracy(model):
        model.fit(train[:-N_HELD], labels[:-N_HELD])
        return model.score(train[-N_HELD:], labels[-N_HELD:])

    models = [LogisticRegression(C=C, tol=1e-3, max_iter=500) for C in (0.01, 0.03, 0.1, 0.3)]
    return max(models, key=held_accuracy).fit(train, labels).score(test, test_labels)


def main():
    if not (folder := os.environ.get("TREECORE_DATA")):
        sys.exit("Set TREECORE_DATA to the folder of data sets.")
    with np.load(Path(folder) / "binary" / "mnist_10k.npz") as data:
        grey, (y, y_test) = (data["X_train"], data["X_test"]), (data["y_train"], data["y_test"])
    X, X_test = (levels.astype(np.float32) / 255 for levels in grey)

    def report(name, accuracy):
        print(f"| {name} | {100 * accuracy:.2f}% |", flush=True)

    print("| classifier | test accuracy |\n|---|---|")
    report("linear, on pixels", linear_accuracy(X, y, X_test, y_test))
    four_levels = [(levels >> 6).astype(np.float32) / 3 for levels in grey]
    trees = ReconstructionTrees(random_state=0).fit(four_levels[0])
    codes, test_codes = map(trees.transform, four_levels)
    report("linear, on Reconstruction Tree codes", linear_accuracy(codes, y, test_codes, y_test))
    for name, n_epochs in (("stack, head alone", 0), ("stack, fine-tuned", "auto")):
        stack = DeepWoodsClassifier(fine_tune_epochs=n_epochs, random_state=0)
        report(name, stack.fit(X, y).score(X_test, y_test))


if __name__ == "__main__":
    main()
