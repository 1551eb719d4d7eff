"""Exact test log-likelihoods of Boltzmann forests, and of their controls, on three binary sets.

Settings are chosen by the validation likelihood of one seed: first the recipe, and then whether
another shape or the other start is better with it. The winner is trained with three seeds, and only
those three models see the test rows. It takes about 15 minutes on one core.

    TREECORE_DATA=FOLDER python woods_likelihood.py [mushrooms] [dna] [nips] [trees] [flat] ...

FOLDER/binary/NAME.npz holds the arrays train, valid and test.
"""

import sys
from functools import cache, partial

import numpy as np
from public_data import load_arrays
from scipy.special import logsumexp, softmax

from treecore.woods import RestrictedBoltzmannForest

DATA, SEEDS = ("mushrooms", "dna", "nips"), (0, 1, 2)
FALLING_ADAM = {"optimizer": "adam", "rate_decay": "linear", "n_iter_no_change": None}
EXACT = {"method": "exact", "learning_rate": 0.04, "batch_size": 500, "n_epochs": 200}
PCD = {
    "method": "pcd",
    "gibbs_steps": 5,
    "learning_rate": 0.003,
    "batch_size": 100,
    "n_epochs": 250,
}
PENALTIES = [{"l1_penalty": l1} for l1 in (0.0005, 0.001, 0.0015)]
PENALTIES += [{"l2_penalty": l2} for l2 in (0.01, 0.03)]
PENALISED = [PCD | penalty for penalty in PENALTIES]
# Chains do not mix on mushrooms, and the other two have few rows for each feature.
RECIPES = {"mushrooms": [EXACT], "dna": PENALISED, "nips": PENALISED}


class Mixture:
    """Bernoullis fitted by EM, each smoothed by ``prior`` rows that have the overall means."""

    def __init__(self, n_components, prior, random_state):
        self.n_components, self.prior, self.random_state = n_components, prior, random_state

    def fit(self, X, X_val):
        """Keeps the best of 100 steps on the validation rows."""
        generator = np.random.default_rng(self.random_state)
        shares = generator.dirichlet(np.ones(self.n_components), len(X))
        overall, steps = (X.sum(axis=0) + 1) / (len(X) + 2), []
        for _ in range(100):
            sizes = shares.sum(axis=0)
            self.means = (shares.T @ X + self.prior * overall) / (sizes[:, None] + self.prior)
            self.weights = (sizes + 1) / (sizes + 1).sum()
            shares = softmax(self.joint(X).clip(-600), axis=1)
            steps.append((self.score(X_val), self.means, self.weights))
        _, self.means, self.weights = max(steps, key=lambda step: step[0])
        return self

    def joint(self, X):
        on, off = np.log(self.means), np.log1p(-self.means)
        return X @ (on - off).T + off.sum(axis=1) + np.log(self.weights)

    def score(self, X):
        return logsumexp(self.joint(X), axis=1).mean()


def forest(**options):
    return partial(RestrictedBoltzmannForest, **options)


MIXTURES = [{"n_components": k, "prior": p} for k in (16, 64, 128, 256) for p in (0.3, 3, 30)]
# The model, its settings to choose from unless they are RECIPES, and changes to try in turn.
FAMILIES = {
    "trees": (
        forest(n_trees=5, depth=3, **FALLING_ADAM),
        None,
        [{"n_trees": 7, "depth": 2}, {"init": "random"}],
    ),
    "flat": (
        forest(topology=(16,) * 5, **FALLING_ADAM),
        None,
        [{"topology": (8,) * 7}, {"init": "random"}],
    ),
    "rbm": (forest(n_trees=21, depth=0, **FALLING_ADAM), None, [{"init": "clusters"}]),
    "one-tree": (forest(n_trees=1, depth=6), [{}], []),
    "mixture": (Mixture, MIXTURES, []),
    "learned": (forest(topology="learn"), [{}], []),
}


def evaluate(data, make, choices, changes):
    """The best choice on the validation rows, and its test log-likelihood for each seed."""

    @cache
    def fit(seed, **choice):
        model = make(random_state=seed, **choice)
        return model.fit(data["train"].astype(np.float32), X_val=data["valid"])

    def validate(choice):
        return fit(SEEDS[0], **choice).score(data["valid"])

    best = max(choices, key=validate)
    for change in changes:
        best = max(best, best | change, key=validate)
    return best, [fit(seed, **best).score(data["test"]) for seed in SEEDS]


def main():
    print("| data | model | test log-likelihood | by seed | chosen |\n|---|---|---|---|---|")
    for family in [name for name in FAMILIES if name in sys.argv] or FAMILIES:
        make, choices, changes = FAMILIES[family]
        for name in [name for name in DATA if name in sys.argv] or DATA:
            choice, scores = evaluate(load_arrays(name), make, choices or RECIPES[name], changes)
            each = ", ".join(f"{score:.2f}" for score in scores)
            print(f"| {name} | {family} | {np.mean(scores):.2f} | {each} | {choice} |", flush=True)


if __name__ == "__main__":
    main()
