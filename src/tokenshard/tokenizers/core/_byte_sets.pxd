from libc.stdint cimport int64_t, uint8_t


cdef extern from "tokenshard/tokenizers/core/byte_sets.h" nogil:
    ctypedef struct ByteSet:
        uint8_t has[256]

    void add_byte(ByteSet* set, uint8_t byte)
    int64_t find_pair(
        bint avx2, const ByteSet* first, const ByteSet* second,
        const uint8_t* text, int64_t at, int64_t stop,
    )
