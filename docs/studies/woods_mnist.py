"""Test accuracy on 10000 MNIST digits: pixels, Reconstruction Tree codes, a stack and its controls.

Each linear classifier's penalty is chosen on the last 2000 training rows. The stacks have the
default settings, and differ only in their layers. The run takes about four minutes on one core.

    TREECORE_DATA=FOLDER python woods_mnist.py

FOLDER/binary/mnist_10k.npz holds X_train, y_train, X_test and y_test, with grey levels 0 to 255.
"""

import numpy as np
from public_data import load_arrays
from sklearn.linear_model import LogisticRegression

from treecore.woods import DeepWoodsClassifier, ReconstructionTrees, RestrictedBoltzmannForest

N_HELD, SEEDS = 2000, (0, 1, 2)
# How the default layers are trained.
CD = {
    "method": "cd",
    "gibbs_steps": 1,
    "optimizer": "adam",
    "learning_rate": 0.01,
    "rate_decay": "linear",
    "n_epochs": 10,
}


def layers(*sizes, depth=2, **options):
    return [RestrictedBoltzmannForest(n_trees=n, depth=depth, **CD | options) for n in sizes]


STACKS = {
    "default: 100 and 50 trees of depth 2": None,
    "plain RBMs of as many units: 700 and 350": layers(700, 350, depth=0),
    "the first layer alone": layers(100),
    "no pre-training": layers(100, 50, learning_rate=1e-12, n_epochs=1),
}


def linear_accuracy(train, labels, test, test_labels):
    def held_accuracy(model):
        model.fit(train[:-N_HELD], labels[:-N_HELD])
        return model.score(train[-N_HELD:], labels[-N_HELD:])

    models = [LogisticRegression(C=C, tol=1e-3, max_iter=500) for C in (0.01, 0.03, 0.1, 0.3)]
    return max(models, key=held_accuracy).fit(train, labels).score(test, test_labels)


def main():
    data = load_arrays("mnist_10k")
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

    def accuracies(stack, n_epochs):
        models = (
            DeepWoodsClassifier(stack, fine_tune_epochs=n_epochs, random_state=s) for s in SEEDS
        )
        scores = [100 * model.fit(X, y).score(X_test, y_test) for model in models]
        return f"{np.mean(scores):.2f}% ({min(scores):.2f} to {max(scores):.2f})"

    print("\n| layers | head alone | fine-tuned |\n|---|---|---|")
    for name, stack in STACKS.items():
        print(f"| {name} | {accuracies(stack, 0)} | {accuracies(stack, 'auto')} |", flush=True)


if __name__ == "__main__":
    main()
