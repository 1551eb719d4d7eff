"""Layers of Boltzmann forests and Reconstruction Trees, each trained on the output of the last."""

from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from treecore._core.estimator import Estimator, atomic, expect_array
from treecore._core.options import bad_option, check_flag, draw_seed
from treecore._core.state import stored_as
from treecore._core.tables import check_columns, column_names, densify, record_columns
from treecore._core.threads import count_threads
from treecore.woods._seeds import LAYERS, derive_seed
from treecore.woods.boltzmann import RestrictedBoltzmannForest, is_in_unit_interval, read_numbers
from treecore.woods.reconstruction import ReconstructionTrees

_KINDS = (RestrictedBoltzmannForest, ReconstructionTrees)
_FEWEST_DEFAULT_TREES, _MOST_DEFAULT_TREES = 16, 100
_DEFAULT_LAYER: dict[str, Any] = {
    "depth": 2,
    "method": "cd",
    "gibbs_steps": 1,
    "optimizer": "adam",
    "learning_rate": 0.01,
    "rate_decay": "linear",
    "n_epochs": 10,
}


class Stack(Estimator):
    """What all stacks share. ``_input_range`` is None, or the columns' lows and half spans."""

    layers: Any
    random_state: Any
    n_jobs: int | None
    verbose: bool
    layers_: list[Any]
    n_features_in_: int
    _input_range: np.ndarray | None

    def _fit_layers(self, X: Any, seed: int) -> list[Any]:
        """Train greedily. Returns the input of each layer."""
        verbose = check_flag("verbose", self.verbose)
        count_threads(self.n_jobs)
        self._input_range = None
        if self.layers is None:
            X = read_numbers(self, X, reset=True)
            if not is_in_unit_interval(X):
                dense = densify(X)
                low, high = dense.min(axis=0).astype(float), dense.max(axis=0).astype(float)
                self._input_range = np.array([low, high / 2 - low / 2])
                X = self._rescale(dense)
        layers, inputs = self._new_layers(), [X]
        for index, layer in enumerate(layers):
            if index:
                inputs.append(plain_output(layers[index - 1], inputs[-1]))
            if layer.random_state is None:
                layer.random_state = derive_seed(seed, LAYERS, index)
            layer.n_jobs = self.n_jobs if layer.n_jobs is None else layer.n_jobs
            layer.verbose = layer.verbose or verbose
            layer.fit(inputs[-1])
        if self.layers is not None:
            record_columns(self, column_names(X), layers[0].n_features_in_)
        self.layers_ = layers
        return inputs

    def _new_layers(self) -> list[Any]:
        if self.layers is None:
            most = min(max(self.n_features_in_, _FEWEST_DEFAULT_TREES), _MOST_DEFAULT_TREES)
            return [
                RestrictedBoltzmannForest(n_trees=n, **_DEFAULT_LAYER) for n in (most, most // 2)
            ]
        if not _are_layers(self.layers):
            expected = "None, or a list of RestrictedBoltzmannForest and ReconstructionTrees"
            raise bad_option("layers", self.layers, expected)
        for index, (lower, upper) in enumerate(zip(self.layers, self.layers[1:], strict=False)):
            is_negative = getattr(lower, "units", "") == "signed" and lower.output == "marginals"
            if is_negative and getattr(upper, "binarize", 0) is None:
                raise ValueError(
                    f"layers[{index}] has signed units, whose marginals can be negative, and the "
                    "next layer needs values in [0, 1]. Give it output='reach' or 'clusters'."
                )
        # Built anew from their options, so that no wish for data frames comes between layers.
        return [type(layer)(**clone(layer).get_params()) for layer in self.layers]

    def _features(self, X: Any) -> Any:
        check_is_fitted(self)
        self._check_layers()
        if self._reads_for_layers():
            X = read_numbers(self, X, reset=False)
            if self._input_range is not None:
                X = self._rescale(densify(X))
            elif not is_in_unit_interval(X):
                X = densify(X).clip(0, 1)
        for layer in self.layers_:
            X = plain_output(layer, X)
        return X

    def _reads_for_layers(self) -> bool:
        return self.layers is None or self._input_range is not None

    def _rescale(self, matrix: np.ndarray) -> np.ndarray:
        low, half_span = np.asarray(self._input_range)
        with np.errstate(over="ignore", under="ignore"):
            scaled = (matrix / np.float64(2) - low / 2) / np.where(half_span > 0, half_span, np.inf)
            dtype = np.float32 if matrix.dtype == np.float32 else np.float64
            return scaled.clip(0, 1).astype(dtype, copy=False)

    def _check_layers(self) -> int:
        """Returns the number of features that the last layer gives."""
        width, state = check_columns(self), vars(self)
        if (bounds := state.get("_input_range", ())) is not None:
            bounds = expect_array("_input_range", bounds, np.float64, (2, width))
            if not np.isfinite(bounds).all():
                raise ValueError("_input_range must be finite.")
        if not _are_layers(state.get("layers_")):
            raise ValueError("layers_ must be a list of fitted layers.")
        for layer in self.layers_:
            if vars(layer).get("n_features_in_") != width:
                raise ValueError("Each of layers_ must be fitted on the output of the one before.")
            width = layer._n_features_out
        return width

    def _check_state(self) -> None:
        self._check_layers()
        for layer in self.layers_:
            layer._check_state()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if _are_layers(self.layers):
            tags.input_tags.allow_nan = get_tags(self.layers[0]).input_tags.allow_nan
        return tags


def _are_layers(layers: Any) -> bool:
    is_list = isinstance(layers, list | tuple) and len(layers) > 0
    return is_list and all(isinstance(layer, _KINDS) for layer in layers)


def plain_output(layer: Any, X: Any) -> Any:
    """An array or a sparse matrix, whatever scikit-learn's global setting asks for."""
    with config_context(transform_output="default"):
        return layer.transform(X)


@stored_as("treecore.DeepWoods")
class DeepWoods(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Stack):
    """A stack of layers, each trained without labels on the output of the one before.

    An upper Boltzmann forest takes its inputs as the means of independent bits, so the stack is a
    learner of features and has no likelihood.

    Parameters
    ----------
    layers : list of RestrictedBoltzmannForest and ReconstructionTrees, or None, default=None
        They are cloned, and take the stack's ``random_state``, ``n_jobs`` and ``verbose`` where
        they have none. None is two Boltzmann forests of depth 2: one with a tree for each feature
        (from 16 to 100), and one with half as many. It scales each column of X to [0, 1] if X is
        not in that range.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the layers. Results do not depend on ``n_jobs``.
    n_jobs : int or None, default=None
        The number of threads. None means all that the process may use.
    verbose : bool, default=False
        Whether `fit` shows progress bars.

    Attributes
    ----------
    layers_ : list
        The fitted layers.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had them.

    References
    ----------
    Bengio, Turian and Larochelle. Deep Woods (poster).

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from treecore.woods import DeepWoods, ReconstructionTrees, RestrictedBoltzmannForest
    >>> layers = [ReconstructionTrees(n_trees=10), RestrictedBoltzmannForest(n_epochs=5)]
    >>> DeepWoods(layers, random_state=0).fit_transform(load_digits().data).shape
    (1797, 60)
    """

    def __init__(
        self,
        layers: Any = None,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._set_options(locals())

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the layers, from the bottom up. ``y`` is ignored."""
        self._fit_layers(X, draw_seed(self.random_state))
        return self

    def transform(self, X: Any) -> Any:
        """The output of the last layer."""
        return self._features(X)

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return self._check_layers()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
