from libc.stdint cimport int64_t, uint8_t

from tokenshard.tokenizers.bytelevel.pretokenizing._match cimport Grammar

cdef enum:
    SCAN_SLACK = 64  # `scan` stops when fewer places than this are left for its answers.


cdef class Scanner:
    cdef Grammar grammar
    cdef const uint8_t[::1] classes
    cdef bint windows

    cdef Py_ssize_t scan(
        self, const uint8_t* data, int64_t start, int64_t at, int64_t stop,
        int64_t* ends, Py_ssize_t room,
    ) noexcept nogil
