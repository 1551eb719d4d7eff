"""Ask the user's oracle, and check what it says."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from treecore._core.tables import listing
from treecore._core.targets import encode_labels
from treecore.influence._tallies import ClassTally, Tally, Targets

# One call's points hold about this many numbers: enough to hide its overhead, and still in cache.
_VALUES_PER_CALL = 2**19
_FEWEST_POINTS_PER_CALL = 1024
# Probabilities computed in float32, or rounded for print, add up to 1 within this.
_SUM_TOLERANCE = 1e-3


class Oracle:
    """Its answers are rows of float64: a number, class probabilities, or the code of a label.

    Labels get their codes as they turn up. ``classes`` are those known beforehand, if any.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        n_features: int,
        *,
        classifies: bool,
        classes: np.ndarray | None = None,
    ) -> None:
        self._function, self._classifies, self._classes = function, classifies, classes
        self._batch = max(_VALUES_PER_CALL // n_features, _FEWEST_POINTS_PER_CALL)
        self._codes: dict[Any, int] = {}
        self._width = 0
        self.n_queries = 0
        self.magnitude = 0.0

    @property
    def n_labels(self) -> int:
        """How many labels have turned up; 0 if the answers are numbers or probabilities."""
        return len(self._codes)

    def ask(self, n_points: int, make_points: Callable[[int, int], np.ndarray]) -> np.ndarray:
        """``make_points(start, stop)`` gives a new array each time, since the oracle may write."""
        answers = np.empty((0, 0))
        for start in range(0, n_points, self._batch):
            stop = min(start + self._batch, n_points)
            batch = self._read(self._function(make_points(start, stop)), stop - start)
            if start == 0:
                answers = np.empty((n_points, self._width))
            answers[start:stop] = batch
        self.n_queries += n_points
        return answers

    def classes(self) -> np.ndarray:
        if self._classes is None:
            return np.arange(self._width)
        return self._classes

    def tally(self, answers: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> Tally:
        """Total the answers by group."""
        n_groups = int(groups.max()) + 1
        if not self._classifies:
            return Targets(answers[:, 0], 0, weights).tally(groups, n_groups)
        if self._codes:
            places = {label: place for place, label in enumerate(self.classes().tolist())}
            recode = np.array([places[label] for label in self._codes], dtype=np.int32)
            labels = recode[answers[:, 0].astype(np.intp)]
            return Targets(labels, len(places), weights).tally(groups, n_groups)
        membership = sparse.csr_array((weights, (groups, np.arange(len(groups)))))
        table = membership @ answers
        return ClassTally(np.bincount(groups), table.sum(axis=1), sparse.csr_array(table))

    def _read(self, given: Any, n_points: int) -> np.ndarray:
        expected = f"{n_points} numbers"
        if self._classifies:
            expected = f"{n_points} labels, or probabilities of shape ({n_points}, classes)"
        try:
            answers = np.asarray(given)
        except ValueError as error:
            raise ValueError(f"The oracle must return {expected}: {error}") from None
        if answers.shape == (n_points, 1):
            answers = answers[:, 0]
        is_table = self._classifies and answers.ndim == 2 and answers.shape[1] > 1
        if answers.shape[:1] != (n_points,) or not (answers.ndim == 1 or is_table):
            got = f"shape {answers.shape}" if answers.ndim else f"{given!r:.60}"
            raise ValueError(
                f"The oracle was given {n_points} rows and must return {expected}, got {got}."
            )
        width = answers.shape[1] if is_table else 1
        if self._width not in (0, width):
            raise ValueError(
                f"The oracle's answers had {self._width} column(s), and now have {width}."
            )
        self._width = width
        if self._classifies and not is_table:
            return self._read_labels(answers)[:, None]
        numbers = _finite_numbers(answers).reshape(n_points, width)
        if is_table:
            self._check_probabilities(numbers)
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
                f"The oracle answered {odd!r:.60}. Labels must be all text or all whole numbers. "
                "Return a column of probabilities for each class, or use InfCARTRegressor."
            ) from None
        known = labels if self._classes is None else self._classes
        if isinstance(known[0], str) != isinstance(labels[0], str):
            raise ValueError(
                f"The oracle answered {listing(labels.tolist())}, and the classes so far are "
                f"{listing(known.tolist())}. Labels must be all text or all numbers."
            )
        is_new = not set(known.tolist()).issuperset(labels.tolist())
        self._classes = np.union1d(known, labels) if is_new else known
        codes = [self._codes.setdefault(label, len(self._codes)) for label in labels.tolist()]
        return np.array(codes, dtype=np.float64)[places]

    def _check_probabilities(self, table: np.ndarray) -> None:
        if self._classes is not None and len(self._classes) != self._width:
            raise ValueError(
                f"The oracle gave {self._width} probabilities for each row, and the classes are "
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
