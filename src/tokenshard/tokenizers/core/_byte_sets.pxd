from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "tokenshard/tokenizers/core/byte_sets.h" nogil:
    ctypedef struct ByteSet:
        uint8_t has[256]

    void add_byte(ByteSet* set, uint8_t byte)
    void find_bytes(bint avx2, const ByteSet* set, const uint8_t* text, size_t n, uint64_t* masks)
    int64_t find_pair(
        bint avx2, const ByteSet* first, const ByteSet* second,
        const uint8_t* text, int64_t at, int64_t stop,
    )
