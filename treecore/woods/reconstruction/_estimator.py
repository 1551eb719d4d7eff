"""The Reconstruction Trees estimator."""

from functools import partial
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from treecore._core.docs import documented
from treecore._core.estimator import Transformer, atomic, expect_array, finite_array, with_options
from treecore._core.jobs import Job
from treecore._core.memory import blocks, check_memory
from treecore._core.options import check_choice, check_flag, draw_seed
from treecore._core.row_order import check_order
from treecore._core.state import Record, migration, stored_as
from treecore._core.tables import (
    Encoder,
    Matrix,
    Schema,
    SchemaEstimator,
    check_columns,
    check_fences,
    count_features,
    densify,
    learn_table,
    measure_columns,
    read_table,
)
from treecore._core.targets import as_array
from treecore._core.training import check_history, hold_out, read_fraction, reading_validation
from treecore._ext.woods._reconstruction import write_paths
from treecore.tree import Tree, arrays_of, find_leaves, sum_values
from treecore.woods._seeds import HOLDOUT, generator_for
from treecore.woods.reconstruction._boosting import HISTORY, Booster, Sample
from treecore.woods.reconstruction._growing import Loss
from treecore.woods.reconstruction._targets import check_targets, dense_targets, learn_fences

_CELLS_AT_ONCE = 2**21


