"""Layers of Boltzmann forests and Reconstruction Trees, each trained on the output of the last."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from treecore._core.docs import documented
from treecore._core.estimator import Transformer, atomic, finite_array, with_options
from treecore._core.options import bad_option, check_flag, draw_seed, is_auto
from treecore._core.row_order import check_order
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import (
    Encoder,
    Matrix,
    Schema,
    TableEstimator,
    as_table,
    check_columns,
    column_labels,
    densify,
    far_rows,
    find_bulk,
    is_finite,
    learn_table,
    names_of,
    read_table,
    record_columns,
    record_numeric,
    select_rows,
)
from treecore._core.targets import read_weights, scale_weights
from treecore._core.threads import count_threads
from treecore._core.training import (
    History,
    hold_out,
    read_fraction,
    read_patience,
    reading_validation,
)
from treecore._ext.woods._boltzmann import Rows
from treecore.woods._seeds import COPIES, LAYERS, derive_seed, generator_for
from treecore.woods.boltzmann._estimator import RestrictedBoltzmannForest
from treecore.woods.boltzmann._inference import (
    DTYPES,
    as_rows,
    is_in_unit_interval,
    read_rows,
    read_threshold,
)
from treecore.woods.reconstruction._estimator import ReconstructionTrees
from treecore.woods.table._estimator import TableBoltzmannForest

_KINDS = (RestrictedBoltzmannForest, TableBoltzmannForest, ReconstructionTrees)
_FEWEST_DEFAULT_TREES, _MOST_DEFAULT_TREES = 16, 100
_MOST_LEVELS = 100
# Rows are repeated in proportion to their weights, up to this many times as many in all.
_MOST_COPIES = 2
_DEFAULT_LAYER: dict[str, Any] = {
    "depth": 2,
    "method": "cd",
    "gibbs_steps": 1,
    "optimizer": "adam",
    "learning_rate": 0.01,
    "rate_decay": "linear",
    "n_epochs": 10,
}


@with_options
class Stack(TableEstimator):
    """What all stacks share.

    Any first layer but a plain forest of bits reads the table itself. Otherwise ``_encoder``
    turns it into numbers, and ``_input_range``, if it is not None, holds their lows and half spans.
    """

    layers: Any = field(default=None, kw_only=False)
    categorical_features: Any = "auto"
    n_iter_no_change: int | None = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    def _fit_layers(
        self,
        X: Any,
        weights: np.ndarray | None,
        X_val: Any,
        seed: int,
        patience: float | None,
        y: np.ndarray | None = None,
    ) -> list[list[Any]]:
        """Train greedily. Returns each layer's input for X, and then for ``X_val`` if there is one.

        With a ``patience`` the layers validate on ``X_val``, and keep their own if it is infinite.
        A regression's ``y`` tells which far cells are real.
        """
        verbose = check_flag("verbose", self.verbose)
        count_threads(self.n_jobs)
        layers = None if self.layers is None else self._given_layers()
        self._encoder: Encoder | None = None
        self._input_range: np.ndarray | None = None
        self._has_default_layers = layers is None
        if layers and not _is_own_forest(layers[0]):
            inputs = [[X] if X_val is None else [X, X_val]]
            if not is_auto(self.categorical_features):
                layers[0].set_params(categorical_features=self.categorical_features)
        else:
            layers, matrix = self._learn_input(X, weights, layers, y)
            with reading_validation():
                inputs = [[matrix] if X_val is None else [matrix, self._read(X_val, layers[0])]]
        for index, layer in enumerate(layers):
            if index:
                inputs.append(layer_outputs(layers[index - 1], inputs[-1]))
            if layer.random_state is None:
                layer.random_state = derive_seed(seed, LAYERS, index)
            layer.n_jobs = self.n_jobs if layer.n_jobs is None else layer.n_jobs
            layer.verbose = layer.verbose or verbose
            if patience is not None and patience < np.inf:
                layer.n_iter_no_change = patience
            held = None if patience is None or X_val is None else inputs[-1][1]
            _fit_layer(layer, inputs[-1][0], weights, held, generator_for(seed, COPIES, index))
        if self._encoder is None:
            record_columns(self, names_of(column_labels(X)), layers[0].n_features_in_)
        self.layers_ = layers
        return inputs

    def _learn_input(
        self, X: Any, weights: np.ndarray | None, layers: list[Any] | None, y: np.ndarray | None
    ) -> tuple[list[Any], Matrix]:
        """The layers, and the input of the first, which is a forest."""
        matrix, schema = learn_table(X, self.categorical_features, dtypes=DTYPES)
        record_columns(self, schema.names, schema.n_columns)
        threshold = read_threshold(layers[0].binarize) if layers else None
        scales, had_far = self._scales(schema, layers and layers[0]), False
        if scales and not is_in_unit_interval(matrix):
            matrix, had_far = _clip_far_cells(matrix, schema, weights, y)
        encoder = self._encoder = _learn_encoder(matrix, schema, weights, threshold)
        names = schema.names if layers else None
        if schema.names and encoder.is_indicator.any():
            names = tuple(encoder.feature_names())
        if layers is None:
            most = min(max(encoder.n_features, _FEWEST_DEFAULT_TREES), _MOST_DEFAULT_TREES)
            layers = [
                RestrictedBoltzmannForest(n_trees=n, **_DEFAULT_LAYER) for n in (most, most // 2)
            ]
        record_numeric(layers[0], Schema(encoder.n_features, names, is_known=False))
        matrix = _encode(encoder, matrix)
        if had_far or (scales and not is_in_unit_interval(matrix)):
            dense = densify(matrix)
            low, high = dense.min(axis=0).astype(float), dense.max(axis=0).astype(float)
            self._input_range = np.array([low, high / 2 - low / 2])
            matrix = self._rescale(dense)
        return layers, matrix

    def _given_layers(self) -> list[Any]:
        if not _are_layers(self.layers):
            expected = "None, or a list of " + ", ".join(kind.__name__ for kind in _KINDS)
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
        X = self._read(X, self.layers_[0])
        for layer in self.layers_:
            X = _output(layer, X)
        return X

    def _read(self, X: Any, first: Any) -> Any:
        """New rows as the input of the first layer."""
        if (encoder := self._encoder) is None:
            return X
        matrix = _encode(encoder, read_table(X, encoder.schema, type(self).__name__, dtypes=DTYPES))
        if self._input_range is not None:
            return self._rescale(densify(matrix))
        if self._scales(encoder.schema, first) and not is_in_unit_interval(matrix):
            return densify(matrix).clip(0, 1)
        return matrix

    def _scales(self, schema: Schema, first: Any) -> bool:
        """A given forest takes a table of numbers as it is, and so does one with a threshold."""
        return self._has_default_layers or (not schema.is_numeric and first.binarize is None)

    def _rescale(self, matrix: np.ndarray) -> np.ndarray:
        low, half_span = np.asarray(self._input_range)
        with np.errstate(over="ignore", under="ignore"):
            scaled = (matrix / np.float64(2) - low / 2) / np.where(half_span > 0, half_span, np.inf)
            dtype = np.float32 if matrix.dtype == np.float32 else np.float64
            return scaled.clip(0, 1).astype(dtype, copy=False)

    def _check_layers(self) -> int:
        """Returns the number of features that the last layer gives."""
        width, state = check_columns(self), vars(self)
        if not _are_layers(state.get("layers_")):
            raise ValueError("layers_ must be a list of fitted layers.")
        check_flag("_has_default_layers", state.get("_has_default_layers"))
        encoder = state.get("_encoder", ())
        if _is_own_forest(self.layers_[0]):
            if not (isinstance(encoder, Encoder) and encoder.schema.n_columns == width):
                raise ValueError("_encoder does not agree with n_features_in_.")
            width = encoder.n_features
        elif encoder is not None:
            raise ValueError("_encoder must be None under a first layer that reads the table.")
        if state.get("_input_range", ()) is not None:
            finite_array(self, "_input_range", (2, width))
        for layer in self.layers_:
            if vars(layer).get("n_features_in_") != width:
                raise ValueError("Each of layers_ must be fitted on the output of the one before.")
            width = layer._n_features_out
        return width

    def _check_state(self) -> None:
        self._check_layers()
        for layer in self.layers_:
            layer._check_state()


@migration("DeepWoods", "DeepWoodsClassifier", "DeepWoodsRegressor", to=2)
def _add_encoder(record: Record) -> None:
    """The first forest's running means stand in for those of the columns."""
    state = record["attributes"]
    if "layers_" in state:
        first, state["_encoder"] = state["layers_"][0], None
        if _is_own_forest(first):
            means = first._feature_means.astype(np.float64).clip(0, 1)
            if state["_input_range"] is not None:
                low, half_span = state["_input_range"]
                means = low + half_span * means + half_span * means
            elif first.binarize is not None:
                means += first.binarize - 0.5
            schema = Schema(len(means), state.get("feature_names_in_"), is_known=False)
            state["_encoder"] = Encoder.of_numbers(schema, means)


