"""Universal Binary JSON as XGBoost writes it, in which an array of numbers needs no parsing."""

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint64_t

cdef dict DTYPES = {
    marker: np.dtype(f">{code}") for marker, code in zip(b"iUIlLdD", "bBhiqfd", strict=True)
}
cdef dict CONSTANTS = dict(zip(b"ZTF", (None, True, False), strict=True))
cdef object frombuffer = np.frombuffer

cdef enum:
    DEEPEST = 100


def decode(data):
    """Arrays of one type come as big-endian views of ``data``. ValueError for any other form."""
    cdef Reader reader = Reader(data)
    document = reader.value(0)
    if reader.left:
        raise ValueError("bytes after its end")
    return document


@cython.internal
cdef class Reader:
    cdef object data
    cdef const unsigned char[::1] view
    cdef Py_ssize_t at, left

    def __cinit__(self, data not None):
        self.data, self.view = data, data
        self.left = self.view.shape[0]

    cdef Py_ssize_t take(self, int64_t count, Py_ssize_t size=1) except -1:
        """Pass over so many items, and return where they start."""
        if count > self.left // size:
            raise ValueError("an early end")
        self.at += count * size
        self.left -= count * size
        return self.at - count * size

    cdef int marker(self) except -1:
        return self.view[self.take(1)]

    cdef bint skips(self, unsigned char marker) except -1:
        """Pass over this marker if it is next."""
        return self.left > 0 and self.view[self.at] == marker and self.take(1) >= 0

    cdef dtype_of(self, int marker):
        if marker not in DTYPES:
            raise ValueError(f"the marker {chr(marker)!r}")
        return DTYPES[marker]

    cdef number(self, int marker):
        cdef Py_ssize_t i, size = 8 if marker == c"L" else self.dtype_of(marker).itemsize
        cdef Py_ssize_t start = self.take(size)
        if marker in b"dD":
            return frombuffer(self.data, DTYPES[marker], 1, start).item()
        cdef uint64_t bits = -<int64_t>(marker != c"U" and self.view[start] >= 128)
        for i in range(size):
            bits = bits << 8 | self.view[start + i]
        return <int64_t>bits

    cdef int64_t count(self) except -1:
        count = self.number(self.marker())
        if type(count) is not int or count < 0:
            raise ValueError(f"a length of {count}")
        return count

    cdef text(self):
        cdef int64_t length = self.count()
        return PyUnicode_DecodeUTF8(<const char*>&self.view[0] + self.take(length), length, NULL)

    cdef value(self, int depth):
        cdef int marker = self.marker()
        if depth > DEEPEST:
            raise ValueError(f"more than {DEEPEST} levels")
        if marker == c"[":
            return self.items(depth)
        if marker == c"S":
            return self.text()
        if marker != c"{":
            return CONSTANTS[marker] if marker in CONSTANTS else self.number(marker)
        record = {}
        while not self.skips(c"}"):
            name = self.text()
            record[name] = self.value(depth + 1)
        return record

    cdef items(self, int depth):
        dtype = self.dtype_of(self.marker()) if self.skips(c"$") else None
        if self.marker() != c"#":
            raise ValueError("a list with no count")
        cdef int64_t count = self.count()
        if dtype is not None:
            return frombuffer(self.data, dtype, count, self.take(count, dtype.itemsize))
        return [self.value(depth + 1) for _ in range(count)]
