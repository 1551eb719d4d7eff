"""From a raw table to the rows of finite numbers that kernels and soft trees take."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from treecore._core.estimator import expect_array
from treecore._core.memory import blocks, check_memory
from treecore._core.state import Stored, stored_as
from treecore._core.tables._reading import Matrix
from treecore._core.tables._scaling import apply_scaling, weighted_moments
from treecore._core.tables._schema import Schema

# What a feature holds, unless it is the indicator of the level with that code.
VALUE, IS_MISSING = -1, -2
_BLOCK_CELLS = 2**20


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
    """

    schema: Schema
    source: np.ndarray
    code: np.ndarray
    fill: np.ndarray
    offset: np.ndarray
    divisor: np.ndarray

    @classmethod
    def learn(
        cls,
        X: np.ndarray,
        schema: Schema,
        weights: np.ndarray,
        scaling: str | None,
        most_levels: int,
    ) -> Self:
        """``scaling`` is None, "columns" to standardise, or "rows" for a mean square of 1."""
        return cls.of_columns(measure_columns(X, schema, weights), schema, scaling, most_levels)

    @classmethod
    def of_columns(
        cls, columns: list[Column], schema: Schema, scaling: str | None, most_levels: int
    ) -> Self:
        # Each feature is (source, code, mean, divisor, variance after dividing).
        leading: list[tuple[int, int, float, float, float]] = []
        extra = []
        for index, column in enumerate(columns):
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
        return cls(schema, source, code, fill, fill, divisor)

    @property
    def n_features(self) -> int:
        return len(self.source)

    def transform(self, X: Matrix) -> np.ndarray:
        """A new float64 matrix, from one that `read_table` made."""
        check_memory(
            8 * X.shape[0] * self.n_features,
            f"Encoding {X.shape[0]} rows as {self.n_features} features",
            "Use fewer rows, or drop the text columns with most levels.",
        )
        out = np.empty((X.shape[0], self.n_features))
        for rows in blocks(len(out), max(_BLOCK_CELLS // self.n_features, 1)):
            cells = X[rows].toarray() if sparse.issparse(X) else X[rows]
            if (self.code != VALUE).any() or not np.isfinite(cells).all():
                cells = self._spread(cells)
            out[rows] = apply_scaling(cells, self.offset, self.divisor)
        return out

    def _spread(self, X: np.ndarray) -> np.ndarray:
        _refuse_infinity(X, self.schema)
        given = X[:, self.source].astype(np.float64)
        unknown = np.isnan(given)
        cells = np.where(self.code == VALUE, given, given == self.code)
        for column in self.schema.levels:
            own = (self.source == column) & (self.code >= 0)
            if own.any():
                # The second of two levels has no feature, and is known all the same.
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
            and np.isfinite([fill, offset]).all()
            and (divisor > 0).all()
        ):
            raise ValueError("The encoder must have finite, positive scales for known columns.")
        return cls(schema, source, code, fill, offset, divisor)


def measure_columns(X: np.ndarray, schema: Schema, weights: np.ndarray) -> list[Column]:
    _refuse_infinity(X, schema)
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


def _indicators(
    column: int, measured: Column, most_levels: int
) -> list[tuple[int, int, float, float, float]]:
    """Indicators are centred but not standardised, which would make rare levels remote."""
    shares = measured.level_weights / measured.present
    kept = np.flatnonzero(shares)
    if len(kept) == 2:
        share = shares[kept[1]]
        return [(column, kept[1], share, 0.5**0.5, 2 * share * (1 - share))]
    if len(kept) > most_levels:
        repeated = np.count_nonzero(measured.level_rows > 1)
        kept = np.sort(np.argsort(-shares, kind="stable")[: np.clip(repeated, 2, most_levels)])
    return [
        (column, code, shares[code], 1.0, shares[code] * (1 - shares[code]))
        for code in kept.tolist()
    ]


def _refuse_infinity(X: np.ndarray, schema: Schema) -> None:
    if (infinite := np.isinf(X).any(axis=0)).any():
        raise ValueError(
            f"X contains infinity in {schema.describe(int(infinite.argmax()))}, and this model "
            "needs finite numbers. Clip such values, or make them missing."
        )
