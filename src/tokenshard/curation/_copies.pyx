"""Computes documents' signatures, and finds equal ones. `reference.py` has Python equivalents."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tokenshard.curation._words cimport ROOM, Words, advance, append, begin, hash_run, mix


cdef extern from "_minima.h" nogil:
    void lower "ts_lower" (
        uint32_t* minima, const uint32_t* factors, const uint64_t* shingles, size_t count, bint simd
    )
    uint64_t load64 "ts_load64" (const void* source)
    void prefetch "__builtin_prefetch" (const void* address)


cdef enum:
    SHINGLE = 5
    BANDS = 14
    ROWS = 8
    AHEAD = 16  # How many entries ahead a table slot is prefetched.


cdef inline uint64_t rotate(uint64_t value, int bits) noexcept nogil:
    return value << bits | value >> (64 - bits)


cdef inline uint64_t stir_low(const uint8_t* block) noexcept nogil:
    return rotate(load64(block) * 0x87C37B91114253D5ULL, 31) * 0x4CF5AD432745937FULL


cdef inline uint64_t stir_high(const uint8_t* block) noexcept nogil:
    return rotate(load64(block + 8) * 0x4CF5AD432745937FULL, 33) * 0x87C37B91114253D5ULL


cdef (uint64_t, uint64_t) digest(const uint8_t* text, size_t size) noexcept nogil:
    """MurmurHash3, the 128-bit variant for x64, with seed 0."""
    cdef uint64_t low = 0, high = 0
    cdef uint8_t[16] tail
    cdef size_t i
    for i in range(size // 16):
        low = (rotate(low ^ stir_low(text + 16 * i), 27) + high) * 5 + 0x52DCE729
        high = (rotate(high ^ stir_high(text + 16 * i), 31) + low) * 5 + 0x38495AB5
    memset(tail, 0, 16)
    memcpy(tail, text + size - size % 16, size % 16)
    low ^= stir_low(tail) ^ size
    high ^= stir_high(tail) ^ size
    low += high
    high = mix(high + low)
    low = mix(low) + high
    return low, high + low


def digests(
    const uint8_t[::1] text not None,
    const int64_t[::1] offsets not None,
    uint64_t[:, ::1] out not None,
):
    """Write each document's 128-bit hash to its column of `out`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(offsets.shape[0] - 1):
            out[0, i], out[1, i] = digest(&text[offsets[i]], offsets[i + 1] - offsets[i])


cdef void minhash(
    Words* words, const uint32_t* factors, uint32_t* minima, bint simd
) noexcept nogil:
    cdef uint64_t[ROOM] shingles
    cdef const uint8_t* text = words.at
    cdef Py_ssize_t i, count
    memset(minima, 0xFF, 4 * BANDS * ROWS)
    while advance(words):
        count = 0
        for i in range(max(words.first, <Py_ssize_t>SHINGLE - 1), words.stop):
            shingles[count] = hash_run(&words.hashes[i + 1 - SHINGLE], SHINGLE)
            count += 1
        lower(minima, factors, shingles, count, simd)
    if words.stop < SHINGLE:
        if words.stop:
            shingles[0] = hash_run(words.hashes, words.stop)
        else:  # A text with no words is hashed whole, so that it matches only an identical text.
            shingles[0] = digest(text, words.end - text)[0]
        lower(minima, factors, shingles, 1, simd)


def bands(
    const uint8_t[::1] text not None,
    const int64_t[::1] offsets not None,
    const uint32_t[::1] letters not None,
    uint64_t[:, ::1] out not None,
    bint simd=True,
):
    """Write a hash of each band of each document's MinHash to its column of `out`."""
    cdef uint32_t[BANDS * ROWS] factors, minima
    cdef Words words
    cdef uint64_t state
    cdef Py_ssize_t i, band, row
    words.letters = &letters[0]
    with nogil:
        for i in range(BANDS * ROWS):
            factors[i] = <uint32_t>mix(i + 1) | 1
        for i in range(offsets.shape[0] - 1):
            begin(&words, &text[offsets[i]], offsets[i + 1] - offsets[i])
            minhash(&words, factors, minima, simd)
            for band in range(BANDS):
                state = 0
                for row in range(ROWS):
                    state = append(state, minima[band * ROWS + row])
                out[band, i] = mix(state)


cdef inline size_t scaled(uint32_t fraction, size_t count) noexcept nogil:
    return <uint64_t>fraction * count >> 32


def partition(
    const uint64_t[:, ::1] entries not None,
    uint64_t[:, ::1] out not None,
    int64_t[::1] starts not None,
):
    """Copy the rows to `out`, stably grouped by the high half of their first word.

    `starts` must come as zeros. Group p is then `out[starts[p] : starts[p + 1]]`.
    """
    cdef Py_ssize_t i, word, group, groups = starts.shape[0] - 1
    with nogil:
        for i in range(entries.shape[0]):
            starts[scaled(entries[i, 0] >> 32, groups)] += 1
        for group in range(groups):
            starts[group + 1] += starts[group]
        for i in reversed(range(entries.shape[0])):
            group = scaled(entries[i, 0] >> 32, groups)
            starts[group] -= 1
            for word in range(entries.shape[1]):
                out[starts[group], word] = entries[i, word]


def match(
    const uint64_t[:, ::1] entries not None,
    uint64_t[:, ::1] table not None,
    uint64_t[::1] earliest not None,
    uint64_t flag,
):
    """Insert each row into `table` or, if its key is there, update its document's `earliest`.

    A row is a key of one or two words, followed by a document's number. Numbers start at 1, since 0
    marks a vacant slot, and must not decrease. On a match, `earliest[document]` is lowered to the
    number of the matched document plus `flag`.
    """
    cdef Py_ssize_t i, last = entries.shape[1] - 1, rows = entries.shape[0]
    cdef size_t at, _tries, slots = table.shape[0]
    cdef uint64_t document
    with nogil:
        for i in range(rows):
            if i + AHEAD < rows:
                prefetch(&table[scaled(<uint32_t>entries[i + AHEAD, 0], slots), 0])
            at, document = scaled(<uint32_t>entries[i, 0], slots), entries[i, last]
            for _tries in range(slots):
                if not table[at, last]:
                    table[at, 0], table[at, last - 1] = entries[i, 0], entries[i, last - 1]
                    table[at, last] = document
                    break
                if table[at, 0] == entries[i, 0] and table[at, last - 1] == entries[i, last - 1]:
                    earliest[document] = min(earliest[document], table[at, last] + flag)
                    break
                at = at + 1 if at + 1 < slots else 0
            else:
                raise MemoryError("a partition holds far more than its share of the signatures")
