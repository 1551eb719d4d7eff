"""Training in steps, watched on held-out rows: patience, the best state and the history."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from treecore._core.estimator import expect_array
from treecore._core.options import check_int, check_real

State = TypeVar("State")
History = dict[str, np.ndarray]


def read_patience(model: Any) -> float:
    patience = model.n_iter_no_change
    if patience is None:
        return math.inf
    return check_int("n_iter_no_change", patience, 1, alternatives="None")


def read_fraction(model: Any) -> float | None:
    fraction = model.validation_fraction
    if fraction is None:
        return None
    return check_real("validation_fraction", fraction, 0, 1, above=True, alternatives="None")


def is_validated(X_val: Any, y_val: Any) -> bool:
    """Whether a supervised fit was given rows to validate on."""
    if (X_val is None) != (y_val is None):
        given, absent = ("y_val", "X_val") if X_val is None else ("X_val", "y_val")
        raise ValueError(f"{given} was given without {absent}. Pass both, or neither.")
    return X_val is not None


@contextmanager
def reading_validation() -> Iterator[None]:
    """The readers' errors speak of X and y. Within this, they say which rows they mean."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In X_val or y_val: {error}") from error


def hold_out(
    n_rows: int, fraction: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and those to validate on, each in their given order."""
    n_held = math.ceil(fraction * n_rows)
    if n_held >= n_rows:
        raise ValueError(
            f"validation_fraction={fraction:g} of {n_rows} sample(s) leaves no row to train on. "
            "Lower it, or pass X_val."
        )
    order = generator.permutation(n_rows)
    return np.sort(order[n_held:]), np.sort(order[:n_held])


def hold_out_by_class(
    codes: np.ndarray, fraction: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`, but the same share of each class, rounded up, and never a class's last row."""
    sizes = np.bincount(codes)
    n_held = np.minimum(np.ceil(fraction * sizes), sizes - 1)
    if fraction >= 1 or n_held.max() < 1:
        raise ValueError(
            f"validation_fraction={fraction:g} of {len(codes)} sample(s) cannot be held out with "
            "a row of each class left to train on. Pass X_val, or use a lower one or more rows."
        )
    order = generator.permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    is_held = np.arange(len(codes)) < (sizes.cumsum() - sizes + n_held)[codes[order]]
    return np.sort(order[~is_held]), np.sort(order[is_held])


class Report(NamedTuple):
    """A step's row of the history, and its loss on the held-out rows if there are any."""

    row: dict[str, float]
    held_loss: float | None = None


class Trained(NamedTuple, Generic[State]):
    """The state after the step of lowest held-out loss, or else the last, and the steps to it."""

    state: State
    n_steps: int
    history: History


def train(
    steps: Iterable[Report],
    snapshot: Callable[[], State],
    patience: float = math.inf,
    *,
    goes_on: Callable[[], bool] = lambda: False,
) -> Trained[State]:
    """Take steps until they end, or ``patience`` of them in a row bring no new lowest loss.

    ``snapshot`` copies the model as it is now. ``goes_on`` is asked at each step beyond patience.
    """
    rows: list[dict[str, float]] = []
    best: tuple[State, int] | None = None
    least = math.inf
    for row, loss in steps:
        rows.append(row)
        if loss is None:
            continue
        if best is None or loss < least:
            best, least = (snapshot(), len(rows)), math.inf if math.isnan(loss) else loss
        elif len(rows) - best[1] >= patience and not goes_on():
            break
    history = {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}
    return Trained(*(best or (snapshot(), len(rows))), history)


def check_history(history: Any, *layouts: tuple[str, ...]) -> None:
    """A fitted ``history_`` has the columns of one of the layouts, all of one length."""
    if not (isinstance(history, dict) and tuple(history) in layouts):
        raise ValueError(f"history_ must be a dict of the arrays {', '.join(layouts[0])}.")
    length = None
    for name, column in history.items():
        length = len(expect_array(f"history_[{name!r}]", column, (np.int64, float), (length,)))
