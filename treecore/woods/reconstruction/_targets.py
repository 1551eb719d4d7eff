"""What Reconstruction Trees reconstruct: its checks, its loss, and its far cells.

All outputs share one unit, so a single far cell would leave the penalties too heavy for any other.
"""

import numpy as np

from treecore._core.tables import TAIL, Bulk, Matrix, Schema, apply_fences, densify, find_bulk

# Squares of larger values, and sums of those, could overflow.
_LARGEST_TARGET = 1e140
# Under log-loss a cell is far only beyond these, whatever its column's own spread.
_UNIT_LIMITS = -3, 4
# How many typical spans a stray cell must be from a column that is otherwise constant.
_STRAY = 100


def learn_fences(cells: np.ndarray, schema: Schema, choice: str) -> tuple[np.ndarray | None, bool]:
    """The fences of the targets, and whether the loss is log-loss, for that choice of loss."""
    if choice == "log_loss":
        return None, True
    is_number = schema.n_levels == 0
    limits = np.where(is_number, np.reshape(_UNIT_LIMITS, (2, 1)), [[-np.inf], [np.inf]])
    stand_ins = np.repeat([[0.0], [1.0]], schema.n_columns, axis=1)
    if choice == "auto" and not _outside(cells, schema, 0, 1).any():
        return np.array([limits, stand_ins]), True
    bulk = find_bulk(cells, schema, None)
    # A constant column has no spread to judge a stray value by, so it borrows the others'.
    reach = _STRAY * _typical_span(bulk) if schema.is_numeric else np.inf
    bulk = _without_strays(bulk, cells, reach)
    is_unit = not ((bulk.low < 0) | (bulk.high > 1)).any()
    is_clear = ((bulk.below < _UNIT_LIMITS[0]) & (bulk.above > _UNIT_LIMITS[1])).all()
    if choice == "auto" and is_unit and is_clear:
        stand_ins[np.isfinite(np.array([bulk.below, bulk.above]))] = np.nan
        return np.array([limits, stand_ins]), True
    return bulk.fences(reach), False


def dense_targets(name: str, matrix: Matrix, n_rows: int) -> np.ndarray:
    if matrix.shape[0] != n_rows:
        raise ValueError(f"{name} must have {n_rows} rows, got {matrix.shape[0]}.")
    return densify(matrix)


def check_targets(
    name: str, cells: np.ndarray, schema: Schema, fences: np.ndarray | None, *, is_log: bool
) -> np.ndarray:
    """The cells, with stand-ins for the far ones."""
    cells = apply_fences(cells, fences)
    low, high = (0, 1) if is_log else (-_LARGEST_TARGET, _LARGEST_TARGET)
    if (is_outside := _outside(cells, schema, low, high)).any():
        row, column = divmod(int(is_outside.argmax()), cells.shape[1])
        remedy = "use loss='squared_error'" if is_log else "leave it out of the targets"
        raise ValueError(
            f"{name} must hold values in [{low:g}, {high:g}] to be reconstructed, got "
            f"{cells[row, column]} in {schema.describe(column)} (row {row}). Scale it, or {remedy}."
        )
    return cells


def _typical_span(bulk: Bulk) -> float:
    """The lower median over the columns that vary."""
    spans = np.sort(bulk.span[bulk.span > 0])
    return float(spans[(len(spans) - 1) // 2]) if len(spans) else np.inf


def _without_strays(bulk: Bulk, cells: np.ndarray, reach: float) -> Bulk:
    """Of two values that are out of each other's reach, a rare one is far."""
    low, high, below, above = found = np.array(bulk)
    for column in np.flatnonzero(bulk.span > reach):
        values = cells[:, column]
        n_low, n_high = np.sum(values == low[column]), np.sum(values == high[column])
        if ((low[column] < values) & (values < high[column])).any():
            continue
        if n_high <= TAIL * (n_low + n_high):
            high[column], above[column] = low[column], high[column]
        elif n_low <= TAIL * (n_low + n_high):
            low[column], below[column] = high[column], low[column]
    return Bulk(*found)


def _outside(cells: np.ndarray, schema: Schema, low: float, high: float) -> np.ndarray:
    """Never true of a category's code."""
    is_outside = (cells < np.float64(low)) | (cells > np.float64(high))
    is_outside[:, list(schema.levels)] = False
    return is_outside
