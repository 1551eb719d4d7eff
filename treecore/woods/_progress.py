"""What the training of a Boltzmann forest carries over from one call to the next."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import logit

from treecore._core.estimator import expect_array
from treecore._core.options import check_int
from treecore.woods._parameters import FLOATS, Parameters, is_within

MOST_COUNT = 2**62
# Means are smoothed as if they came from at most this many rows.
_MOST_TRUSTED_ROWS = 1000


@dataclass(frozen=True)
class Progress:
    """What ``partial_fit`` continues from. An estimator holds each field as ``_<field>``.

    ``chains`` holds the hidden states of PCD. ``moments`` holds Adam's mean and mean square of the
    gradient, each as the weights by unit, the hidden biases and the visible biases, end to end.
    """

    seed: int
    n_updates: int
    n_rows_seen: int
    feature_means: np.ndarray
    chains: np.ndarray | None = None
    moments: np.ndarray | None = None

    @classmethod
    def of(cls, model: Any, parameters: Parameters) -> "Progress":
        state = vars(model)
        n_units, n_features = parameters.weights.shape
        means = expect_array("_feature_means", state.get("_feature_means"), FLOATS, (n_features,))
        # Rounding can take a running mean slightly outside [0, 1].
        if not is_within(means - 0.5, 0.51):
            raise ValueError("_feature_means must hold values in [0, 1].")
        chains, moments = state.get("_chains"), state.get("_moments")
        if chains is not None:
            chains = expect_array("_chains", chains, np.int8, (None, n_units))
            if not is_within(chains, 1):
                raise ValueError("_chains must hold only -1, 0 and 1.")
        if moments is not None:
            size = sum(array.size for array in parameters.arrays)
            moments = expect_array("_moments", moments, FLOATS, (2, size))
            if not (is_within(moments, parameters.limit) and moments[1].min() >= 0):
                raise ValueError("_moments must be finite, and its second row not negative.")
        return cls(
            check_int("_seed", state.get("_seed"), 0, 2**64 - 1),
            check_int("_n_updates", state.get("_n_updates"), 0, MOST_COUNT),
            check_int("_n_rows_seen", state.get("_n_rows_seen"), 0, MOST_COUNT),
            means,
            chains,
            moments,
        )

    def attributes(self) -> dict[str, Any]:
        return {f"_{field.name}": getattr(self, field.name) for field in fields(self)}

    @property
    def base_logits(self) -> np.ndarray:
        """Those of independent bits with the smoothed means of the training rows."""
        n_rows = min(self.n_rows_seen, _MOST_TRUSTED_ROWS)
        means = self.feature_means.astype(np.float64).clip(0, 1)
        return logit((n_rows * means + 1) / (n_rows + 2))
