"""Universal Binary JSON as XGBoost writes it, in which an array of numbers needs no parsing."""

import struct
from typing import Any

import numpy as np

_FORMATS = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _FORMATS.items()}
_DTYPES = {marker: np.dtype(f">{code}") for marker, code in _FORMATS.items()}
_CONSTANTS = dict(zip(b"ZTF", (None, True, False), strict=True))
_TEXT, _OBJECT, _OBJECT_END, _LIST, _TYPE, _COUNT = b"S{}[$#"


def decode(data: bytes) -> Any:
    """Arrays of one type come as big-endian views of ``data``. ValueError for any other form."""
    try:
        document, end = _value(data, 0)
    except KeyError as error:
        raise ValueError(f"the marker {chr(error.args[0])!r}") from None
    except (IndexError, struct.error):
        raise ValueError("an early end") from None
    if end != len(data):
        raise ValueError("an early end" if end > len(data) else "bytes after its end")
    return document


# Each of these reads at a place, and returns what it found with the place after it.


def _value(data: bytes, at: int) -> tuple[Any, int]:
    marker = data[at]
    if marker == _LIST:
        return _list(data, at + 1)
    if marker == _TEXT:
        return _text(data, at + 1)
    if marker == _OBJECT:
        record, at = {}, at + 1
        while data[at] != _OBJECT_END:
            name, at = _text(data, at)
            record[name], at = _value(data, at)
        return record, at + 1
    return (_CONSTANTS[marker], at + 1) if marker in _CONSTANTS else _number(data, at)


def _number(data: bytes, at: int) -> tuple[Any, int]:
    number = _NUMBERS[data[at]]
    return number.unpack_from(data, at + 1)[0], at + 1 + number.size


def _count(data: bytes, at: int) -> tuple[int, int]:
    count, at = _number(data, at)
    if type(count) is not int or count < 0:
        raise ValueError(f"a length of {count}")
    return count, at


def _text(data: bytes, at: int) -> tuple[str, int]:
    length, at = _count(data, at)
    return data[at : at + length].decode(), at + length


def _list(data: bytes, at: int) -> tuple[Any, int]:
    dtype = None
    if data[at] == _TYPE:
        dtype, at = _DTYPES[data[at + 1]], at + 2
    if data[at] != _COUNT:
        raise ValueError("a list with no count")
    count, at = _count(data, at + 1)
    if dtype is not None:
        return np.frombuffer(data, dtype, count, at), at + count * dtype.itemsize
    items = []
    for _ in range(count):
        item, at = _value(data, at)
        items.append(item)
    return items, at
