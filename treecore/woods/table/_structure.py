"""Which columns form groups, and the tree of couplings among the groups."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from treecore._core.estimator import expect_array
from treecore._core.jobs import Job
from treecore._core.memory import check_memory
from treecore._core.state import Stored, stored_as
from treecore._ext.woods._boltzmann import GAP, Groups, measure_pairs

# Pairs of columns are counted in so many cells at most, but never in fewer rows.
_MOST_COUNTED, _FEWEST_ROWS = 1e9, 1000
# The nats that a pair must gain over all rows, by leave-one-out, to be worth a table.
_LEAST_GAIN = 3.0
_MOST_GROUP_LEVELS = 16
_ROWS_PER_CELL = 10


@stored_as("TableStructure")
@dataclass(frozen=True, eq=False)
class Structure(Stored):
    """Group g is the table's ``columns[column_at[g]:column_at[g + 1]]``, of ``sizes`` levels.

    Its level has those of its columns as digits. Parents come first, and a root's is -1.
    """

    columns: np.ndarray
    sizes: np.ndarray
    column_at: np.ndarray
    parent: np.ndarray

    @classmethod
    def of(cls, members: list[list[int]], sizes: np.ndarray, parent: Any) -> Self:
        """``sizes`` is by the table's columns."""
        columns = np.concatenate(members)
        column_at = np.cumsum([0, *map(len, members)])
        arrays = columns, sizes[columns], column_at, parent
        return cls(*(np.array(array, np.int32) for array in arrays))

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of levels of each group."""
        return np.multiply.reduceat(self.sizes, self.column_at[:-1], dtype=np.int64)

    @cached_property
    def level_at(self) -> np.ndarray:
        return np.append(0, self.counts.cumsum())

    @cached_property
    def table_at(self) -> np.ndarray:
        return np.append(0, (self.counts * self.counts[self.parent] * (self.parent >= 0)).cumsum())

    @property
    def n_levels(self) -> int:
        return int(self.level_at[-1])

    def members(self, group: int) -> slice:
        return slice(self.column_at[group], self.column_at[group + 1])

    def pack(self, tables: np.ndarray) -> Groups:
        return Groups(self.parent, self.sizes, self.column_at, tables)

    def join(self, codes: np.ndarray) -> np.ndarray:
        """The groups' levels, from codes in the order of ``columns``. `GAP` where any code is."""
        levels = codes[:, self.column_at[:-1]]
        for group in np.flatnonzero(np.diff(self.column_at) > 1).tolist():
            own = self.members(group)
            joint = np.ravel_multi_index(tuple(codes[:, own].T), self.sizes[own], "clip")
            levels[:, group] = np.where((codes[:, own] == GAP).any(axis=1), GAP, joint)
        return levels

    def split(self, levels: np.ndarray) -> np.ndarray:
        """The reverse of `join`, for whole rows."""
        codes = np.empty((len(levels), len(self.columns)), np.uint8, order="F")
        for group in range(len(self.parent)):
            own = self.members(group)
            codes.T[own] = np.unravel_index(levels[:, group], self.sizes[own])
        return codes

    def marginal(self, probabilities: np.ndarray, rows: Any, place: int) -> np.ndarray:
        """From those of all groups' levels, some rows' distribution of ``columns[place]``."""
        group = int(self.column_at.searchsorted(place, "right")) - 1
        joint = probabilities[rows, self.level_at[group] : self.level_at[group + 1]]
        n_before = self.sizes[self.column_at[group] : place].prod()
        return joint.reshape(len(joint), n_before, self.sizes[place], -1).sum(axis=(1, 3))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        columns, sizes, column_at, parent = (
            expect_array(f"The groups' {name}", state[name], np.int32, (None,))
            for name in cls.__dataclass_fields__
        )
        if not (
            len(column_at) == len(parent) + 1 > 1
            and column_at[0] == 0
            and (column_at[1:] > column_at[:-1]).all()
            and column_at[-1] == len(columns) == len(sizes)
            and ((parent >= -1) & (parent < np.arange(len(parent)))).all()
            and sizes.min() > 0
            and np.add.reduceat(np.log(sizes), column_at[:-1]).max() < np.log(GAP + 0.5)
        ):
            raise ValueError(
                f"Groups must have columns, at most {GAP} levels, and earlier parents."
            )
        return cls(columns, sizes, column_at, parent)


