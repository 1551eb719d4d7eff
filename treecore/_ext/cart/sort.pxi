# Stable radix sorts.

cdef enum:
    # The write positions of one pass must fit in the first-level cache.
    MOST_DIGIT_BITS = 11


cdef uint64_t* sort_words(uint64_t* words, uint64_t* spare, Py_ssize_t n, int bits) noexcept nogil:
    """Sort by keys of `bits` bits. Returns whichever of the two arrays holds the result."""
    cdef uint32_t[2][1 << MOST_DIGIT_BITS] counts
    if bits == 0:
        return words
    if n <= SHORT_SORT:
        tc_rows_for(simd_level()).sort_short(words, n, bits, spare)
        return spare
    cdef int most = min(bit_length(n), <int>MOST_DIGIT_BITS)
    cdef int n_passes = (bits + most - 1) // most
    cdef int width = (bits + n_passes - 1) // n_passes
    cdef uint64_t mask = (1 << width) - 1
    cdef uint32_t* places = counts[0]
    cdef uint32_t* upcoming = counts[1]
    cdef Py_ssize_t i
    cdef uint64_t item, digit
    cdef uint32_t total
    cdef int shift = 32
    memset(places, 0, sizeof(uint32_t) << width)
    for i in range(n):
        places[words[i] >> 32 & mask] += 1
    while n_passes:
        total = 0
        for digit in range(mask + 1):
            places[digit], total = total, total + places[digit]
        n_passes -= 1
        if n_passes:
            memset(upcoming, 0, sizeof(uint32_t) << width)
            for i in range(n):
                item = words[i]
                digit = item >> shift
                spare[places[digit & mask]] = item
                places[digit & mask] += 1
                upcoming[digit >> width & mask] += 1
        else:
            for i in range(n):
                item = words[i]
                digit = item >> shift & mask
                spare[places[digit]] = item
                places[digit] += 1
        words, spare = spare, words
        places, upcoming = upcoming, places
        shift += width
    return words


cdef uint64_t* rank_keys(
    const uint64_t* keys, Py_ssize_t n, uint64_t* words, uint64_t* spare
) noexcept nogil:
    """Words of (rank among the distinct keys, index), in order, in one of the two arrays.

    Only the top 32 bits that vary are radix-sorted; the few keys that agree on those are then
    sorted among themselves. So float64 costs little more than float32, and small integers less.
    The key of NaN is set aside first, as it would make every bit vary.
    """
    cdef uint64_t low = UINT64_MAX, high = 0, varying = 0, first = 0, key
    cdef Py_ssize_t i, n_present = 0
    for i in range(n):
        if keys[i] != UINT64_MAX:
            first = keys[i]
            break
    for i in range(n):
        key = keys[i] if keys[i] != UINT64_MAX else first
        low = min(low, key)
        high = max(high, key)
        varying |= key - first
    cdef int exact = trailing_zeros(varying) if varying else 0
    cdef int shift = max(exact, bit_length(high - low) - 32)
    for i in range(n):
        words[n_present] = word((keys[i] - low) >> shift, i)
        n_present += keys[i] != UINT64_MAX

    cdef uint64_t* result = sort_words(words, spare, n_present, bit_length((high - low) >> shift))
    cdef uint64_t n_ranks = 0
    if shift == exact:
        n_ranks = number_keys(result, n_present, 0, result)
    else:
        n_ranks = refine(
            result, spare if result == words else words, n_present, keys, low, shift
        )
    if n_present < n:
        for i in range(n):
            if keys[i] == UINT64_MAX:
                result[n_present] = word(n_ranks, i)
                n_present += 1
    return result


cdef inline uint64_t number_keys(
    const uint64_t* ordered, Py_ssize_t n, uint64_t rank, uint64_t* out
) noexcept nogil:
    """Replace sorted keys by ranks that start at `rank`, and return the next rank."""
    cdef Py_ssize_t i
    if n == 0:
        return rank
    cdef uint32_t previous = key_of(ordered[0])
    for i in range(n):
        rank += key_of(ordered[i]) != previous
        previous = key_of(ordered[i])
        out[i] = word(rank, index_of(ordered[i]))
    return rank + 1


cdef uint64_t refine(
    uint64_t* ordered, uint64_t* spare, Py_ssize_t n, const uint64_t* keys, uint64_t low, int shift
) noexcept nogil:
    """Rank words that are sorted by all but the last `shift` bits of their keys."""
    cdef uint64_t rank = 0, mask = (1ULL << shift) - 1, varying
    cdef Py_ssize_t i, start = 0, end
    cdef uint64_t* run
    while start < n:
        end = start + 1
        while end < n and key_of(ordered[end]) == key_of(ordered[start]):
            end += 1
        run = ordered + start
        if end - start > 1:
            varying = 0
            for i in range(end - start):
                run[i] = word((keys[index_of(run[i])] - low) & mask, index_of(run[i]))
                varying |= run[i] ^ run[0]
            run = sort_words(run, spare, end - start, bit_length(key_of(varying)))
        rank = number_keys(run, end - start, rank, ordered + start)
        start = end
    return rank
