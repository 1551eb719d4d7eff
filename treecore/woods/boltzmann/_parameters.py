"""The parameters of a forest and the progress of its training, checked for compiled code."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import logit

from treecore._core.estimator import expect_array
from treecore._core.options import check_int
from treecore._ext.woods._boltzmann import Forest
from treecore.woods._seeds import MOST_COUNT
from treecore.woods.boltzmann._topology import Topology

# The weights, the hidden biases and the visible biases.
Arrays = tuple[np.ndarray, ...]

FLOATS = (np.float32, np.float64)
# Features copied at a time, so that the rows which a transposing copy writes stay in cache.
_COPIED_FEATURES = 64
# Means are smoothed as if they came from at most this many rows.
_MOST_TRUSTED_ROWS = 1000


@dataclass(frozen=True)
class Parameters:
    """``weights`` has a row for each unit. The arrays may be the user's: never write to them."""

    topology: Topology
    weights: np.ndarray
    hidden_bias: np.ndarray
    visible_bias: np.ndarray

    @classmethod
    def of(cls, model: Any) -> "Parameters":
        """Read an estimator's attributes as they are now: users may assign or edit them."""
        state = vars(model)
        topology = Topology.of(model)
        n_features = check_int("n_features_in_", state.get("n_features_in_"), 1)
        shapes = {
            "components_": (topology.n_units, n_features),
            "intercept_hidden_": (topology.n_units,),
            "intercept_visible_": (n_features,),
        }
        arrays = [expect_array(name, state.get(name), FLOATS, shapes[name]) for name in shapes]
        parameters = cls(topology, *arrays)
        for name, array in zip(shapes, arrays, strict=True):
            if not is_within(array, parameters.limit):
                raise ValueError(
                    f"{name} must hold finite numbers of size at most {parameters.limit:.3g}, got "
                    f"{np.abs(array).max():.3g}."
                )
        return parameters

    def attributes(self) -> dict[str, Any]:
        names = ("components_", "intercept_hidden_", "intercept_visible_")
        return dict(zip(names, self.arrays, strict=True)) | self.topology.attributes()

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.weights, self.hidden_bias, self.visible_bias

    @property
    def n_features(self) -> int:
        return self.weights.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    @property
    def limit(self) -> float:
        """While no parameter is larger, no difference of two energies overflows."""
        return float(np.finfo(self.dtype).max) / (4 * self.size)

    def pack(self, dtype: Any) -> Forest:
        """A copy in the layout of compiled code."""
        forest = Forest(self.topology.owner, self.topology.opposite, self.n_features, dtype)
        copy_arrays(self.arrays, forest.split(forest.parameters))
        return forest

    def unpack(self, forest: Forest, learning_rate: float) -> "Parameters":
        """What a packed copy of these parameters has been trained into."""
        arrays = tuple(np.empty(array.shape, self.dtype) for array in self.arrays)
        copy_arrays(forest.split(forest.parameters), arrays)
        if not all(is_within(array, self.limit) for array in arrays):
            raise ValueError(
                f"Training overflowed at learning_rate={learning_rate:g}. Lower that rate."
            )
        return Parameters(self.topology, *arrays)


def is_within(array: np.ndarray, limit: float) -> bool:
    """Whether every entry is a number of size at most ``limit``."""
    return not array.size or -limit <= float(array.min()) <= float(array.max()) <= limit


def copy_arrays(sources: Arrays, targets: Arrays) -> None:
    """Copy weights and both biases into or out of the packed layout."""
    for first in range(0, sources[0].shape[1], _COPIED_FEATURES):
        block = np.s_[:, first : first + _COPIED_FEATURES]
        targets[0][block] = sources[0][block]
    for source, target in zip(sources[1:], targets[1:], strict=True):
        target[:] = source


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
            moments = expect_array("_moments", moments, FLOATS, (2, parameters.size))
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
