"""A column of text as each row's code and its distinct cells, in the order of their first rows.

A missing cell has the code -1.
"""

import numpy as np

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memset

cdef enum:
    HEAD_BYTES = 16  # of a cell, which are hashed and compared with no branch on its length
    VIEW_BYTES = 16
    INLINE_BYTES = 12  # A view holds a cell of up to this length itself.
    ROWS_BETWEEN_SIGNALS = 1 << 16

# The layouts of Arrow's C stream interface, which its specification fixes.

cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags, n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowStream:
    int (*get_schema)(ArrowStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowStream*, ArrowArray*) noexcept
    void* get_last_error
    void* release
    void* private_data

cdef struct Entry:
    uint64_t[2] head  # padded with zeros
    const char* text
    Py_ssize_t length

cdef uint64_t ODD = 0x9E3779B97F4A7C15ULL
# From byte HEAD_BYTES - n on, a mask that keeps n bytes.
cdef uint8_t[2 * HEAD_BYTES] MASKS
memset(MASKS, 0xFF, HEAD_BYTES)


cdef inline uint64_t word_at(const void* place) noexcept:
    cdef uint64_t word
    memcpy(&word, place, 8)
    return word


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept:
    return (state ^ state >> 32 ^ word) * ODD


@cython.final
@cython.internal
cdef class Numbering:
    """The cells so far, and an open hash table of their codes."""

    cdef list cells
    cdef Entry* entries  # by code
    # The top half of a cell's hash, whose top `bits` place it, above its code + 1. 0 if free.
    cdef uint64_t* slots
    cdef int bits

    def __cinit__(self):
        self.cells = []
        self.resize(7)

    def __dealloc__(self):
        free(self.entries)
        free(self.slots)

    cdef int resize(self, int bits) except -1:
        cdef size_t old, slot, n_slots = <size_t>1 << bits
        cdef Entry* entries = <Entry*>realloc(self.entries, (n_slots // 2 + 1) * sizeof(Entry))
        cdef uint64_t* slots = <uint64_t*>calloc(n_slots, 8) if entries else NULL
        if entries:
            self.entries = entries
        if slots == NULL:
            raise MemoryError("There is no memory left for the distinct cells of a column.")
        for old in range(<size_t>1 << self.bits if self.slots else 0):
            if self.slots[old]:
                slot = self.slots[old] >> (64 - bits)
                while slots[slot]:
                    slot = (slot + 1) & (n_slots - 1)
                slots[slot] = self.slots[old]
        free(self.slots)
        self.slots, self.bits = slots, bits
        return 0

    cdef inline Py_ssize_t code(self, const char* text, int64_t length, int64_t room) except -1:
        """Of a cell, from whose start ``room`` bytes may be read."""
        cdef char[HEAD_BYTES] padded
        cdef const char* head = text
        if not 0 <= length <= room:
            raise ValueError("A column of X is not a valid Arrow array of text.")
        if room < HEAD_BYTES:
            head = <char*>memset(padded, 0, HEAD_BYTES)
            if length:
                memcpy(padded, text, length)
        cdef const uint8_t* mask = &MASKS[HEAD_BYTES - min(length, <int64_t>HEAD_BYTES)]
        cdef uint64_t first = word_at(head) & word_at(mask)
        cdef uint64_t second = word_at(head + 8) & word_at(mask + 8)
        cdef uint64_t hashed = mix(mix(length, first), second)
        cdef int64_t place = HEAD_BYTES
        cdef const char* pair
        while place < length:
            pair = text + min(place, length - 16)
            hashed = mix(hashed, word_at(pair) * ODD + word_at(pair + 8))
            place += 16
        cdef size_t slot = hashed >> (64 - self.bits)
        cdef Py_ssize_t code
        cdef Entry* entry
        while self.slots[slot]:
            code = <uint32_t>self.slots[slot] - 1
            entry = self.entries + code
            if (
                self.slots[slot] >> 32 == hashed >> 32 and entry.length == length
                and entry.head[0] == first and entry.head[1] == second
                and (length <= HEAD_BYTES or memcmp(entry.text, text, length) == 0)
            ):
                return code
            slot = (slot + 1) & ((<size_t>1 << self.bits) - 1)
        code = len(self.cells)
        self.slots[slot] = hashed >> 32 << 32 | (code + 1)
        self.entries[code].head[0], self.entries[code].head[1] = first, second
        return self.add(code, head if length <= HEAD_BYTES else text, length)

    cdef Py_ssize_t add(self, Py_ssize_t code, const char* text, Py_ssize_t length) except -1:
        cell = PyUnicode_DecodeUTF8(text, length, NULL)
        self.cells.append(cell)
        # The cell's own bytes outlive the chunk that it came from.
        self.entries[code].text = PyUnicode_AsUTF8AndSize(cell, &self.entries[code].length)
        # A collision is a mispredicted branch, so the table stays sparse while it fits in cache.
        if code * (16 if self.bits < 13 else 2) >= <Py_ssize_t>1 << self.bits:
            self.resize(self.bits + 1)
        return code

    cdef int read(self, const ArrowArray* chunk, char layout, Py_ssize_t* codes) except -1:
        """``layout`` is u for 32-bit offsets, U for 64-bit ones, and v for views."""
        cdef const uint8_t* valid = <const uint8_t*>chunk.buffers[0] if chunk.null_count else NULL
        cdef const int32_t* narrow = <const int32_t*>chunk.buffers[1]
        cdef const int64_t* wide = <const int64_t*>chunk.buffers[1]
        cdef const int64_t* sizes = <const int64_t*>chunk.buffers[chunk.n_buffers - 1]
        cdef const int32_t* view
        cdef const char* text
        cdef int64_t row, start, length, room, last = 0, end = chunk.offset + chunk.length
        if layout != b"v":
            last = wide[end] if layout == b"U" else narrow[end]
        for row in range(chunk.offset, end):
            if row & (ROWS_BETWEEN_SIGNALS - 1) == 0:
                PyErr_CheckSignals()
            if valid and not valid[row >> 3] >> (row & 7) & 1:
                codes[row - chunk.offset] = -1
                continue
            if layout != b"v":
                start = wide[row] if layout == b"U" else narrow[row]
                length = (wide[row + 1] if layout == b"U" else narrow[row + 1]) - start
                text, room = <const char*>chunk.buffers[2] + start, last - start
            else:
                view = narrow + 4 * row  # the length, a prefix, a buffer and a place in it
                start, length = 0, view[0]
                text, room = <const char*>(view + 1), VIEW_BYTES * (end - row) - 4
                if length > INLINE_BYTES:
                    start = view[3] if 0 <= view[2] < chunk.n_buffers - 3 else -1
                    if start >= 0:
                        text = <const char*>chunk.buffers[2 + view[2]] + start
                        room = sizes[view[2]] - start
            codes[row - chunk.offset] = self.code(text, length, room if start >= 0 else -1)
        return 0


def number_arrow_text(column):
    """Of a polars series or an Arrow chunked array; None if it does not export plain text."""
    if not hasattr(column, "__arrow_c_stream__"):
        return None
    capsule = column.__arrow_c_stream__()
    cdef ArrowStream* stream = <ArrowStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef ArrowSchema schema
    cdef ArrowArray chunk
    if stream.get_schema(stream, &schema):
        return None
    cdef bytes layout = schema.format
    schema.release(&schema)
    if layout not in (b"u", b"U", b"vu"):
        return None

    cdef Numbering numbering = Numbering()
    result = np.empty(len(column), dtype=np.intp)
    cdef Py_ssize_t[::1] codes = result
    cdef Py_ssize_t n_read = 0
    while n_read < codes.shape[0]:
        if stream.get_next(stream, &chunk) or chunk.release == NULL:
            return None
        try:
            if chunk.length > codes.shape[0] - n_read:
                return None
            if chunk.length:
                numbering.read(&chunk, layout[0], &codes[n_read])
            n_read += chunk.length
        finally:
            chunk.release(&chunk)
    return result, numbering.cells


def number_strings(list cells not None):
    """Of Python objects; None unless some are text, and all others None or NaN."""
    result = np.empty(len(cells), dtype=np.intp)
    cdef Py_ssize_t[::1] codes = result
    cdef Py_ssize_t row
    cdef dict known = {}
    cdef PyObject* found
    for row in range(codes.shape[0]):
        cell = cells[row]
        if type(cell) is str:
            found = PyDict_GetItemWithError(known, cell)
            codes[row] = <object>found if found else known.setdefault(cell, len(known))
        elif cell is None or (type(cell) is float and cell != cell):
            codes[row] = -1
        else:
            return None
    return (result, list(known)) if known else None
