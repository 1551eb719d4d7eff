"""The Boltzmann forest of a table."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treecore._core.docs import documented
from treecore._core.estimator import Transformer, atomic, with_options
from treecore._core.jobs import Bar
from treecore._core.memory import check_memory
from treecore._core.options import (
    bad_option,
    check_choice,
    check_flag,
    check_int,
    draw_seed,
    is_auto,
)
from treecore._core.row_order import check_order
from treecore._core.state import stored_as
from treecore._core.tables import (
    Form,
    Schema,
    TableEstimator,
    as_table,
    check_columns,
    densify,
    fill_gaps,
    learn_table,
    read_table,
    record_columns,
    refuse_infinity,
    select_rows,
)
from treecore._core.targets import read_weights, scale_weights
from treecore._core.training import hold_out, read_fraction, read_patience, reading_validation
from treecore._ext.woods._boltzmann import GAP
from treecore.woods._seeds import DRAWS, HOLDOUT, SKETCH, generator_for, next_seed, read_draws
from treecore.woods.boltzmann._inference import allocate
from treecore.woods.boltzmann._topology import OUTPUTS
from treecore.woods.boltzmann._training import check_watched, train_watched
from treecore.woods.table._coding import ByColumn, Coding
from treecore.woods.table._density import Density, TableInference
from treecore.woods.table._levels import Levels
from treecore.woods.table._structure import learn_structure
from treecore.woods.table._training import (
    HISTORY,
    Plan,
    Sample,
    TableJudge,
    TableTraining,
    count_rows,
    warn_if_diverged,
)

_FEWEST_AUTO_BINS, _MOST_AUTO_BINS = 16, 48


@stored_as("treecore.TableBoltzmannForest")
@documented()
@with_options
class TableBoltzmannForest(Transformer, TableEstimator):
    """An exact density of any table: it scores rows, fills gaps and draws new rows.

    Each column is a softmax over its levels, or over bins of its numbers or dates. Columns depend
    on each other through the hidden trees of a `RestrictedBoltzmannForest`, and through a tree of
    couplings between them. Missing cells are summed out, in training and after it.

    Parameters
    ----------
    n_trees : int, default=2
        The number of hidden trees. ``n_trees * (depth + 1)`` is at most 20.
    depth : int or "auto", default="auto"
        Each tree has ``2 ** (depth + 1)`` clusters. "auto" gives it about the square root of the
        number of rows, as far as the sum over all hidden states stays quick.
    n_bins : int or "auto", default="auto"
        The most bins of a column of numbers or dates, up to 254. "auto" is from 16 to 48.
    couplings : {"auto", "tree"} or None, default="auto"
        "tree" couples the columns along their Chow-Liu tree. "auto" first joins related columns of
        few levels into groups, and leaves out the edges that gain nothing. With None, the columns
        are independent given the hidden state.
    {categorical}
    learning_rate : float or "auto", default="auto"
        Adam's rate, which falls to zero over the second half of the run.
    batch_size, n_epochs : int or "auto", default="auto"
        The rows of each update, and the passes over the rows.
    l2_penalty : float or "auto", default="auto"
        The mean log-likelihood loses this times half the sum of the squared coefficients of the
        hidden units' weights. "auto" rises with the columns and falls with the rows.
    validation_fraction : float or None, default=None
        The share of rows that `fit` holds out if it gets no ``X_val``. They still shape the bins.
    n_iter_no_change : int or None, default=30
        With validation, training winds down after this many checks without a new best.
    output : {"marginals", "reach", "clusters"}, default="marginals"
        What `transform` gives, as in `RestrictedBoltzmannForest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds training and `sample`.
    {running}

    Attributes
    ----------
    levels_ : dict of ndarray
        By a column's label or index: its levels, or the median training value of each of its bins.
    bin_edges_ : dict of ndarray
        The same for numbers and dates: the edges of their bins, each of which includes its upper
        one. Values beyond the outer edges count as the first or the last bin.
    history_ : dict of ndarray, or None
        For each check on validation rows: the ``epoch``, and the mean log-likelihoods ``train`` (of
        at most 500 rows) and ``validation``.
    best_epoch_ : int or None
        The check whose parameters were kept.
    {features_in}

    Notes
    -----
    Rows from `sample` carry no privacy guarantee: they can repeat real values, and whole real rows.

    The hidden side is that of Larochelle, Bengio and Turian (2010). The rest is not theirs.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from treecore.woods import TableBoltzmannForest
    >>> model = TableBoltzmannForest(random_state=0).fit(load_iris().data)
    >>> usual, odd = model.score_samples([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 1.5, 2.3]])
    >>> bool(usual > odd + 3)
    True
    >>> model.impute([[5.0, 3.4, 1.5, np.nan]])
    array([[5. , 3.4, 1.5, 0.2]])
    """

    n_trees: int = 2
    depth: int | str = "auto"
    n_bins: int | str = "auto"
    couplings: str | None = "auto"
    categorical_features: Any = "auto"
    learning_rate: float | str = "auto"
    batch_size: int | str = "auto"
    n_epochs: int | str = "auto"
    l2_penalty: float | str = "auto"
    validation_fraction: float | None = None
    n_iter_no_change: int | None = 30
    output: str = "marginals"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    @atomic
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None) -> Self:
        """Learn the density of the table X. ``y`` is ignored.

        Weights with a mean above 1 count as rows in a table of counts: one with a row for every ten
        combinations of its columns' values, or more. Otherwise only their ratios matter. A row of
        weight 0 is left out. With ``X_val``, the parameters that suit it best are kept.
        """
        seed, verbose = draw_seed(self.random_state), check_flag("verbose", self.verbose)
        fraction, patience, couplings = read_fraction(self), read_patience(self), self.couplings
        if not (isinstance(couplings, str | None) and couplings in ("auto", "tree", None)):
            raise bad_option("couplings", couplings, "'auto', 'tree' or None")
        self._output()
        matrix, weights = self._learn_columns(X, sample_weight)
        coding = self._coding
        sample = Sample(coding.encode(matrix, np.arange(matrix.shape[1])), weights)
        kept: Any = slice(None)
        held: tuple[np.ndarray, np.ndarray | None] | None = None
        if X_val is not None:
            with reading_validation():
                held = self._read(X_val), None
        elif fraction is not None:
            kept, rows = hold_out(len(matrix), fraction, generator_for(seed, HOLDOUT))
            sample, held = sample.take(kept), (matrix[rows], sample.take(rows).weights)

        shuffled = sample.codes[sample.draw(generator_for(seed, SKETCH))]
        structure = learn_structure(
            shuffled, coding.sizes, coding.is_ordered, couplings, self.n_jobs
        )
        sample = Sample(sample.codes.take(structure.columns, axis=1), sample.weights)
        plan = Plan.of(self, sample, structure)
        training = TableTraining(sample, structure, coding.is_ordered, plan, seed, self.n_jobs)
        n_epochs = plan.settings.n_epochs
        bar = Bar(verbose, n_epochs * sample.n_draws, "training", "row")
        if held is None:
            training.run(range(n_epochs), plan.settings.schedule, bar)
            self._density = training.checkpoint(n_epochs).density
            self.history_ = self.best_epoch_ = None
        else:
            others = Sample(coding.encode(held[0], structure.columns), held[1])
            parts = [
                (sample, coding.log_density(matrix[kept])),
                (others, coding.log_density(held[0])),
            ]
            best, _, self.history_ = train_watched(
                training, TableJudge(parts, self.n_jobs), patience, bar
            )
            self._density, self.best_epoch_ = best
        warn_if_diverged(self._density, sample, plan.settings.learning_rate, self.n_jobs)
        self._seed, self._n_draws = seed, 0
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The exact log-likelihood of each row's known cells, in nats. Anomalies score low.

        It is a probability in levels, and a density in numbers (in their own units), dates and
        durations (by the second). A value outside the training range or an unseen level gets a low,
        finite score. A missing cell costs nothing, so compare rows that have the same gaps.
        """
        inference, matrix = self._inference(), self._read(X)
        return inference.log_probabilities(self._encode(matrix)) + self._coding.log_density(matrix)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`. ``y`` is ignored."""
        scores = self.score_samples(X)
        check_order(X, sample_weight=sample_weight)
        weights = scale_weights(read_weights(sample_weight, len(scores)))[0]
        return float(np.average(scores, weights=weights))

    def conditional(self, X: Any, column: Any) -> np.ndarray:
        """The distribution of one column, given the other known cells of each row.

        Parameters
        ----------
        X : table
            It has all columns. What it holds in this one is ignored.
        column : str or int
            A label or an index.

        Returns
        -------
        ndarray of shape (n_samples, len(levels_[column]))
        """
        inference, index = self._inference(), self._coding.find(column)
        structure, own = self._density.structure, self._coding.columns[index]
        codes, place = self._encode(self._read(X)), structure.columns.tolist().index(index)
        codes[:, place] = GAP
        width = len(own.level) if isinstance(own, Levels) else int(structure.sizes[place])
        out = allocate(len(codes), width, np.float64)

        def keep(rows: np.ndarray, marginals: np.ndarray) -> None:
            found = structure.marginal(marginals, slice(None), place)
            out[rows] = own.spread(found) if isinstance(own, Levels) else found

        inference.marginals(codes, keep)
        return out

    def impute(self, X: Any, *, strategy: str = "median") -> Any:
        """A copy of X with each missing cell filled in, given the known cells of its row.

        Parameters
        ----------
        X : table
        strategy : {"median", "mean"}, default="median"
            What a number or date gets. The median has the least absolute error, and keeps whole
            numbers whole. The mean has the least squared error, and makes floats of integers and
            booleans. A column of levels gets the likeliest, and an ordered one its median.

        Returns
        -------
        table
            Of X's kind, labels and types. A column that had no values in `fit` stays as it is.
        """
        inference, matrix = self._inference(), self._read(X)
        check_choice("strategy", strategy, ("median", "mean"))
        coding, structure = self._coding, self._density.structure
        filled, gaps = matrix.astype(np.float64), np.isnan(matrix)
        incomplete = np.flatnonzero(gaps.any(axis=1))

        def keep(some: np.ndarray, marginals: np.ndarray) -> None:
            rows = incomplete[some]
            for place, column in enumerate(structure.columns.tolist()):
                if len(own := np.flatnonzero(gaps[rows, column])):
                    found = structure.marginal(marginals, own, place)
                    filled[rows[own], column] = coding.guess(column, found, strategy)

        inference.marginals(self._encode(matrix[incomplete]), keep)
        return fill_gaps(X, coding.schema, gaps, filled)

    @atomic
    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> Any:
        """Draw independent rows, with no gaps. They carry no privacy guarantee.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState, Generator or None, default=None
            None continues the model's own stream, so each call draws afresh.

        Returns
        -------
        table
            Of the kind, labels and types that `fit` was given. Levels are known ones, and numbers
            lie in the training range and on its grid.
        """
        inference, coding = self._inference(), self._coding
        n_samples = check_int("n_samples", n_samples, 1)
        check_memory(32 * n_samples * len(coding.columns), f"{n_samples:,} rows", "Ask for fewer.")
        seed = next_seed(self, random_state)
        codes, order = inference.sample(n_samples, seed), self._density.structure.columns
        return self._form.write(
            coding.draw(codes, order, generator_for(seed, DRAWS)), coding.schema
        )

    def transform(self, X: Any) -> np.ndarray:
        """The exact posterior means or probabilities that ``output`` names, given the known cells.

        Returns
        -------
        ndarray of shape (n_samples, n_units), or (n_samples, n_clusters)
        """
        inference, matrix = self._inference(), self._read(X)
        found = inference.probabilities(self._encode(matrix), self._output())
        with np.errstate(under="ignore"):
            return found.astype(matrix.dtype, copy=False)

    def apply(self, X: Any) -> np.ndarray:
        """The most probable cluster in each tree, of shape (n_samples, n_trees)."""
        return self._inference().best_clusters(self._encode(self._read(X)))

    @property
    def levels_(self) -> ByColumn:
        check_is_fitted(self)
        return self._coding.levels()

    @property
    def bin_edges_(self) -> ByColumn:
        check_is_fitted(self)
        return self._coding.bin_edges()

    def _learn_columns(self, X: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows that have weight, and their weights unless those are all 1."""
        check_order(X, sample_weight=sample_weight)
        weights = read_weights(sample_weight, as_table(X).shape[0])
        if weights is not None and not weights.all():
            X, weights = select_rows(X, np.flatnonzero(weights)), weights[weights > 0]
        matrix, schema = learn_table(X, self.categorical_features)
        matrix = _dense(matrix, schema)
        weights = None if weights is None else count_rows(weights, matrix)
        if is_auto(self.n_bins):
            n_bins = int(np.clip(4 * len(matrix) ** 0.25, _FEWEST_AUTO_BINS, _MOST_AUTO_BINS))
        else:
            n_bins = check_int("n_bins", self.n_bins, 2, GAP - 1, alternatives="'auto'")
        self._coding = Coding.learn(matrix, schema, weights, n_bins)
        self._form = Form.of(X, schema)
        record_columns(self, schema.names, schema.n_columns)
        return matrix, weights

    def _read(self, X: Any) -> np.ndarray:
        schema = self._coding.reader
        return _dense(read_table(X, schema, type(self).__name__), schema)

    def _encode(self, matrix: np.ndarray) -> np.ndarray:
        return self._coding.encode(matrix, self._density.structure.columns)

    def _inference(self) -> TableInference:
        check_is_fitted(self)
        return TableInference(self._density, self.n_jobs, check_flag("verbose", self.verbose))

    def _output(self) -> str:
        return check_choice("output", self.output, OUTPUTS)

    def _check_state(self) -> None:
        state, n_columns = vars(self), check_columns(self)
        coding, density, form = map(state.get, ("_coding", "_density", "_form"))
        if not (
            isinstance(coding, Coding)
            and isinstance(density, Density)
            and isinstance(form, Form)
            and len(coding.columns) == form.n_columns == n_columns
            and np.array_equal(np.sort(density.structure.columns), np.arange(n_columns))
            and np.array_equal(coding.sizes[density.structure.columns], density.structure.sizes)
        ):
            raise ValueError("_coding, _density and _form must agree on the model's columns.")
        read_draws(self)
        check_watched(self, HISTORY)

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return self._density.parameters.topology.count_outputs(self._output())

    def __sklearn_is_fitted__(self) -> bool:
        return "_density" in vars(self)


def _dense(matrix: Any, schema: Schema) -> np.ndarray:
    matrix = densify(matrix)
    refuse_infinity(matrix, schema)
    return matrix
