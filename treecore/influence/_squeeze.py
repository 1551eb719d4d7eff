"""The warning that far cells have stretched a grid of equal bins."""

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables import Schema, ValueCounts

# In a toy table, any value can look far.
FEWEST_ROWS = 30
_FEW_BINS = 8
_MOST_NAMED = 5


def count_few_bins(n_bins: int) -> int:
    """A column is squeezed if all but its far cells are in no more bins than this."""
    return min(n_bins // 2, _FEW_BINS)


def warn_if_squeezed(values: ValueCounts, schema: Schema, bounds: np.ndarray, n_bins: int) -> None:
    """``values`` are those of the columns to look at, and ``bounds`` is from `read_bounds`."""
    if not len(values.value):
        return
    bulk, squeezed = values.bulk(schema.n_columns), []
    # A far cell beyond a given bound stretches nothing.
    stretches = np.isfinite(np.column_stack([bulk.below, bulk.above])) & np.isnan(bounds)
    for column in np.flatnonzero(stretches.any(axis=1)).tolist():
        own = values.value[slice(*values.column.searchsorted([column, column + 1]))]
        start, end = ends = np.where(np.isnan(bounds[column]), own[[0, -1]], bounds[column])
        rest = own[(bulk.low[column] <= own) & (own <= bulk.high[column])]
        with np.errstate(all="ignore"):
            places = (rest / 2 - start / 2) / (end / 2 - start / 2) * n_bins
        n_used = len(np.unique(np.floor(places).clip(0, n_bins - 1)))
        if n_used <= count_few_bins(n_bins) and n_used < len(rest):
            far, low, high = (
                _show(value, column in schema.dates)
                for value in (ends[stretches[column]][-1], rest[0], rest[-1])
            )
            squeezed.append(
                f"in {schema.describe(column)}, {far} leaves {n_used} of the {n_bins} bins for the "
                f"values from {low} to {high}"
            )
    if squeezed:
        more = f"; and so in {len(squeezed) - _MOST_NAMED} more" * (len(squeezed) > _MOST_NAMED)
        warn(
            f"Far cells stretch the grid: {'; '.join(squeezed[:_MOST_NAMED])}{more}. No cut can "
            "part values that share a bin. Set bounds, or make such outliers missing."
        )


def _show(value: float, is_date: bool) -> str:
    if is_date:
        return str(np.datetime_as_string(np.datetime64(int(value // 1e6), "s"), "auto"))
    return f"{value:.10g}"
