cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t


@cython.final
cdef class Replay:
    cdef const uint32_t[:, ::1] operations
    cdef const uint32_t[::1] parts
    cdef const uint32_t[::1] lengths
    cdef const int64_t[::1] first_part
    cdef const int64_t[::1] first_choice
    cdef const uint64_t[::1] choices
    cdef bint rewind

    cdef Py_ssize_t merge(self, uint32_t* symbols, size_t n) except -1 nogil