@migration("DeepWoods", "DeepWoodsClassifier", "DeepWoodsRegressor", to=3)
def _note_default_layers(record: Record) -> None:
    if "layers_" in (state := record["attributes"]):
        state["_has_default_layers"] = record["params"].get("layers") is None


def drop_weightless(X: Any, sample_weight: Any) -> tuple[Any, Any, np.ndarray | None]:
    """The rows of X that have weight, their index, and their weights unless those are all equal."""
    if sample_weight is None:
        return X, slice(None), None
    weights = scale_weights(read_weights(sample_weight, as_table(X).shape[0]))[0]
    if weights is None or weights.all():
        return X, slice(None), weights
    rows = np.flatnonzero(weights)
    return select_rows(X, rows), rows, scale_weights(weights[rows])[0]


def _is_own_forest(layer: Any) -> bool:
    """Such a layer is handed checked rows. Any other is used through its public methods."""
    return type(layer) is RestrictedBoltzmannForest


def layer_rows(layer: Any, X: Any) -> Rows:
    return as_rows(layer, X) if _is_own_forest(layer) else read_rows(layer, X, reset=False)


def layer_outputs(layer: Any, inputs: list[Any]) -> list[Any]:
    """For the training rows, and then the validation rows if there are any."""
    outputs = [_output(layer, inputs[0])]
    with reading_validation():
        return outputs + [_output(layer, X) for X in inputs[1:]]


