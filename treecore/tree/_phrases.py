"""A merged condition as pictures write it, and what a reader must know to apply it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from treecore._draw import clip, count, number, text_width, wrap
from treecore.tree._conditions import Merged, Paths
from treecore.tree._ensemble import EnsembleParts
from treecore.tree._tree import arrays_of

_OR_MISSING = "or missing"


@dataclass(frozen=True)
class Phrase:
    """In parts, so that a long name can be cut and the test stay whole."""

    before: str
    name: str
    after: str
    or_missing: bool
    is_rounded: bool

    @classmethod
    def of(cls, merged: Merged, paths: Paths, most_levels: int) -> Self:
        before, after, missing = paths.brief(merged, most_levels)
        or_missing = missing and merged.column in paths.columns_with_gaps
        return cls(before, paths.name(merged.column), after, or_missing, paths.is_rounded(merged))

    def lines(self, width: float, size: float, most: int, *, gap_apart: bool = False) -> list[str]:
        """The name and the test get ``most`` lines each. "or missing" is never cut."""
        subject = self.before + clip(self.name, 0.55 * most * width, size)
        lines = wrap(subject + self.after, width, size, most)
        if len(lines) > 1 and (gap_apart or lines[-1].endswith("…")):
            lines = wrap(subject, width, size, most)
            lines += wrap(self.after.lstrip(), width, size, most + 2 * gap_apart)
        if not self.or_missing:
            return lines
        if gap_apart or text_width(last := f"{lines[-1]} {_OR_MISSING}", size) > width:
            return [*lines, _OR_MISSING]
        return [*lines[:-1], last]


def reading_notes(parts: EnsembleParts, trees: Iterable[int], is_rounded: bool) -> list[str]:
    """For a picture of the trees of these numbers."""
    notes = ["Bounds are rounded."] * is_rounded
    shown = [arrays_of(parts.trees[index]) for index in trees]
    tested = set().union(*(one.features()[one.is_inner()].tolist() for one in shown))
    if marked := tested.intersection(parts.missing.columns):
        low, high = (number(round(one, 30), 7) for one in (parts.missing.low, parts.missing.high))
        span = low if low == high else f"{low} to {high}"
        whose = "this tree" if len(shown) == 1 else "these trees"
        notes.append(f"A cell of {span} is missing in {count(len(marked), 'column')} of {whose}.")
    if parts.guessed_columns:
        notes.append("Which columns hold levels is a guess: pass X to import_trees.")
    return notes
