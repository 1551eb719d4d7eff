"""What the importers share: refusals, exact thresholds, levels and inner values.

Each importer lists what it reads, and what it knows to have no part in prediction. `check_known`
and `check_form` refuse the rest by name, so that a newer library's model is never read in part.
"""

import datetime as dt
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treecore._core.tables import Level, levels_of, listing
from treecore.tree._building import pack_trees
from treecore.tree._tree import Tree, tree_of

# Where the float32 after the largest would lie. Rounding to infinity starts half-way to it.
_FLOAT32_END = 2.0**128
_BATCH_SIZE = 2**14
_PLAIN = (str, bytes, Number, np.bool_)
_TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)

# The fields that a record may have. Each has a form of its own, or None if it is not looked into.
Form = Mapping[str, "Form | None"]


def unknown_model(model: Any) -> TypeError:
    name = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
    return TypeError(
        f"Cannot read trees from {name}. Pass a fitted tree model of treecore, XGBoost, LightGBM "
        "or CatBoost, or a tree, forest or gradient boosting of scikit-learn. From a pipeline or "
        "a search, take the model out first."
    )


def refusal(model: Any, reason: str) -> ValueError:
    return ValueError(f"This {type(model).__name__} cannot be imported: {reason}.")


def check_known(model: Any, what: str, found: Iterable[Any], known: Collection[Any]) -> None:
    """Refuse the model if anything in ``found`` is not ``known``."""
    if unknown := sorted({one for one in found if one not in known}, key=str):
        raise refusal(
            model,
            f"treecore does not know its {what} {listing(unknown)}, which may change its "
            "predictions. Upgrade treecore, or fit the model without it",
        )


def check_form(model: Any, record: Any, form: Form, path: str = "") -> None:
    """Refuse the model if a record, or any in a list of them, has a field outside ``form``."""
    for one in record if isinstance(record, list | np.ndarray) else [record or {}]:
        if not isinstance(one, dict):
            raise refusal(model, f"its field {path.rstrip('.')!r} has a form not known here")
        if unknown := one.keys() - form.keys():
            check_known(model, "field", (path + name for name in unknown), ())
        for name, inner in form.items():
            if inner is not None and name in one:
                check_form(model, one[name], inner, f"{path}{name}.")


def form_of(plain: str = "", **nested: Form | None) -> Form:
    """A form with the fields in ``plain``, between spaces, and those that have forms."""
    return dict.fromkeys(plain.split()) | nested


def fold_float32(thresholds: ArrayLike) -> np.ndarray:
    """For each threshold t, the T for which ``x <= T`` just when ``float32(x) <= t``."""
    given = np.asarray(thresholds, dtype=np.float64)
    with np.errstate(over="ignore"):
        below = given.astype(np.float32)
        below = np.where(below > given, np.nextafter(below, np.float32(-np.inf)), below)
        above = np.nextafter(below, np.float32(np.inf))
        ends = np.array([below, above], dtype=np.float64).clip(-_FLOAT32_END, _FLOAT32_END)
        middle = ends.mean(axis=0)
        # A tie rounds to whichever neighbour is even.
        last = np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
    return np.where(given == np.inf, np.inf, last)


def fold_strict_float32(thresholds: ArrayLike) -> np.ndarray:
    """For each float32 threshold t, the T for which ``x <= T`` just when ``float32(x) < t``."""
    return fold_float32(np.nextafter(np.asarray(thresholds, dtype=np.float64), -np.inf))


def given_names(names: Sequence[str] | None, prefix: str = "") -> Sequence[str] | None:
    """The columns' names, unless the library made them up by numbering."""
    if not names or all(name == f"{prefix}{index}" for index, name in enumerate(names)):
        return None
    return names


def read_levels(categories: Collection[Any]) -> list[Level]:
    """A source's categories in their order, as a `Schema` will see the same cells."""
    if not len(categories):
        return []
    if any(isinstance(category, _TIMES) for category in categories):
        # A Schema reads these as text or as numbers, by a column type that the source forgets.
        raise ValueError(
            "A model whose categories are dates or times cannot be imported. Fit it on their text."
        )
    return levels_of([one if isinstance(one, _PLAIN) else str(one) for one in categories])


def set_bits(words: np.ndarray) -> np.ndarray:
    """The members of a set that is kept as 32-bit words, lowest bit first."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def boosted_trees(sizes: ArrayLike, **arrays: Any) -> list[Tree]:
    """The trees of `pack_trees`, with inner values and weights that come from their leaves.

    Boosters leave these out, round them, or do not shrink them as they do the leaves.
    """
    return list(map(tree_of, pack_trees(sizes, **arrays, from_leaves=True)))


def in_batches(
    build: Callable[[list[Any]], list[Tree]], members: Iterable[Any], sizes: Iterable[int]
) -> list[Tree]:
    """The trees that ``build`` makes of runs of members, each of these ``sizes`` in numbers.

    Small trees share the overhead of each NumPy call, and large ones are not all copied at once.
    """
    pairs = zip(members, itertools.accumulate(sizes), strict=True)
    runs = itertools.groupby(pairs, lambda pair: pair[1] // _BATCH_SIZE)
    return [tree for _, run in runs for tree in build([member for member, _ in run])]
