"""Storing ids in as many bits as the vocabulary needs, which nearly halves the spool's size.

A block holds the low 16 bits of each id, and then a plane for each further bit. Bit j of a plane's
word i belongs to id `j * words + i`, so that every loop runs over consecutive numbers.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memset


def pack(const uint32_t[::1] ids not None, size_t block, int bits, uint8_t[::1] out not None):
    """Pack `block` ids at a time. Every block, the last one too, has a multiple of 32 ids."""
    cdef size_t first = 0, count = _checked(ids.shape[0], block, bits, out.shape[0])
    with nogil:
        while first < count:
            _pack(&ids[first], min(block, count - first), bits, &out[first // 8 * bits])
            first += block


def unpack(const uint8_t[::1] data not None, size_t block, int bits, uint32_t[::1] out not None):
    cdef size_t first = 0, count = _checked(out.shape[0], block, bits, data.shape[0])
    with nogil:
        while first < count:
            _unpack(&data[first // 8 * bits], min(block, count - first), bits, &out[first])
            first += block


cdef size_t _checked(size_t count, size_t block, int bits, size_t size) except? 0:
    if not block or (count | block) % 32 or not 16 <= bits <= 32 or size != count // 8 * bits:
        raise ValueError("the ids must come in multiples of 32, and fill the bytes exactly")
    return count


cdef void _pack(const uint32_t* ids, size_t count, int bits, uint8_t* out) noexcept nogil:
    cdef uint16_t* low = <uint16_t*>out
    cdef uint32_t* plane = <uint32_t*>(low + count)
    cdef size_t i, words = count // 32
    cdef int bit, j
    for i in range(count):
        low[i] = <uint16_t>ids[i]
    for bit in range(16, bits):
        memset(plane, 0, 4 * words)
        for j in range(32):
            for i in range(words):
                plane[i] |= (ids[j * words + i] >> bit & 1) << j
        plane += words


cdef void _unpack(const uint8_t* data, size_t count, int bits, uint32_t* ids) noexcept nogil:
    cdef const uint16_t* low = <const uint16_t*>data
    cdef const uint32_t* plane = <const uint32_t*>(low + count)
    cdef size_t i, words = count // 32
    cdef int bit, j
    for i in range(count):
        ids[i] = low[i]
    for bit in range(16, bits):
        for j in range(32):
            for i in range(words):
                ids[j * words + i] |= (plane[i] >> j & 1) << bit
        plane += words
