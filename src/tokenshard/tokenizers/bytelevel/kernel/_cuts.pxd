cimport cython
from libc.stdint cimport uint8_t, uint32_t

from tokenshard.tokenizers.bytelevel.kernel._pairs cimport PairFilter


@cython.final
cdef class Cuts:
    cdef uint8_t joined_bytes[256][256]
    cdef PairFilter joined_characters
    cdef object memory

    cdef size_t find(
        self, const uint8_t* text, size_t at, size_t stop, uint32_t* cuts
    ) noexcept nogil
