"""Arrays in a zip: all those of one dtype lie end to end in one flat ``.npy`` member.

A forest has thousands of small arrays, and a member for each would cost more than their contents.
They are read back in the order written, so none has an offset to check and no two overlap.
"""

import math
import re
import sys
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from treecore._core.options import is_int

# Little-endian, and the same on every platform (which long double is not).
_PORTABLE = re.compile(
    r"\|(b1|i1|u1|S[1-9]\d*)|<([iuf][248]|c8|c16|U[1-9]\d*|[Mm]8(\[\d*[A-Za-z]{1,2}\])?)"
)
# Ctrl-C is noticed between chunks, and zlib never holds more than one.
_CHUNK_BYTES = 2**22


def is_portable(dtype: np.dtype) -> bool:
    return dtype.kind != "T" and bool(_PORTABLE.fullmatch(dtype.newbyteorder("<").str))


def read_shape(shape: Any) -> tuple[int, ...]:
    if not (isinstance(shape, list) and all(is_int(length) and length >= 0 for length in shape)):
        raise ValueError(f"An array's shape must be a list of lengths, got {shape!r:.80}.")
    return tuple(shape)


def _member_name(pool: int) -> str:
    return f"arrays/{pool}.npy"


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


class PoolWriter:
    def __init__(self) -> None:
        self._pools: dict[np.dtype, tuple[int, list[np.ndarray]]] = {}

    def add(self, array: np.ndarray) -> int:
        """Queue an array, to be written in C order, and return the number of its pool."""
        dtype = array.dtype.newbyteorder("<")
        number, arrays = self._pools.setdefault(dtype, (len(self._pools), []))
        arrays.append(array)
        return number

    def write(self, archive: zipfile.ZipFile) -> None:
        for dtype, (number, arrays) in self._pools.items():
            length = sum(array.size for array in arrays)
            with archive.open(_member_name(number), "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (length,)}
                npy.write_array_header_1_0(member, header)
                for array in arrays:
                    data = _as_bytes(np.ascontiguousarray(array, dtype=dtype))
                    for start in range(0, len(data), _CHUNK_BYTES):
                        member.write(data[start : start + _CHUNK_BYTES].data)


class PoolReader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._pools: dict[int, _Pool] = {}

    def take(self, number: Any, shape: tuple[int, ...]) -> np.ndarray:
        """The next array of a pool, in this machine's byte order."""
        if not is_int(number):
            raise ValueError(f"An array's pool must be an integer, got {number!r:.80}.")
        if number not in self._pools:
            self._pools[number] = _Pool(self._archive, _member_name(number))
        return self._pools[number].take(shape)

    def finish(self) -> None:
        """Only a member that was read to its end has had its checksum tested."""
        for pool in self._pools.values():
            if pool.n_left:
                raise ValueError(f"{pool.name} has {pool.n_left} entries that no array takes.")


class _Pool:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name = name
        self._member = open_member(archive, name)
        try:
            if npy.read_magic(self._member) != (1, 0):
                raise ValueError("it is not of version 1.0")
            shape, _, self._dtype = npy.read_array_header_1_0(self._member)
        except Exception as error:  # NumPy lets its parser's own errors through.
            raise ValueError(f"{name} has no valid .npy header: {error}.") from None
        if len(shape) != 1 or not _PORTABLE.fullmatch(self._dtype.str):
            raise ValueError(f"{name} must be flat and plain, got {self._dtype} of shape {shape}.")
        self.n_left = shape[0]
        n_bytes = archive.getinfo(name).file_size - self._member.tell()
        if self.n_left * self._dtype.itemsize != n_bytes:
            raise ValueError(
                f"{name} declares {self.n_left} entries of {self._dtype}, but has {n_bytes} bytes."
            )

    def take(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        if size > self.n_left:
            raise ValueError(
                f"An array declares the shape {shape}, but {self.name} has only {self.n_left} "
                "entries left."
            )
        self.n_left -= size
        array = np.empty(shape, self._dtype)
        data = _as_bytes(array)
        for start in range(0, len(data), _CHUNK_BYTES):
            room = data[start : start + _CHUNK_BYTES]
            chunk = self._member.read(len(room))
            if len(chunk) != len(room):
                raise ValueError(f"{self.name} is cut short.")
            room.data[:] = chunk
        if size and self._dtype.kind == "b" and data.max() > 1:
            raise ValueError(f"{self.name} holds a boolean that is neither 0 nor 1.")
        if size and self._dtype.kind == "U" and data.view("<u4").max() > sys.maxunicode:
            raise ValueError(f"{self.name} holds text that is not Unicode.")
        return array.astype(self._dtype.newbyteorder("="), copy=False)


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except KeyError:
        raise ValueError(f"It has no member {name}.") from None
