# A binary heap of items of any one type, which it copies in and out:
#
#     cdef Heap heap = new_heap(sizeof(int32_t), comes_first, context)
#     if not heap_push(&heap, &index): ...  # out of memory
#     heap_pop(&heap, &index)  # only if heap.n > 0
#     free(heap.items)
#
# `items` starts with the item that comes first. `comes_first` must break ties itself.

from libc.stdlib cimport realloc
from libc.string cimport memcpy

ctypedef bint (*ComesFirst)(const void* context, const void* a, const void* b) noexcept nogil

ctypedef struct Heap:
    char* items
    Py_ssize_t n
    Py_ssize_t room
    size_t size
    ComesFirst comes_first
    const void* context


cdef inline Heap new_heap(size_t size, ComesFirst comes_first, const void* context) noexcept nogil:
    return Heap(NULL, 0, 0, size, comes_first, context)


cdef inline char* heap_item(const Heap* heap, Py_ssize_t place) noexcept nogil:
    return heap.items + place * heap.size


cdef inline bint heap_push(Heap* heap, const void* item) noexcept nogil:
    cdef char* items
    cdef Py_ssize_t place = heap.n
    if heap.n == heap.room:
        items = <char*>realloc(heap.items, (2 * heap.room + 16) * heap.size)
        if items == NULL:
            return False
        heap.items, heap.room = items, 2 * heap.room + 16
    while place and heap.comes_first(heap.context, item, heap_item(heap, (place - 1) // 2)):
        memcpy(heap_item(heap, place), heap_item(heap, (place - 1) // 2), heap.size)
        place = (place - 1) // 2
    memcpy(heap_item(heap, place), item, heap.size)
    heap.n += 1
    return True


cdef inline void heap_pop(Heap* heap, void* first) noexcept nogil:
    cdef Py_ssize_t place = 0, child = 1
    memcpy(first, heap.items, heap.size)
    heap.n -= 1
    cdef const char* last = heap_item(heap, heap.n)
    while child < heap.n:
        child += child + 1 < heap.n and heap.comes_first(
            heap.context, heap_item(heap, child + 1), heap_item(heap, child)
        )
        if not heap.comes_first(heap.context, heap_item(heap, child), last):
            break
        memcpy(heap_item(heap, place), heap_item(heap, child), heap.size)
        place, child = child, 2 * child + 1
    if heap.n:
        memcpy(heap_item(heap, place), last, heap.size)
