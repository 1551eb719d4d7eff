"""A table that was read, as rows of finite numbers."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from treecore._core.estimator import expect_array
from treecore._core.memory import blocks, check_memory
from treecore._core.state import Record, Stored, migration, stored_as
from treecore._core.tables._far import apply_fences, check_fences, find_bulk
from treecore._core.tables._levels import UNSEEN
from treecore._core.tables._schema import Schema
from treecore._core.tables._sources import Matrix

# What a feature holds, unless it is the indicator of the level with that code.
VALUE, IS_MISSING = -1, -2
_BLOCK_CELLS = 2**20
_NO_ROWS = slice(0)


class Column(NamedTuple):
    """The moments of a column's values, and then sums over its rows.

    Those are the weight of the values, of the missing cells and of both, and each level's weight
    and number of rows.
    """

    mean: float
    deviation: float
    present: float
    missing: float
    total: float
    level_weights: np.ndarray
    level_rows: np.ndarray


@stored_as("KernelTableEncoder")
@dataclass(frozen=True, eq=False)
class Encoder(Stored):
    """Feature j is ``(cell - offset[j]) / divisor[j]``, from column ``source[j]`` of the table.

    The cell is the column's value or an indicator, as ``code[j]`` says, and ``fill[j]`` where the
    value is missing or the level unknown. The first features are one for each column, in order.
    Before all that, `apply_fences` replaces far cells, unless ``fences`` is None.
    """

    schema: Schema
    source: np.ndarray
    code: np.ndarray
    fill: np.ndarray
    offset: np.ndarray
    divisor: np.ndarray
    fences: np.ndarray | None = None

    @classmethod
    def learn(
        cls,
        X: np.ndarray,
        schema: Schema,
        weights: np.ndarray,
        scaling: str | None,
        most_levels: int,
        trusted: np.ndarray | slice = _NO_ROWS,
    ) -> Self:
        """``scaling`` is None, "columns" to standardise, or "rows" for a mean square of 1.

        No cell of the ``trusted`` rows counts as far, nor any without scaling. If ``most_levels``
        is 0, a column of over two levels stays one feature, which `is_code`.
        """
        fences = None
        if scaling is not None:
            fences = find_bulk(X, schema, weights).taking_in(X[trusted]).fences()
        columns = measure_columns(apply_fences(X, fences), schema, weights)
        return cls.of_columns(columns, schema, scaling, most_levels, fences)

    @classmethod
    def of_columns(
        cls,
        columns: list[Column],
        schema: Schema,
        scaling: str | None,
        most_levels: int,
        fences: np.ndarray | None = None,
    ) -> Self:
        # Each feature is (source, code, mean, divisor, variance after dividing).
        leading: list[tuple[int, int, float, float, float]] = []
        extra = []
        for index, column in enumerate(columns):
            if not most_levels and np.count_nonzero(column.level_weights) > 2:
                leading.append((index, VALUE, UNSEEN - 1.0, 1.0, 0.0))
                continue
            if column.present and column.missing:
                share = column.missing / column.total
                extra.append((index, IS_MISSING, share, 1.0, share * (1 - share)))
            if index in schema.levels and column.deviation > 0:
                first, *others = _indicators(index, column, most_levels)
                leading.append(first)
                extra += others
            else:
                # A constant column has no unit to measure a new value in.
                unit = column.deviation or np.inf
                leading.append((index, VALUE, column.mean, unit, float(column.deviation > 0)))

        source, code, fill, divisor, variance = map(np.array, zip(*leading, *extra, strict=True))
        if scaling is None:
            return cls(schema, source, code, fill, np.zeros(len(fill)), np.ones(len(fill)))
        if scaling == "rows":
            with np.errstate(over="ignore"):
                wider = np.minimum(divisor * np.sqrt(variance.sum() or 1), np.finfo(float).max)
            divisor = np.where(np.isfinite(divisor), wider, np.inf)
        return cls(schema, source, code, fill, fill, divisor, fences)

    @classmethod
    def of_numbers(cls, schema: Schema, fill: np.ndarray) -> Self:
        """Leaves the columns of a numeric table as they are, but for their missing cells."""
        n = schema.n_columns
        return cls(schema, np.arange(n), np.full(n, VALUE), fill, np.zeros(n), np.ones(n))

    @property
    def n_features(self) -> int:
        return len(self.source)

    @property
    def is_indicator(self) -> np.ndarray:
        return self.code != VALUE

    @property
    def is_code(self) -> np.ndarray:
        """The features that have a number for each level, one for unseen ones and one for none."""
        is_text = self.schema.n_levels[self.source] > 0
        return is_text & (self.code == VALUE) & np.isfinite(self.divisor)

    def feature_names(self) -> list[str]:
        """Such as "age", "job=nurse" and "age is missing"."""
        columns = self.schema.names or [f"x{index}" for index in range(self.schema.n_columns)]
        suffixes = {VALUE: "", IS_MISSING: " is missing"}
        return [
            columns[column]
            + (suffixes[code] if code < 0 else f"={self.schema.levels[column][code]}")
            for column, code in zip(self.source.tolist(), self.code.tolist(), strict=True)
        ]

    def without_missing_indicators(self) -> Self:
        arrays = self.source, self.code, self.fill, self.offset, self.divisor
        source, code, fill, offset, divisor = (array[self.code != IS_MISSING] for array in arrays)
        return type(self)(self.schema, source, code, fill, offset, divisor, self.fences)

    def unbounded(self) -> Self:
        """One that leaves a far cell where it is, unless training made such cells missing."""
        if self.fences is None:
            return self
        limits, stand_ins = self.fences
        limits = np.where(np.isnan(stand_ins), limits, [[-np.inf], [np.inf]])
        return replace(self, fences=np.array([limits, stand_ins]))

    def transform_known(self, X: np.ndarray) -> np.ndarray:
        """`transform`, with NaN where that would fill in."""
        is_category = np.isin(np.arange(X.shape[1]), list(self.schema.levels))
        known = np.where(is_category & (X == UNSEEN), np.nan, X)
        return replace(self, fill=np.full(self.n_features, np.nan)).transform(known)

    def inverse_transform(self, features: np.ndarray) -> np.ndarray:
        """A table of objects: numbers, datetimes, and the level whose indicator is highest.

        Every level of the schema must have had weight when the encoder was learned. Without
        categories it is a matrix of float64, as `read_table` makes one.
        """
        cells = features * np.where(np.isfinite(self.divisor), self.divisor, 0) + self.offset
        if not self.schema.levels:
            return cells[:, : self.schema.n_columns]
        table = cells[:, : self.schema.n_columns].astype(object)
        table[:, self.schema.empty] = None
        for column in self.schema.dates:
            table[:, column] = np.rint(cells[:, column]).astype(np.int64).view("datetime64[us]")
        for column, levels in self.schema.levels.items():
            own = np.flatnonzero((self.source == column) & (self.code >= 0))
            if len(own) > 1:
                codes = self.code[own][cells[:, own].argmax(axis=1)]
            else:
                # The first of one or two levels has no feature.
                codes = (cells[:, own] > 0.5) @ self.code[own]
            table[:, column] = np.array([*levels, None], dtype=object)[codes]
        return table

    def transform(self, X: Matrix) -> np.ndarray:
        """A new float64 matrix, from one that `read_table` made."""
        check_memory(
            8 * X.shape[0] * self.n_features,
            f"Encoding {X.shape[0]} rows as {self.n_features} features",
            "Use fewer rows, or drop the text columns with most levels.",
        )
        out = np.empty((X.shape[0], self.n_features))
        for rows in blocks(len(out), max(_BLOCK_CELLS // self.n_features, 1)):
            cells = apply_fences(X[rows].toarray() if sparse.issparse(X) else X[rows], self.fences)
            if self.is_indicator.any() or not np.isfinite(cells).all():
                cells = self._spread(cells)
            out[rows] = apply_scaling(cells, self.offset, self.divisor)
        return out

    def _spread(self, X: np.ndarray) -> np.ndarray:
        refuse_infinity(X, self.schema)
        given = X[:, self.source].astype(np.float64)
        unknown = np.isnan(given)
        cells = np.where(self.code == VALUE, given, given == self.code)
        for column in self.schema.levels:
            own = (self.source == column) & (self.code >= 0)
            if own.any():
                # The first of two levels has no feature, and is known all the same.
                known = X[:, column] >= 0 if own.sum() == 1 else cells[:, own].any(axis=1)
                unknown[np.ix_(~known, own)] = True
        return np.where(self.code == IS_MISSING, unknown, np.where(unknown, self.fill, cells))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        schema = state["schema"]
        source = expect_array("The encoder's source", state["source"], np.int64, (None,))
        code = expect_array("The encoder's code", state["code"], np.int64, source.shape)
        fill, offset, divisor = (
            expect_array(f"The encoder's {name}", state[name], np.float64, source.shape)
            for name in ("fill", "offset", "divisor")
        )
        if not (
            isinstance(schema, Schema)
            and len(source) >= schema.n_columns
            and 0 <= source.min() <= source.max() < schema.n_columns
            and ((code >= IS_MISSING) & (code < schema.n_levels[source])).all()
            and np.isfinite(np.array([fill, offset])).all()
            and (divisor > 0).all()
        ):
            raise ValueError("The encoder must have finite, positive scales for known columns.")
        fences = check_fences("The encoder's fences", state["fences"], schema)
        return cls(schema, source, code, fill, offset, divisor, fences)


@migration("KernelTableEncoder", to=3)
def _add_fences(record: Record) -> None:
    record["state"]["fences"] = None


def count_features(schema: Schema, most_levels: int) -> int:
    """The most features of values and levels that an `Encoder` or `Bins` can have."""
    counts = (min(len(levels), most_levels) for levels in schema.levels.values())
    return schema.n_columns + sum(max(count - 1, 0) for count in counts)


def measure_columns(X: np.ndarray, schema: Schema, weights: np.ndarray) -> list[Column]:
    refuse_infinity(X, schema)
    incomplete, total, measured = np.isnan(X).any(axis=0), weights.sum(), []
    for columns in blocks(X.shape[1], max(8 * _BLOCK_CELLS // len(X), 1)):
        moments = weighted_moments(np.nan_to_num(X[:, columns].astype(np.float64)), weights)
        for column, mean, deviation in zip(range(X.shape[1])[columns], *moments, strict=True):
            values, present, sums = X[:, column], weights, (total, 0.0, total)
            if incomplete[column]:
                missing = np.isnan(values)
                values, present = values[~missing].astype(np.float64), weights[~missing]
                sums = (present.sum(), weights[missing].sum(), total)
                mean = deviation = 0.0
                if len(values):
                    (mean,), (deviation,) = weighted_moments(values[:, None], present)
            levels: tuple[np.ndarray, np.ndarray] = (np.zeros(0), np.zeros(0))
            if n_levels := len(schema.levels.get(column, ())):
                codes = values.astype(np.int64)
                levels = np.bincount(codes, present, n_levels), np.bincount(codes, None, n_levels)
            measured.append(Column(mean, deviation, *sums, *levels))
    return measured


def weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, without overflow. A constant one gets its value and 0."""
    low, high = values.min(axis=0), values.max(axis=0)
    middle = np.where(low == high, low, low / 2 + high / 2)
    reach = np.maximum(high - middle, middle - low)
    units = values - middle
    units /= np.where(reach > 0, reach, 1)
    shares = weights / weights.sum()
    mean = np.einsum("i,ij->j", shares, units)
    units -= mean
    return middle + reach * mean, reach * np.sqrt(np.einsum("i,ij,ij->j", shares, units, units))


