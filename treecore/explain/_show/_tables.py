"""Results as short tables, whose size has a bound whatever their shape."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from treecore._core.tables import DATE, DURATION, TIME
from treecore._draw import count, plain
from treecore.explain._show._outputs import all_outputs, choose, output_name, score_name
from treecore.explain._show._pairs import strength_unit, strongest, why_none
from treecore.explain._show._words import cell_texts, fixed

if TYPE_CHECKING:
    from treecore.explain._results import Attributions, Dependence, Interactions, Outputs

_MOST_ROWS, _MOST_COLUMNS = 10, 4
_LONGEST_NAME, _LONGEST_HEADING, _LONGEST_TITLE = 32, 16, 100
_GAP = "…"
_SECONDS = {DATE: 1e6, DURATION: 1.0, TIME: 1.0}


def attributions_table(result: "Attributions") -> str:
    n_rows, n_features, _ = result.values.shape
    outputs, index = result._outputs, result._index.title()
    columns, headings, unit = _output_columns(outputs, "mean |value|")
    sizes = np.abs(result.values).sum(axis=0) / max(n_rows, 1)
    order = np.argsort(-sizes.sum(axis=1), kind="stable")[:_MOST_ROWS]
    text = fixed(sizes.max(initial=0))
    rows = [["feature", *headings]]
    rows += [[plain(result._features[j].name), *_texts(sizes[j], columns, text)] for j in order]
    if n_features > len(order):
        rows.append([f"{_GAP} {n_features - len(order):,} more"])
    rows.append(["(base value)", *_texts(result.base_values, columns, text)])
    title = f"Attributions: {index} values of {count(n_rows, 'row')}"
    title += f" and {count(n_features, 'feature')}"
    return _table([title, unit if len(columns) == 1 else f"mean |value| in {unit}"], rows)


def dependence_table(result: "Dependence") -> str:
    outputs, values, names = result._outputs, result.values, result.feature_names
    shape = " × ".join(f"{len(points):,}" for points in result._points)
    title = "Dependence on " + " and ".join(_cut(plain(name), _LONGEST_NAME) for name in names)
    title += f": {shape} point{'s' * (shape != '1')}"
    corner = plain(names[0])
    if len(names) == 1:
        columns, headings, unit = _output_columns(outputs, "mean")
    else:
        k = choose(outputs, None) or 0
        values, columns = values[..., k], _ends(values.shape[1], _MOST_COLUMNS)
        headings, unit = _point_texts(result, 1, columns), score_name(outputs, k)
        if choose(outputs, None) is None:
            unit += f", the first of {all_outputs(outputs)}"
        corner = " \\ ".join(_cut(plain(name), _LONGEST_NAME // 2 - 2) for name in names)
    text = fixed(np.ptp(values) or np.abs(values).max())
    shown = _ends(len(values), _MOST_ROWS)
    rows = [[corner, *headings]]
    for at, label in zip(shown, _point_texts(result, 0, shown), strict=True):
        rows.append([label] if at is None else [label, *_texts(values[at], columns, text)])
    return _table([title, f"mean {unit}"], rows)


def pairs_table(result: "Interactions") -> str:
    k = choose(result._outputs, None)
    order, strength, shares = strongest(result, k, _MOST_ROWS)
    title = f"Interactions: {count(len(result.pairs), 'pair')}"
    if not len(order):
        return f"{title}\n{why_none(result)}"
    text = fixed(strength[0])
    rows = [["pair", "", "strength", "H²"]]
    for at, size, share in zip(order, strength, shares, strict=True):
        rows.append([*map(plain, result.pairs[at]), text(size), share])
    if len(result.pairs) > len(order):
        rows.append([f"{_GAP} {len(result.pairs) - len(order):,} more"])
    return _table([title, strength_unit(result, k)], rows, n_names=2)


def _output_columns(outputs: "Outputs", heading: str) -> tuple[list[int | None], list[str], str]:
    """The outputs to print, their headings, and the unit. A lone column gets ``heading``."""
    if (k := choose(outputs, None)) is not None:
        return [k], [heading], score_name(outputs, k)
    columns = _ends(len(outputs.names), _MOST_COLUMNS)
    headings = [_GAP if at is None else output_name(outputs, at) for at in columns]
    return columns, headings, f"{outputs.scale} of {all_outputs(outputs)}"


def _ends(length: int, most: int) -> list[int | None]:
    """All positions, or the first and last few with None between."""
    if length <= most + 1:
        return list(range(length))
    return [*range(most // 2), None, *range(length - most // 2, length)]


def _texts(
    values: np.ndarray, positions: Sequence[int | None], text: Callable[[float], str]
) -> list[str]:
    return [_GAP if at is None else text(values[at]) for at in positions]


def _point_texts(result: "Dependence", side: int, positions: list[int | None]) -> list[str]:
    points = result._points[side][[at for at in positions if at is not None]]
    feature, finite = result._features[side], points[np.isfinite(points)]
    second = _SECONDS.get(feature.type.kind) if feature.type.levels is None else None
    # Even steps fall between seconds, which is noise where they are minutes apart.
    if second and len(finite) > 1 and np.diff(np.sort(finite)).min() >= 60 * second:
        points = np.rint(points / second) * second
    texts = iter(cell_texts(feature, points))
    return [_GAP if at is None else next(texts) for at in positions]


def _table(titles: list[str], rows: list[list[str]], n_names: int = 1) -> str:
    """The first ``n_names`` columns are flush left. A row may stop short."""
    rows = [[_cut(cell, _LONGEST_NAME) for cell in row] for row in rows]
    rows[0][n_names:] = [_cut(cell, _LONGEST_HEADING) for cell in rows[0][n_names:]]
    widths = [max(_width(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    lines = [_cut(title, _LONGEST_TITLE) for title in titles]
    for row in rows:
        pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=False)]
        cells = [
            cell + pad if at < n_names else pad + cell
            for at, (cell, pad) in enumerate(zip(row, pads, strict=True))
        ]
        lines.append(("  " + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def _cut(text: str, length: int) -> str:
    """In the middle, since long names often differ only at the end."""
    tail = length // 3
    return text if len(text) <= length else text[: length - tail - 1] + _GAP + text[-tail:]


def _width(text: str) -> int:
    """In a terminal's columns."""
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
