"""The one way in: any table becomes numbers and a `Schema`, and those become features or bins."""

from treecore._core.tables._bases import SchemaEstimator, TableEstimator
from treecore._core.tables._cells import Level, Levels, as_levels, microseconds, read_array
from treecore._core.tables._columns import (
    check_columns,
    column_names,
    describe_column,
    listing,
    record_columns,
)
from treecore._core.tables._encoder import (
    MOST_BINS,
    VALUE,
    Bins,
    Column,
    Encoder,
    apply_scaling,
    count_features,
    halfway,
    measure_columns,
    weighted_moments,
)
from treecore._core.tables._matrix import (
    as_matrix,
    check_finite,
    densify,
    is_finite,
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
from treecore._core.tables._schema import Schema
from treecore._core.tables._text import warn_if_misread
