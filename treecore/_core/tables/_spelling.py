"""Cells of any type from text, which is how they are stored and how one type becomes another."""

import datetime as dt
import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.tables._values import DATE, DURATION, FLAG, NUMBER, TIME, as_number, meaning

# A cell as plain data: the name of its type, its text, and its zone or frequency if it has one.
Packed = tuple[str, str, str]

_ISO = re.compile(r"(\d{4}-\d\d(?:-\d\d)?(?:([T ])\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?)(.*)")
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")
# The length of ISO text, and the microseconds in its last digit.
_STEPS = {10: 86_400e6, 16: 60e6, 19: 1e6} | {26 - k: 10.0**k for k in range(5, -1, -1)}
_pandas = nw.dependencies.get_pandas


def _in_zone(when: Any, zone: str) -> Any:
    """A zone that is neither named nor a fixed offset leaves the offset that the text had."""
    if not zone:
        return when
    when = when if when.tzinfo else when.replace(tzinfo=dt.UTC)
    with suppress(ValueError):
        return when.astimezone(dt.datetime.strptime(zone, "UTC%z").tzinfo)
    with suppress(KeyError, ValueError, OSError):
        return when.astimezone(ZoneInfo(zone))
    return when


def _interval(text: str, zone: str) -> Any:
    def end(text: str) -> Any:
        kind, value = meaning(text)
        name = "Timedelta" if kind == DURATION else "Timestamp"
        return value if kind == NUMBER else PARSERS[name](text, zone)

    sides = {"[]": "both", "[)": "left", "(]": "right", "()": "neither"}
    return _pandas().Interval(*map(end, text[1:-1].split(", ")), sides[text[0] + text[-1]])


# Of two types that can mean the same, the finer comes later.
PARSERS: dict[str, Callable[[str, str], Any]] = {
    "NoneType": lambda text, _: None,
    "NaTType": lambda text, _: _pandas().NaT,
    "tuple": lambda text, _: tuple(unpack(*part) for part in json.loads(text)),
    "bool": lambda text, _: bool(round(meaning(text)[1])),
    "int": lambda text, _: round(meaning(text)[1]),
    "Decimal": lambda text, _: Decimal(text),
    "float": lambda text, _: float(text),
    "UUID": lambda text, _: UUID(text),
    "Interval": _interval,
    "Period": lambda text, freq: _pandas().Period(text, freq),
    "date": lambda text, _: dt.date.fromisoformat(text[:10]),
    "time": lambda text, _: dt.time.fromisoformat(text),
    "timedelta": lambda text, _: dt.timedelta(seconds=meaning(text)[1]),
    "timedelta64": lambda text, _: np.timedelta64(round(meaning(text)[1] * 1e6), "us"),
    "Timedelta": lambda text, _: _pandas().Timedelta(text),
    "datetime": lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    "datetime64": lambda text, _: np.datetime64(text),
    "Timestamp": lambda text, zone: _in_zone(_pandas().Timestamp(text), zone),
    "bytes": lambda text, _: _ESCAPE.sub(lambda x: bytes([int(x[1], 16)]), text.encode()),
    "str": lambda text, _: text,
}
_RANKS = {name: rank for rank, name in enumerate(PARSERS)}


def pack(cell: Any) -> Packed:
    """A cell of any other type is kept as its text."""
    if isinstance(cell, tuple):  # A label can be one.
        return "tuple", json.dumps(list(map(pack, cell))), ""
    if isinstance(cell, np.timedelta64):
        return "timedelta64", str(cell.astype("timedelta64[us]").item()), ""
    if isinstance(cell, np.floating | Fraction):
        cell = float(cell)
    elif isinstance(cell, np.generic) and not isinstance(cell, np.datetime64):
        cell = cell.item()
    name = next((one.__name__ for one in type(cell).__mro__ if one.__name__ in PARSERS), "str")
    text = cell.decode(errors="backslashreplace") if name == "bytes" else str(cell)
    zone = getattr(getattr(cell, "left", cell), "tzinfo", None)
    return name, text, cell.freqstr if name == "Period" else str(zone or "")


def unpack(name: str, text: str, detail: str) -> Any:
    """Where pandas is not loaded, its cells stay text, which is read as they are."""
    is_pandas = name in ("Interval", "NaTType", "Period", "Timedelta", "Timestamp")
    return text if is_pandas and _pandas() is None else PARSERS[name](text, detail)


def finest(cells: list[Any]) -> Any:
    """The cell whose type and digits can spell all the others."""
    examples = dict(zip(map(type, cells), cells, strict=True))
    kind = max(examples, key=lambda kind: _RANKS[pack(examples[kind])[0]])
    cells = [cell for cell in cells if type(cell) is kind]
    if kind is Decimal:
        return min(cells, key=lambda cell: cell.as_tuple().exponent if cell.is_finite() else 0)
    return max(cells, key=_digits) if isinstance(cells[0], str | bytes) else cells[0]


def _digits(text: str | bytes) -> int:
    match = _ISO.match(text) if isinstance(text, str) else None
    return len(match[1] if match else text)


def respell(texts: list[str], example: Any) -> list[Any]:
    """As cells like the example, rounded to its digits. Text that spells no such cell stays."""
    name, _, detail = pack(example)
    cells: list[Any] = list(texts)
    for at, text in enumerate(texts if name != "str" else ()):
        with suppress(ValueError, TypeError, ArithmeticError, LookupError):
            cells[at] = unpack(name, text, detail)
            if name == "Decimal":
                cells[at] = cells[at].quantize(example, context=Context(prec=400))
    return cells


def spell(numbers: np.ndarray, kind: str, example: Any = None, zone: Any = None) -> list[str]:
    """Text that means these numbers: in full, or in the style of an example that is text."""
    example = example.decode(errors="replace") if isinstance(example, bytes) else example
    example = example.strip() if isinstance(example, str) else ""
    if kind == DATE:
        return _spell_dates(numbers, example, bool(zone))
    if kind in (DURATION, TIME):
        days, ticks = np.divmod(np.rint(numbers * 1e6).astype(np.int64), 86_400 * 10**6)
        clocks = [str(one.time()) for one in ticks.view("datetime64[us]").tolist()]
        is_clock = kind == TIME and not days.any()
        return clocks if is_clock else list(map("{} days {}".format, days.tolist(), clocks))
    if meaning(example)[0] == FLAG and np.isin(numbers, (0, 1)).all():
        case = str.upper if example.isupper() else str.lower if example.islower() else str.title
        return [case(str(bool(number))) for number in numbers.tolist()]
    return [str(as_number(x) if abs(x) < 1e16 else x) for x in numbers.tolist()]


def _spell_dates(ticks: np.ndarray, example: str, is_zoned: bool) -> list[str]:
    if match := _ISO.fullmatch(example):
        width, separator, suffix = max(len(match[1]), 10), match[2] or " ", match[3]
        offset = dt.datetime.fromisoformat(example).utcoffset() if suffix else None
        ticks = ticks + (offset or dt.timedelta()) / dt.timedelta(microseconds=1)
    else:
        widths = (19, 26) if is_zoned else (10, 19, 26)
        width = next((width for width in widths if not (ticks % _STEPS[width]).any()), 26)
        separator, suffix = " ", "+00:00" * is_zoned
    step = _STEPS.get(width, 1.0)
    dates = (np.rint(ticks / step).astype(np.int64) * int(step)).view("datetime64[us]")
    texts = np.datetime_as_string(dates).tolist()
    return [text[:width].ljust(width, "0").replace("T", separator) + suffix for text in texts]
