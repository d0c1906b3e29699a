"""Reading the characters of UTF-8 text."""

from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef struct Decoded:
    uint32_t code
    int64_t end


cdef inline Decoded decode(const uint8_t* text, int64_t at) noexcept nogil:
    cdef const uint8_t* lead = text + at
    cdef uint32_t code
    if lead[0] < 0x80:
        return Decoded(lead[0], at + 1)
    code = (lead[0] & 0x1F) << 6 | lead[1] & 0x3F
    if lead[0] < 0xE0:
        return Decoded(code, at + 2)
    code = code << 6 | lead[2] & 0x3F
    if lead[0] < 0xF0:
        return Decoded(code, at + 3)
    code = (code & 0x7FFF) << 6 | lead[3] & 0x3F
    return Decoded(min(code, 0x10FFFFU), at + 4)


cdef inline bint is_trail(uint8_t byte) noexcept nogil:
    return byte >> 6 == 2


cdef inline size_t character_length(uint8_t first) noexcept nogil:
    return 1 + (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0)


cdef inline uint32_t code_point(const uint8_t* text, size_t length) noexcept nogil:
    """Decode a character of `length` bytes, reading four. Any bytes give a value below 2**21."""
    cdef uint32_t first = text[0] & (0x7F >> (length - (length == 1)))
    cdef uint32_t bits = (
        first << 18 | (text[1] & 0x3F) << 12 | (text[2] & 0x3F) << 6 | text[3] & 0x3F
    )
    return bits >> (24 - 6 * length)
