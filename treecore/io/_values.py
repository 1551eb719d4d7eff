"""Dates, decimals and the other types that labels come in, each as a list of plain values."""

import datetime as dt
import importlib
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Form(NamedTuple):
    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _pandas() -> Any:
    """Only a model whose labels are pandas' own needs it."""
    return importlib.import_module("pandas")


def _instant(when: Any) -> list[Any]:
    """The text has the offset, which is all that is kept of a zone without an IANA name."""
    return [when.isoformat(), getattr(when.tzinfo, "key", getattr(when.tzinfo, "zone", None))]


def _in_zone(when: Any, zone: str | None) -> Any:
    return when if zone is None else when.astimezone(ZoneInfo(zone))


# By package and type. Model files hold these names, which are looked up here and never imported.
FORMS = {
    "decimal.Decimal": Form(lambda one: [str(one)], Decimal),
    "fractions.Fraction": Form(lambda one: [*one.as_integer_ratio()], Fraction),
    "uuid.UUID": Form(lambda one: [str(one)], UUID),
    "datetime.date": Form(lambda one: [one.isoformat()], dt.date.fromisoformat),
    "datetime.time": Form(lambda one: [one.isoformat()], dt.time.fromisoformat),
    "datetime.datetime": Form(
        _instant,
        lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    ),
    "datetime.timedelta": Form(lambda one: [one.days, one.seconds, one.microseconds], dt.timedelta),
    "pandas.Timestamp": Form(
        lambda one: [*_instant(one), one.unit],
        lambda text, zone, unit: _in_zone(_pandas().Timestamp(text), zone).as_unit(unit),
    ),
    "pandas.Timedelta": Form(lambda one: [one.to_numpy()], lambda span: _pandas().Timedelta(span)),
    "pandas.Period": Form(
        lambda one: [one.ordinal, one.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": Form(
        lambda one: [one.left, one.right, one.closed],
        lambda left, right, closed: _pandas().Interval(left, right, closed),
    ),
}


def take_apart(value: Any) -> list[Any] | None:
    """The name of the value's form and then its parts, or None if it has no form."""
    kind = type(value)
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return [name, *FORMS[name].parts(value)] if name in FORMS else None


def put_together(name: str, *parts: Any) -> Any:
    if name not in FORMS:
        raise ValueError(f"The type {name!r:.80} is not known.")
    # Given text, Fraction would compute any power of ten that a file asks for.
    if name == "fractions.Fraction" and list(map(type, parts)) != [int, int]:
        raise ValueError("A fraction must be two integers.")
    try:
        return FORMS[name].build(*parts)
    except ArithmeticError:
        raise ValueError(f"{parts!r:.80} is not a {name}.") from None
