from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._buffer cimport Buffer

cdef enum:
    UNCACHEABLE = 1  # From `encode_unit`: ask again when this unit recurs.
    OVERREAD = 48  # Bytes after the last unit that must be readable.

# A key is the unit's bytes, inverted, then zeros. UTF-8 has no 0xFF, so it gives the length too.
cdef struct Entry:
    uint64_t key[2]
    uint8_t ids[15]
    uint8_t size  # Of the ids, in bytes; or SPILLED.

cdef struct LargeEntry:
    uint64_t key[6]
    uint8_t ids[79]
    uint8_t size


cdef class Worker:
    cdef Buffer out  # The batch's ids so far.
    cdef size_t width  # Bytes an id: 2 or 4.
    cdef bint avx2
    cdef size_t dropped_bytes  # In this batch; for subclasses to add to.
    cdef readonly uint64_t units, misses
    cdef void* memory
    cdef Entry* entries
    cdef LargeEntry* large_entries

    # For subclasses to define. Both append to `out`.
    cdef int encode_document(self, const uint8_t* text, size_t length) except -1 nogil
    cdef int encode_unit(self, const uint8_t* text, size_t length) except -1 nogil

    cdef int encode_units(
        self, const uint8_t* text, const uint32_t* bounds, size_t n
    ) except -1 nogil
