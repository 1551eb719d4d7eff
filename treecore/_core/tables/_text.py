"""What a text column really holds: ISO 8601 dates, or something that was meant as numbers."""

import datetime as dt
import re

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables._cells import Levels, microseconds

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_OTHER_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ]\d\d?:\d\d.*)?")
# Digits with any separators, and perhaps a currency before or a unit after; not "1st" or "4th".
_NUMBER_LIKE = re.compile(
    r"\s*[-+−$€£¥ ]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?(?!st|nd|rd|th)[^\d\s]{0,6}\s*"
)
_NEARLY_ALL = 0.8
# With no more levels than this, whole numbers are most likely codes, made text on purpose.
_FEW_CODES = 32
_FEWEST_ROWS_FOR_IDS = 20
_MOST_LEVELS_READ = 2000


def parse_date(text: object) -> float:
    """Microseconds since 1970 (UTC unless the text has an offset), or NaN for blank text."""
    if isinstance(text, str):
        if not (text := text.strip()):
            return np.nan
        if _ISO_DATE.fullmatch(text):
            return microseconds(dt.datetime.fromisoformat(text))
    raise ValueError(f"{text!r} is not an ISO 8601 date")


def parse_dates(cells: Levels) -> np.ndarray | None:
    """The column as dates, if that is all it holds."""
    try:
        dates = np.array([parse_date(level) for level in cells.levels])
    except ValueError:
        return None
    return None if np.isnan(dates).all() else cells.spread(dates)


def warn_if_misread(cells: Levels, label: str) -> None:
    """Warn about a text column that is unlikely to be meant as categories."""
    cause = _likely_cause(cells)
    if cause:
        warn(
            f"The text in {label} of X is read as {len(cells.levels)} unordered categories, but "
            f"{cause}. If they are categories, list the column in categorical_features."
        )


def _likely_cause(cells: Levels) -> str | None:
    n_levels = len(cells.levels)
    if n_levels < 3:
        return None
    counts = np.bincount(cells.codes + 1, minlength=n_levels + 1)[1:]
    step = -(-n_levels // _MOST_LEVELS_READ)
    sample = {str(text): n for text, n in zip(cells.levels[::step], counts[::step], strict=True)}

    def nearly_all(pattern: re.Pattern[str]) -> bool:
        matched = sum(n for text, n in sample.items() if pattern.fullmatch(text))
        return bool(matched >= _NEARLY_ALL * sum(sample.values()))

    if nearly_all(_OTHER_DATE):
        return "they look like dates, not all of them in ISO 8601 form: parse them first"
    if nearly_all(_NUMBER_LIKE):
        odd = next((level for level in cells.levels if not _is_number(level)), None)
        if odd is not None:
            return (
                f"they look like numbers, and {odd!r} is not one: a decimal comma, a unit or a "
                "mark for a missing value is the likely cause"
            )
        if n_levels > _FEW_CODES or not all(text.isdigit() for text in sample):
            return "they are all numbers: convert the column if they are quantities"
    if n_levels >= max(_FEWEST_ROWS_FOR_IDS, 0.95 * counts.sum()):
        return "nearly every row has a unique value: it is likely an identifier, best dropped"
    return None


def _is_number(text: str | float) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
