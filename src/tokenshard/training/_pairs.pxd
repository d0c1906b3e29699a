cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from tokenshard.training._memory cimport Reserve

cdef enum:
    END = 0  # Closes a sequence. Tokens are numbered from 1.

cdef struct Pair:
    uint32_t left
    uint32_t right
    int64_t count
    uint32_t places  # The owner's to use.
    uint32_t slot


@cython.final
cdef class Pairs:
    cdef Reserve item_memory, slot_memory
    cdef Pair* items
    cdef uint32_t* slots
    cdef size_t size, most_size
    cdef int bits

    cdef Pair* find(self, uint32_t left, uint32_t right) noexcept
    cdef Pair* get(self, uint32_t left, uint32_t right) noexcept
    cdef void announce(self, Pairs wanted) noexcept
    cdef void clear(self) noexcept
    cdef size_t footprint(self, size_t more) noexcept
    cdef size_t probe(self, uint32_t left, uint32_t right) noexcept


cdef inline size_t pair_hash(uint32_t left, uint32_t right, int bits) noexcept nogil:
    return ((<uint64_t>left * 0xD6E8FEB86659FD93ULL + right) * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
