"""A Bloom filter of pairs of 32-bit values. It has false positives but no false negatives."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

cdef struct PairFilter:
    uint8_t* bits
    int shift


cdef inline object new_filter(PairFilter* pairs, size_t capacity):
    """Set up an empty filter, and return its memory, which the caller must keep alive.

    The false positive rate is about one in 50.
    """
    cdef int bits = max(int(32 * capacity).bit_length(), 12)
    memory = bytearray(<size_t>1 << (bits - 3))
    pairs[0] = PairFilter(memory, 64 - bits)
    return memory


cdef inline size_t place(const PairFilter* pairs, uint32_t left, uint32_t right) noexcept nogil:
    return (left * 0x9E3779B97F4A7C15ULL + right * 0xD6E8FEB86659FD93ULL) >> pairs.shift


cdef inline void add(PairFilter* pairs, uint32_t left, uint32_t right) noexcept nogil:
    cdef uint64_t bit = place(pairs, left, right)
    pairs.bits[bit >> 3] |= 1 << (bit & 7)


cdef inline bint may_hold(const PairFilter* pairs, uint32_t left, uint32_t right) noexcept nogil:
    cdef uint64_t bit = place(pairs, left, right)
    return pairs.bits[bit >> 3] >> (bit & 7) & 1
