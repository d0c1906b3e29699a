from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tokenshard.tokenizers.core._byte_sets cimport ByteSet


cdef extern from "tokenshard/tokenizers/sentencepiece/blocks.h" nogil:
    ctypedef struct CutRule:
        uint8_t kinds[256]
        uint8_t follows[16]
        ByteSet foreign

    void fill_set_bits()  # Each module that squeezes or writes positions calls this first.
    uint8_t kind_of(uint8_t byte)
    size_t squeeze(
        bint avx2, const ByteSet* blanks, const uint8_t* text, size_t length,
        uint8_t* out, bint collapse, bint after_blank,
    )
    void find_cuts(
        bint avx2, const CutRule* rule, const uint8_t* text, size_t n,
        uint64_t* masks, uint64_t* carry,
    )
    size_t write_positions(bint avx2, uint64_t mask, uint32_t base, uint32_t* out)
