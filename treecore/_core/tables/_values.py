"""What one cell means, whether it comes typed or as the text that a file held."""

import contextlib
import datetime as dt
import math
import re
import unicodedata
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

# Model files hold these names.
NUMBER, FLAG, DATE, DURATION, TIME, EMPTY = "number", "flag", "date", "duration", "time", "empty"
# An instant is a date with a zone. A month is text like 2010-11, which could also be a season.
INSTANT, MONTH, INTERVAL, TEXT = "instant", "month", "interval", "text"

# A kind, and a number: microseconds since 1970 for a date, and seconds for a duration or a time.
# An interval has its brackets and ends instead, and text has itself.
Meaning = tuple[str, Any]

EXACT_INTEGERS = 2**53
# What the CSV reader of pandas or Arrow takes for a missing cell.
MISSING_MARKS = frozenset(
    "|NA|N/A|n/a|#N/A|#N/A N/A|#NA|<NA>|NaN|nan|-NaN|-nan|NULL|null|None".split("|")  # noqa: SIM905
) | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}

_MISSING = EMPTY, math.nan
_FLAGS = {"true": 1, "false": 0}
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_LAST_TICK = 2.0**63
_FIRST_DAY, _LAST_DAY = np.datetime64("0001-01-02"), np.datetime64("9999-12-30")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_MONTH = re.compile(r"(\d{4})-(\d\d)")
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_DAYS = re.compile(rf"(-?\d+) days?(?:,? \+?{_CLOCK.pattern})?")
_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")


def meaning(cell: Any) -> Meaning:
    if isinstance(cell, str):
        return _parse(cell.strip())
    if isinstance(cell, bool | np.bool_):
        return FLAG, int(cell)
    if isinstance(cell, dt.timedelta):
        return DURATION, cell / dt.timedelta(seconds=1)
    if isinstance(cell, np.timedelta64):
        return DURATION, float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, Real | Decimal):
        return NUMBER, as_number(cell)
    if isinstance(cell, np.datetime64):
        return DATE, int(cell.astype("datetime64[us]").view(np.int64))
    if isinstance(cell, dt.time):
        return TIME, _seconds(0, cell.hour, cell.minute, f"{cell.second}.{cell.microsecond:06}")
    date: Any = getattr(cell, "start_time", cell)  # of a pandas Period
    # A pandas Timestamp can lie beyond the years of datetime.
    ticks = meaning(date.asm8)[1] if hasattr(date, "asm8") else microseconds(date)
    return INSTANT if getattr(date, "tzinfo", None) else DATE, ticks


def cells_of(numbers: np.ndarray, kind: str, zone: str | None) -> np.ndarray:
    """The cells that mean these numbers. A missing one is NaN, NaT or None, as its dtype has it."""
    if kind in (NUMBER, EMPTY):
        return numbers.astype(np.float64)
    is_known = abs(numbers) < _LAST_TICK / (1 if kind == DATE else 1e6)
    if kind == FLAG:
        return np.where(is_known, (numbers != 0).astype(object), np.array(None))
    ticks = np.rint(np.where(is_known, numbers, 0) * (1 if kind == DATE else 1e6)).astype(np.int64)
    ticks[~is_known] = np.iinfo(np.int64).min
    times = ticks.view("timedelta64[us]" if kind == DURATION else "datetime64[us]")
    if kind != TIME and not zone:
        return times
    clock: dt.tzinfo = dt.UTC
    with contextlib.suppress(KeyError, ValueError):  # A fixed offset has no name to look up.
        clock = ZoneInfo(zone or "UTC")
    cells = np.array(list(times), dtype=object)
    cells[~is_known] = None
    # The first and last years of datetime may have no counterpart in another zone.
    for at in np.flatnonzero((times >= _FIRST_DAY) & (times <= _LAST_DAY)).tolist():
        instant = times[at].item().replace(tzinfo=dt.UTC)
        cells[at] = instant.time() if kind == TIME else instant.astimezone(clock)
    return cells


def as_number(cell: Any) -> int | float:
    """A whole number stays exact, however large."""
    if isinstance(cell, Integral) or (abs(cell) < math.inf and cell == int(cell)):
        return int(cell)
    return float(cell)


def as_float(number: int | float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def microseconds(date: dt.date) -> int:
    """Since 1970. A date with no zone is taken as UTC."""
    if not isinstance(date, dt.datetime):
        date = dt.datetime(date.year, date.month, date.day)
    return ((date if date.tzinfo else date.replace(tzinfo=dt.UTC)) - _EPOCH) // _MICROSECOND


def zone_of(cell: Any) -> str:
    """The name of an instant's zone."""
    return str((dt.datetime.fromisoformat(cell.strip()) if isinstance(cell, str) else cell).tzinfo)


def fold(text: str) -> str:
    """The text without its case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKD", text).casefold().strip()


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _parse(text: str) -> Meaning:
    if text in MISSING_MARKS or text == "NaT":
        return _MISSING
    with contextlib.suppress(ValueError):
        if _ISO_DATE.fullmatch(text):
            date = dt.datetime.fromisoformat(text)
            return INSTANT if date.tzinfo else DATE, microseconds(date)
        if match := _MONTH.fullmatch(text):
            return MONTH, microseconds(dt.date(int(match[1]), int(match[2]), 1))
        if "_" not in text:  # Python alone reads 1_000 as a number.
            return _parse_number(text)
    if (flag := _FLAGS.get(text.lower())) is not None:
        return FLAG, flag
    if match := _CLOCK.fullmatch(text):
        return TIME, _seconds(0, *match.groups("0"))
    if match := _DAYS.fullmatch(text):
        return DURATION, _seconds(*match.groups("0"))
    if match := _INTERVAL.fullmatch(text):
        return INTERVAL, (match[1], meaning(match[2]), meaning(match[3]), match[4])
    return TEXT, text


def _parse_number(text: str) -> Meaning:
    if text.lstrip("+-").isdecimal():
        return NUMBER, int(text)
    number = float(text)
    return _MISSING if math.isnan(number) else (NUMBER, number)


def _seconds(days: Any, hours: Any, minutes: Any, seconds: str) -> float:
    return float(((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + Decimal(seconds))