def learn_structure(
    codes: np.ndarray, sizes: np.ndarray, is_ordered: np.ndarray, couplings: str | None, n_jobs: Any
) -> Structure:
    """Chow and Liu's tree, on information estimated by leave-one-out. Rows are in random order.

    With "auto", columns of few levels first join in groups, and useless edges are left out.
    """
    members = [[column] for column in range(len(sizes))]
    if couplings is None:
        return Structure.of(members, sizes, np.full(len(members), -1))
    check_memory(
        64 * len(members) ** 2, f"Coupling {len(members):,} columns", "Set couplings=None."
    )
    codes = codes[: max(int(2 * _MOST_COUNTED / len(members) ** 2), _FEWEST_ROWS)]
    most = int(np.clip(np.sqrt(len(codes) / _ROWS_PER_CELL), 4, _MOST_GROUP_LEVELS))
    # Smoothing lets a table of bins do with fewer rows than their number would ask for.
    coarse = np.where(is_ordered, np.minimum(sizes, most), sizes)
    merged = codes * coarse.astype(np.uint16) // sizes.astype(np.uint16)
    merged = np.where(codes == GAP, GAP, merged).astype(np.uint8)
    information, least = _measure(merged, coarse, n_jobs), _LEAST_GAIN / len(codes)
    if couplings == "auto":
        members = _join_columns(information, sizes, most, least)
        if len(members) < len(sizes):
            joined = Structure.of(members, coarse, np.full(len(members), -1))
            information = information[np.ix_(joined.columns, joined.columns)]
            for axis in range(2):
                information = np.maximum.reduceat(information, joined.column_at[:-1], axis)
            # Few rows know all columns of two groups, if many cells are missing.
            levels = joined.join(merged[:, joined.columns])
            information = np.maximum(information, _measure(levels, joined.counts, n_jobs))
    order, parent = _span(information, least if couplings == "auto" else -np.inf)
    return Structure.of([members[group] for group in order], sizes, parent)


def _measure(codes: np.ndarray, sizes: np.ndarray, n_jobs: Any) -> np.ndarray:
    out = np.zeros((len(sizes), len(sizes)))
    task = partial(measure_pairs, np.ascontiguousarray(codes.T), sizes.astype(np.int32), out)
    Job(len(sizes) * codes.size / 2 + 10.0 * sizes.sum() ** 2, n_jobs).run(task)
    return out + out.T


def _join_columns(
    information: np.ndarray, sizes: np.ndarray, most_levels: int, least: float
) -> list[list[int]]:
    """The strongest pairs first, while their groups stay small."""
    group, counts = np.arange(len(sizes)), sizes.astype(np.int64)
    firsts, seconds = np.nonzero(
        np.triu((information > least) & (np.outer(counts, counts) <= most_levels))
    )
    for pair in np.argsort(-information[firsts, seconds], kind="stable")[: 50 * len(sizes)]:
        one, other = group[firsts[pair]], group[seconds[pair]]
        if one != other and counts[one] * counts[other] <= most_levels:
            counts[one] *= counts[other]
            group[group == other] = one
    return [np.flatnonzero(group == one).tolist() for one in dict.fromkeys(group.tolist())]


def _span(information: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The groups of the heaviest forest with parents first, and their parents in that order."""
    n_groups, ceiling = len(information), information.max() + 1
    # Every group may hang from one more node instead, by an edge of the least information.
    lengths = np.zeros((n_groups + 1, n_groups + 1))
    lengths[1:, 1:] = np.triu(ceiling - information, 1)
    lengths[0, 1:] = ceiling - np.clip(least, information.min() - 1, ceiling - 0.5)
    order, parent = breadth_first_order(minimum_spanning_tree(lengths), 0, directed=False)
    return order[1:] - 1, np.argsort(order)[parent[order[1:]]] - 1