def _output(layer: Any, X: Any) -> Matrix:
    """An array or a sparse matrix, whatever scikit-learn's global setting asks for."""
    if _is_own_forest(layer):
        return layer._inference().probabilities(as_rows(layer, X), layer._output())
    with config_context(transform_output="default"):
        return layer.transform(X)


def _fit_layer(
    layer: Any, X: Any, weights: np.ndarray | None, X_val: Any, generator: np.random.Generator
) -> None:
    if isinstance(layer, TableBoltzmannForest):
        # Below 1, weights never count as rows.
        layer.fit(X, sample_weight=None if weights is None else weights / 2, X_val=X_val)
        return
    if weights is not None:
        rows = np.arange(len(weights))
        share = layer._held_share() if hasattr(layer, "_held_share") else read_fraction(layer)
        if X_val is None and share is not None:
            # Held out first, or copies of one row would fall on both sides.
            rows, held = hold_out(len(rows), share, generator)
            X_val = select_rows(X, held.repeat(_count_copies(weights[held], generator)))
        X = select_rows(X, rows.repeat(_count_copies(weights[rows], generator)))
    if not _is_own_forest(layer):
        layer.fit(X, **({} if X_val is None else {"X_val": X_val}))
        return
    if not hasattr(layer, "n_features_in_"):
        record_numeric(layer, Schema(X.shape[1]))
    layer._fit_rows(as_rows(layer, X), None if X_val is None else as_rows(layer, X_val, "X_val"))


