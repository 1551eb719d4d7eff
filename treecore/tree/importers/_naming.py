"""Names for the columns of an imported model, given after its fit."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from treecore._core.tables import Schema, column_labels, listing, names_of
from treecore.tree._ensemble import TreeEnsemble, ensemble_of, parts_of


def with_names(ensemble: TreeEnsemble, feature_names: Any, X: Any) -> TreeEnsemble:
    """The same ensemble with these names, which must agree with any that it or X has."""
    parts = parts_of(ensemble)
    schema = parts.schema
    names = _read_names(feature_names, schema.n_columns)
    # LightGBM stores an underscore for each space.
    if schema.names and tuple(name.replace(" ", "_") for name in names) != schema.names:
        _check_same(names, schema.names, "the model")
    if (of_rows := names_of(column_labels(X))) and len(of_rows) == len(names):
        _check_same(names, of_rows, "X")
    schema = schema.replace(names=names, named_later=schema.named_later or _is_bare(schema))
    return ensemble_of(replace(parts, schema=schema))


def _read_names(given: Any, n_columns: int) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Set | Mapping) or not np.iterable(given):
        raise TypeError(
            f"feature_names must be a list of text in the columns' order, got {given!r:.80}."
        )
    names = list(given)
    if odd := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"feature_names must hold only text, got {listing(odd)}.")
    if len(names) != n_columns:
        raise ValueError(
            f"feature_names has {len(names)} name(s), and the model {n_columns} column(s)."
        )
    names = list(map(str, names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"feature_names repeats {listing(repeated)}. Give each column its own.")
    if "" in names:
        raise ValueError(f"feature_names has an empty name for column {names.index('')}.")
    return tuple(names)


def _check_same(names: Sequence[str], own: Sequence[str], owner: str) -> None:
    for column, (name, known) in enumerate(zip(names, own, strict=True)):
        if name != known:
            raise ValueError(
                f"feature_names calls column {column} {name!r}, and {owner} calls it {known!r}. "
                "Give the same names in the same order, or leave feature_names out."
            )


def _is_bare(schema: Schema) -> bool:
    """Whether the fit knew its columns only by their places."""
    return schema.labels in (None, tuple(range(schema.n_columns)))