def apply_scaling(X: np.ndarray, offset: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """A new float64 matrix. What overflows here is refused by the kernel."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(X, offset, dtype=np.float64, order="C")
        scaled /= divisor
        if np.abs(offset).max() > 1e290:
            # The difference may have overflowed, and that of halves cannot.
            scaled = np.ascontiguousarray((X / np.float64(2) - offset / 2) / divisor * 2)
    return scaled


def _indicators(
    column: int, measured: Column, most_levels: int
) -> list[tuple[int, int, float, float, float]]:
    """Indicators are centred but not standardised, which would make rare levels remote."""
    shares = measured.level_weights / measured.present
    kept = np.flatnonzero(shares)
    if len(kept) == 2:
        share = shares[kept[1]]
        return [(column, int(kept[1]), share, 0.5**0.5, 2 * share * (1 - share))]
    if len(kept) > most_levels:
        repeated = np.count_nonzero(measured.level_rows > 1)
        kept = np.sort(np.argsort(-shares, kind="stable")[: np.clip(repeated, 2, most_levels)])
    return [
        (column, code, shares[code], 1.0, shares[code] * (1 - shares[code]))
        for code in kept.tolist()
    ]


def refuse_infinity(X: np.ndarray, schema: Schema) -> None:
    if (infinite := np.isinf(X).any(axis=0)).any():
        raise ValueError(
            f"X contains infinity in {schema.describe(int(infinite.argmax()))}, and this model "
            "needs finite numbers. Clip such values, or make them missing."
        )