@stored_as("treecore.ReconstructionTrees")
@documented()
@with_options
class ReconstructionTrees(Transformer, SchemaEstimator):
    """Boosted trees that reconstruct their input. A row's code is one bit for each node.

    Output j is predicted by ``intercept_[j]`` plus the values of the row's leaves, through the
    logistic function for log-loss. Training lowers the summed loss plus ``l1_penalty`` times the
    summed sizes of the values. The loss is not a likelihood: a split on a bit reconstructs it.

    X is any table that the trees take. A missing cell has no loss, and is routed as in CART. A
    split on a category parts one level from the rest. If what is reconstructed has a category or a
    date, the outputs are its encoding: an indicator for each level, and for squared error the other
    columns standardised. `reconstruct` turns those back into the columns' own terms. Far cells,
    such as 999999 among ages, are not reconstructed: they count as missing.

    Parameters
    ----------
    n_trees : int, default=100
        The most trees. Training ends sooner if no split helps.
    max_depth : int, default=5
        The most splits from a root to a leaf.
    loss : {"auto", "log_loss", "squared_error"}, default="auto"
        "auto" is log-loss if all targets are in [0, 1]. For squared error, the penalties take the
        targets' root mean square deviation as their unit.
    rule : {"newton", "steepest"}, default="newton"
        With G and H a node's summed first and second derivatives for each output, and
        ``e = max(|G| - l1_penalty, 0)``, a node scores the sum of ``e ** 2 / (H + l2_penalty) / 2``
        or of ``e``. The split that raises the score most is taken.
    learning_rate : float, default=0.2
        The share of Newton's step that a leaf takes. It is halved if the objective would rise.
    l1_penalty : float, default=1.0
        Gradients that sum to less than this give no value, so the values are sparse.
    min_l1_penalty : float or None, default=None
        Whenever a tree gains under 0.1% of the loss, the penalty falls by a tenth, down to this.
    l2_penalty : float, default=1.0
        Added to the second derivatives.
    min_samples_leaf : int, default=5
        The fewest rows in a leaf.
    max_bins : int, default=64
        Features with more distinct values are cut at quantiles only, and of a category's levels
        only this many are told apart: the commonest. At most 255.
    {categorical}
    sketch_size : int or None, default=16
        Cuts are ranked on this many combinations of the gradients. None, or at least the number of
        outputs, searches exactly, at a cost that grows with that number.
    n_candidates : int, default=16
        How many of the best-ranked cuts of each node are then scored exactly.
    validation_fraction : float or None, default=None
        The share of rows that `fit` holds out if it gets no ``X_val``.
    n_iter_no_change : int or None, default=10
        With validation, training ends after this many trees without a new lowest loss.
    sparse_output : bool, default=True
        Whether `transform` gives a CSR matrix or an array.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sketches and the held-out rows.
    {running}

    Attributes
    ----------
    trees_ : list of Tree
        The columns of the code are their nodes: tree after tree, each in preorder.
    components_ : sparse matrix of shape (n_nodes, n_outputs)
        The value of each node, which is 0 but at the leaves.
    intercept_ : ndarray of shape (n_outputs,)
        The means, or the logits of the smoothed means.
    output_names_ : list of str, or None
        What each output is, such as "job=nurse". None if they are the reconstructed columns.
    categories_ : dict of int to tuple
        The levels of each category column of X. The trees know a level by its place here.
    loss_ : str
        The loss that was used.
    split_features_ : ndarray
        The indices of the features that some node tests, in rising order.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the splits' gains.
    history_ : dict of ndarray
        After each tree that was grown: ``n_trees``, the loss per row ``train``, the penalised
        ``objective``, the ``l1_penalty`` and, with validation, ``validation``.
    {features_in}

    References
    ----------
    Bengio, Turian and Larochelle. Deep Woods (poster). The model and the steepest rule are theirs;
    the Newton rule, the sketch and values at the leaves alone are not taken from that work.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from treecore.woods import ReconstructionTrees
    >>> X = load_digits().data / 16
    >>> model = ReconstructionTrees(n_trees=40, random_state=0).fit(X[:1500])
    >>> codes = model.transform(X[1500:])
    >>> codes.shape[0], model.inverse_transform(codes).shape
    (297, (297, 64))
    """

    n_trees: int = 100
    max_depth: int = 5
    loss: str = "auto"
    rule: str = "newton"
    learning_rate: float = 0.2
    l1_penalty: float = 1.0
    min_l1_penalty: float | None = None
    l2_penalty: float = 1.0
    min_samples_leaf: int = 5
    max_bins: int = 64
    categorical_features: Any = "auto"
    sketch_size: int | None = 16
    n_candidates: int = 16
    validation_fraction: float | None = None
    n_iter_no_change: int | None = 10
    sparse_output: bool = True
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        targets: Any = None,
        X_val: Any = None,
        targets_val: Any = None,
    ) -> Self:
        """Grow trees that split on X, and reconstruct ``targets`` or else X. ``y`` is ignored.

        With ``X_val`` (and ``targets_val`` if there are targets), only the trees up to the lowest
        validation loss are kept.
        """
        booster, seed = Booster.of(self), draw_seed(self.random_state)
        fraction = read_fraction(self)
        choice = check_choice("loss", self.loss, ("auto", "log_loss", "squared_error"))
        check_flag("sparse_output", self.sparse_output)
        if (targets_val is not None) != (targets is not None and X_val is not None):
            raise ValueError("targets_val must be given if, and only if, targets and X_val are.")
        check_order(X, targets=targets)
        check_order(X_val, targets_val=targets_val)
        matrix, self._encoder = self._learn_table(X), None
        schema, n_rows = self._schema, matrix.shape[0]
        name = "X" if targets is None else "targets"
        table = X if targets is None else _as_columns(targets)
        cells, columns = (matrix, schema) if targets is None else learn_table(table)
        if columns.orders:
            # Ordered or not, a level is reconstructed through its indicator.
            cells, columns = learn_table(table, [*columns.levels, *columns.orders])
        booster.check_size(
            n_rows, *(count_features(one, booster.max_bins) for one in (schema, columns))
        )
        cells = dense_targets(name, cells, n_rows)
        self._fences, is_log = learn_fences(cells, columns, choice)
        cells = check_targets(name, cells, columns, self._fences, is_log=is_log)
        if not columns.is_numeric:
            scaling = None if is_log else "columns"
            measured = measure_columns(cells, columns, np.ones(n_rows))
            encoder = Encoder.of_columns(measured, columns, scaling, booster.max_bins)
            self._encoder = encoder.without_missing_indicators()
            cells = self._encoder.transform_known(cells)

        train, held = Sample(matrix, schema, cells), None
        if X_val is not None:
            with reading_validation():
                rows = read_table(X_val, schema, type(self).__name__)
            names = "X_val", "targets_val"
            wanted = self._read_targets(X_val, rows, targets_val, names, cells.shape[1], is_log)
            held = Sample(rows, schema, wanted)
        elif fraction is not None:
            parts = hold_out(n_rows, fraction, generator_for(seed, HOLDOUT))
            train, held = (Sample(matrix[part], schema, cells[part]) for part in parts)

        loss = Loss.suited_to(train.targets, is_log)
        self.trees_, self._gains, self.history_ = booster.run(train, held, loss, seed)
        self.intercept_, self.loss_ = loss.intercept, "log_loss" if is_log else "squared_error"
        return self

    def apply(self, X: Any) -> np.ndarray:
        """Each row's leaf in each tree, of shape (n_samples, n_trees)."""
        return self._leaves(self._read_table(X)).astype(np.intp)

    def transform(self, X: Any) -> Any:
        """A 1 for each node that a row passes, of shape (n_samples, n_nodes)."""
        matrix = self._read_table(X)
        is_narrow = getattr(X, "dtype", None) == np.float32
        dtype = np.float32 if is_narrow else np.float64
        codes = _node_bits(self.trees_, self._leaves(matrix), dtype, self.n_jobs)
        return codes if check_flag("sparse_output", self.sparse_output) else densify(codes)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The reconstruction from codes, dense or sparse, as `reconstruct` gives it."""
        loss, values = self._loss(), self.components_
        names = self.get_feature_names_out() if hasattr(X, "columns") else None
        codes = read_table(X, Schema(values.shape[0], names), f"{type(self).__name__}'s inverse")
        if not np.isfinite(codes.data if sparse.issparse(codes) else codes).all():
            raise ValueError("X must hold finite codes, as transform gives them.")
        n_rows, n_outputs = codes.shape[0], values.shape[1]
        check_memory(8 * n_rows * n_outputs, "The reconstruction", "Pass fewer rows at a time.")
        scores, step = np.empty((n_rows, n_outputs)), max(1, _CELLS_AT_ONCE // max(values.shape))
        for rows in blocks(n_rows, step):
            scores[rows] = (sparse.csr_matrix(codes[rows]) @ values).toarray()
        return self._decode(loss.predictions(scores))

    def reconstruct(self, X: Any) -> np.ndarray:
        """``inverse_transform(transform(X))``, without the codes. It fills in missing cells too.

        Returns
        -------
        ndarray of shape (n_samples, n_reconstructed_columns)
            float64, with dates as microseconds since 1970. With a category column it holds objects:
            the likeliest levels, floats in their columns' own units, and datetimes in UTC.
        """
        return self._decode(self._loss().predictions(self._scores(self._read_table(X))))

    def score(self, X: Any, y: Any = None, *, targets: Any = None) -> float:
        """Minus the loss of reconstruction per row. ``y`` is ignored."""
        matrix, loss = self._read_table(X), self._loss()
        check_order(X, targets=targets)
        names, n_outputs = ("X", "targets"), len(loss.intercept)
        wanted = self._read_targets(X, matrix, targets, names, n_outputs, loss.is_log)
        parts = blocks(len(wanted), max(1, _CELLS_AT_ONCE // wanted.shape[1]))
        total = sum(loss.total(self._scores(matrix[rows]), wanted[rows]) for rows in parts)
        return -total / len(wanted)

    @property
    def components_(self) -> Any:
        leaves = [arrays_of(tree).leaf_values() for tree in self._trees()]
        return sparse.csr_matrix(sparse.vstack(leaves))

    @property
    def output_names_(self) -> list[str] | None:
        check_is_fitted(self)
        return None if self._encoder is None else self._encoder.feature_names()

    @property
    def split_features_(self) -> np.ndarray:
        features = np.unique(np.concatenate([tree.feature for tree in self._trees()]))
        return features[features >= 0]

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._gains / (self._gains.sum() or 1)

    def _read_targets(
        self,
        X: Any,
        matrix: Matrix,
        targets: Any,
        names: tuple[str, str],
        n_outputs: int,
        is_log: bool,
    ) -> np.ndarray:
        """The outputs due for new rows: of ``targets``, or else of X. ``names`` are theirs."""
        name, encoder = names[targets is not None], self._encoder
        if targets is None and (encoder is None or encoder.schema is self._schema):
            cells, schema = matrix, self._schema
        elif encoder is None:
            cells, schema = learn_table(_as_columns(targets))
        else:
            table, schema = X if targets is None else _as_columns(targets), encoder.schema
            cells = read_table(table, schema, f"{type(self).__name__}'s reconstruction")
        cells = dense_targets(name, cells, matrix.shape[0])
        if encoder is None and schema.levels:
            raise ValueError(
                f"{name} has categories in {schema.describe(min(schema.levels))}, and the model "
                f"reconstructs numbers. Pass {names[1]} like those of fit."
            )
        if encoder is None and cells.shape[1] != n_outputs:
            raise ValueError(
                f"{names[1]} must have the {n_outputs} columns of fit, got {cells.shape[1]}."
            )
        cells = check_targets(name, cells, schema, self._fences, is_log=is_log)
        return cells if encoder is None else encoder.transform_known(cells)

    def _decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self._encoder is None else self._encoder.inverse_transform(outputs)

    def _loss(self) -> Loss:
        check_is_fitted(self)
        intercept = finite_array(self, "intercept_", (None,))
        name = check_choice("loss_", vars(self).get("loss_"), ("log_loss", "squared_error"))
        return Loss(name == "log_loss", intercept)

    def _trees(self) -> list[Tree]:
        n_outputs, trees = len(self._loss().intercept), vars(self).get("trees_")
        shape = self._schema.n_columns, n_outputs, 1
        if not (
            isinstance(trees, list)
            and trees
            and all(isinstance(tree, Tree) for tree in trees)
            and {(t.n_features, t.n_outputs, arrays_of(t).n_values) for t in trees} == {shape}
            and sum(tree.node_count for tree in trees) < 2**31
        ):
            raise ValueError(
                f"trees_ must be a list of Trees on {shape[0]} features, with a value for each of "
                f"the {shape[1]} entries of intercept_."
            )
        return trees

    def _leaves(self, matrix: Any) -> np.ndarray:
        return find_leaves(self._trees(), matrix, self.n_jobs)

    def _scores(self, matrix: Any) -> np.ndarray:
        return sum_values(self._trees(), matrix, len(self.intercept_), self.n_jobs)

    def _check_state(self) -> None:
        super()._check_state()
        n_features, state = check_columns(self), vars(self)
        self._trees()
        if (encoder := state.get("_encoder", ())) is not None and not (
            isinstance(encoder, Encoder) and encoder.n_features == len(self.intercept_)
        ):
            raise ValueError("_encoder must have a feature for each entry of intercept_.")
        columns = Schema(len(self.intercept_)) if encoder is None else encoder.schema
        check_fences("_fences", state.get("_fences", ()), columns)
        expect_array("_gains", state.get("_gains"), np.float64, (n_features,))
        check_history(state.get("history_"), HISTORY, HISTORY[:-1])

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return sum(tree.node_count for tree in self._trees())


@migration("ReconstructionTrees", to=2)
def _add_encoder(record: Record) -> None:
    if "trees_" in record["attributes"]:
        record["attributes"]["_encoder"] = None


@migration("ReconstructionTrees", to=3)
def _add_fences(record: Record) -> None:
    if "trees_" in record["attributes"]:
        record["attributes"]["_fences"] = None


def _as_columns(targets: Any) -> Any:
    if nw.dependencies.is_into_series(targets):
        return nw.from_native(targets, series_only=True).to_frame().to_native()
    shape = targets.shape if hasattr(targets, "shape") else np.shape(targets)
    return as_array(targets, "targets")[:, None] if len(shape) == 1 else targets


def _node_bits(trees: list[Tree], leaves: np.ndarray, dtype: Any, n_jobs: Any) -> Any:
    """A CSR matrix with a 1 for every node on the way to each row's leaves."""
    first_nodes = np.cumsum([0] + [tree.node_count for tree in trees]).astype(np.int32)
    parent = np.full(first_nodes[-1], -1, np.int32)
    indptr = np.zeros(len(leaves) + 1, np.int64)
    for tree, first, column in zip(trees, first_nodes, leaves.T, strict=False):
        parent[first + 1 : first + tree.node_count] = first + arrays_of(tree).parents()[1:]
        indptr[1:] += (arrays_of(tree).depths() + 1).take(column)
    n_bits = int(np.cumsum(indptr, out=indptr)[-1])
    check_memory(16 * n_bits, "The node bits", "Pass fewer rows at a time.")
    indices = np.empty(n_bits, np.int32)
    Job(n_bits, n_jobs).run(partial(write_paths, leaves, first_nodes, parent, indptr[1:], indices))
    shape = len(leaves), len(parent)
    return sparse.csr_matrix((np.ones(n_bits, dtype), indices, indptr), shape=shape)
