"""Attributions as a ``shap.Explanation``.

shap's plots place and colour a cell by its ``data``, and write its ``display_data``.
"""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._core.tables import DATE, EMPTY, FLAG, NUMBER
from treecore.explain._features import Feature
from treecore.explain._show._words import cell_texts

if TYPE_CHECKING:
    from treecore.explain._results import Attributions


class Shown(float):
    """A number that prints as a date, a duration or "missing".

    Given plain text, shap's scatter plot would take each distinct date for a level with a tick.
    """

    text: str

    def __repr__(self) -> str:
        return self.text


def to_shap(result: "Attributions") -> Any:
    try:
        shap = importlib.import_module("shap")
    except ModuleNotFoundError as error:
        if error.name != "shap":
            raise
        raise ImportError("to_shap needs the package shap: run pip install shap.") from error
    values, names = result.values.copy(), result.output_names
    bases = np.tile(result.base_values, (len(values), 1))
    data, display = _cells(result)
    is_lone = len(names) == 1
    return shap.Explanation(
        values[:, :, 0] if is_lone else values,
        base_values=bases[:, 0] if is_lone else bases,
        data=data,
        display_data=display,
        feature_names=result.feature_names,
        output_names=names[0] if is_lone else names,
    )


def _cells(result: "Attributions") -> tuple[np.ndarray, np.ndarray | None]:
    cells = result._cells.astype(np.float64)
    types = [feature.type for feature in result._features]
    if all(one.levels is None and one.kind in (NUMBER, EMPTY) for one in types):
        return cells, None
    # Levels stay codes in ``data``: shap cannot sort an array of objects that holds NaN.
    data, display = np.empty(cells.shape), np.empty(cells.shape, object)
    for j, feature in enumerate(result._features):
        numbers, places = np.unique(cells[:, j], return_inverse=True)
        data[:, j], display[:, j] = (column[places] for column in _column(feature, numbers))
    return data, display


def _column(feature: Feature, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``data`` and ``display_data`` of a feature's distinct numbers."""
    kind = feature.type.kind
    if feature.type.levels is not None or kind == FLAG:
        return numbers, np.array(cell_texts(feature, numbers), object)
    data, display = _years(numbers) if kind == DATE else numbers, numbers.astype(object)
    named = np.flatnonzero(np.isnan(numbers) | (kind not in (NUMBER, EMPTY)))
    for at, text in zip(named, cell_texts(feature, numbers[named]), strict=True):
        display[at] = Shown(data[at])
        display[at].text = text
    return data, display


def _years(microseconds: np.ndarray) -> np.ndarray:
    """Such as 2019.5, which reads as a date on a plain axis."""
    return 1970 + microseconds / (365.2425 * 86400e6)
