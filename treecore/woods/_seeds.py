"""The random streams that come from a model's seed."""

import numpy as np

WEIGHTS, ORDER, CHAINS, DRAWS, HOLDOUT, ANNEALING, GROWTH, LAYERS, SKETCH, COPIES = range(10)
CLUSTERS, RESTARTS, COLLAPSE = range(10, 13)


def derive_seed(seed: int, *keys: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0])


def generator_for(seed: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *keys))
