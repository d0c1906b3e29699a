cimport cython
from libc.stdint cimport int64_t, uint32_t

from tokenshard.training._memory cimport Reserve

cdef struct Candidate:
    int64_t count
    uint32_t left
    uint32_t right


@cython.final
cdef class Queue:
    cdef Reserve memory
    cdef Candidate* heap
    cdef size_t size, most_size
    cdef list spellings
    cdef bytes order

    cdef void push(self, Candidate candidate) noexcept
    cdef Candidate pop(self) noexcept
    cdef size_t footprint(self) noexcept
    cdef bint precedes(self, Candidate one, Candidate other) noexcept
