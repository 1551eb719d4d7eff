"""The random streams that come from a model's seed."""

from typing import Any

import numpy as np

from treecore._core.options import check_int, draw_seed

WEIGHTS, ORDER, CHAINS, DRAWS, HOLDOUT, ANNEALING, GROWTH, LAYERS, SKETCH, COPIES = range(10)
CLUSTERS, RESTARTS, COLLAPSE = range(10, 13)
MOST_COUNT = 2**62


def derive_seed(seed: int, *keys: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0])


def generator_for(seed: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *keys))


def read_draws(model: Any) -> tuple[int, int]:
    """A model's seed, and the number of calls that have drawn from its own stream."""
    state = vars(model)
    seed = check_int("_seed", state.get("_seed"), 0, 2**64 - 1)
    return seed, check_int("_n_draws", state.get("_n_draws"), 0, MOST_COUNT)


def next_seed(model: Any, random_state: Any) -> int:
    """The seed of a call that draws. None moves the model's own stream on."""
    if random_state is not None:
        return draw_seed(random_state)
    seed, n_draws = read_draws(model)
    model._n_draws = n_draws + 1
    return derive_seed(seed, DRAWS, model._n_draws)
