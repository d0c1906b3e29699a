cimport cython
from libc.stdint cimport uint32_t, uint64_t

from tokenshard.tokenizers.core._buffer cimport Buffer

cdef enum:
    RANK_LIMIT = 0xFFFFFF  # Ranks, and ids, are below this.

cdef struct Pair:
    uint64_t symbols  # Left id in the high half.
    uint64_t merge  # The rank from bit 40, the id in the low 31 bits, and CROWDED.


@cython.final
cdef class Merges:
    cdef Pair* pairs
    cdef uint64_t* parts  # For each id, a pair of symbols that makes it, or VACANT.
    cdef size_t vocab_size, count, capacity, mask
    cdef int shift

    cpdef int add_pair(self, uint32_t left, uint32_t right, uint32_t rank, uint32_t id) except -1
    cdef int add_token(self, uint32_t* symbols, size_t n, uint32_t rank, uint32_t id) except -1
    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil
    cdef int extend(
        self, Buffer* out, size_t width, size_t run_start, const uint32_t* symbols, size_t n
    ) except -1 nogil
