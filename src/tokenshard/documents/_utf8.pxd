"""Checking UTF-8, for the scanners of JSON lines and of plain text."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy


cdef extern from "_marks.h" nogil:
    bint has_avx2()
    bint mark_avx2(const uint8_t* data, size_t size, uint8_t* marks)
    int lowest_bit(uint64_t bits)


cdef inline uint64_t load_word(const uint8_t* source) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, source, 8)
    return word


cdef inline size_t first_bad_utf8(const uint8_t* data, size_t at, size_t stop) noexcept nogil:
    """Return where the first malformed character starts, or `stop`. `data[stop]` must be ASCII."""
    cdef uint8_t lead, least, most
    cdef size_t width, i
    while at < stop:
        lead = data[at]
        if lead < 0x80:
            at += 1 if load_word(data + at) & 0x8080808080808080ULL else 8
            continue
        width = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
        least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        if not (0xC2 <= lead <= 0xF4 and least <= data[at + 1] <= most):
            return at
        for i in range(2, width):
            if data[at + i] & 0xC0 != 0x80:
                return at
        at += width
    return stop
