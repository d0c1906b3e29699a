"""blocks.h, and UTF-8."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef extern from "tokenshard/tokenizers/sentencepiece/blocks.h" nogil:
    ctypedef struct ByteSet:
        uint8_t has[256]

    ctypedef struct CutRule:
        uint8_t kinds[256]
        uint8_t follows[16]
        ByteSet foreign

    void fill_set_bits()  # Each module that squeezes or writes positions calls this first.
    void add_byte(ByteSet* set, uint8_t byte)
    uint8_t kind_of(uint8_t byte)
    void find_bytes(bint avx2, const ByteSet* set, const uint8_t* text, size_t n, uint64_t* masks)
    size_t squeeze(
        bint avx2, const ByteSet* blanks, const uint8_t* text, size_t length,
        uint8_t* out, bint collapse, bint after_blank,
    )
    void find_cuts(
        bint avx2, const CutRule* rule, const uint8_t* text, size_t n,
        uint64_t* masks, uint64_t* carry,
    )
    size_t write_positions(bint avx2, uint64_t mask, uint32_t base, uint32_t* out)


cdef inline bint is_trail(uint8_t byte) noexcept nogil:
    return byte >> 6 == 2


cdef inline size_t character_length(uint8_t first) noexcept nogil:
    return 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0)


cdef inline uint32_t code_point(const uint8_t* text, size_t length) noexcept nogil:
    """Of a character of `length` bytes; below 2**21 whatever they are. Reads four bytes."""
    cdef uint32_t first = text[0] & (0x7F >> (length - (length == 1)))
    cdef uint32_t bits = (
        first << 18 | (text[1] & 0x3F) << 12 | (text[2] & 0x3F) << 6 | text[3] & 0x3F
    )
    return bits >> (24 - 6 * length)
