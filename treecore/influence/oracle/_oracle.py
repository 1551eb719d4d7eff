"""Ask the user's oracle, with tables like the user's, and check what it says."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from treecore._core.labels import encode_labels, find_labels, label_keys, merge_classes
from treecore._core.memory import blocks
from treecore._core.tables import Schema, listing
from treecore._core.targets import as_array
from treecore.influence._tallies import ClassTally, Tally, Targets

# One call's points hold about this many numbers: enough to hide its overhead, and still in cache.
_VALUES_PER_CALL = 2**19
_FEWEST_POINTS_PER_CALL = 1024
# Probabilities computed in float32, or rounded for print, add up to 1 within this.
_SUM_TOLERANCE = 1e-3


class Oracle:
    """Its answers are rows of float64: a number, class probabilities, or the code of a label.

    Labels get their codes as they turn up. ``classes`` are those known beforehand, if any.
    Callers plan their queries within ``n_left``.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        n_features: int,
        max_queries: int,
        *,
        classifies: bool,
        classes: np.ndarray | None = None,
    ) -> None:
        self._function, self.classifies, self._classes = function, classifies, classes
        self.n_features, self.max_queries = n_features, max_queries
        self._batch = max(_VALUES_PER_CALL // n_features, _FEWEST_POINTS_PER_CALL)
        self._codes: dict[Any, int] = {}
        self.width = 0
        self.n_queries = 0
        self.magnitude = 0.0
        # The classes that were ever most probable. They tell whose fault a lost class is.
        self._favoured: set[int] = set()

    @property
    def n_labels(self) -> int:
        """How many labels have turned up; 0 if the answers are numbers or probabilities."""
        return len(self._codes)

    @property
    def n_left(self) -> int:
        return self.max_queries - self.n_queries

    def ask(self, n_points: int, make_points: Callable[[slice], np.ndarray]) -> np.ndarray:
        """``make_points(rows)`` gives a new array each time, since the oracle may write."""
        if n_points > self.n_left:
            raise RuntimeError("InfCART planned more than max_queries. Please report this bug.")
        answers = np.empty((0, self.width))
        for rows in blocks(n_points, self._batch):
            batch = self._read(self._function(make_points(rows)), rows.stop - rows.start)
            if rows.start == 0:
                answers = np.empty((n_points, self.width))
            answers[rows] = batch
        self.n_queries += n_points
        return answers

    def ask_at(self, points: np.ndarray) -> np.ndarray:
        return self.ask(len(points), lambda rows: points[rows].astype(np.float64))

    def ask_lines(self, bases: np.ndarray, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each base in turn, with each of the features in turn set to its value."""

        def make_points(some: slice) -> np.ndarray:
            lines, steps = np.divmod(np.arange(some.start, some.stop), len(values))
            points = bases.take(lines, axis=0)
            points[np.arange(len(points)), features[steps]] = values[steps]
            return points

        return self.ask(len(bases) * len(values), make_points)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between answers, along the last axis: squared, and in units of ``magnitude``."""
        if self._codes:
            return (first != second)[..., 0].astype(np.float64)
        unit = self.magnitude or 1
        with np.errstate(under="ignore"):
            return ((first / unit - second / unit) ** 2).sum(axis=-1)

    def classes(self) -> np.ndarray:
        if self._classes is None:
            return np.arange(self.width)
        return self._classes

    def predicted(self) -> np.ndarray:
        """The places among `classes` of those that it has answered, or found most probable."""
        if self._codes:
            return self.labels(np.arange(self.n_labels)[:, None])
        return np.array(sorted(self._favoured), dtype=np.int32)

    def labels(self, answers: np.ndarray) -> np.ndarray:
        """The place of each answer's label, or most probable class, among `classes`."""
        if not self._codes:
            return answers.argmax(axis=1).astype(np.int32)
        places = {label: place for place, label in enumerate(label_keys(self.classes()))}
        recode = np.array([places[label] for label in self._codes], dtype=np.int32)
        return recode[answers[:, 0].astype(np.intp)]

    def tally(
        self, answers: np.ndarray, groups: np.ndarray, weights: np.ndarray, n_groups: int
    ) -> Tally:
        """Total the answers by group."""
        if not self.classifies:
            return Targets(answers[:, 0], 0, weights).tally(groups, n_groups)
        if self._codes:
            targets = Targets(self.labels(answers), len(self.classes()), weights)
            return targets.tally(groups, n_groups)
        shape = n_groups, len(groups)
        table = sparse.csr_array((weights, (groups, np.arange(len(groups)))), shape) @ answers
        n_answers = np.bincount(groups, minlength=n_groups)
        return ClassTally(n_answers, table.sum(axis=1), sparse.csr_array(table))

    def _read(self, given: Any, n_points: int) -> np.ndarray:
        expected = f"{n_points} numbers"
        if self.classifies:
            expected = f"{n_points} labels, or probabilities of shape ({n_points}, classes)"
        try:
            answers = as_array(given, "its answer")
        except ValueError as error:
            raise ValueError(f"The oracle must return {expected}: {error}") from None
        if answers.shape == (n_points, 1):
            answers = answers[:, 0]
        is_table = self.classifies and answers.ndim == 2 and answers.shape[1] > 1
        if answers.shape[:1] != (n_points,) or not (answers.ndim == 1 or is_table):
            got = f"shape {answers.shape}" if answers.ndim else f"{given!r:.60}"
            raise ValueError(
                f"The oracle was given {n_points} rows and must return {expected}, got {got}."
            )
        width = answers.shape[1] if is_table else 1
        if self.width not in (0, width):
            raise ValueError(
                f"The oracle's answers had {self.width} column(s), and now have {width}."
            )
        self.width = width
        if self.classifies and not is_table:
            return self._read_labels(answers)[:, None]
        numbers = _finite_numbers(answers).reshape(n_points, width)
        if is_table:
            self._check_probabilities(numbers)
            if len(self._favoured) < width:
                self._favoured.update(np.flatnonzero(np.bincount(numbers.argmax(axis=1))).tolist())
        self.magnitude = max(self.magnitude, -numbers.min(), numbers.max())
        return numbers

    def _read_labels(self, answers: np.ndarray) -> np.ndarray:
        if answers.dtype.kind in "fc":
            _finite_numbers(answers)
        try:
            labels, places = encode_labels(answers)
        except ValueError:
            odd = next((one for one in answers.tolist() if not _is_label(one)), answers[0])
            raise ValueError(
                f"The oracle answered {odd!r:.60}. Labels must be of one kind, such as all text or "
                "all whole numbers, with none missing. Return a column of probabilities for each "
                "class, or use InfCARTRegressor."
            ) from None
        known = labels if self._classes is None else self._classes
        keys, is_new = label_keys(labels), (find_labels(labels, known) < 0).any()
        try:
            self._classes = merge_classes([known, labels]) if is_new else known
        except ValueError:
            raise ValueError(
                f"The oracle answered {listing(keys)}, and the classes so far are "
                f"{listing(label_keys(known))}. Labels must be of one kind, such as all text."
            ) from None
        codes = [self._codes.setdefault(key, len(self._codes)) for key in keys]
        return np.array(codes, dtype=np.float64)[places]

    def _check_probabilities(self, table: np.ndarray) -> None:
        if self._classes is not None and len(self._classes) != self.width:
            raise ValueError(
                f"The oracle gave {self.width} probabilities for each row, and the classes are "
                f"{listing(self._classes.tolist())}."
            )
        is_wrong = abs(np.einsum("ij->i", table) - 1) > _SUM_TOLERANCE
        if is_wrong.any() or table.min() < 0:
            row = table[(is_wrong | (table < 0).any(axis=1)).argmax()]
            raise ValueError(
                "The oracle's probabilities must not be negative, and must add up to 1 in each "
                f"row, got {listing(row.tolist())}."
            )


def _is_label(answer: Any) -> bool:
    return isinstance(answer, str | int) or (isinstance(answer, float) and answer.is_integer())


def _finite_numbers(answers: np.ndarray) -> np.ndarray:
    wrong = ValueError(f"The oracle must return real numbers, got {answers.flat[0]!r:.60}.")
    if answers.dtype.kind not in "biufO":
        raise wrong
    try:
        numbers = answers.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise wrong from None
    if not (finite := np.isfinite(numbers)).all():
        raise ValueError(
            f"The oracle answered {numbers[~finite][0]}, and its answers must be finite. It is "
            "asked at any combination of the values that the columns of X have, missing ones too."
        )
    return numbers


class QueryTable:
    """Turns points into a table of the kind that the user gave.

    Columns of floats take any value. Other entries are copied from X, so their types survive.
    """

    def __init__(self, X: Any, matrix: np.ndarray, schema: Schema) -> None:
        self._matrix = matrix
        self._is_pandas = nw.dependencies.is_pandas_dataframe(X)
        self._is_frame = nw.dependencies.is_into_dataframe(X)
        self._is_plain = schema.is_numeric and not self._is_frame
        if self._is_pandas:
            floats = [dtype.kind == "f" for dtype in X.dtypes]
        elif self._is_frame:
            X = nw.from_native(X, eager_only=True)
            floats = [dtype.is_float() for dtype in X.schema.dtypes()]
        else:
            if not (sparse.issparse(X) or isinstance(X, np.ndarray)):
                array = np.asarray(X)
                X = array if array.dtype.kind in "biuf" else np.asarray(X, dtype=object)
            if self._is_plain and (X.dtype.kind not in "biuf" or np.ma.isMaskedArray(X)):
                X = matrix
            floats = [X.dtype.kind in "fO"] * schema.n_columns
        self._X = X
        self.holds_floats = np.array(floats)
        self.holds_floats[[*schema.levels, *schema.orders, *schema.kinds]] = False

    def build(self, points: np.ndarray) -> Any:
        X = self._X
        if self._is_plain:
            return points.astype(X.dtype, copy=False)
        rows = {
            column: first_rows[np.searchsorted(distinct, points[:, column])]
            for column, (distinct, first_rows) in self._sources.items()
        }
        if self._is_pandas:
            return self._pandas_frame(points, rows)
        if self._is_frame:
            return self._other_frame(points, rows)
        table = np.empty(points.shape, X.dtype)
        for column, values in enumerate(points.T):
            table[:, column] = X[rows[column], column] if column in rows else values
        return table

    @cached_property
    def _sources(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each copied column, its distinct codes with NaN last, and a row that has each."""
        copied = np.flatnonzero(~self.holds_floats).tolist()
        return {column: np.unique(self._matrix[:, column], return_index=True) for column in copied}

    def _pandas_frame(self, points: np.ndarray, rows: dict[int, np.ndarray]) -> Any:
        pandas, X = nw.dependencies.get_pandas(), self._X
        if not rows and set(X.dtypes) == {np.dtype(np.float64)}:
            return pandas.DataFrame(points, columns=X.columns, copy=False)
        index, columns = pandas.RangeIndex(len(points)), {}
        for column, source in enumerate(self._pandas_columns):
            if column in rows:
                cells = source.take(rows[column])
            elif isinstance(source, np.ndarray):
                cells = points[:, column].astype(source.dtype)
            else:
                cells = pandas.Series(points[:, column]).astype(source.dtype).array
            # A frame would guess a type for bare objects.
            is_untyped = cells.dtype == object
            columns[column] = pandas.Series(cells, index, dtype=object) if is_untyped else cells
        frame = pandas.DataFrame(columns, index, copy=False)
        frame.columns = X.columns
        return frame

    @cached_property
    def _pandas_columns(self) -> list[Any]:
        """As arrays, since a Series takes longer to make than a few hundred cells to copy."""
        return [
            source.to_numpy() if isinstance(source.dtype, np.dtype) else source.array
            for _, source in self._X.items()
        ]

    def _other_frame(self, points: np.ndarray, rows: dict[int, np.ndarray]) -> Any:
        backend, columns = self._X.implementation, []
        for column, source in enumerate(self._X.iter_columns()):
            if column in rows:
                columns.append(source[rows[column]])
                continue
            floats: Any = np.ascontiguousarray(points[:, column])
            if source.null_count():
                floats = [None if x != x else x for x in floats.tolist()]
            series = nw.new_series(source.name, floats, nw.Float64, backend=backend)
            columns.append(series.cast(source.dtype))
        # In older narwhals, from_dict changes the types of Arrow's text columns.
        return columns[0].to_frame().with_columns(columns[1:]).to_native()
