"""The one way in and out: a table becomes numbers and a `Schema`, and numbers a table again."""

from treecore._core.tables._bases import SchemaEstimator, TableEstimator
from treecore._core.tables._bins import MOST_BINS, Bins, halfway
from treecore._core.tables._cells import as_objects, is_missing, read_column
from treecore._core.tables._columns import (
    check_columns,
    column_labels,
    describe_column,
    listing,
    match_columns,
    names_of,
    record_columns,
)
from treecore._core.tables._encoder import (
    IS_MISSING,
    VALUE,
    Column,
    Encoder,
    apply_scaling,
    count_features,
    measure_columns,
    refuse_infinity,
    weighted_moments,
)
from treecore._core.tables._far import (
    TAIL,
    Bulk,
    ValueCounts,
    apply_fences,
    check_fences,
    far_rows,
    find_bulk,
    holds_quantities,
    sample_rows,
    screen,
)
from treecore._core.tables._filling import fill_gaps
from treecore._core.tables._form import Form
from treecore._core.tables._learning import join_types
from treecore._core.tables._levels import UNSEEN, Level, levels_of
from treecore._core.tables._matrix import (
    as_matrices,
    as_matrix,
    check_finite,
    densify,
    is_finite,
    numeric_schema,
    read_numeric,
    record_numeric,
)
from treecore._core.tables._reading import (
    distinct_cells,
    each_column,
    extend_table,
    find_column,
    find_gaps,
    find_text,
    learn_table,
    listed_columns,
    read_table,
    type_of_cells,
)
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import MAX_COLUMNS, Matrix, as_table, select_rows
from treecore._core.tables._text import warn_if_misread
from treecore._core.tables._types import ColumnType
from treecore._core.tables._values import (
    DATE,
    DURATION,
    EMPTY,
    EXACT_INTEGERS,
    FLAG,
    MISSING_MARKS,
    NUMBER,
    TIME,
    microseconds,
)
