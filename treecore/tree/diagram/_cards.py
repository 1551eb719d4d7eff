"""What a diagram says: a card for each node, and the words that explain the cards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from treecore._draw import (
    BLUE,
    GREY,
    RED,
    SQUARE,
    Key,
    class_name,
    count,
    marker,
    number,
    palette_of,
    percent,
    plain,
    signed,
)
from treecore.tree._conditions import Paths
from treecore.tree._ensemble import EnsembleParts
from treecore.tree._outputs import scale_name
from treecore.tree._packed import TreeArrays
from treecore.tree._phrases import Phrase, reading_notes
from treecore.tree._tree import arrays_of
from treecore.tree.diagram._folding import Outline

_MOST_LEVELS = 6
# A bar has no markers to tell classes apart, so these stand in for the palette's second turn.
_MORE_COLORS = ("#332288", "#882255", "#999933", "#44aa99", "#aa4499", "#8c510a", "#117733")


@dataclass(frozen=True)
class Answer:
    """``strength``, from 0 to 1, is how deep its colour is. ``bar`` has (colour, share) pairs."""

    verdict: str
    detail: str
    color: str
    strength: float
    bar: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class Card:
    condition: Phrase | None
    answer: Answer
    size: str
    folded: str


@dataclass(frozen=True)
class Contents:
    outline: Outline
    cards: list[Card]
    title: str
    keys: list[Key]
    notes: list[str]


def write(
    parts: EnsembleParts,
    index: int,
    paths: Paths,
    outline: Outline,
    output: int,
    feature_names: list[str] | None,
    class_names: list[str] | None,
) -> Contents:
    """The words for tree ``index``, and for target ``output`` if the tree has several."""
    arrays = arrays_of(parts.trees[index])
    reading = _Reading(parts, index, outline, output, class_names)
    conditions = _conditions(arrays, paths, outline, feature_names)
    folded = np.where(outline.is_end & (outline.n_leaves > 1), outline.n_leaves, 0)
    folds = [f"{n_leaves:,} leaves folded" if n_leaves else "" for n_leaves in folded.tolist()]
    cards = list(map(Card, [None, *conditions], reading.answers, _sizes(arrays, outline), folds))

    notes = list(reading.notes)
    is_weighted = not np.array_equal(arrays.node_weights(), arrays.node_sizes())
    if is_weighted and parts.link.holds_fractions:
        notes.append("They are shares of the weight, not of the rows.")
    if len(cards) > 1 and outline.shares[0]:
        notes.append(f"Edge widths follow the {'weight' if is_weighted else 'rows'}.")
        if is_weighted and parts.divisor > 1 and arrays.n_samples.any():
            notes.append("Rows are the distinct ones that this tree was grown on.")
    notes += reading_notes(parts, [index], any(one.is_rounded for one in conditions))
    titles = [f"Tree {index} ({len(parts.trees):,} in all)"] * (
        len(parts.trees) > 1
    ) + reading.titles
    return Contents(outline, cards, ", ".join(titles), reading.keys, notes)


def n_targets(parts: EnsembleParts, index: int) -> int:
    """How many of them a tree answers for. All classes of one target count as one."""
    n_labelled = len(parts.link.classes)
    if n_labelled == 1 or parts.link.holds_fractions:
        return n_labelled
    return arrays_of(parts.trees[index]).width


def target_of(parts: EnsembleParts, index: int, output: int) -> int:
    """The model's number for this one of a tree's targets."""
    return 0 if len(parts.link.classes) == 1 else int(parts.offsets[index]) + output


def _conditions(
    arrays: TreeArrays, paths: Paths, outline: Outline, names: list[str] | None
) -> list[Phrase]:
    """For each node but the root, all that its path asks of the column that its parent tests."""
    columns = arrays.features()[outline.nodes[outline.parents[1:]]].tolist()
    phrases = []
    for column, merged in zip(columns, paths.conditions(outline.nodes[1:].tolist()), strict=True):
        phrase = Phrase.of(merged[column], paths, _MOST_LEVELS)
        phrases.append(replace(phrase, name=plain(names[column])) if names else phrase)
    return phrases


def _sizes(arrays: TreeArrays, outline: Outline) -> list[str]:
    if (n_rows := arrays.node_sizes()[outline.nodes])[0]:
        return [count(int(one), "row") for one in n_rows]
    if outline.shares[0]:
        return [f"{number(100 * share, 2)}% of the weight" for share in outline.shares]
    return [""] * len(n_rows)


class _Reading:
    """What the values of one tree mean: class fractions, predictions, or steps of a raw score."""

    def __init__(
        self,
        parts: EnsembleParts,
        index: int,
        outline: Outline,
        output: int,
        class_names: list[str] | None,
    ) -> None:
        link, values, offset = parts.link, outline.values, int(parts.offsets[index])
        self._parts, self._outline = parts, outline
        self.keys: list[Key] = []
        self.notes: list[str] = []
        self.titles: list[str] = []
        target = target_of(parts, index, output)
        if len(link.classes or parts.base) > 1:
            self.titles.append(f"{'target' if link.classes else 'output'} {target}")
        labels = link.classes[target] if link.classes else ()
        self._classes = list(map(plain, class_names or ())) or list(map(class_name, labels))
        counted = None
        if parts.class_weights is not None:
            weights = parts.class_weights[index][outline.nodes]
            counted = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)

        if link.holds_fractions:
            self.answers = self._fractions(link.by_target(values)[target], counted)
        elif len(link.classes) == 1 and values.shape[1] > 1:
            self.answers = self._scores_of_classes(values, counted)
        else:
            has_own_class = len(link.classes) == 1 and len(parts.base) > 1
            favoured = (offset if has_own_class else 1) if link.classes else None
            self.answers = self._numbers(values[:, output], favoured, counted)

    def _fractions(self, fractions: np.ndarray, counted: np.ndarray | None) -> list[Answer]:
        best, shares = fractions.argmax(axis=1), fractions if counted is None else counted
        colors, chance = self._color_classes(best, shares[0]), 1 / max(fractions.shape[1], 2)
        source = "as the tree predicts them" if counted is None else "among the rows counted"
        self.notes.append(f"Percentages and bars are class shares, {source}.")
        return [
            Answer(
                self._classes[one],
                percent(row[one]) if row.any() else "",
                colors[one],
                max(row[one] - chance, 0) / (1 - chance),
                _bar(colors, row),
            )
            for one, row in zip(best.tolist(), shares, strict=True)
        ]

    def _scores_of_classes(self, scores: np.ndarray, counted: np.ndarray | None) -> list[Answer]:
        best, tops = scores.argmax(axis=1), scores.max(axis=1)
        colors = self._color_classes(best, np.zeros(scores.shape[1]))
        self.notes.append(
            f"Numbers are what this tree {self._adds()} of the class that gains most."
        )
        strengths = np.ptp(scores, axis=1) / (np.ptp(scores, axis=1).max() or 1)
        return [
            Answer(self._classes[one], signed(top), colors[one], strength, bar)
            for one, top, strength, bar in zip(
                best.tolist(), tops, strengths, self._counted_bars(colors, counted), strict=True
            )
        ]

    def _numbers(
        self, values: np.ndarray, favoured: int | None, counted: np.ndarray | None
    ) -> list[Answer]:
        parts = self._parts
        is_mean = parts.divisor * len(set(parts.offsets.tolist())) == len(parts.trees)
        is_whole = is_mean and parts.link.name == "identity" and not parts.base.any()
        texts = list(map(_digits_for(values) if is_whole else signed, values))
        whose = "" if favoured is None else f" of {self._classes[favoured]}"
        self.notes.append(
            "Numbers are the tree's predictions."
            if is_whole
            else f"Numbers are what this tree {self._adds()}{whose}."
        )
        gaps = values / 2 - values[0] / 2
        sides = np.where(gaps > 0, RED, np.where(gaps < 0, BLUE, GREY)).tolist()
        strengths = abs(gaps) / (abs(gaps).max() or 1)
        colors: list[str] = []
        if counted is not None:
            colors = self._color_classes(counted.argmax(axis=1), counted[0])
        # Two classes have the two colours already, and more would be mistaken for them.
        if len(colors) > 2:
            sides = [GREY] * len(sides)
        elif not colors and gaps.any():
            self.keys = [_key(BLUE, "below the root"), _key(RED, "above the root")]
        bars = self._counted_bars(colors, counted)
        return list(map(Answer, texts, [""] * len(texts), sides, strengths, bars))

    def _adds(self) -> str:
        mean = f", before a division by {self._parts.divisor:,}," * (self._parts.divisor > 1)
        return f"adds{mean} to the {scale_name(self._parts)}"

    def _counted_bars(
        self, colors: list[str], counted: np.ndarray | None
    ) -> list[list[tuple[str, float]]]:
        if counted is None:
            return [[]] * len(self._outline.nodes)
        self.notes.append("Bars are class shares among the rows counted.")
        return [_bar(colors, row) for row in counted]

    def _color_classes(self, best: np.ndarray, shares: np.ndarray) -> list[str]:
        """Where colours are too few, they go to the classes that cards name."""
        named = np.bincount(best, 1 + self._outline.shares * self._outline.is_end, len(shares))
        palette = palette_of(self._classes, named + shares, n_shapes=2)
        colors, later = palette.colors.copy(), np.flatnonzero(palette.shapes)
        colors[later] = _MORE_COLORS[: len(later)]
        more = iter(_MORE_COLORS)
        self.keys = [_key(next(more) if turn else own, name) for name, own, turn in palette.entries]
        return colors.tolist()


def _key(color: str, text: str) -> Key:
    return partial(marker, radius=3.4, shape=SQUARE, color=color, outlined=False), text


def _bar(colors: list[str], shares: np.ndarray) -> list[tuple[str, float]]:
    """In the order of the classes. Those that share a colour share a part."""
    totals: dict[str, float] = {}
    for one in np.flatnonzero(shares > 0).tolist():
        totals[colors[one]] = totals.get(colors[one], 0) + shares[one]
    return sorted(totals.items(), key=lambda part: part[0] == GREY)


def _digits_for(values: np.ndarray) -> Callable[[float], str]:
    """Enough digits for a hundredth of the values' span."""
    largest, span = abs(values).max(), values.max() / 2 - values.min() / 2
    extra = int(np.ptp(np.floor(np.log10([largest, span])))) if span else 1
    return partial(number, digits=min(3 + extra, 17))
