"""The one way in: any table becomes numbers and a `Schema`, and those become features or bins."""

from treecore._core.tables._cells import Level, Levels, as_levels, microseconds, read_array
from treecore._core.tables._columns import (
    check_columns,
    column_names,
    describe_column,
    listing,
    match_fitted,
    record_columns,
)
from treecore._core.tables._encoder import (
    MOST_BINS,
    VALUE,
    Bins,
    Column,
    Encoder,
    count_features,
    measure_columns,
)
from treecore._core.tables._matrix import (
    as_matrix,
    check_finite,
    densify,
    is_finite,
    read_matrix,
    read_numeric,
    warn_of_rounded_integers,
)
from treecore._core.tables._reading import (
    MAX_COLUMNS,
    Matrix,
    as_table,
    extend_table,
    find_column,
    find_text,
    learn_table,
    read_table,
    select_rows,
)
from treecore._core.tables._scaling import apply_scaling, weighted_moments
from treecore._core.tables._schema import Schema
from treecore._core.tables._text import parse_dates, warn_if_misread

__all__ = [
    "MAX_COLUMNS",
    "MOST_BINS",
    "VALUE",
    "Bins",
    "Column",
    "Encoder",
    "Level",
    "Levels",
    "Matrix",
    "Schema",
    "apply_scaling",
    "as_levels",
    "as_matrix",
    "as_table",
    "check_columns",
    "check_finite",
    "column_names",
    "count_features",
    "densify",
    "describe_column",
    "extend_table",
    "find_column",
    "find_text",
    "is_finite",
    "learn_table",
    "listing",
    "match_fitted",
    "measure_columns",
    "microseconds",
    "parse_dates",
    "read_array",
    "read_matrix",
    "read_numeric",
    "read_table",
    "record_columns",
    "select_rows",
    "warn_if_misread",
    "warn_of_rounded_integers",
    "weighted_moments",
]
