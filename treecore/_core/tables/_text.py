"""Warnings about text that was read as levels, but is unlikely to be meant so."""

import re
from collections import Counter

import numpy as np

from treecore._core.alerts import warn
from treecore._core.tables._columns import listing
from treecore._core.tables._types import ColumnType
from treecore._core.tables._values import EMPTY, INTERVAL, NUMBER, meaning

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_WORD, _DAY, _YEAR = r"[^\W\d_]{3,10}\.?", r"[0-3]?\d(st|nd|rd|th|er|\.)?", r"(1[6-9]|2[0-2])\d\d"
_DAYS = (
    r"\d{1,4}(?P<mark>[-/.]) ?\d\d?(?P=mark) ?\d{1,4}",  # 24/05/2024
    rf"{_DAY}( de)?[-/ ]?{_WORD}( de)?[-/, ]*{_YEAR}",  # 24 Mai 2024, in any language
    rf"{_DAY}[-/ ]?{_MONTH}([-/, ]*\d\d)?",  # 24-May-24
    rf"{_MONTH}[-/ ]*{_DAY}([-/, ]+(\d\d|{_YEAR}))?",  # May 24, 2024
    rf"({_MONTH}|0?[1-9]|1[0-2]|q[1-4])[-/. ]+{_YEAR}",  # May 2024
    rf"{_YEAR}([-/ ]({_MONTH}([-/ ]{_DAY})?|0[1-9]|1[0-2])|[- ]?(q[1-4]|w\d\d))",  # 2024-05
    rf"{_YEAR}[年년] ?\d\d?[月월]( ?\d\d?[日일])?",
)
_DATE_LIKE = re.compile(
    rf"({_WORD},? )?({'|'.join(_DAYS)})((T|,? |:| at )\d\d?:\d\d.*)?", re.IGNORECASE
)
_CURRENCY = (
    r"([A-Z]{0,3}[$¢-¥\u20a0-\u20bf]|S?Fr\.?|kr\.?|Rs\.?|Rp|[A-Z]{3}(?=\s?\d+[.,]\d)"
    r"|AED|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|SEK|SGD|USD|ZAR)"
)
# Digits with any separators, and perhaps a currency before or a unit after; not "1st" or "4th".
_NUMBER_LIKE = re.compile(
    rf"[-+−(\s]*{_CURRENCY}?[-+−(\s]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?(?!st|nd|rd|th)"
    r"\D{0,6}"
)
# Among many levels, any words around one number with decimals.
_MEASURE = re.compile(r"(\D*[^\w.,])?\d[\d'\u2019]*[.,]\d[\d.,]*\D*")
_TIME_LIKE = re.compile(
    r"(-?\d+ days?,? \+?)?\d+:\d\d[\d:.]*( ?[ap]\.?m\.?)?"  # 3:05 PM
    r"|(P(\d+D)?T?)?([\d.]+ ?(w|d|h|m|s)[a-z]{0,6},? ?){2,4}|P[T\d.]+[DHMS]",  # 2h 15m
    re.IGNORECASE,
)
_CODE = re.compile(r"0\d+")
_GAP = re.compile(r"[-\u2013\u2014?.*_/ ]+|#.*[!?]|n\.?[ad]\.?|missing|unknown", re.IGNORECASE)
_NEARLY_ALL = 0.8
# With no more levels than this, whole numbers are most likely codes, made text on purpose.
_FEW_CODES = 32
_FEWEST_ROWS_FOR_IDS = 20
_MOST_LEVELS_READ = 2000


def warn_if_misread(found: ColumnType, counts: np.ndarray, declared: bool, place: str) -> None:
    """``counts`` are the rows of each level. A ``declared`` column is meant as categories."""
    if not found.index.is_text:
        return
    levels = list(map(str, found.index.levels))
    if not declared and (cause := _likely_cause(levels, counts)):
        warn(
            f"The text in {place} of X is read as {len(levels)} unordered categories, but "
            f"{cause}. If they are categories, list the column in categorical_features."
        )
    else:
        warn_of_twins(found, place)


def warn_of_twins(found: ColumnType, place: str) -> None:
    if twins := found.index.twins():
        warn(
            f"In {place} of X, {listing(twins)} differ only in case, outer spaces or Unicode form, "
            "and are read as different levels. Spell them alike or, if they do differ, list the "
            "column in categorical_features."
        )


def _likely_cause(levels: list[str], counts: np.ndarray) -> str | None:
    n_levels = len(levels)
    if n_levels < 3:
        return None
    step = -(-n_levels // _MOST_LEVELS_READ)
    sample = {
        text.strip(): count
        for text, count in zip(levels[::step], counts[::step].tolist(), strict=True)
        if not (_GAP.fullmatch(text) or meaning(text)[0] in (EMPTY, INTERVAL))
    }
    is_many = n_levels > _FEW_CODES

    def nearly_all(*patterns: re.Pattern[str]) -> bool:
        """Of the rows or of the levels, since one mark for a gap can fill many rows."""
        fitting = [n for text, n in sample.items() if any(p.fullmatch(text) for p in patterns)]
        return len(fitting) > 1 and (
            sum(fitting) >= _NEARLY_ALL * sum(sample.values())
            or (len(fitting) >= _NEARLY_ALL * len(sample) and len(fitting) > 8)
        )

    if nearly_all(_DATE_LIKE):
        return "they look like dates, not all of them in ISO 8601 form: parse them first"
    if is_many and nearly_all(_TIME_LIKE):
        return "they look like times or durations: parse them first"
    # Among many levels, one unit of any length after a number.
    units = Counter(text.lstrip("-+0123456789.,") for text in sample if text[0] in "-+0123456789")
    unit = [re.compile(rf"[-+\d.,]+{re.escape(unit)}") for unit, _ in units.most_common(1)]
    if nearly_all(_NUMBER_LIKE, *[_MEASURE, *unit] * is_many):
        odd = next((level for level in levels if meaning(level)[0] != NUMBER), None)
        has_codes = any(map(_CODE.fullmatch, sample))
        if odd is not None and (is_many or not has_codes):
            return (
                f"they look like numbers, and {odd!r} is not one: a decimal comma, a unit or a "
                "mark for a missing value is the likely cause"
            )
        if odd is None and (is_many or not all(text.isdigit() for text in sample)):
            return "they are all numbers: convert the column if they are quantities"
    if n_levels >= max(_FEWEST_ROWS_FOR_IDS, 0.95 * counts.sum()):
        return "nearly every row has a unique value: it is likely an identifier, best dropped"
    return None
