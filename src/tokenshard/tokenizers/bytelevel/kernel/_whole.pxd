cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t


@cython.final
cdef class Whole:
    cdef const uint8_t[::1] text
    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] ids
    cdef uint32_t[::1] slots
    cdef int shift

    cdef uint32_t find(self, const uint8_t* text, size_t length) noexcept nogil