def _count_copies(weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Systematic resampling: each count is its weight's due, rounded up or down without bias."""
    unit = max(weights.min(), weights.mean() / _MOST_COPIES)
    ends = np.floor(np.cumsum(weights / unit) + generator.random())
    return np.diff(ends, prepend=0).astype(np.intp)


def _clip_far_cells(
    matrix: Matrix, schema: Schema, weights: np.ndarray | None, y: np.ndarray | None
) -> tuple[Matrix, bool]:
    """Moves them to the ends of the rest, as `_rescale` does later. Tells whether there were any.

    They are not made missing: to a forest, an indicator of that is as large as the column itself.
    """
    dense = densify(matrix)
    bulk = find_bulk(dense, schema, weights)
    if y is not None:
        bulk = bulk.taking_in(dense[far_rows(y, weights)])
    if not bulk.has_far.any():
        return matrix, False
    clipped = np.where(bulk.is_far(dense), dense.clip(bulk.low, bulk.high), dense)
    return clipped.astype(dense.dtype), True


def _learn_encoder(
    matrix: Matrix, schema: Schema, weights: np.ndarray | None, threshold: float | None
) -> Encoder:
    weights = np.ones(matrix.shape[0]) if weights is None else weights
    if schema.is_numeric and is_finite(matrix):
        shares = weights / weights.sum()
        means = shares @ matrix if sparse.issparse(matrix) else np.einsum("i,ij->j", shares, matrix)
        # Rounding must not take a mean out of [0, 1], or beyond the finite numbers.
        return Encoder.of_numbers(schema, np.minimum(np.nan_to_num(means), matrix.max()))
    encoder = Encoder.learn(densify(matrix), schema, weights, None, _MOST_LEVELS)
    if threshold is None:
        return encoder
    # Indicators are moved to either side of the threshold, so that they pass it unchanged.
    return replace(encoder, offset=encoder.is_indicator * (0.5 - threshold))


def _encode(encoder: Encoder, matrix: Matrix) -> Matrix:
    """Complete numbers stay as they are: sparse, or in bytes."""
    if not encoder.is_indicator.any() and is_finite(matrix):
        return matrix
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    return encoder.transform(matrix).astype(dtype, copy=False)


def _are_layers(layers: Any) -> bool:
    is_list = isinstance(layers, list | tuple) and len(layers) > 0
    return is_list and all(isinstance(layer, _KINDS) for layer in layers)


@stored_as("treecore.DeepWoods")
@documented()
class DeepWoods(Transformer, Stack):
    """A stack of layers, each trained without labels on the output of the one before.

    An upper Boltzmann forest takes its inputs as the means of independent bits, so the stack is a
    learner of features and has no likelihood.

    X is any table that the trees take. A first `TableBoltzmannForest` or `ReconstructionTrees`
    reads it as it is. For a first forest of bits, each level of a category becomes an indicator,
    and a missing cell or an unseen level becomes the training mean. A column with gaps in training
    also gets an indicator of them.

    Parameters
    ----------
    layers : list of estimators, or None, default=None
        Each is a `RestrictedBoltzmannForest`, a `TableBoltzmannForest` or `ReconstructionTrees`.
        They are cloned, and take the stack's ``random_state``, ``n_jobs`` and ``verbose`` where
        they have none. None is two Boltzmann forests of depth 2: one with a tree for each feature
        (from 16 to 100), and one with half as many. It scales each column of X to [0, 1] if X is
        not in that range. So does a given first forest without ``binarize``, if X has categories
        or dates. Far cells, such as 999999 among ages, then count as the end of the range.
    {categorical}
    n_iter_no_change : int or None, default=None
        The patience of every layer that validates. None leaves each layer its own.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the layers.
    {running}

    Attributes
    ----------
    layers_ : list
        The fitted layers.
    history_ : list
        The ``history_`` of each layer.
    {features_in}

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

    @atomic
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train the layers, from the bottom up. ``y`` and ``y_val`` are ignored.

        Each layer validates on ``X_val``, as the layers below it encode that. A row of weight 0 is
        left out. The others are repeated in proportion to their weights, to at most twice as many
        rows, with fractions of a row rounded at random. A table's forest takes their ratios.
        """
        check_order(X, sample_weight=sample_weight)
        X, _, weights = drop_weightless(X, sample_weight)
        self._fit_layers(X, weights, X_val, draw_seed(self.random_state), read_patience(self))
        return self

    @property
    def history_(self) -> list[History | None]:
        check_is_fitted(self)
        return [layer.history_ for layer in self.layers_]

    def transform(self, X: Any) -> Any:
        """The output of the last layer."""
        return self._features(X)

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return self._check_layers()
